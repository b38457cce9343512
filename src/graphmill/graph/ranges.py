"""Computes the rows of a matrix by ranges, each a stage on some worker, and reads them back as one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypedDict

import numpy as np
import xxhash
from numpy.typing import DTypeLike

from graphmill.graph.features import DiskFeatures, Features
from graphmill.graph.spill import write_columns
from graphmill.runtime.arrays import Array, Rows, offsets_of
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.store import Stage
from graphmill.workers.pool import RANGE_ROWS, WorkerPool


class RangeFacts(TypedDict):
    rows: int


class Tiles(NamedTuple):
    """Rows that are to be stored in this type, as a file for each range of columns between two `ends`."""

    tiles: Iterable[Rows]
    ends: Sequence[int]
    dtype: DTypeLike


def range_stage(
    name: str,
    inputs: Sequence[Artifact[Any]],
    settings: object,
    items: Sequence[Array],
    build: Callable[[Draft], RangeFacts],
) -> Stage[RangeFacts]:
    """Describe the stage of one range, whose `items` say which rows it has.

    Its key holds the inputs' checksums, since weights that were trained elsewhere may share their key.
    """
    contents = [[file["xxh3"] for file in each.files.values()] for each in inputs]
    hashes = [xxhash.xxh3_128_hexdigest(np.ascontiguousarray(each).data) for each in items]
    return Stage(name, 1, inputs, [settings, contents, hashes], build)


def _write(
    compute: Callable[[Any], Iterable[Rows] | Tiles], items: Array, draft: Draft
) -> RangeFacts:
    if not isinstance(made := compute(items), Tiles):
        first = next(tiles := iter(made))
        made = Tiles(chain([first], tiles), [0, first.shape[1]], np.float32)
    paths = [draft / f"{number}.npy" for number in range(len(made.ends) - 1)]
    write_columns(made.tiles, paths, made.ends, made.dtype)
    return {"rows": len(items)}


def row_ranges(
    pool: WorkerPool,
    name: str,
    inputs: Sequence[Artifact[Any]],
    settings: object,
    items: Array,
    compute: Callable[[Any], Iterable[Rows] | Tiles],
    most: int = RANGE_ROWS,
) -> list[Artifact[RangeFacts]]:
    """Store the rows that `compute` gives for each range of `items`."""
    ranges = (items[some] for some in pool.ranges(len(items), most))
    return pool.run_stages(
        [range_stage(name, inputs, settings, [x], partial(_write, compute, x)) for x in ranges]
    )


class StackedFeatures:
    """Several files of rows, one below another."""

    def __init__(self, parts: Sequence[DiskFeatures]) -> None:
        self._parts, self.width, self.dtype = parts, parts[0].width, parts[0].dtype
        self._starts = offsets_of(np.array([*map(len, parts)])).tolist()

    def __len__(self) -> int:
        return int(self._starts[-1])

    @property
    def bytes_read(self) -> int:
        return sum(part.bytes_read for part in self._parts)

    def take(self, rows: Array, out: Rows, at: Array | None = None) -> None:
        for part, start in zip(self._parts, self._starts, strict=False):
            own = np.flatnonzero((start <= rows) & (rows < start + len(part)))
            part.take(rows[own] - start, out, own if at is None else at[own])

    def scan(self, rows: int | None = None) -> Iterator[tuple[int, Rows]]:
        for part, start in zip(self._parts, self._starts, strict=False):
            yield from ((start + first, tile) for first, tile in part.scan(rows))


def stacked(ranges: Sequence[Artifact[RangeFacts]]) -> list[Features]:
    """Open what `row_ranges` stored, as a matrix for each range of columns."""
    names = sorted(ranges[0].files)
    return [StackedFeatures([DiskFeatures(each / name) for each in ranges]) for name in names]
