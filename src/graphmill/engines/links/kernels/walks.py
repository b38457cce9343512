"""Finds items that are chosen together, by walks through their users, and averages rows over neighbors."""

from typing import NamedTuple

import numpy as np

from graphmill.graph.pair_facts import WEAK
from graphmill.graph.pair_lists import PairEntries
from graphmill.runtime.arrays import NodeIds, Offsets, Rows
from graphmill.runtime.kernels.jit import (
    address_of,
    kernel,
    no_alloc_kernel,
    prefetch,
    prefetch_bytes,
)
from graphmill.search.selection import keep_best, ordered

MOST_USERS = 1024
"""A walk starts from at most this many of an item's users, evenly spaced."""
USER_POWER, START_POWER, END_POWER = 0.7, 0.7, 0.5
"""A walk's weight is divided by these powers of the counts of its user, its first item and its last."""


class Adjacency(NamedTuple):
    """Holds a list of neighbors for each node: node v's are ends[offsets[v]:offsets[v + 1]]."""

    offsets: Offsets
    ends: NodeIds


@no_alloc_kernel
def distinct_latest(
    lists: PairEntries, most: int, stamps: Offsets, first: int, out: Adjacency
) -> None:
    """Append to `out` up to `most` distinct targets of each list, latest first. `stamps` is scratch space."""
    count = out.offsets[first]
    for i in range(len(lists.offsets) - 1):
        for at in range(lists.offsets[i + 1] - 1, lists.offsets[i] - 1, -1):
            target = lists.targets[at]
            if count - out.offsets[first + i] == most:
                break
            if not lists.tags[at] & WEAK and stamps[target] != first + i:
                stamps[target], out.ends[count] = first + i, target
                count += 1
        out.offsets[first + i + 1] = count


@no_alloc_kernel
def fill_transpose(low: int, high: int, graph: Adjacency, places: Offsets, out: NodeIds) -> None:
    """Write to `out` the sources of targets `low` to `high`, advancing each target's cursor in `places`."""
    for source in range(len(graph.offsets) - 1):
        for at in range(graph.offsets[source], graph.offsets[source + 1]):
            prefetch(address_of(out, places[graph.ends[min(at + 16, len(graph.ends) - 1)]]))
            target = graph.ends[at]
            if low <= target < high:
                out[places[target]] = source
                places[target] += 1


@no_alloc_kernel
def keep_heaviest(
    sums: Rows,
    reached: NodeIds,
    keys: NodeIds,
    damping: Rows,
    scale: float,
    ids: NodeIds,
    weights: Rows,
) -> None:
    """Write the `reached` items with the largest damped `sums`, then -1, and clear the sums."""
    for i in range(np.uintp(len(reached))):
        other = np.uintp(reached[i])
        keys[i], sums[other] = ordered(sums[other] * damping[other]), 0
    kept, _ = keep_best(keys, reached, len(reached), len(ids), 0)
    for i in range(len(ids)):
        ids[i] = reached[i] if i < kept else -1
        weights[i] = np.int32(keys[i]).view(np.float32) * np.float32(scale) if i < kept else 0


@kernel
def count_walks(
    start: int,
    stop: int,
    items: Adjacency,
    users: Adjacency,
    damping: Rows,
    ids: NodeIds,
    weights: Rows,
) -> None:
    """Fill each item's `ids` with the ends of its heaviest walks, then -1, and `weights` with their weights.

    items: each user's items   users: each item's users   damping: each item's count ** -END_POWER
    """
    sums, reached = np.zeros(len(ids), np.float32), np.empty(len(ids) + 1, np.int32)
    keys, shares = np.empty(len(ids), np.int32), np.arange(1025).astype(np.float32) ** -USER_POWER
    for item in range(start, stop):
        choosers, count = users.ends[users.offsets[item] : users.offsets[item + 1]], np.uintp(0)
        stride = max(1, -(-len(choosers) // MOST_USERS))
        for i in range(0, len(choosers), stride):
            prefetch(address_of(items.offsets, choosers[min(i + 16 * stride, len(choosers) - 1)]))
            later = items.offsets[choosers[min(i + 8 * stride, len(choosers) - 1)]]
            prefetch_bytes(address_of(items.ends, later), 128)
            low, high = items.offsets[choosers[i]], items.offsets[choosers[i] + 1]
            share = np.float32(shares[high - low])
            for at in range(np.uintp(low), np.uintp(high)):
                reached[count] = other = items.ends[at]
                count += np.uintp(sums[np.uintp(other)] == 0 and other != item)
                sums[np.uintp(other)] += share
        sums[item], scale = 0, stride * max(1, len(choosers)) ** -START_POWER
        keep_heaviest(sums, reached[:count], keys, damping, scale, ids[item], weights[item])


@no_alloc_kernel
def spread_rows(start: int, stop: int, graph: Adjacency, rows: Rows, out: Rows) -> None:
    """out = the sum of `rows` over each node and its neighbors, each over the root of both ends' degrees."""
    for node in range(start, stop):
        low, high = graph.offsets[node], graph.offsets[node + 1]
        for j in range(rows.shape[1]):
            out[node, j] = rows[node, j] / np.float32(1 + high - low)
        for other in graph.ends[low:high]:
            degree = graph.offsets[other + 1] - graph.offsets[other]
            share = np.float32(1 / np.sqrt((1 + high - low) * (1 + degree)))
            for j in range(np.uintp(rows.shape[1])):
                out[node, j] += share * rows[other, j]
