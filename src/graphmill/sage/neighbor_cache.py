"""Neighbor lists for the sampler: the most wanted ones in memory, the rest on disk."""

from pathlib import Path

import numpy as np

from graphmill.graph.csr import NEIGHBORS, Graph
from graphmill.graph.fennel import PART
from graphmill.graph.layout import ORDER
from graphmill.graph.row_file import RowFile
from graphmill.graph.row_writer import write_rows
from graphmill.runtime.arrays import NodeIds, Offsets, offsets_of
from graphmill.runtime.jit import kernel
from graphmill.store.artifacts import Artifact, Draft

MEMBERS = "members.npy"
MEMBER_BYTES = 12


@kernel
def count_crossings(
    first: int, offsets: Offsets, neighbors: NodeIds, part: NodeIds, out: NodeIds
) -> None:
    """out[v] = how many of v's neighbors lie in another part, for a run of nodes from `first`."""
    for i in range(len(offsets) - 1):
        for edge in range(offsets[i], offsets[i + 1]):
            out[first + i] += part[neighbors[edge]] != part[first + i]


def write_neighbor_cache(
    partition: Artifact, layout: Artifact, capacity: int, draft: Draft
) -> None:
    """Pack the lists that other parts' batches ask for most. A graph that fits whole is not copied."""
    graph = Graph(layout.path)
    draft.facts["bytes"] = min(capacity, 4 * graph.entries)
    if capacity == 0 or capacity >= 4 * graph.entries:
        return
    part = np.load(partition / PART)[np.load(layout / ORDER)]
    crossings = np.zeros(graph.nodes, np.int32)
    for run in graph.scan():
        count_crossings(*run, part, crossings)
    ranked = np.argsort(-crossings, kind="stable").astype(np.int32)
    sizes = 4 * graph.degrees(ranked) + MEMBER_BYTES
    sizes[sizes > capacity] = 0  # so that one hub does not keep all others out
    members = np.sort(ranked[(np.cumsum(sizes) <= capacity) & (sizes > MEMBER_BYTES)])
    del part, crossings, ranked, sizes
    neighbors = graph.lists(members)[1]
    np.save(draft / MEMBERS, members)
    write_rows(draft, NEIGHBORS, np.int32, neighbors.shape, [neighbors])


class NeighborLists:
    """Reads single entries of lists, so sampling a hub costs its fan-out and not its degree."""

    def __init__(self, graph: Graph, cache: Path, capacity: int) -> None:
        """Loads as much of a cache artifact as fits `capacity` bytes."""
        self.graph, self.hits, self.requests = graph, 0, 0
        self._members: NodeIds | None = None
        if (cache / MEMBERS).exists():
            self._members = np.load(cache / MEMBERS)
            self._starts = offsets_of(graph.degrees(self._members))
            file = RowFile(cache / NEIGHBORS)
            room = max(0, capacity - MEMBER_BYTES * len(self._members)) // 4
            self._cached = file.read(0, min(len(file), room))
        else:
            self._cached = graph.neighbors.read(0, min(graph.entries, capacity // 4))

    def _cache_starts(self, nodes: NodeIds) -> Offsets:
        """Where each node's list starts in the cache, or a place past its end."""
        if self._members is None:
            return self.graph.offsets[nodes]
        slots = np.searchsorted(self._members, nodes)
        found = slots < len(self._members)
        found[found] = self._members[slots[found]] == nodes[found]
        return np.where(found, self._starts[slots], len(self._cached))

    def entries(self, nodes: NodeIds, counts: Offsets, picks: NodeIds) -> NodeIds:
        """The neighbors at `picks`, where each node in turn has `counts` places in its own list."""
        places = np.repeat(self._cache_starts(nodes), counts) + picks
        missed = np.flatnonzero(places >= len(self._cached))
        self.requests += len(picks)
        self.hits += len(picks) - len(missed)
        if len(missed) == len(picks):
            out = np.empty(len(picks), np.int32)
        else:
            out = self._cached.take(places, mode="clip")
        if len(missed):
            on_disk = np.repeat(self.graph.offsets[nodes], counts) + picks
            self.graph.neighbors.take(on_disk[missed], out, missed)
        return out
