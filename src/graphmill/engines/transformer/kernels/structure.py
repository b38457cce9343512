"""Computes what dense attention knows of the graph: tokens' distances, and a random-walk encoding.

Both are found one node at a time by a short search, so nothing is stored for a pair of tokens. A search
stops early if its next hop would cost more than attending does.
"""

import numpy as np

from graphmill.engines.transformer.kernels.pattern import KeyLists, Pattern, transposed
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.kernels.jit import inline, kernel
from graphmill.runtime.threads import over_ranges

HOPS, FAR, GLOBAL, DISTANCES = 3, 4, 5, 6
"""A distance is 0 to HOPS edges, or FAR, or GLOBAL if either token is a global one."""
WALK_STEPS = 4
EFFORT = 4
"""A hop is taken if it follows no more than this many edges for each node of the sequence."""


@inline
def mark_distances(lists: KeyLists, i: int, distances: Array, queue: NodeIds) -> None:
    """Fill in every token's distance to token i, along the edges that lead to it."""
    nodes = len(lists.offsets) - 1
    for j in range(len(distances)):
        distances[j] = FAR if max(i, j) < nodes else GLOBAL
    if i >= nodes:
        return
    distances[i], queue[0], done, queued = 0, i, 0, 1
    for hop in range(1, HOPS + 1):
        frontier, edges = queued, 0
        for at in range(done, frontier):
            edges += lists.offsets[queue[at] + 1] - lists.offsets[queue[at]]
        if hop > 1 and edges > EFFORT * max(nodes, 1024):
            return
        for at in range(done, frontier):
            for edge in range(lists.offsets[queue[at]], lists.offsets[queue[at] + 1]):
                j = lists.ids[edge]
                if distances[j] == FAR:
                    distances[j], queue[queued], queued = hop, j, queued + 1
        done = frontier


@kernel
def _fill_distances(start: int, stop: int, lists: KeyLists, out: Array) -> None:
    queue = np.empty(len(out), np.int32)
    for i in range(start, stop):
        mark_distances(lists, i, out[i], queue)


def distance_matrix(pattern: Pattern) -> Array:
    """Return (tokens, tokens) distances, by query and then by key."""
    out = np.empty((pattern.tokens, pattern.tokens), np.uint8)
    over_ranges(_fill_distances, len(out), len(out), pattern.lists, out)
    return out


@inline
def _two_steps(lists: KeyLists, i: int, shares: Rows, forward: bool, one: Rows, two: Rows) -> None:
    """Fill in the chances of going from i to each node, or from each to i, in one step and in two."""
    first, last, edges = lists.offsets[i], lists.offsets[i + 1], 0
    for j in lists.ids[first:last]:
        one[j] = shares[i if forward else j]
        edges += lists.offsets[j + 1] - lists.offsets[j]
    if edges <= EFFORT * max(len(shares), 1024):
        for j in lists.ids[first:last]:
            for k in lists.ids[lists.offsets[j] : lists.offsets[j + 1]]:
                two[k] += one[j] * shares[j if forward else k]


@kernel
def _fill_returns(
    start: int, stop: int, lists: KeyLists, back: KeyLists, shares: Rows, out: Rows
) -> None:
    chances = np.empty((4, len(shares)), np.float32)
    for i in range(start, stop):
        chances[:] = 0
        _two_steps(lists, i, shares, True, chances[0], chances[1])
        _two_steps(back, i, shares, False, chances[2], chances[3])
        out[i, 0] = shares[i]
        for j in lists.ids[lists.offsets[i] : lists.offsets[i + 1]]:
            out[i, 1] += chances[0, j] * chances[2, j]
            out[i, 2] += chances[0, j] * chances[3, j]
        for j in range(len(shares)):
            if chances[1, j]:
                out[i, 3] += chances[1, j] * chances[3, j]


def return_chances(pattern: Pattern) -> Rows:
    """Return the random-walk encoding: each node's chance of having returned after 1 to WALK_STEPS steps.

    A walk may also stay where it is, since every list holds its own node.
    """
    lists, out = pattern.lists, np.zeros((pattern.nodes, WALK_STEPS), np.float32)
    back = lists if pattern.symmetric else transposed(lists)
    shares = (1 / np.diff(lists.offsets)).astype(np.float32)
    over_ranges(_fill_returns, len(out), len(out), lists, back, shares, out)
    return out
