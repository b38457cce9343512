"""Pairs as they were read, before they are grouped by source, and the names of their ends."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet

from graphmill.graph.pair_facts import TEST, VALID, WEAK
from graphmill.graph.pair_lists import TYPES
from graphmill.graph.row_file import RowFile
from graphmill.graph.row_writer import RowWriter
from graphmill.ingest.ids.numbering import GROUP_ROWS, Numbering
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.memory import MIB, Budget
from graphmill.store.artifacts import Draft

CHUNK_ROWS = 1 << 19
GIVEN = {"train": 0, "valid": VALID, "test": TEST}


class Chunk(NamedTuple):
    """`times` and `weights` are empty if the pairs have none. An unknown weight is NaN."""

    ends: NodeIds
    tags: Array
    """The part is one of GIVEN, as the user has split the pairs."""
    times: Array
    weights: Rows


class Names:
    """Numbers the names of one side as they come, and at the end puts them in the order of their hashes."""

    def __init__(self, stack: ExitStack, scratch: Path, side: str, budget: Budget) -> None:
        self._path, self._budget, self.side = scratch / f"{side}.parquet", budget, side
        self._open = stack.enter_context(ExitStack())
        self._numbering = self._open.enter_context(Numbering(self._path, side, budget))
        self._hashes = [np.empty(0, np.uint64)]
        self.listed = np.empty(0, np.int64)
        """The first names are those of a table of their own, whose rows have these times."""

    @property
    def count(self) -> int:
        return self._numbering.count

    @property
    def integers(self) -> bool:
        return self._numbering.integers

    def add(self, *columns: pl.Series) -> NodeIds:
        before = self.count
        numbers, hashes = self._numbering.add(*columns)
        new, fresh = np.empty(self.count - before, np.uint64), numbers >= before
        new[numbers[fresh] - before] = hashes[fresh]
        self._hashes.append(new)
        return numbers

    def finish(self, draft: Draft) -> tuple[NodeIds, Array]:
        """Write the names. Return where each came among them, and their hashes, in the new order."""
        self._open.close()
        hashes = np.concatenate(self._hashes)
        self._hashes.clear()
        order = np.argsort(hashes).astype(np.int32)
        np.save(draft / f"{self.side}-hashes.npy", hashes := hashes[order])
        file = pa.parquet.ParquetFile(self._path)
        size = sum(file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups))
        self._budget.require(2 * size + 48 * len(order), f"the names of {len(order):,} {self.side}")
        names = file.read(use_threads=False).combine_chunks()
        with pa.parquet.ParquetWriter(
            draft / f"{self.side}.parquet", names.schema, use_dictionary=False
        ) as writer:
            for at in range(0, len(order), GROUP_ROWS):
                writer.write_table(names.take(order[at : at + GROUP_ROWS]))
        return order, hashes


def _paths(folder: Path) -> list[Path]:
    return [folder / f"spilled-{name}.npy" for name in Chunk._fields]


def spilled(folder: Path, start: int, end: int) -> Iterator[Chunk]:
    """Yield a range of the pairs in a spill's folder."""
    files = [RowFile(path) for path in _paths(folder)]
    for at in range(start, end, CHUNK_ROWS):
        stop = min(end, at + CHUNK_ROWS)
        yield Chunk(*(x.read(at, stop) if len(x) else np.empty(0, x.dtype) for x in files))


class Spill:
    """Takes chunks until it is closed, and then gives them back as often as asked."""

    def __init__(self, folder: Path, timed: bool, weighted: bool, least: float | None) -> None:
        self.timed, self.weighted, self._least = timed, weighted, least
        self._paths = _paths(folder)
        self._stack = ExitStack()
        self._writers = [
            self._stack.enter_context(RowWriter(path, kind, shape, buffer_bytes=2 * MIB))
            for path, kind, shape in zip(self._paths, TYPES, [(2,), (), (), ()], strict=True)
        ]
        self.weak = self.unweighed = 0
        self.given: set[int] = set()

    def append(self, chunk: Chunk) -> None:
        tags = chunk.tags
        self.given |= set(np.flatnonzero(np.bincount(tags)).tolist())
        if self.weighted:
            weak = chunk.weights < self._least if self._least else chunk.weights <= 0
            tags = tags | np.uint8(WEAK) * weak
            self.weak += int(weak.sum())
            self.unweighed += int((np.isnan(chunk.weights) & (chunk.tags == 0)).sum())
        for writer, column in zip(self._writers, chunk._replace(tags=tags), strict=True):
            writer.append(column)

    def __len__(self) -> int:
        return self._writers[0].rows

    def __enter__(self) -> "Spill":
        return self

    def __exit__(self, *error: object) -> None:
        self._stack.__exit__(*error)  # type: ignore[arg-type]

    def chunks(self) -> Iterator[Chunk]:
        return spilled(self._paths[0].parent, 0, len(self))
