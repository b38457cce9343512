"""Gathering the first layer's input, [own row, mean of neighbors' rows], through the feature cache."""

from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np

from graphmill.graph.features import Features, ResidentFeatures, empty_rows, gather_mean
from graphmill.graph.row_copy import copy_rows
from graphmill.runtime.arrays import Array, NodeIds, Rows, cut_by_cost, inverse
from graphmill.sage.batch import Batch
from graphmill.sage.plan import SLAB_BYTES

Fetch = Callable[[NodeIds, Rows, Array], None]
"""(sorted rows, out, at): puts uncached rows at out[at]. Called once for each request, in order."""


class Gatherer(Protocol):
    def requests(self, batch: Batch) -> list[NodeIds]:
        """The sorted rows that `fill` will fetch, call by call."""

    def fill(self, batch: Batch, fetch: Fetch, out: Rows) -> int:
        """Write a row of `out` for each of the batch's nodes. Returns how many rows the cache gave."""


class ResidentGatherer:
    """For features that are all in memory."""

    def __init__(self, features: ResidentFeatures) -> None:
        self._features = features

    def requests(self, batch: Batch) -> list[NodeIds]:
        return []

    def fill(self, batch: Batch, fetch: Fetch, out: Rows) -> int:
        width = self._features.width
        self._features.take(batch.nodes, out[:, :width])
        if len(batch.outer.offsets):
            self._features.mean(*batch.outer, out, width)
        return len(batch.nodes) + len(batch.outer.neighbors)


class FeatureCache:
    """The profile's most used rows, and `spare` more places after them."""

    def __init__(self, features: Features, hot: NodeIds, spare: int = 0) -> None:
        self.size, self.slot_of = len(hot), inverse(hot, len(features))
        self.rows = empty_rows(len(hot) + spare, features.width)
        features.take(hot, self.rows)


class MeansGatherer:
    """For rows that already hold their neighbors' mean."""

    def __init__(self, features: Features, hot: NodeIds) -> None:
        self._cache = FeatureCache(features, hot)

    def requests(self, batch: Batch) -> list[NodeIds]:
        return [np.sort(batch.nodes[self._cache.slot_of[batch.nodes] < 0])]

    def fill(self, batch: Batch, fetch: Fetch, out: Rows) -> int:
        slots = self._cache.slot_of[batch.nodes]
        hits, misses = np.flatnonzero(slots >= 0), np.flatnonzero(slots < 0)
        copy_rows(self._cache.rows, slots[hits], out, hits)
        misses = misses[np.argsort(batch.nodes[misses])]
        fetch(batch.nodes[misses], out, misses)
        return len(hits)


class SampledGatherer:
    """For a sampled outer hop, whose rows are averaged where they lie and never gathered.

    The batch is taken in pieces whose uncached rows fit a slab after the cache's own rows.
    """

    def __init__(
        self, features: Features, hot: NodeIds, fanout: int, slab_bytes: int = SLAB_BYTES
    ) -> None:
        self._slab = max(1, slab_bytes // (4 * features.width))
        one_node = len(features) if fanout < 0 else 1 + fanout
        self._cache = FeatureCache(features, hot, spare=max(self._slab, one_node))

    def _pieces(self, batch: Batch) -> Iterator[tuple[int, int, NodeIds]]:
        """(first node, last node, the nodes themselves and then their neighbors) for each piece."""
        offsets, neighbors = batch.outer
        for start, stop in cut_by_cost(offsets + np.arange(len(offsets)), self._slab):
            yield (
                start,
                stop,
                np.concatenate(
                    [batch.nodes[start:stop], neighbors[offsets[start] : offsets[stop]]]
                ),
            )

    def requests(self, batch: Batch) -> list[NodeIds]:
        slot_of = self._cache.slot_of
        return [
            np.unique(rows[slot_of[rows] < 0], sorted=True) for _, _, rows in self._pieces(batch)
        ]

    def fill(self, batch: Batch, fetch: Fetch, out: Rows) -> int:
        cache, hits = self._cache, 0
        width = cache.rows.shape[1]
        for start, stop, rows in self._pieces(batch):
            slots, count = cache.slot_of[rows], stop - start
            cold, places = np.unique(rows[slots < 0], return_inverse=True)
            hits += len(rows) - len(places)
            slots[slots < 0] = cache.size + places
            fetch(cold, cache.rows, cache.size + np.arange(len(cold)))
            copy_rows(cache.rows, slots[:count], out[start:stop, :width])
            offsets = batch.outer.offsets[start : stop + 1] - batch.outer.offsets[start]
            gather_mean(0, count, cache.rows, offsets, slots[count:], out[start:stop], width)
        return hits
