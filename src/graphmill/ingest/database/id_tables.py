"""Writes the file of a table that has none: each id in the columns that link to it, once."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from graphmill.ingest.database.cells import column_codes
from graphmill.ingest.dataset import STREAM_BYTES
from graphmill.ingest.ids.hash_table import HashTable
from graphmill.ingest.ids.node_ids import IDS, NameWriter
from graphmill.ingest.ids.reading import read_ids
from graphmill.runtime.arrays import Array
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import Budget
from graphmill.runtime.threads import ahead
from graphmill.tables.cells import are_integers
from graphmill.tables.table_file import TableFile

GROWING_BYTES = 80
"""Each id takes this much while two sets of them are held, and one is being enlarged."""


class _CodeSet:
    def __init__(self) -> None:
        self.table = HashTable(2, 1024)

    def add(self, codes: Array) -> Array:
        """Add some hashes, and return the first place of each one that is new."""
        before, most = self.table.count, self.table.count + len(codes)
        if 4 * most > 3 * len(self.table.slots):
            self.table.resize(2 * most)
        numbers = self.table.number(codes.view(np.uint32).reshape(-1, 2))
        new = np.flatnonzero(numbers >= before)
        return new[np.diff(np.maximum.accumulate(numbers[new]), prepend=-1) > 0]


def _new_cells(file: TableFile, columns: list[str], seen: _CodeSet) -> Iterator[pl.Series]:
    """Yield the filled cells that have not been seen, and add them to those."""
    for cells in (frame[column] for _, frame in file.batches(columns) for column in columns):
        codes = column_codes(cells, file)[0]
        new = seen.add(codes)
        yield cells.gather(new[codes[new] != 0])


def write_id_table(
    name: str, sources: list[tuple[TableFile, list[str]]], budget: Budget, scratch: Path, out: Path
) -> None:
    """Write the ids in some files' columns to `out`, in a column `name`, in the order that they appear.

    An id that an earlier file has under another spelling is left out, so that linking joins it to that.
    """
    exact, loose, writer, integers = _CodeSet(), _CodeSet(), NameWriter(scratch / IDS), True
    for file, named in sources:
        columns = [
            file.require(each, "The model was trained with it, so add it.") for each in named
        ]
        of_earlier_files = loose.table.count
        for cells in ahead(_new_cells(file, columns, exact)):
            if len(sources) > 1:
                forms = column_codes(cells, file, loose=True)[0]
                loose.add(forms)
                numbers = loose.table.look_up(forms.view(np.uint32).reshape(-1, 2))
                cells = cells.filter(numbers >= of_earlier_files)
            if len(cells):
                names = read_ids(cells, file)
                writer.append(names)
                integers &= cells.dtype.is_signed_integer() or (
                    (cells.dtype.is_numeric() or not file.typed) and are_integers(names)
                )
            budget.require(GROWING_BYTES * exact.table.count + STREAM_BYTES, f"the ids of {name}")
    writer.close()
    ids = pl.scan_parquet(scratch / IDS, glob=False)
    if ids.head(1).collect().is_empty():
        raise InputError(
            f"{file.path}: column {columns[0]!r} is empty. It needs the ids of {name}."
        )
    ids.select(pl.col("id").cast(pl.Int64 if integers else pl.String).alias(name)).sink_parquet(out)
