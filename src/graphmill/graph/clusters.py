"""Small dense clusters of nodes, and the graph between them.

Moved one at a time, a node stays with its close neighbors, so a partitioner never finds the larger
structure. Moving clusters whole does.
"""

from dataclasses import dataclass

import numpy as np

from graphmill.graph.csr import Graph
from graphmill.graph.csr_build import count_ends, place_ends
from graphmill.runtime.arrays import NodeIds, Offsets, offsets_of
from graphmill.runtime.jit import address_of, kernel, prefetch
from graphmill.runtime.progress import Bar

ROUNDS = 4
VOTERS = 64
"""A hub follows this many of its neighbors."""


@dataclass(frozen=True)
class Clusters:
    of_node: NodeIds
    sizes: NodeIds
    offsets: Offsets
    neighbors: NodeIds
    """From a sample of the edges between clusters, with repeats standing for weight."""


@kernel
def propagate(
    first: int, offsets: Offsets, neighbors: NodeIds, cluster: NodeIds, sizes: NodeIds, limit: int
) -> None:
    """Move each node of a run to the cluster with most of its neighbors, among those under `limit`."""
    slots = 4 * VOTERS
    names, votes = np.full(slots, -1, np.int32), np.zeros(slots, np.int32)
    used = np.empty(VOTERS, np.int32)
    for i in range(len(offsets) - 1):
        found, best, most = 0, cluster[first + i], 0
        sizes[best] -= 1
        for edge in range(offsets[i], min(offsets[i + 1], offsets[i] + VOTERS)):
            if edge + 24 < len(neighbors):
                prefetch(address_of(cluster, neighbors[edge + 24]))
            name = cluster[neighbors[edge]]
            slot = name & (slots - 1)
            while names[slot] not in (name, np.int32(-1)):
                slot = (slot + 1) & (slots - 1)
            if names[slot] < 0:
                names[slot], used[found] = name, slot
                found += 1
            votes[slot] += 1
        for slot in used[:found]:
            if votes[slot] > most and sizes[names[slot]] < limit:
                best, most = names[slot], votes[slot]
            names[slot], votes[slot] = -1, 0
        cluster[first + i] = best
        sizes[best] += 1


def find_clusters(graph: Graph, limit: int, bar: Bar) -> Clusters:
    """Clusters of at most `limit` nodes, by label propagation."""
    cluster, sizes = np.arange(graph.nodes, dtype=np.int32), np.ones(graph.nodes, np.int32)
    for _ in range(ROUNDS):
        for run in graph.scan():
            propagate(*run, cluster, sizes, limit)
        bar.advance()
    cluster, sizes = (np.cumsum(sizes > 0, dtype=np.int32) - 1)[cluster], sizes[sizes > 0]

    stride, samples = graph.entries // max(graph.nodes, 1 << 20) + 1, []
    for first, offsets, neighbors in graph.scan():
        owners = first + np.repeat(np.arange(len(offsets) - 1), np.diff(-(-offsets // stride)))
        pairs = np.column_stack([cluster[owners], cluster[neighbors[::stride]]])
        samples.append(pairs[pairs[:, 0] != pairs[:, 1]])
    degrees = np.zeros(len(sizes), np.int64)
    for pairs in samples:
        count_ends(pairs, False, degrees)
    offsets = offsets_of(degrees)
    ends, neighbors = offsets[:-1].copy(), np.empty(offsets[-1], np.int32)
    for pairs in samples:
        place_ends(pairs, False, 0, ends, neighbors)
    return Clusters(cluster, sizes, offsets, neighbors)
