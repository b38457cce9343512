"""Sets a `Splitter`'s split from files beside the nodes: a list or mask for each split, or one for all."""

import json
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from graphmill.ingest.companions import SPLITS, split_named
from graphmill.ingest.ids.reading import normal_ids, read_ids
from graphmill.ingest.nodes.column_roles import usual_id
from graphmill.ingest.nodes.reader import Description
from graphmill.ingest.source import ReadOptions
from graphmill.ingest.splits.columns import as_splits, holds_splits
from graphmill.ingest.splits.splitter import SPLIT_NAMES, TRAIN, UNUSED, Splitter
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.errors import InputError
from graphmill.tables.array_file import load_tensors, open_array
from graphmill.tables.cells import as_names, first_true
from graphmill.tables.facts import RowCount
from graphmill.tables.file_kinds import ARRAYS, kind_of, stem_of
from graphmill.tables.json_file import json_text
from graphmill.tables.name_table import NameText, open_names
from graphmill.tables.row_counts import REPEATS, row_count
from graphmill.tables.table_file import UNNAMED, TableFile, listed, plain_name, quoted

_FLAGS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False}


class _NoSplitError(Exception):
    """A file has the name of a split, but holds something else."""


class SplitFiles:
    def __init__(
        self,
        nodes: int,
        rows_of: Callable[[pl.Series], NodeIds],
        ids_are_rows: bool,
        options: ReadOptions,
    ) -> None:
        """`rows_of` gives each id's row, or -1."""
        self.nodes, self.rows_of, self.ids_are_rows = nodes, rows_of, ids_are_rows
        self.encoding, self._separator = options.encoding, options.separator
        self._splits = np.full(nodes, UNUSED, np.int8)
        self.counts, self.notes = list[RowCount](), list[str]()

    def into(self, splitter: Splitter, files: dict[str, Path]) -> Description:
        """Set `splitter.by_row` from `files`, which are listed by role, unless they hold no split."""
        roles = {f"{name}_idx": which for which, name in enumerate(SPLITS)}
        names = listed([each.name for each in files.values()])
        try:
            for role, path in files.items():
                self._read_file(path, roles.get(role))
        except _NoSplitError as cause:
            return Description(notes=[f"No split is taken from {names}: {cause}."])
        splitter.given, splitter.by_row = True, self._splits
        if not all(stem_of(path).endswith("_idx") for path in files.values()):
            self.notes.append(f"The split is that of {names}.")
        if not files.keys() & {"train_idx", "split"}:
            self._splits[self._splits == UNUSED] = TRAIN
            self.notes.append("No file lists the training nodes, so all the other nodes train.")
        return Description(notes=self.notes, rows=self.counts)

    def _assign(self, path: Path, rows: Array, which: int) -> int:
        """Put `rows` in the split `which`, and return how many of them were in none."""
        if len(both := rows[(self._splits[rows] != UNUSED) & (self._splits[rows] != which)]):
            raise InputError(
                f"{path}: the node in row {both[0]} is also in the {SPLITS[self._splits[both[0]]]} "
                "split. Put each node in one split at most."
            )
        fresh = np.unique(rows[self._splits[rows] == UNUSED])
        self._splits[fresh] = which
        return len(fresh)

    def _read_file(self, path: Path, which: int | None) -> None:
        read = used = 0
        lists: Iterable[tuple[int, Any]]
        if not path.stat().st_size:
            lists = []
        elif which is not None and kind_of(path) in ARRAYS:
            lists = [(which, open_array(path)[...])]
        elif kind_of(path) == ".npy":
            words = pl.Series(open_array(path)[...].astype(str).ravel())
            lists = self._by_position(path, words, None)
        elif which is None and kind_of(path) in (".npz", ".pt", ".json"):
            lists = self._named_lists(path)
        elif kind_of(path) in (*ARRAYS, ".npz"):
            raise _NoSplitError(f"{path.name} does not say which nodes are in which split")
        else:
            table = open_names(path, self.encoding, separator=self._separator)
            if (cells := self._words_in(table)) is None:
                return self._read_table(table, which)
            lists = self._by_position(path, cells, which)
        for split, values in lists:
            rows = self._rows(path, np.asarray(values))
            read, used = read + len(rows), used + self._assign(path, rows, split)
        return self.counts.append(row_count(path, read, used, {REPEATS: read - used}))

    def _words_in(self, table: TableFile) -> pl.Series | None:
        """Return a lone column's cells if, below any header, they are flags or the names of splits."""
        found = []
        for _, frame in table.batches(table.columns) if len(table.columns) == 1 else ():
            found.append(as_names(frame.to_series(), table).str.to_lowercase())
            if not found[-1][len(found) == 1 :].is_in([*_FLAGS, *SPLIT_NAMES]).all():
                return None
        has_row_per_node = sum(map(len, found)) - self.nodes in (0, 1)
        return pl.concat(found)[-self.nodes :] if has_row_per_node and self.nodes > 2 else None

    def _by_position(
        self, path: Path, cells: pl.Series, which: int | None
    ) -> list[tuple[int, Any]]:
        """Return masks from a cell for each node: its split's name, or whether it is in `which`."""
        if which is not None:
            return [(which, cells.replace_strict(_FLAGS, default=False).to_numpy())]
        splits = cells.str.to_lowercase().replace_strict(SPLIT_NAMES, default=UNUSED).to_numpy()
        if len(splits) != self.nodes or not (splits == TRAIN).any():
            raise _NoSplitError(f"{path.name} does not say train, valid or test for each node")
        return [(each, splits == each) for each in range(len(SPLITS))]

    def _named_lists(self, path: Path) -> Iterator[tuple[int, Any]]:
        try:
            if kind_of(path) == ".json":
                with json_text(path, self.encoding) as text:
                    found = json.load(text)
            else:
                found = load_tensors(path) if kind_of(path) == ".pt" else dict(np.load(path))
        except (ValueError, OSError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(f"{path} cannot be read ({error}). Save it again.") from None
        entries = found.items() if isinstance(found, dict) else ()
        lists = [(split_named(str(key)), values) for key, values in entries]
        if not any(name for name, _ in lists):
            raise _NoSplitError(f"{path.name} has no lists called train, valid or test")
        return ((SPLIT_NAMES[name], values) for name, values in lists if name)

    def _rows(self, path: Path, values: Array) -> Array:
        """Return the rows that a mask marks, or that a list of row numbers or ids names."""
        numeric = values.dtype.kind in "biuf"
        flags = numeric and self.nodes in values.shape and ((values == 0) | (values == 1)).all()
        if flags and (values.dtype == bool or self.nodes > 2):
            return np.flatnonzero(self._first_mask(path, values))
        is_list = values.size == max(values.shape, default=1) and values.dtype.kind in "iuU"
        if values.size and not is_list:
            problem = f"holds {values.dtype} of shape {values.shape}"
            if stem_of(path) in SPLIT_NAMES:
                raise _NoSplitError(f"{path.name} {problem}")
            raise InputError(
                f"{path} {problem}. Save it as row numbers, or a boolean for each of the "
                f"{self.nodes:,} nodes."
            )
        values = values.reshape(-1)
        if "mask" in stem_of(path) and numeric and len(values) > 2 and values.max() <= 1:
            problem = f"has {len(values):,} flags, but there are {self.nodes:,} nodes"
            raise InputError(f"{path} {problem}.")
        inside = (values >= 0) & (values < self.nodes) if numeric else np.zeros(len(values), bool)
        if numeric and self.ids_are_rows:
            rows = np.where(inside, values, -1)
        else:
            native = values.astype(values.dtype.newbyteorder("="))
            rows = self.rows_of(normal_ids(pl.Series(native).cast(pl.String)))
            if inside.all() and not re.search(r"ids?$|nodes$", stem_of(path)):
                if (rows >= 0).all() and set(rows.tolist()) != set(values.tolist()):
                    raise InputError(
                        f"{path} could hold ids or row numbers. For ids, end its name in _ids; "
                        "otherwise save it as a boolean for each node."
                    )
                rows = values
        if len(outside := np.flatnonzero(rows < 0)):
            remedy = f"row numbers from 0 to {self.nodes - 1}" if self.ids_are_rows else "the ids"
            raise InputError(
                f"{path}, entry {outside[0]}: there is no node {values[outside[0]]}. Use {remedy}."
            )
        return rows.astype(np.int64)

    def _first_mask(self, path: Path, masks: Array) -> Array:
        """Return the first of several masks, since benchmarks often hold ten splits side by side."""
        masks = (masks if len(masks) == self.nodes else masks.T).reshape(self.nodes, -1)
        if masks.shape[1] > 1:
            self.notes.append(f"{path.name} holds {masks.shape[1]} splits, and the first is used.")
        return masks[:, 0]

    def _id_column(self, table: TableFile) -> str:
        if isinstance(table, NameText):
            first = normal_ids(pl.Series(table.first_line[:1]))
            is_name = table.header_evidence >= 0 and self.rows_of(first)[0] < 0
            table.use_header(bool(usual_id(table.first_line) or is_name))
            if table.has_header and len(table.columns) == 1 and not usual_id(table.first_line):
                self.notes.append(
                    f"The first line of {table.path.name} names no node, and is read as a header."
                )
        names = [each for each in table.columns if not each.startswith(UNNAMED)]
        if found := usual_id(names) or (len(names) == 1 and names[0]):
            return found
        if "split" in stem_of(table.path) and names:
            return names[0]
        raise _NoSplitError(f"{table.path.name} has several columns, and none called id")

    def _read_table(self, table: TableFile, which: int | None) -> None:
        path, read, used, unused = table.path, 0, 0, 0
        ids, named = self._id_column(table), None
        others = [each for each in table.columns if each != ids] if which is None else []
        for first, frame in table.batches([ids, *others]):
            if which is None and not named:
                usual = (each for each in others if plain_name(each) == "split")
                alike = (each for each in others if holds_splits(frame[each], table))
                if not (named := next(usual, None) or next(alike, None)):
                    raise _NoSplitError(f"{path.name} has no column of train, valid and test")
            names = read_ids(frame[ids], table, null_words=False)
            rows = self.rows_of(names)
            if (row := first_true(pl.Series(rows < 0))) is not None:
                raise InputError(
                    f"{table.place(first + row)}: {quoted(names[row] or '')} is not a node's id. "
                    "Mend the row, or move the file away if it holds no split."
                )
            splits = as_splits(frame[named], table, first) if named else np.full(len(rows), which)
            used += sum(self._assign(path, rows[splits == each], each) for each in range(3))
            read, unused = read + len(rows), unused + int((splits == UNUSED).sum())
        left_out = {REPEATS: read - unused - used, "no split": unused}
        self.counts.append(table.row_count(used, left_out))
        self.notes += table.notes
