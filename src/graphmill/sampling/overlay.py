"""Finds neighborhoods in a stored graph plus a live request's nodes and edges, which stay in memory."""

import threading
from bisect import bisect_right
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from graphmill.graph.csr import NEIGHBORS, OFFSETS
from graphmill.graph.neighborhood import Fanout, Neighborhood
from graphmill.graph.scattered import ScatteredRows
from graphmill.runtime.arrays import NO_NODES, NodeIds, Offsets, offsets_of
from graphmill.runtime.kernels.jit import kernel, no_alloc_kernel
from graphmill.sampling.sampler import append_new_nodes, draw_places


@kernel
def _lengths(offsets: Offsets, receivers: NodeIds, nodes: NodeIds) -> Offsets:
    """Return the length of each node's stored list, plus the times that it is among sorted `receivers`."""
    out = np.searchsorted(receivers, nodes, "right") - np.searchsorted(receivers, nodes)
    for i in range(len(nodes)):
        if nodes[i] < len(offsets) - 1:
            out[i] += offsets[nodes[i] + 1] - offsets[nodes[i]]
    return out


@no_alloc_kernel
def _spread_places(degrees: Offsets, ends: Offsets, out: NodeIds) -> None:
    for i in range(len(degrees)):
        count = ends[i + 1] - ends[i]
        for step in range(count):
            out[ends[i] + step] = step if count == degrees[i] else step * degrees[i] // count


@kernel
def _locate(
    offsets: Offsets,
    receivers: NodeIds,
    senders: NodeIds,
    nodes: NodeIds,
    ends: Offsets,
    places: NodeIds,
) -> Offsets:
    """Return where the stored entries lie in their file, given their `places` in the nodes' lists.

    A list is the stored one, followed by the added senders. `places` is overwritten with senders or -1.
    """
    positions, count = np.empty(len(places), np.int64), 0
    for i in range(len(nodes)):
        is_stored = nodes[i] < len(offsets) - 1
        first = offsets[nodes[i]] if is_stored else 0
        length = offsets[nodes[i] + 1] - first if is_stored else 0
        added = np.searchsorted(receivers, nodes[i])
        for at in range(ends[i], ends[i + 1]):
            if places[at] < length:
                positions[count], places[at] = first + places[at], -1
                count += 1
            else:
                places[at] = senders[added + places[at] - length]
    return positions[:count]


@dataclass(frozen=True)
class OverlaidGraph:
    """A stored graph with additions in memory. New nodes are numbered after the stored ones."""

    offsets: Offsets
    neighbors: ScatteredRows
    input_rows: NodeIds
    """A stored node's random sample depends on its row in the user's file."""
    scratch: threading.local = field(default_factory=threading.local)
    new: int = 0
    receivers: NodeIds = field(default_factory=lambda: NO_NODES)
    senders: NodeIds = field(default_factory=lambda: NO_NODES)
    """The added edges are sorted by receiver, and then as the senders are in the file."""

    @staticmethod
    def open(folder: Path, input_rows: NodeIds, resident: bool) -> "OverlaidGraph":
        lists = ScatteredRows(folder / NEIGHBORS, resident)
        return OverlaidGraph(np.load(folder / OFFSETS), lists, input_rows)

    @property
    def stored(self) -> int:
        return len(self.offsets) - 1

    @property
    def nodes(self) -> int:
        return self.stored + self.new

    @property
    def local(self) -> NodeIds:
        """Return this thread's scratch space, which has -1 for each node."""
        if len(getattr(self.scratch, "local", ())) < self.nodes:
            self.scratch.local = np.full(self.nodes + (1 << 16), -1, np.int32)
        return self.scratch.local  # type: ignore[no-any-return]

    def rows_in_file(self, nodes: NodeIds) -> NodeIds:
        is_new = nodes >= self.stored
        return np.where(is_new, nodes, self.input_rows[nodes * ~is_new])

    def with_added(self, new: int, pairs: NodeIds) -> "OverlaidGraph":
        """Add nodes, and (sender, receiver) pairs. A pair that is there already is not added again."""
        codes = np.unique(pairs[:, 1].astype(np.int64) << 32 | pairs[:, 0])
        receivers, senders = (codes >> 32).astype(np.int32), codes.astype(np.int32)
        senders = senders[np.lexsort((self.rows_in_file(senders), receivers))]
        fresh = (receivers >= self.stored) | (senders >= self.stored)
        for node in set(receivers[~fresh].tolist()):
            incoming = receivers == node
            stored = self.neighbors.take(np.arange(*self.offsets[node : node + 2]))
            fresh[incoming] = ~np.isin(senders[incoming], stored)
        return replace(self, new=new, receivers=receivers[fresh], senders=senders[fresh])

    def degrees(self, nodes: NodeIds) -> Offsets:
        return _lengths(self.offsets, self.receivers, nodes)

    def _lists(
        self, nodes: NodeIds, degrees: Offsets, counts: Offsets, key: np.uint64 | None
    ) -> NodeIds:
        """Return `counts` of each node's neighbors: drawn with a `key`, or else spread evenly."""
        ends = offsets_of(counts)
        places = np.empty(ends[-1], np.int32)
        if key is None:
            _spread_places(degrees, ends, places)
        else:
            draw_places(0, len(nodes), self.rows_in_file(nodes), degrees, ends, key, places)
        positions = _locate(self.offsets, self.receivers, self.senders, nodes, ends, places)
        places[places < 0] = self.neighbors.take(positions)
        return places

    def whole(self, targets: NodeIds) -> Neighborhood:
        """Return the whole graph, with the distinct `targets` first, and all others one hop out."""
        nodes = np.concatenate([targets, np.delete(np.arange(self.nodes, dtype=np.int32), targets)])
        degrees = self.degrees(nodes)
        sources = self._lists(nodes, degrees, degrees, None)
        append_new_nodes(nodes, sources, self.local)
        hops = (np.arange(len(nodes)) >= len(targets)).astype(np.int64)
        return Neighborhood(nodes, hops, degrees, offsets_of(degrees), sources, False, True)

    def around(
        self, targets: NodeIds, hops: int, most: int, may_sample: bool, fanout: Fanout | None = None
    ) -> Neighborhood | None:
        """Go out `hops` from distinct `targets`, with at most `most` edges.

        If there are more, either the longest lists are sampled, or the result is None.
        """
        nodes, sizes, lengths, lists, is_sampled = targets, [len(targets)], [], [NO_NODES], False
        for hop in range(hops):
            frontier = nodes[len(nodes) - sizes[-1] :]
            degrees = self.degrees(frontier)
            counts = np.minimum(degrees, fanout.most) if fanout else degrees
            room = most // (hops - hop) if may_sample else most
            if counts.sum() > room:
                if not may_sample:
                    return None
                caps = range(2, int(counts.max()) + 1)
                cap = 1 + bisect_right(caps, room, key=lambda x: np.minimum(counts, x).sum())
                counts, is_sampled = np.minimum(counts, cap), True
            key = fanout.keys[hop] if fanout else None
            lists.append(self._lists(frontier, degrees, counts, key))
            nodes, most = append_new_nodes(nodes, lists[-1], self.local), most - len(lists[-1])
            sizes.append(len(nodes) - sum(sizes))
            lengths.append(counts)
        offsets = offsets_of(np.concatenate([*lengths, np.zeros(sizes[-1], np.int64)]))
        depths = np.repeat(np.arange(hops + 1), sizes)
        sources = np.concatenate(lists)
        return Neighborhood(nodes, depths, self.degrees(nodes), offsets, sources, is_sampled)
