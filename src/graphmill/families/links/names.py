"""Looks up the ids of a model's users or items (a side), and reads ids and times from a user's file."""

from functools import cached_property, partial
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet

from graphmill.graph.pair_facts import KINDS, SIDES, PairShape, side_of
from graphmill.graph.pair_lists import MappedArray, find_hashes
from graphmill.graph.snapshot import NEVER
from graphmill.ingest.ids.name_index import composed, hash_names
from graphmill.ingest.ids.node_ids import stored_names
from graphmill.ingest.ids.reading import filled_ids
from graphmill.ingest.ids.spellings import Spellings
from graphmill.ingest.times.parsing import times_like
from graphmill.prediction.stored_names import StoredNames
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import note_each
from graphmill.tables.cells import are_integers
from graphmill.tables.file_kinds import require_table
from graphmill.tables.name_table import ITEMS, USERS, NameText, open_names, word_of
from graphmill.tables.row_counts import notes_on
from graphmill.tables.table_file import UNNAMED, TableFile, listed, quoted


class Side:
    def __init__(self, folder: Path, shape: PairShape, side: str, column: str | None) -> None:
        """`column` held this side's ids in training."""
        stem, self._column = side_of(shape, side), column
        self._path, self.integers = folder / f"{stem}.parquet", shape["integers"][stem]
        self._hashes = MappedArray(folder / f"{stem}-hashes.npy").rows
        self.stored = StoredNames(self._path, self.integers)
        self.kind = "node" if shape["shared"] else KINDS[SIDES.index(side)]
        self._words = USERS | {"source"} if side == "sources" else ITEMS | {"target", "candidate"}
        self._spellings = Spellings(partial(stored_names, self._path), f"the model's {self.kind}s")

    def __len__(self) -> int:
        return len(self._hashes)

    def numbers(self, names: pl.Series) -> NodeIds:
        """Return each name's number, or -1."""
        return find_hashes(self._hashes, hash_names(composed(names)))

    def look_up(self, names: pl.Series, where: str) -> tuple[pl.Series, NodeIds]:
        """Return a user's ids as the model spells them, and their numbers. A note says `where` they were."""
        exact = self.numbers(names)
        if exact.min(initial=0) >= 0 or self.keeps_integers(names):
            return names, exact
        numbers, notes = self._spellings.complete(names, exact, where)
        note_each(notes)
        if len(joined := np.flatnonzero(numbers != exact)):
            own = pl.Series(self.stored.take(numbers[joined])).cast(pl.String)
            names = names.clone().scatter(joined, own)
        return names, numbers

    def text_of(self, numbers: list[int]) -> str:
        return (
            "; ".join(map(str, self.stored.take(np.array(numbers, np.int32)).to_pylist()))
            if numbers
            else ""
        )

    @cached_property
    def whole(self) -> pa.Array:
        """Return all the ids, for a caller that needs many in no order."""
        ids = pa.parquet.read_table(self._path).column(0).combine_chunks()
        return ids.cast(pa.int64() if self.integers else pa.string())

    def keeps_integers(self, names: pl.Series) -> bool:
        """Return whether names that a user gave can be written as integers, as the model's own are."""
        return self.integers and are_integers(names)

    def _column_of(self, table: TableFile, flag: str) -> str:
        columns = [each for each in table.columns if not each.startswith(UNNAMED)] or table.columns
        usual = [each for each in columns if word_of(each) in self._words | {"node"}]
        found = table.find(self._column or "") or next(iter(usual), None) or table.find("id")
        if not found and len(columns) > 1 and table.has_header:
            raise InputError(
                f"{flag}: {table.path} has the columns {listed(columns)}. Call the one with the ids id."
            )
        return found or columns[0]

    def given(
        self, path: Path, flag: str, encoding: str | None, separator: str | None
    ) -> pl.Series:
        """Return a file's distinct ids. A first line with a usual name, and no known id, is a header."""
        if not path.exists():
            raise InputError(f"{flag}: there is no file {path}.")
        table = open_names(require_table(path), encoding, separator=separator)
        if isinstance(table, NameText):
            words = self._words | {"id", "node", word_of(self._column or "id")}
            line = table.first_line
            is_usual = any(word_of(x) in words or x.lower().endswith("_id") for x in line)
            table.use_header(is_usual and bool((self.numbers(pl.Series(line)) < 0).all()))
        column = self._column_of(table, flag)
        batches = [filled_ids(table, x, [column], first)[0] for first, x in table.batches([column])]
        if not batches:
            raise InputError(f"{flag}: {path} has no rows. Give an id on each line.")
        names = pl.concat(batches)
        first = composed(names).is_first_distinct()
        count = table.row_count(int(first.sum()), {"repeated": int((~first).sum())})
        note_each(table.notes + notes_on([count]))
        return names.filter(first)


def times_in(column: pl.Series, table: TableFile, first: int, shape: PairShape) -> Array:
    """Read the times of some given pairs, which must be written like those of training."""
    times = times_like(column, table, first, shape["steps"])
    for row in np.flatnonzero(times == NEVER)[:1].tolist():
        raise InputError(
            f"{table.place(first + row)}: column {quoted(column.name)} is empty. Give the pair a time, "
            "or remove the row."
        )
    return times


def as_column(names: pl.Series, integers: bool) -> pa.Array:
    return names.cast(pl.Int64).to_arrow() if integers else names.to_arrow().cast(pa.string())


def unknown_among(names: pl.Series, numbers: NodeIds) -> str:
    """Say how many of some names are unknown, and name the first few."""
    unknown = names.gather(np.flatnonzero(numbers < 0))
    return f"{len(unknown):,} of {len(names):,} ids, such as {listed(unknown[:3].to_list())}"
