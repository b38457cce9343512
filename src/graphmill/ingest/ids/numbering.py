"""Numbers names as they first appear, in 20 to 30 bytes of memory each, and writes them to a file.

A name is known by 96 bits of hash. Among a billion names, two are confused with probability 10^-11.
"""

from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet

from graphmill.ingest.ids.hash_table import HashTable
from graphmill.ingest.ids.name_index import composed, hash_names
from graphmill.ingest.ids.node_ids import NameWriter, stored_names
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import Budget
from graphmill.runtime.threads import ahead
from graphmill.tables.cells import are_integers
from graphmill.tables.table_file import BATCH_BYTES

SLOT_BYTES, FULLEST, GROWTH = 16, 0.8, 1.5
GROUP_ROWS = 1 << 16


class Numbering:
    """Writes the names to a Parquet file, in the order of their numbers."""

    def __init__(self, path: Path, what: str, budget: Budget) -> None:
        self._writer = NameWriter(path)
        self._what, self._budget, self._table = what, budget, HashTable(3, 1)
        self._unwritten = pl.Series(dtype=pl.String)
        self.count, self.integers = 0, True

    def _make_room(self, names: int) -> None:
        if names >= 2**31:
            raise InputError(f"There are too many {self._what}. The most is 2^31 - 1.")
        if names > FULLEST * len(self._table.slots):
            size = int(GROWTH * names / FULLEST)
            needed = SLOT_BYTES * (size + len(self._table.slots))
            self._budget.require(needed, f"the first {self.count:,} {self._what}")
            self._table.resize(size)

    def add(self, *columns: pl.Series) -> tuple[NodeIds, Array]:
        """Number the names row by row. Return the (rows, columns) numbers, and each name's lasting hash."""
        alike = [composed(each) for each in columns]  # a name keeps the spelling that came first
        firsts = np.column_stack([hash_names(each) for each in alike])
        seconds = np.column_stack([each.hash().to_numpy() for each in alike])
        self._make_room(self.count + firsts.size)
        keys = np.empty(firsts.size, "u8, u4")  # the second hash keeps its lower half
        keys["f0"], keys["f1"] = firsts.ravel(), seconds.ravel()
        words = keys.view(np.uint32).reshape(-1, 3)
        numbers = self._table.number(words)
        before, self.count = self.count, self._table.count
        if self.count > before:
            # A new name is one whose number is above all before it.
            highest = np.maximum.accumulate(np.append(before - 1, numbers))
            rows, sides = np.divmod(np.flatnonzero(np.diff(highest)), len(columns))
            new = pl.concat(columns).gather(sides * len(firsts) + rows)
            self.integers = self.integers and are_integers(new)
            self._unwritten.append(pl.Series(new.to_arrow()))  # a copy, which lets the batch go
            if len(self._unwritten) >= GROUP_ROWS or self._unwritten.estimated_size() > BATCH_BYTES:
                self._write()
        return numbers.reshape(firsts.shape), firsts

    def add_stored(self, path: Path) -> Array:
        """Number the names that an earlier numbering wrote, and return their hashes."""
        self._make_room(self.count + pa.parquet.read_metadata(path).num_rows)
        return np.concatenate([self.add(names)[1][:, 0] for names in ahead(stored_names(path))])

    def _write(self) -> None:
        self._writer.append(self._unwritten)
        self._unwritten = self._unwritten.clear()

    def __enter__(self) -> "Numbering":
        return self

    def __exit__(self, *_: object) -> None:
        self._write()
        self._writer.close()
        del self._table
