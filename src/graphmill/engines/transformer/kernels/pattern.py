"""The attention pattern of a sequence: which of its nodes and global tokens attend to which.

A node attends to a list of nodes, itself among them, to some whole tiles, and to the global tokens. A
global token attends to all. Only the lists are stored pair by pair.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from graphmill.graph.csr import Graph
from graphmill.runtime.arrays import Array, NodeIds, Offsets, cut_by_cost, cut_evenly, offsets_of
from graphmill.runtime.kernels.jit import inline, kernel, no_alloc_kernel
from graphmill.runtime.threads import thread_count

TILE, AHEAD = 16, 10
CHUNK_EDGES = 1 << 21
UNUSED, KEY, QUERY = range(3)
"""A token's role in one attention. A query is a key too, since it attends to itself."""


class KeyLists(NamedTuple):
    """List i is ids[offsets[i]:offsets[i + 1]]."""

    offsets: Offsets
    ids: NodeIds


class Spans(NamedTuple):
    """A pattern as kernels read it. After the lists, `ids` counts 0, 1, 2..., so a range is a list too."""

    offsets: Offsets
    ids: NodeIds
    tile_offsets: Offsets
    tiles: NodeIds
    tokens: int


Side = tuple[Spans, list[tuple[int, int]]]
"""A pattern by query or by key, with the ranges of tokens that threads take, longest first."""


@inline
def span_count(spans: Spans, i: int) -> int:
    if i >= len(spans.offsets) - 1:
        return 1
    return 2 + spans.tile_offsets[i // TILE + 1] - spans.tile_offsets[i // TILE]  # type: ignore[no-any-return]


@inline
def span(spans: Spans, i: int, number: int) -> tuple[int, int]:
    """Return one range of `ids` that token i attends to."""
    nodes, counting = len(spans.offsets) - 1, spans.offsets[-1]
    if i >= nodes:
        return counting, counting + spans.tokens
    if number == 0:
        return spans.offsets[i], spans.offsets[i + 1]
    if number == 1:
        return counting + nodes, counting + spans.tokens
    first = TILE * spans.tiles[spans.tile_offsets[i // TILE] + number - 2]
    return counting + first, counting + min(nodes, first + TILE)


@no_alloc_kernel
def _take_hop(spans: Spans, hops: NodeIds, hop: int) -> None:
    for i in range(spans.tokens):
        for number in range(span_count(spans, i) if hops[i] == hop else 0):
            first, last = span(spans, i, number)
            for j in spans.ids[first:last]:
                hops[j] = min(hops[j], hop + 1)


@kernel
def transposed(lists: KeyLists) -> KeyLists:
    offsets, ids = np.zeros(len(lists.offsets) + 1, np.int64), np.empty_like(lists.ids)
    for j in lists.ids:
        offsets[j + 2] += 1
    offsets = np.cumsum(offsets)
    for i in range(len(lists.offsets) - 1):
        for edge in range(lists.offsets[i], lists.offsets[i + 1]):
            ids[offsets[lists.ids[edge] + 1]] = i
            offsets[lists.ids[edge] + 1] += 1
    return KeyLists(offsets[:-1], ids)


@kernel
def steps_to_reach_all(lists: KeyLists, start: int) -> int:
    """Return the steps that a breadth-first search takes to reach every node, or -1 if it cannot."""
    steps = np.full(len(lists.offsets) - 1, -1, np.int32)
    queue = np.empty(len(lists.offsets), np.int32)
    steps[start], queue[0], done, queued = 0, start, 0, 1
    while done < queued:
        i, done = queue[done], done + 1
        for j in lists.ids[lists.offsets[i] : lists.offsets[i + 1]]:
            if steps[j] < 0:
                steps[j], queue[queued], queued = steps[i] + 1, j, queued + 1
    return steps[queue[queued - 1]] if queued == len(steps) else -1


@dataclass(frozen=True)
class Pattern:
    lists: KeyLists
    global_tokens: int
    symmetric: bool
    tiles: KeyLists | None = None
    """Each run of TILE nodes has a list of the runs that it attends to in full."""

    @property
    def nodes(self) -> int:
        return len(self.lists.offsets) - 1

    @property
    def tokens(self) -> int:
        return self.nodes + self.global_tokens

    @property
    def pairs(self) -> int:
        """Count the pairs of nodes that attend, with the tiles at the border counted whole."""
        return len(self.lists.ids) + (TILE**2 * len(self.tiles.ids) if self.tiles else 0)

    def _spans(self, lists: KeyLists, tiles: KeyLists | None) -> Side:
        runs = -(-self.nodes // TILE)
        tiles = tiles or KeyLists(np.zeros(runs + 1, np.int64), np.empty(0, np.int32))
        counting = np.arange(self.tokens + AHEAD, dtype=np.int32) % self.tokens
        ids = np.concatenate([lists.ids, counting])
        tiled = np.repeat(TILE * np.diff(tiles.offsets), TILE)[: self.nodes]
        costs = np.diff(lists.offsets) + tiled + 4
        ranges = cut_evenly(offsets_of(costs), min(8 * thread_count(), 1 + self.pairs // 8192))
        alone = [(i, i + 1) for i in range(self.nodes, self.tokens)]
        return Spans(lists.offsets, ids, *tiles, self.tokens), alone + ranges

    @cached_property
    def by_query(self) -> Side:
        return self._spans(self.lists, self.tiles)

    @cached_property
    def by_key(self) -> Side:
        if self.symmetric:
            return self.by_query
        return self._spans(transposed(self.lists), transposed(self.tiles) if self.tiles else None)

    def roles(self, wanted: Array, layers: int) -> list[Array]:
        """Return, for each layer, each token's least role if only the `wanted` outputs are read."""
        hops = np.where(wanted, np.int32(0), np.int32(layers + 1))
        for hop in range(layers):
            if hops.max() > layers:
                _take_hop(self.by_query[0], hops, hop)
        roles = ((QUERY + hop - hops).clip(UNUSED, QUERY) for hop in reversed(range(layers)))
        return [role.astype(np.int8) for role in roles]

    def reaches_all_within(self, layers: int) -> bool:
        """Return whether `layers` steps join every node, both ways, to the one with the fewest neighbors."""
        if self.global_tokens and layers > 1:
            return True
        start = int(np.diff(self.lists.offsets).argmin())
        directions = self.lists, transposed(self.lists)
        return all(0 <= steps_to_reach_all(lists, start) <= layers for lists in directions)


@kernel
def _keep_inside(
    first: int, offsets: Offsets, neighbors: NodeIds, start: int, stop: int, lengths: Array
) -> NodeIds:
    """Return the lists of the nodes from `first` on, cut to start:stop, and write their `lengths`."""
    out, count = np.empty(len(neighbors) + len(offsets), np.int32), 0
    for i in range(len(offsets) - 1):
        out[count], before, count = first + i - start, count, count + 1
        for j in neighbors[offsets[i] : offsets[i + 1]]:
            out[count] = j - start
            count += (start <= j) & (j < stop) & (j != first + i)
        lengths[first + i - start] = count - before
    return out[:count].copy()


def induced_lists(graph: Graph, start: int, stop: int) -> KeyLists:
    """Return the graph among a range of its nodes, with exactly one self-loop each."""
    lengths, pieces, offsets = np.empty(stop - start, np.int64), [], graph.offsets[start : stop + 1]
    for a, b in cut_by_cost(offsets, CHUNK_EDGES):
        neighbors = graph.neighbors.read(int(offsets[a]), int(offsets[b]))
        ends = offsets[a : b + 1] - offsets[a]
        pieces.append(_keep_inside(start + a, ends, neighbors, start, stop, lengths))
    return KeyLists(offsets_of(lengths), np.concatenate(pieces))
