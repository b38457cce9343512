"""Counts which items follow each item within a few steps, and how often and how soon an item recurs.

A step is the pairs of one user at one time, such as a basket.
"""

from typing import NamedTuple

import numpy as np

from graphmill.engines.links.kernels.walks import MOST_USERS, Adjacency, keep_heaviest
from graphmill.graph.pair_facts import REVERSE, WEAK
from graphmill.graph.pair_lists import PairEntries
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.kernels.jit import address_of, kernel, no_alloc_kernel, prefetch

REACH, SCANNED = 5, 48
"""A transition spans at most this many steps, and this many entries."""
FADING, BACKWARD = 0.6, 0.5
"""Each further step between two items multiplies their weight by the first, and reversal by the second."""
START_POWER, END_POWER = 0.5, 0.3
"""A transition's weight is divided by these powers of the counts of its first item and of its last."""
TIMES, REPEATS, LOG_GAPS = range(3)
"""These are the columns of an item's habits."""


class Log(NamedTuple):
    """Holds users' entries end to end. `steps` rises by 1 with each step and leaps between users, mod 256."""

    items: NodeIds
    steps: Array


@no_alloc_kernel
def append_latest(lists: PairEntries, most: int, log: Log, count: int) -> int:
    """Add up to `most` of each list's last entries to the `count` in the log, and return their new number."""
    step = np.int64(log.steps[count - 1]) if count else 0
    for i in range(len(lists.offsets) - 1):
        step, last = step + REACH + 1, -1
        for at in range(max(lists.offsets[i], lists.offsets[i + 1] - most), lists.offsets[i + 1]):
            if not lists.tags[at] & (REVERSE | WEAK):
                step, last = step + (last >= 0 and lists.times[at] != lists.times[last]), at
                log.items[count], log.steps[count], count = lists.targets[at], step & 255, count + 1
        step = np.int64(log.steps[count - 1]) if count else 0
    return count


@no_alloc_kernel
def fill_places(low: int, high: int, items: NodeIds, cursors: Array, out: NodeIds) -> None:
    """Write where in `items` each from `low` to `high` occurs, advancing its cursor."""
    for at in range(len(items)):
        if low <= items[at] < high:
            out[cursors[items[at]]] = at
            cursors[items[at]] += 1


@kernel
def count_transitions(
    start: int, stop: int, log: Log, places: Adjacency, damping: Rows, ids: NodeIds, weights: Rows
) -> None:
    """Fill each item's `ids` with those that most often come next, then -1, and `weights` with theirs."""
    sums, reached = np.zeros(len(ids), np.float32), np.empty(len(ids) + 1, np.int32)
    keys, shares = np.empty(len(ids), np.int32), (FADING ** np.arange(-1, REACH)).astype(np.float32)
    for item in range(start, stop):
        own, count = places.ends[places.offsets[item] : places.offsets[item + 1]], 0
        stride = max(1, -(-len(own) // (4 * MOST_USERS)))
        for i in range(0, len(own), stride):
            later = own[min(i + 8 * stride, len(own) - 1)]
            prefetch(address_of(log.items, later))
            prefetch(address_of(log.steps, later))
            for way in (1, -1):
                end = min(max(own[i] + way * SCANNED, -1), len(log.items))
                for at in range(own[i] + way, end, way):
                    gap = way * (np.int64(log.steps[at]) - np.int64(log.steps[own[i]])) & 255
                    if gap > REACH:
                        break
                    if gap and log.items[at] != item:
                        reached[count] = other = log.items[at]
                        count += sums[other] == 0
                        sums[other] += shares[gap] * np.float32(1 if way > 0 else BACKWARD)
        scale = stride * max(1, len(own)) ** -START_POWER
        keep_heaviest(sums, reached[:count], keys, damping, scale, ids[item], weights[item])


@no_alloc_kernel
def add_habits(lists: PairEntries, first: int, latest: Array, per_time: float, out: Array) -> None:
    """Count each item's pairs, those that repeat an earlier one, and the logarithms of their gaps.

    first: the number of the first list's user   latest: (items, 2) updated, each one's last user and time
    """
    for i in range(len(lists.offsets) - 1):
        for at in range(lists.offsets[i], lists.offsets[i + 1]):
            if not lists.tags[at] & (REVERSE | WEAK):
                item = lists.targets[at]
                out[item, TIMES] += 1
                if latest[item, 0] == first + i:
                    out[item, REPEATS] += 1
                    out[item, LOG_GAPS] += np.log(
                        max(1, lists.times[at] - latest[item, 1]) * per_time
                    )
                latest[item, 0], latest[item, 1] = first + i, lists.times[at]
