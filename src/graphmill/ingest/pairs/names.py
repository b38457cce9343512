"""Numbers one side's ids in a scratch file, joins two spellings of one id, and writes them to a draft."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet

from graphmill.ingest.ids.numbering import GROUP_ROWS, Numbering
from graphmill.ingest.ids.spellings import Spellings, refuse_rounded
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.memory import Budget
from graphmill.store.artifacts import Draft
from graphmill.tables.cells import are_integers

EMPTY = ""
"""This stands for an empty cell while the pairs are read. It gets no number in the end."""
_PADDED = r"^0[0-9]{4,}$"
_CASELESS = r"(?i)^\{?[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}\}?$|^[^@\s]+@[^@\s]+\.[a-z]+$"
"""Letter case means nothing in a UUID or an e-mail address."""


class Names:
    """Numbers one side's ids (names) as they come, and writes them to a scratch file until `stack` closes."""

    def __init__(self, stack: ExitStack, scratch: Path, side: str, budget: Budget) -> None:
        self._path, self._budget, self.side = scratch / f"{side}.parquet", budget, side
        self._numbering = stack.enter_context(Numbering(self._path, side, budget))
        self._hashes = [np.empty(0, np.uint64)]
        self.listed = np.empty(0, np.int64)
        """If the side has a table, its ids are numbered first, and this has the time of each of its rows."""

    @property
    def count(self) -> int:
        return self._numbering.count

    def add(self, *columns: pl.Series) -> NodeIds:
        before = self.count
        numbers, hashes = self._numbering.add(*(each.fill_null(EMPTY) for each in columns))
        new, fresh = np.empty(self.count - before, np.uint64), numbers >= before
        new[numbers[fresh] - before] = hashes[fresh]
        self._hashes.append(new)
        return numbers

    def load(self) -> "AllNames":
        """Return the names, in memory. The stack must have been closed."""
        file = pa.parquet.ParquetFile(self._path)
        size = sum(file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups))
        self._budget.require(2 * size + 48 * self.count, f"the names of {self.count:,} {self.side}")
        names = file.read(use_threads=False).combine_chunks().column(0)
        hashes, self._hashes = np.concatenate(self._hashes), []
        return AllNames(self.side, names, hashes, self._numbering.integers)


class AllNames:
    """A side's names by the numbers under which they were read."""

    def __init__(self, side: str, names: pa.ChunkedArray, hashes: Array, integers: bool) -> None:
        self._side, self._names, self._hashes, self.integers = side, names, hashes, integers
        self.same = np.arange(len(names), dtype=np.int32)
        """same[n] is n, or the number of the name of which n is another spelling, or -1 for an empty id."""
        self.notes: list[str] = []
        if not integers:
            self.same[self.matching("^$")] = -1

    def take(self, numbers: Array) -> pl.Series:
        return pl.Series(self._names.take(numbers))

    def _batches(self, numbers: Array) -> Iterator[pl.Series]:
        for at in range(0, len(numbers), GROUP_ROWS):
            yield self.take(numbers[at : at + GROUP_ROWS])

    def matching(self, pattern: str) -> Array:
        """Return a mask of the names that hold a pattern."""
        starts = range(0, len(self._names), GROUP_ROWS)
        batches = (pl.Series(self._names.slice(at, GROUP_ROWS)) for at in starts)
        return np.concatenate([each.str.contains(pattern).to_numpy() for each in batches])

    def _join(self, unmatched: Array, known: Array, where: str, table: str) -> None:
        """Point `same` of each name in the mask `unmatched` at the `known` name that it respells, if any."""
        is_canonical = self.same == np.arange(len(self.same))
        sought = np.flatnonzero(unmatched & is_canonical)
        candidates = np.flatnonzero(known & is_canonical)
        if not (len(sought) and len(candidates)):
            return
        spellings = Spellings(lambda: self._batches(candidates), table)
        found = spellings.join(self._batches(sought), where)
        if found.cells:
            rows = np.concatenate([found.rows_of(each) for each in self._batches(sought)])
            self.same[sought[rows >= 0]] = candidates[rows[rows >= 0]]
            self.same = np.where(self.same < 0, -1, self.same[self.same])
            self.notes.append(found.note)

    def join_spellings(self, listed: int, trained: Array, where: str, table: str) -> None:
        """Join ids to the first `listed`, which are a `table`'s, and held-out ids to `trained` ones.

        Two spellings within the pairs are joined only if they cannot be two things, unlike 007 and 7.
        """
        if self.integers:
            return
        unlisted = np.arange(len(self.same)) >= listed
        for names in self._batches(np.flatnonzero(unlisted)):
            refuse_rounded(names, where)
        self._join(unlisted, ~unlisted, where, table)
        self._join(unlisted & ~trained, unlisted & trained, where, "the training pairs")
        padded, caseless = unlisted & self.matching(_PADDED), unlisted & self.matching(_CASELESS)
        if padded.any():
            self._join(unlisted & self.matching("^[1-9][0-9]*$"), padded, where, "other rows")
        if caseless.any():
            upper = self.matching("[A-Z]")
            self._join(caseless & upper, caseless & ~upper, where, "other rows")

    def write(self, draft: Draft) -> tuple[NodeIds, Array]:
        """Write one spelling of each name to `draft`, in hash order. Return their old numbers and hashes."""
        canonical = np.flatnonzero(self.same == np.arange(len(self.same))).astype(np.int32)
        order = canonical[np.argsort(self._hashes[canonical])]
        np.save(draft / f"{self._side}-hashes.npy", self._hashes[order])
        if len(order) < len(self.same):
            self.integers = all(map(are_integers, self._batches(order)))
        schema = pa.schema({"id": self._names.type})
        path = draft / f"{self._side}.parquet"
        with pa.parquet.ParquetWriter(path, schema, use_dictionary=False) as writer:
            for at in range(0, len(order), GROUP_ROWS):
                writer.write_table(pa.table({"id": self._names.take(order[at : at + GROUP_ROWS])}))
        return order, self._hashes[order]
