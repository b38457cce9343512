"""Finds small dense clusters of nodes, and the graph between them, for the partitioner to place.

Moved one at a time, a node stays with its close neighbors, so a partitioner never finds the larger
structure. Moving clusters whole does.
"""

from dataclasses import dataclass

import numpy as np

from graphmill.graph.csr import Graph
from graphmill.graph.csr_build import count_ends, place_ends
from graphmill.runtime.arrays import NodeIds, Offsets, offsets_of
from graphmill.runtime.kernels.jit import address_of, kernel, prefetch
from graphmill.runtime.kernels.simd import LANES, load_lanes, splat_lanes, store, where_id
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
    """The lists are a sample of the edges between clusters. A repeated neighbor stands for more weight."""


@kernel
def propagate(
    first: int, offsets: Offsets, neighbors: NodeIds, cluster: NodeIds, sizes: NodeIds, limit: int
) -> None:
    """Move each node to the cluster under `limit` with most of its neighbors. Updates `cluster`, `sizes`."""
    names, votes = np.zeros(VOTERS, np.int32), np.zeros(VOTERS, np.float32)
    one, zero = splat_lanes(1), splat_lanes(0)
    for i in range(len(offsets) - 1):
        count, best = min(offsets[i + 1] - offsets[i], VOTERS), cluster[first + i]
        prefetch(address_of(sizes, cluster[min(first + i + 8, len(cluster) - 1)]))
        sizes[best] -= 1
        for j in range(count):
            prefetch(address_of(cluster, neighbors[min(offsets[i] + j + 32, len(neighbors) - 1)]))
            names[j] = cluster[neighbors[offsets[i] + j]]
        # Comparing every pair of voters takes no branch, and so less time than a table would.
        for at in range(0, count, LANES):
            some, sums = load_lanes(address_of(names, at)), zero
            for j in range(count):
                sums += where_id(some, names[j], one, zero)
            store(address_of(votes, at), sums)
        for _ in range(count):
            rank = np.int64(0)
            for j in range(count):
                rank = max(rank, np.int64(votes[j]) * VOTERS + VOTERS - 1 - j)
            name = names[VOTERS - 1 - rank % VOTERS]
            if rank < VOTERS or sizes[name] < limit:
                best = best if rank < VOTERS else name
                break
            for j in range(count):
                votes[j] *= names[j] != name
        cluster[first + i] = best
        sizes[best] += 1


def find_clusters(graph: Graph, limit: int, bar: Bar) -> Clusters:
    """Find clusters of at most `limit` nodes, by label propagation."""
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
