"""Checks the nodes' ids and writes them to the `ids` artifact, and indexes them or reads them back."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet

from graphmill.ingest.facts import IdFacts, Ids
from graphmill.ingest.ids.name_index import NameIndex, composed
from graphmill.ingest.ids.reading import read_ids
from graphmill.runtime.arrays import Array
from graphmill.runtime.errors import InputError
from graphmill.runtime.threads import ahead
from graphmill.store.artifacts import Draft
from graphmill.tables.cells import are_integers, first_true
from graphmill.tables.parquet_file import bounded_batches
from graphmill.tables.table_file import BATCH_ROWS, TableFile, quoted

IDS, MORE_IDS = "ids.parquet", "more_ids.parquet"
"""A grown dataset shares the first file with those before it, and has all later ids in the second."""
LONGEST_ID = 65_536


class NameWriter:
    """Writes ids to a Parquet file, which `stored_names` reads."""

    def __init__(self, path: Path) -> None:
        self._schema = pa.schema({"id": pa.large_string()})
        self._writer = pa.parquet.ParquetWriter(path, self._schema, use_dictionary=False)
        self.close = self._writer.close

    def append(self, names: pl.Series) -> None:
        self._writer.write_table(pa.table({"id": names.to_arrow()}).cast(self._schema))


def stored_names(path: Path) -> Iterator[pl.Series]:
    for batch in bounded_batches(pa.parquet.ParquetFile(path), BATCH_ROWS):
        yield pl.Series(batch.column(0))


def name_at(batches: Iterator[pl.Series], row: int) -> str:
    for names in batches:
        if row < len(names):
            break
        row -= len(names)
    return str(names[row])


def all_names(folder: Path, facts: IdFacts) -> Iterator[pl.Series]:
    """Return a dataset's ids as text, in batches."""
    more = [folder / MORE_IDS] if (folder / MORE_IDS).exists() else []
    if (folder / IDS).exists():
        yield from stored_names(folder / IDS)
    else:
        nodes = facts["nodes"] - sum(pa.parquet.read_metadata(each).num_rows for each in more)
        for at in range(0, nodes, BATCH_ROWS):
            yield pl.int_range(at, min(nodes, at + BATCH_ROWS), eager=True).cast(pl.String)
    for path in more:
        yield from stored_names(path)


class NameReader:
    """Gives a dataset's ids as text, so many at a time."""

    def __init__(self, ids: Ids) -> None:
        self._batches = ahead(all_names(ids.path, ids.facts))
        self._held = pl.Series(dtype=pl.String)

    def take(self, count: int) -> pl.Series:
        while len(self._held) < count:
            self._held = pl.concat([self._held, next(self._batches)])
        taken, self._held = self._held[:count], self._held[count:]
        return taken


class RenumberedError(Exception):
    """The earlier reading of a table cannot be continued, so the table must be read from its start."""


def index_distinct(size: int, batches: Callable[[], Iterator[pl.Series]]) -> NameIndex:
    """Index names that are known to differ, under the first seed at which their hashes do too."""
    indexes = (NameIndex(size, seed) for seed in count())
    return next(index for index in indexes if not any(map(index.add, batches())))


def index_of(ids: Ids) -> NameIndex:
    return index_distinct(ids.facts["nodes"], lambda: all_names(ids.path, ids.facts))


class _EarlyIndex:
    """Indexes a grown table's ids on another thread as they pass, which saves reading them again."""

    def __init__(self, capacity: int) -> None:
        self._index: NameIndex | None = NameIndex(capacity, 0)
        self._room, self._thread = capacity, ThreadPoolExecutor(1)
        self._adding: Future[tuple[int, int] | None] | None = None

    def add(self, names: pl.Series) -> None:
        self._room -= len(names)
        if index := self.finished():
            self._adding = self._thread.submit(index.add, names)

    def finished(self) -> NameIndex | None:
        """Return the index, unless it had no room or two ids had one hash."""
        if (self._adding and self._adding.result()) or self._room < 0:
            self._index = None
        return self._index


class IdWriter:
    """Writes a table's ids to a draft, a batch at a time. Ids that are just the row numbers need no file."""

    def __init__(self, table: TableFile, draft: Draft, earlier: Ids | None = None) -> None:
        """The table must begin with any `earlier` ids. In a typed table, digits may be text."""
        self._table, self._draft, self._earlier = table, draft, earlier
        self._path = draft / (MORE_IDS if earlier else IDS)
        self._writer, kind = NameWriter(self._path), earlier.facts["kind"] if earlier else "rows"
        self.count, self._integers, self._row_numbers = 0, kind != "text", kind == "rows"
        self._kept = earlier.facts["nodes"] if earlier else 0
        self._early = _EarlyIndex(table.rows_estimate() * 21 // 20) if earlier else None
        if earlier:
            self._old = NameReader(earlier)
            for names in stored_names(earlier / MORE_IDS) if MORE_IDS in earlier.files else ():
                self._writer.append(names)

    def keep(self, count: int) -> pl.Series:
        """Pass over the next of the earlier ids, and return them."""
        assert self._early
        self.count += count
        names = self._old.take(count)
        self._early.add(names)
        return names

    def add(self, column: pl.Series) -> pl.Series:
        names = read_ids(column, self._table, null_words=False)
        if (row := first_true(names.is_null())) is not None:
            raise InputError(
                f"{self._table.place(self.count + row)}: column {column.name!r} is empty. "
                "Give the node an id, or remove the row."
            )
        if (row := first_true(names.str.len_bytes() > LONGEST_ID)) is not None:
            raise InputError(
                f"{self._table.place(self.count + row)}: the id {quoted(names[row])} is longer than "
                f"{LONGEST_ID:,} bytes, the limit. Is a quote left open?"
            )
        may_be_numbers = column.dtype.is_numeric() or not self._table.typed
        self._integers &= may_be_numbers and are_integers(names)
        self._row_numbers &= self._integers and np.array_equal(
            names.cast(pl.Int64), np.arange(self.count, self.count + len(names))
        )
        old = max(0, min(len(names), self._kept - self.count))
        if old and not (self.keep(old) == names[:old]).all():
            raise RenumberedError
        if old < len(names):
            self._writer.append(names[old:])
            if self._early:
                self._early.add(names[old:])
        self.count += len(names) - old
        return names

    @property
    def facts(self) -> IdFacts:
        if self._row_numbers:
            return {"nodes": self.count, "kind": "rows"}
        return {"nodes": self.count, "kind": "integer" if self._integers else "text"}

    def finish(self) -> NameIndex:
        """Complete the draft's files, with any earlier ones, and index the ids. Refuse a repeated id."""
        self._writer.close()
        if self.count < self._kept:
            raise RenumberedError
        if self._row_numbers or self.count == self._kept:
            self._path.unlink()
        for name in self._earlier.files if self._earlier else ():
            if self._earlier and not (self._draft / name).exists():
                self._draft.adopt(self._earlier, name)
        early = self._early.finished() if self._early else None
        return early or next(filter(None, map(self._index, count())))

    def _index(self, seed: int) -> NameIndex | None:
        """Index the ids. Return None in the rare case that two different ids share a hash under this seed."""
        index, stored = NameIndex(self.count, seed), (self._draft.path, self.facts)
        for names in ahead(all_names(*stored)):
            if clash := index.add(names):
                first, second = (name_at(all_names(*stored), row) for row in clash)
                if composed(pl.Series([first, second])).n_unique() > 1:
                    return None
                earlier = self._table.place(clash[0]).rpartition(", ")[2]
                raise InputError(
                    f"{self._table.place(clash[1])}: id {quoted(first)} is repeated; it is also on "
                    f"{earlier}.\nKeep one row for each node."
                )
        return index


def names_at(ids: Ids, rows: Array) -> pl.Series:
    """Return the ids of some input rows, as text."""
    wanted, places = np.unique(rows, return_inverse=True)
    if ids.facts["kind"] == "rows":
        return pl.Series(rows).cast(pl.String)
    found, first = [pl.Series([], dtype=pl.String)], 0
    for names in all_names(ids.path, ids.facts):
        found.append(names[wanted[(first <= wanted) & (wanted < first + len(names))] - first])
        first += len(names)
    return pl.concat(found)[places]


def ids_at(ids: Ids, rows: Array) -> list[Any]:
    """Return the ids of some input rows, as numbers if they all are."""
    names = names_at(ids, rows)
    return (names if ids.facts["kind"] == "text" else names.cast(pl.Int64)).to_list()
