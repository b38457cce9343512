"""Reads features from one JSON object keyed by node id, and holds them as a sparse matrix.

A node's value is a vector of numbers, an object of numbers by name, or a list of the words or
indices that the node has. Lists of numbers are vectors if all of them have one length.
"""

from array import array
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import ijson
import numpy as np
import polars as pl

from graphmill.ingest.facts import ColumnEncoder
from graphmill.ingest.ids.reading import normal_ids
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.errors import InputError
from graphmill.tables.facts import RowCount
from graphmill.tables.json_file import Utf8, json_text
from graphmill.tables.row_counts import UNKNOWN, row_count
from graphmill.tables.table_file import MOST_COLUMNS, quoted


class NotByIdError(InputError):
    """The file is JSON, but holds something else than features under the nodes' ids."""


class KeyedFeatures:
    is_plain_float32 = False

    def __init__(self, path: Path, encoding: str | None, trained: ColumnEncoder | None) -> None:
        """`trained` is a model's encoder, whose `names` then say what the columns are."""
        self.path, self.dtype, self._encoding = path, np.dtype(np.float32), encoding
        lengths, names, vectors, count, values = set[int](), set[str](), True, 0, 0
        self._fraction: tuple[str, int] | None = None
        for key, value in self._entries():
            count, values = count + 1, values + len(value)
            lengths.add(len(value))
            kinds = set(map(type, value))
            vectors = vectors and kinds <= {int, float, bool}
            if float in kinds:
                self._fraction = self._fraction or (key, len(value))
            elif len(names) <= MOST_COLUMNS:
                names.update(map(str, value))
        if not (lengths := lengths - {0}):
            raise NotByIdError(
                f'{path} has no features by id. Write them as {{"id": [1, 2], ...}}.'
            )
        vectors = vectors and (len(lengths) == 1 or self._fraction is not None)
        in_order = sorted(names, key=lambda name: (len(name), name))  # as indices are ordered
        self.names = trained.get("names") if trained else None if vectors else in_order
        if len(self.names or ()) > MOST_COLUMNS:
            raise InputError(f"{path} names more than {MOST_COLUMNS:,} features, the limit.")
        vector_width = self._fraction[1] if self._fraction else max(lengths)
        width = len(self.names) if self.names else vector_width
        self.shape, self.held_bytes = (count, width), 16 * values + 200 * count
        self.notes: list[str] = []

    def _entries(self) -> Iterator[tuple[str, list[Any] | dict[str, Any]]]:
        with json_text(self.path, self._encoding) as text:
            for key, value in ijson.kvitems(Utf8(text), "", use_float=True):
                if not isinstance(value, list | dict):
                    value = [] if value is None else [value]
                yield key, value

    def _cells(self, key: str, value: Any, places: dict[str, int]) -> tuple[list[int], list[float]]:
        """Return the columns that one node fills, with -1 for an unknown name, and their values."""
        if self.names is not None:
            named = value if isinstance(value, dict) else dict.fromkeys(map(str, value), 1)
            columns, value = [places.get(name, -1) for name in named], list(named.values())
        elif len(value) in (0, self.shape[1]):
            columns = list(range(len(value)))
        else:
            raise InputError(
                f"{self.path}: id {quoted(key)} has {len(value)} values, where {self.shape[1]} are "
                "expected. Give every node the same number, or none."
            )
        for each in value:
            if not isinstance(each, int | float):
                raise InputError(
                    f"{self.path}: id {quoted(key)} has {quoted(each)}, which is not a number. "
                    "Mend it, or give these features as columns of the node table."
                )
        return columns, value

    def align(self, rows_of: Callable[[pl.Series], NodeIds], nodes: int) -> RowCount:
        """Load the features in the nodes' order, and return the count of the file's entries."""
        import scipy.sparse

        places = {name: i for i, name in enumerate(self.names or ())}
        columns, values, ends = array("i"), array("f"), array("q", [0])
        ids = normal_ids(pl.Series([key for key, _ in self._entries()]))
        rows = rows_of(ids)
        known = np.flatnonzero(rows >= 0)
        if not len(known):
            example = quoted(ids[0])
            raise NotByIdError(f"{self.path}: none of its ids, such as {example}, is a node.")
        for key, value in self._entries():
            filled, numbers = self._cells(key, value, places)
            columns.extend(filled)
            values.extend(numbers)
            ends.append(len(values))
        at, data = np.asarray(columns), np.asarray(values)
        self._entry_of = np.full(nodes, len(ids))  # the last row of the matrix is empty
        self._entry_of[rows[known]] = known
        if len(twice := known[self._entry_of[rows[known]] != known]):
            raise InputError(f"{self.path}: id {quoted(ids[int(twice[0])])} is repeated. Keep one.")
        self._write_notes(nodes - len(known), int((at < 0).sum()))
        data[at < 0], self.shape = 0, (nodes, self.shape[1])
        self._matrix = scipy.sparse.csr_array(
            (data, at.clip(0), np.append(ends, len(data))), (len(ids) + 1, self.shape[1])
        )
        return row_count(self.path, len(ids), len(known), {UNKNOWN: len(ids) - len(known)})

    def _write_notes(self, lacking: int, unseen: int) -> None:
        name, width = self.path.name, self.shape[1]
        form = f"{width:,} named or numbered features" if self.names else f"vectors of {width:,}"
        self.notes = [f"{name} is read as {form}."]
        if lacking:
            self.notes.append(f"Nodes that are not in {name}, and so get zeros: {lacking:,}.")
        if unseen:
            self.notes.append(f"Values in {name} of features that the model lacks: {unseen:,}.")

    def __getitem__(self, rows: slice) -> Array:
        return self._matrix[self._entry_of[rows]].toarray()  # type: ignore[no-any-return]
