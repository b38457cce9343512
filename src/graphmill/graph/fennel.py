"""Partitions a graph by two levels of Fennel, streaming its edges from disk.

An item joins the part P with the highest `neighbors in P - penalty * degree * |P| / mean size`,
among the parts with room. Level one cuts the graph into groups, and level two cuts each group into
parts. Both place whole clusters; a last round of level two then moves single nodes.
`write_partition` writes the result to a draft, and `with_new_nodes` extends an earlier one in memory.
"""

import math
from collections.abc import Iterable

import numpy as np

from graphmill.graph.clusters import ROUNDS as CLUSTER_ROUNDS
from graphmill.graph.clusters import Clusters, find_clusters
from graphmill.graph.csr import Graph
from graphmill.graph.facts import FittedPartition, Partition, PartitionFacts
from graphmill.runtime.arrays import Array, NodeIds, Offsets
from graphmill.runtime.kernels.jit import address_of, kernel, prefetch
from graphmill.runtime.progress import Bar
from graphmill.store.artifacts import Artifact, Draft

PART = "part.npy"
SLACK, PENALTY, ROUNDS = 1.1, 0.3, 6


@kernel
def stream_items(
    first: int,
    offsets: Offsets,
    neighbors: NodeIds,
    weights: NodeIds,
    group: NodeIds,
    part: NodeIds,
    sizes: NodeIds,
    means: Array,
) -> int:
    """Move each item to its group's best part, updating `part` and `sizes`, and count the uncut edges.

    weights, group, part: (V,), with part -1 before an item's first visit
    sizes: (G, K) the weight in each part   means: (G,) a group's weight / K
    Only a part that holds a neighbor or the lightest part can win, so an item costs its degree, not K.
    The lightest is always admitted, so no item is left without a part.
    """
    fan, inside = sizes.shape[1], 0
    counts, touched = np.zeros(fan, np.int32), np.empty(fan, np.int32)
    lightest = np.array([np.argmin(size) for size in sizes])
    for i in range(len(offsets) - 1):
        item, home = first + i, group[first + i]
        base, size, touched_count = home * fan, sizes[home], 0
        if part[item] >= 0:
            size[part[item] - base] -= weights[item]
            if size[part[item] - base] <= size[lightest[home]]:
                lightest[home] = part[item] - base
        for edge in range(offsets[i], offsets[i + 1]):
            if edge + 24 < len(neighbors):
                prefetch(address_of(part, neighbors[edge + 24]))
            other = part[neighbors[edge]] - base
            if 0 <= other < fan:
                if counts[other] == 0:
                    touched[touched_count] = other
                    touched_count += 1
                counts[other] += 1
        cost = PENALTY * (offsets[i + 1] - offsets[i]) / means[home]
        room, best = np.ceil(SLACK * means[home]) - weights[item], lightest[home]
        for other in touched[:touched_count]:
            gain = counts[other] - counts[best]
            if size[other] <= room and gain > cost * (size[other] - size[best]):
                best = other
        inside += counts[best]
        for other in touched[:touched_count]:
            counts[other] = 0
        part[item] = base + best
        size[best] += weights[item]
        if best == lightest[home]:
            lightest[home] = np.argmin(size)
    return inside


def _round(
    runs: Iterable[tuple[int, Offsets, NodeIds]],
    weights: NodeIds,
    group: NodeIds,
    part: NodeIds,
    sizes: NodeIds,
) -> int:
    means = np.bincount(group, weights, len(sizes)) / sizes.shape[1]
    return sum(stream_items(*run, weights, group, part, sizes, means) for run in runs)


def _place_clusters(
    clusters: Clusters, group: NodeIds, groups: int, fan: int
) -> tuple[NodeIds, NodeIds]:
    """Cut each group of clusters into `fan` parts. Returns each cluster's part, and the parts' sizes."""
    part, sizes = np.full(len(group), -1, np.int32), np.zeros((groups, fan), np.int32)
    for _ in range(ROUNDS):
        _round([(0, clusters.offsets, clusters.neighbors)], clusters.sizes, group, part, sizes)
    return part, sizes


def write_partition(edges: Artifact, parts: int, draft: Draft) -> PartitionFacts:
    """Write each node's part, out of about `parts`. Part p lies in group p // parts_per_group."""
    graph = Graph(edges.path)
    if parts == 1:
        np.save(draft / PART, np.zeros(graph.nodes, np.int32))
        return {"groups": 1, "parts_per_group": 1, "cut": 0.0}
    groups = math.isqrt(min(parts, graph.nodes))
    fan = -(-min(parts, graph.nodes) // groups)
    with Bar("partition", CLUSTER_ROUNDS + 2) as bar:
        clusters = find_clusters(graph, math.ceil(SLACK * graph.nodes / (groups * fan)), bar)
        group, _ = _place_clusters(clusters, np.zeros_like(clusters.sizes), 1, groups)
        part, sizes = _place_clusters(clusters, group, groups, fan)
        group, part = group[clusters.of_node], part[clusters.of_node]
        del clusters
        bar.advance()
        inside = _round(graph.scan(), np.ones_like(part), group, part, sizes)
    np.save(draft / PART, part)
    cut = 1 - inside / graph.entries if graph.entries else 0.0
    fitted: FittedPartition = {"nodes": graph.nodes, "parts": parts, "cut": cut}
    return {"groups": groups, "parts_per_group": fan, "cut": cut, "fitted": fitted}


def with_new_nodes(graph: Graph, earlier: Partition) -> NodeIds:
    """Return each node's part: its earlier one or, for a new node, the best part of the best group."""
    groups, fan = earlier.facts["groups"], earlier.facts["parts_per_group"]
    old = np.load(earlier / PART)
    sizes = np.bincount(old, minlength=groups * fan).astype(np.int32).reshape(groups, fan)
    part = np.pad(old, (0, graph.nodes - len(old)), constant_values=-1)
    ones = np.ones(graph.nodes, np.int32)
    group, group_sizes = part // np.int32(fan), sizes.sum(axis=1, dtype=np.int32)[None]
    _round(graph.scan(len(old)), ones, np.zeros_like(ones), group, group_sizes)
    _round(graph.scan(len(old)), ones, group, part, sizes)
    return part
