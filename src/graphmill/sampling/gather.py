"""Gathers a batch's input rows, [a node's features, the mean of its neighbors'], from cache and disk."""

from collections.abc import Callable, Iterator
from itertools import cycle
from typing import Protocol

import numpy as np

from graphmill.graph.features import Features, ResidentFeatures, empty_rows, gather_mean
from graphmill.graph.row_copy import copy_rows
from graphmill.runtime.arrays import NO_NODES, Array, NodeIds, cut_by_cost, inverse
from graphmill.runtime.kernels.jit import for_kernel
from graphmill.runtime.kernels.radix import sorting
from graphmill.sampling.batch import Batch, Inputs
from graphmill.sampling.plan import SLAB_BYTES

Fetch = Callable[[NodeIds, Array], None]
"""(sorted rows, out): reads uncached rows to the start of `out`. Called for each request, in order."""


class Gatherer(Protocol):
    def requests(self, batch: Batch) -> list[NodeIds]:
        """Return the sorted rows that `gather` will fetch, call by call."""

    def gather(self, batch: Batch, fetch: Fetch) -> tuple[Inputs, int]:
        """Return the inputs, valid until the call after next, and how many rows needed no fetch."""


class FeatureCache:
    """Holds the `hot` rows, with room for `spare` more. Rows held `elsewhere` get the next slots."""

    def __init__(
        self, features: Features, hot: NodeIds, spare: int, elsewhere: NodeIds = NO_NODES
    ) -> None:
        self.size, self.slot_of = len(hot), inverse(hot, len(features))
        self.rows = empty_rows(len(hot) + spare, features.width, features.dtype)
        self.slot_of[elsewhere] = np.arange(len(self.rows), len(self.rows) + len(elsewhere))
        features.take(hot, self.rows)


class MeansGatherer:
    """Gathers rows that already hold their neighbors' mean.

    Cached rows are not copied. Others overwrite one of two slabs, which are spare rows after the cache.
    """

    def __init__(
        self, features: Features, hot: NodeIds, most_rows: int, elsewhere: NodeIds = NO_NODES
    ) -> None:
        slab = min(most_rows, len(features) - len(hot) - len(elsewhere))
        self.cache = FeatureCache(features, hot, 2 * slab, elsewhere)
        self._slabs = cycle([len(hot), len(hot) + slab])

    def requests(self, batch: Batch) -> list[NodeIds]:
        return [np.sort(batch.nodes[self.cache.slot_of[batch.nodes] < 0])]

    def gather(self, batch: Batch, fetch: Fetch) -> tuple[Inputs, int]:
        slots, slab = self.cache.slot_of[batch.nodes], next(self._slabs)
        misses = np.flatnonzero(slots < 0)
        misses = misses[sorting(batch.nodes[misses])[1]]
        slots[misses] = np.arange(slab, slab + len(misses))
        fetch(batch.nodes[misses], self.cache.rows[slab:])
        return Inputs(self.cache.rows, slots), len(slots) - len(misses)


def _input_buffers(most_rows: int, width: int) -> Iterator[Array]:
    return cycle([empty_rows(most_rows, 2 * width) for _ in range(2)])


def _in_order(rows: Array, count: int) -> Inputs:
    return Inputs(rows, np.arange(count, dtype=np.int32))


class ResidentGatherer:
    """Gathers a sampled outer hop from features in memory, which are averaged where they lie."""

    def __init__(self, features: ResidentFeatures, most_rows: int) -> None:
        self._features, self._buffers = features, _input_buffers(most_rows, features.width)

    def requests(self, batch: Batch) -> list[NodeIds]:
        return []

    def gather(self, batch: Batch, fetch: Fetch) -> tuple[Inputs, int]:
        out, width = next(self._buffers), self._features.width
        self._features.take(batch.nodes, out[:, :width])
        self._features.mean(*batch.outer, out, width)
        return _in_order(out, len(batch.nodes)), len(batch.nodes) + len(batch.outer.neighbors)


class SampledGatherer:
    """Gathers a sampled outer hop from features on disk.

    The batch is taken in pieces whose uncached rows fit a slab after the cache, and are averaged there.
    """

    def __init__(
        self,
        features: Features,
        hot: NodeIds,
        most_rows: int,
        fanout: int,
        slab_bytes: int = SLAB_BYTES,
    ) -> None:
        self._slab = max(1, slab_bytes // (features.dtype.itemsize * features.width))
        one_node = len(features) if fanout < 0 else 1 + fanout
        self._cache = FeatureCache(features, hot, max(self._slab, one_node))
        self._buffers = _input_buffers(most_rows, features.width)

    def _pieces(self, batch: Batch) -> Iterator[tuple[int, int, NodeIds]]:
        """Yield each piece's first node, its end, and its nodes followed by their neighbors."""
        offsets, neighbors = batch.outer
        for start, stop in cut_by_cost(offsets + np.arange(len(offsets)), self._slab):
            rows = batch.nodes[start:stop], neighbors[offsets[start] : offsets[stop]]
            yield start, stop, np.concatenate(rows)

    def requests(self, batch: Batch) -> list[NodeIds]:
        cold = (np.sort(rows[self._cache.slot_of[rows] < 0]) for _, _, rows in self._pieces(batch))
        return [rows[np.diff(rows, prepend=-1) > 0] for rows in cold]

    def gather(self, batch: Batch, fetch: Fetch) -> tuple[Inputs, int]:
        cache, out, hits = self._cache, next(self._buffers), 0
        width = cache.rows.shape[1]
        for start, stop, rows in self._pieces(batch):
            slots, count = cache.slot_of[rows], stop - start
            misses = np.flatnonzero(slots < 0)
            cold, order = sorting(rows[misses])
            is_new = np.diff(cold, prepend=-1) > 0
            slots[misses[order]] = cache.size - 1 + np.cumsum(is_new)
            hits += len(rows) - len(misses)
            fetch(cold[is_new].astype(np.int32), cache.rows[cache.size :])
            copy_rows(cache.rows, slots[:count], out[start:stop, :width])
            offsets = batch.outer.offsets[start : stop + 1] - batch.outer.offsets[start]
            table = for_kernel(cache.rows)
            gather_mean(0, count, table, offsets, slots[count:], out[start:stop], width)
        return _in_order(out, len(batch.nodes)), hits
