"""Two-level Fennel partitioning, streamed from disk.

A node joins the part P with the highest `neighbors already in P - penalty * |P|`, among the parts
with room. Level one cuts the graph into groups, and level two cuts each group into parts. Each
level streams the graph several times; from the second round on a node sees all its neighbors.
"""

import math

import numpy as np

from graphmill.graph.csr import Graph
from graphmill.runtime.arrays import Array, NodeIds, Offsets
from graphmill.runtime.jit import address_of, kernel, prefetch
from graphmill.runtime.progress import Bar
from graphmill.store.artifacts import Artifact, Draft

SLACK = 1.1
PENALTY = 1.0
ROUNDS = (6, 3)
PART = "part.npy"


@kernel
def stream_nodes(
    first: int,
    offsets: Offsets,
    neighbors: NodeIds,
    group: NodeIds,
    part: NodeIds,
    sizes: NodeIds,
    limits: NodeIds,
    penalties: Array,
    lightest: NodeIds,
) -> int:
    """Put each node of a run in the best part of its group, and return the edges kept inside parts.

    group, part: (V,), with part -1 before a node's first visit
    sizes: (G, K)   limits, penalties: (G,)   lightest: (G,), each group's smallest part
    Only parts that hold a neighbor and the smallest part can win, so a node costs its degree, not K.
    """
    fan = sizes.shape[1]
    counts, touched = np.zeros(fan, np.int32), np.empty(fan, np.int32)
    inside = 0
    for i in range(len(offsets) - 1):
        node = first + i
        home = group[node]
        base, size = home * fan, sizes[home]
        if part[node] >= 0:
            size[part[node] - base] -= 1
            if size[part[node] - base] < size[lightest[home]]:
                lightest[home] = part[node] - base
        found = 0
        for edge in range(offsets[i], offsets[i + 1]):
            if edge + 24 < len(neighbors):
                prefetch(address_of(part, neighbors[edge + 24]))
            other = part[neighbors[edge]] - base
            if 0 <= other < fan and neighbors[edge] != node:
                if counts[other] == 0:
                    touched[found] = other
                    found += 1
                counts[other] += 1
        best = lightest[home]
        best_score = counts[best] - penalties[home] * size[best]
        for other in touched[:found]:
            score = counts[other] - penalties[home] * size[other]
            if score > best_score and size[other] < limits[home]:
                best, best_score = other, score
        inside += counts[best]
        for other in touched[:found]:
            counts[other] = 0
        part[node] = base + best
        size[best] += 1
        if best == lightest[home]:
            lightest[home] = np.argmin(size)
    return inside


def _level(graph: Graph, group: NodeIds, fan: int, rounds: int, bar: Bar) -> tuple[NodeIds, float]:
    """Cut each group into `fan` parts. Returns the parts, and the share of edges that are cut."""
    members = np.bincount(group)
    # Rounding up leaves room for every node, so the smallest part can always take one more.
    limits = np.ceil(SLACK * members / fan).astype(np.int32)
    # Fennel's marginal cost with gamma = 2: a full part costs a node's mean degree.
    penalties = PENALTY * graph.entries / graph.nodes / np.maximum(members / fan, 1)
    part = np.full(graph.nodes, -1, np.int32)
    sizes, lightest = np.zeros((len(members), fan), np.int32), np.zeros(len(members), np.int32)
    for _ in range(rounds):
        inside = sum(
            stream_nodes(*run, group, part, sizes, limits, penalties, lightest)
            for run in graph.scan()
        )
        bar.advance()
    return part, 1 - inside / max(1, graph.entries)


def write_partition(edges: Artifact, parts: int, draft: Draft) -> None:
    """Write each node's part, out of about `parts`. Part p lies in group p // parts_per_group."""
    graph = Graph(edges.path)
    groups = math.isqrt(min(parts, graph.nodes))
    fan = -(-min(parts, graph.nodes) // groups)
    with Bar("partition", sum(ROUNDS)) as bar:
        group, group_cut = _level(graph, np.zeros(graph.nodes, np.int32), groups, ROUNDS[0], bar)
        part, cut = _level(graph, group, fan, ROUNDS[1], bar)
    np.save(draft / PART, part)
    draft.facts |= {"groups": groups, "parts_per_group": fan, "group_cut": group_cut, "cut": cut}
