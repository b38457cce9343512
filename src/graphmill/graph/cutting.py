"""Counts a partition's cut edges, and writes to a draft a grown partition or a transformer's sequences."""

import numpy as np

from graphmill.graph.csr import Graph
from graphmill.graph.facts import Partition, PartitionFacts, SequenceFacts
from graphmill.graph.fennel import PART, with_new_nodes
from graphmill.runtime.arrays import NodeIds, Offsets
from graphmill.runtime.kernels.jit import address_of, kernel, prefetch
from graphmill.runtime.kernels.radix import sorting
from graphmill.runtime.threads import over_ranges
from graphmill.store.artifacts import Artifact, Draft

WORSE_CUT = 0.1
"""A partition is made anew once it severs this much more of the edges than it did at first."""


@kernel
def _count_crossings(
    start: int,
    stop: int,
    first: int,
    offsets: Offsets,
    neighbors: NodeIds,
    part: NodeIds,
    out: NodeIds,
) -> None:
    for i in range(start, stop):
        for edge in range(offsets[i], offsets[i + 1]):
            prefetch(address_of(part, neighbors[min(edge + 32, len(neighbors) - 1)]))
            out[first + i] += part[neighbors[edge]] != part[first + i]


def crossings_of(graph: Graph, part: NodeIds) -> NodeIds:
    """Return how many of each node's neighbors lie in another part."""
    out = np.zeros(graph.nodes, np.int32)
    for run in graph.scan():
        over_ranges(_count_crossings, len(run[1]) - 1, 16, *run, part, out)
    return out


def write_sequences(
    edges: Artifact, partition: Artifact, count: int, directed: bool, draft: Draft
) -> SequenceFacts:
    """Write each node's sequence, by cutting the partition's order into `count` runs of equal length."""
    graph = Graph(edges.path)
    starts, sequence = np.arange(count + 1) * graph.nodes // count, np.empty(graph.nodes, np.int32)
    numbers = np.arange(count, dtype=np.int32)
    sequence[sorting(np.load(partition / PART))[1]] = np.repeat(numbers, np.diff(starts))
    inside = np.bincount(sequence, np.diff(graph.offsets) - crossings_of(graph, sequence), count)
    np.save(draft / PART, sequence)
    return {
        "starts": starts.tolist(),
        "longest": int(np.diff(starts).max()),
        "most_edges": int(inside.max()),
        "edges_kept": int(inside.sum()) / graph.entries if graph.entries else 1.0,
        "directed": directed,
    }


def grow_partition(edges: Artifact, earlier: Partition, draft: Draft) -> PartitionFacts | None:
    """Write the earlier parts with the new nodes in them, or return None if they no longer suit the graph."""
    graph = Graph(edges.path)
    if graph.nodes < len(np.load(earlier / PART, "r")):
        return None
    part = with_new_nodes(graph, earlier)
    cut = int(crossings_of(graph, part).sum(dtype=np.int64)) / max(1, graph.entries)
    if cut > earlier.facts["fitted"]["cut"] + WORSE_CUT:
        return None
    np.save(draft / PART, part)
    return earlier.facts | {"cut": cut}
