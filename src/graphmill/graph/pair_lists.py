"""Reads some sources' lists of pairs from memory-mapped files, in bounded memory."""

import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphmill.graph.pair_facts import PART, REVERSE, WEAK, PairShape, side_of
from graphmill.graph.snapshot import NEVER
from graphmill.runtime.arrays import Array, NodeIds, Offsets, Rows, cut_by_cost, offsets_of
from graphmill.runtime.kernels.jit import no_alloc_kernel
from graphmill.runtime.kernels.searching import first_from
from graphmill.runtime.threads import over_ranges

TYPES: tuple[Any, ...] = np.int32, np.uint8, np.int64, np.float32
"""The targets, tags, times and weights have these types."""
BLOCK_ENTRIES = 1 << 21
TAKEN_AT_ONCE = 1 << 11
"""Reading a list may map 64 KiB of each file, so scattered lists are let go after this many."""


class PairEntries(NamedTuple):
    """The entries of some sources. `times` and `weights` are empty if the pairs have none."""

    offsets: Offsets
    targets: NodeIds
    tags: Array
    times: Array
    weights: Rows

    @staticmethod
    def none() -> "PairEntries":
        return PairEntries(np.zeros(1, np.int64), *(np.empty(0, kind) for kind in TYPES))

    @property
    def lengths(self) -> Offsets:
        return np.diff(self.offsets)

    @property
    def owners(self) -> NodeIds:
        """Return the number of each entry's list."""
        return np.repeat(np.arange(len(self.offsets) - 1, dtype=np.int32), self.lengths)

    @property
    def next_steps(self) -> Array:
        """Return the time that follows each list's last, or 1 if it is empty."""
        return np.where(self.lengths, np.append(self.times, 0)[self.offsets[1:] - 1], 0) + 1

    def where(self, kept: Array) -> "PairEntries":
        columns: list[Array] = [each[kept] if len(each) else each for each in self[1:]]
        return PairEntries(offsets_of(kept)[self.offsets], *columns)

    def with_added(self, added: "PairEntries") -> "PairEntries":
        """Merge in more entries of the same sources. Of a pair at one time, only the heaviest stays."""
        entries = slice(added.offsets[0], added.offsets[-1])
        owners = np.concatenate([self.owners, added.owners])
        both = zip(self[1:], added[1:], strict=True)
        columns = [np.concatenate([old, new[entries]]) for old, new in both]
        targets, tags, times, weights = columns
        keys = np.stack([x for x in (tags & REVERSE, targets, times, owners) if len(x)] or [owners])
        order = np.lexsort((-weights, *keys) if len(weights) else keys)
        order = order[np.diff(keys[:, order], prepend=-1).any(axis=0)]
        offsets = offsets_of(np.bincount(owners[order], minlength=len(self.offsets) - 1))
        return PairEntries(offsets, *(each[order] if len(each) else each for each in columns))

    def counting(self) -> "PairEntries":
        """Keep the pairs that lead from the list's owner, and weigh enough."""
        return self.where(self.tags & (REVERSE | WEAK) == 0)


@no_alloc_kernel
def _measure_lists(
    start: int,
    stop: int,
    whole: PairEntries,
    sources: NodeIds,
    mask: int,
    before: Array,
    most: int,
    ends: Offsets,
    lengths: Offsets,
) -> None:
    """Set ends[i] to where source i's entries before its time end, and lengths[i] to how many to take."""
    for i in range(start, stop):
        if sources[i] >= 0:
            low, high = whole.offsets[sources[i]], whole.offsets[sources[i] + 1]
            ends[i] = first_from(whole.times, low, high, before[i]) if len(before) else high
            count, at = 0, ends[i]
            while at > low and count < most:
                at -= 1
                count += mask >> (whole.tags[at] & PART) & 1
            lengths[i] = count


@no_alloc_kernel
def _copy_entries(
    start: int, stop: int, whole: PairEntries, mask: int, ends: Offsets, out: PairEntries
) -> None:
    for i in range(start, stop):
        to, at = out.offsets[i + 1], ends[i]
        while to > out.offsets[i]:
            at -= 1
            if mask >> (whole.tags[at] & PART) & 1:
                to -= 1
                out.targets[to], out.tags[to] = whole.targets[at], whole.tags[at]
                if len(out.times):
                    out.times[to] = whole.times[at]
                if len(out.weights):
                    out.weights[to] = whole.weights[at]


class MappedArray:
    """A `.npy` file in memory that the system takes back on `release`."""

    def __init__(self, path: Path) -> None:
        header = np.load(path, mmap_mode="r")
        with path.open("rb") as file:
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        self.rows: Array = np.ndarray(header.shape, header.dtype, self._map, header.offset)

    def release(self) -> None:
        self._map.madvise(mmap.MADV_DONTNEED)

    def take(self, rows: Array) -> Array:
        """Return some rows, with zeros for -1."""
        out = np.empty((len(rows), *self.rows.shape[1:]), self.rows.dtype)
        for some in _pieces(rows):
            out[some] = self.rows[rows[some]]
            self.release()
        out[rows < 0] = 0
        return out


def _pieces(rows: Array) -> list[slice]:
    is_dense = not len(rows) or np.ptp(rows) < 4 * len(rows)
    step = max(1, len(rows)) if is_dense else TAKEN_AT_ONCE
    return [slice(at, at + step) for at in range(0, len(rows), step)]


class PairLists:
    """Reads the files that `pair_facts` describes. A `mask` has a bit for each fold or split to include."""

    def __init__(self, folder: Path, shape: PairShape) -> None:
        self.folder, self.shape = folder, shape
        self._files = [MappedArray(folder / f"{name}.npy") for name in PairEntries._fields]
        self._whole = PairEntries(*(each.rows for each in self._files))

    def hashes(self, side: str) -> Array:
        """Return the hash of each node's name. They rise."""
        return np.load(self.folder / f"{side_of(self.shape, side)}-hashes.npy")  # type: ignore[no-any-return]

    def listed_from(self, side: str) -> Array:
        """Return when each node's row in a table of its own is dated, or NEVER if it has none."""
        path = self.folder / f"{side_of(self.shape, side)}-listed.npy"
        count = self.shape["sources" if side == "sources" else "targets"]
        return np.load(path) if path.exists() else np.broadcast_to(NEVER, count)

    def _release(self) -> None:
        for file in self._files:
            file.release()

    def _measured(
        self, sources: NodeIds, mask: int, before: Array | None, most: int
    ) -> tuple[Offsets, Offsets]:
        ends, lengths = np.zeros((2, len(sources)), np.int64)
        times = np.empty(0, np.int64) if before is None else before
        for some in _pieces(sources):
            rest = mask, times[some], most, ends[some], lengths[some]
            over_ranges(_measure_lists, len(ends[some]), 64, self._whole, sources[some], *rest)
            self._release()
        return ends, lengths

    def take(
        self, sources: NodeIds, mask: int, before: Array | None = None, most: int = 2**62
    ) -> PairEntries:
        """Return each source's last `most` entries in the parts of `mask`, `before` its time. -1 has none."""
        ends, lengths = self._measured(sources, mask, before, most)
        offsets = offsets_of(lengths)
        total = offsets[-1]
        columns = [np.empty(total if len(each) else 0, each.dtype) for each in self._whole[1:]]
        out = PairEntries(offsets, *columns)
        for some in _pieces(sources):
            part = out._replace(offsets=offsets[some.start : some.stop + 1])
            over_ranges(_copy_entries, len(ends[some]), 64, self._whole, mask, ends[some], part)
            self._release()
        return out

    def _source_blocks(self) -> Iterator[NodeIds]:
        for start, stop in cut_by_cost(self._whole.offsets, BLOCK_ENTRIES, BLOCK_ENTRIES):
            yield np.arange(start, stop, dtype=np.int32)

    def lengths(self, mask: int) -> NodeIds:
        """Return how many entries each source has in some parts."""
        out = np.empty(self.shape["sources"], np.int32)
        for sources in self._source_blocks():
            out[sources[0] : sources[-1] + 1] = self._measured(sources, mask, None, 2**62)[1]
        return out

    def blocks_of(self, sources: NodeIds) -> list[tuple[int, int]]:
        """Cut some sources into ranges whose lists fit a block."""
        offsets = self._whole.offsets
        lengths = (offsets[sources + 1] - offsets[sources]).clip(0)
        return cut_by_cost(offsets_of(lengths), BLOCK_ENTRIES)

    def blocks(self, mask: int) -> Iterator[tuple[NodeIds, PairEntries]]:
        """Yield all sources in order, with their entries in some parts."""
        for sources in self._source_blocks():
            yield sources, self.take(sources, mask)


def find_hashes(ascending: Array, hashes: Array) -> NodeIds:
    """Return each hash's place among sorted ones, or -1."""
    if not len(ascending):
        return np.full(len(hashes), -1, np.int32)
    places = np.searchsorted(ascending, hashes).clip(max=len(ascending) - 1)
    return np.where(ascending[places] == hashes, places, -1).astype(np.int32)
