"""Counts how often, how heavily and how lately a pair, a source or a target has occurred.

A row of activity has a count; with weights, their sum; and with times, the count decayed at three
rates, and the inverse of the last one's age. Directed pairs with shared ids have all that again, for
the other direction. Ages are in spans of the training data.
"""

from typing import Any, NamedTuple

import numpy as np

from graphmill.graph.pair_facts import REVERSE, WEAK, PairShape
from graphmill.graph.pair_lists import PairEntries
from graphmill.runtime.arrays import Array, Offsets, Rows
from graphmill.runtime.kernels.jit import address_of, inline, no_alloc_kernel, prefetch

RATES = np.float32(1000), np.float32(100), np.float32(10)
INSTANT = np.float32(1e-7)


class ActivityFormat(NamedTuple):
    """Says which columns a row of activity has, and the scales of its ages and weights."""

    timed: bool
    ordered: bool
    weighted: bool
    shared: bool
    depth: int
    """One direction's activity has this many columns."""
    columns: int
    per_millisecond: float
    per_weight: float

    @staticmethod
    def of(shape: PairShape) -> "ActivityFormat":
        depth = (2 if shape["weighted"] else 1) + (4 if shape["timed"] else 0)
        kinds = shape["timed"], shape.get("ordered", False), shape["weighted"], shape["shared"]
        scales = 1 / shape["span"], 1 / shape["usual_weight"]
        return ActivityFormat(*kinds, depth, 2 * depth if shape["directed"] else depth, *scales)

    @property
    def popularity(self) -> int:
        """Return the column that says how popular a target is: with times, its slowly decayed count."""
        return self.depth - 2 if self.timed else 0


@inline
def weight_of(lists: PairEntries, at: int, form: ActivityFormat) -> Any:
    """Return an entry's weight as a multiple of the usual one, within bounds."""
    return np.float32(min(max(lists.weights[at] * form.per_weight, 0), 10) if form.weighted else 1)


@inline
def add_entry(lists: PairEntries, at: int, now: int, form: ActivityFormat, row: Rows) -> None:
    """Count entry `at` of the lists into a row of activity, at the age that it has at `now`."""
    column = form.depth if lists.tags[at] & REVERSE else 0
    row[column] += 1
    if form.weighted:
        row[column + 1] += weight_of(lists, at, form)
    if form.timed:
        age = np.float32(max(0, now - lists.times[at]) * form.per_millisecond)
        column += form.depth - 4
        for k in range(3):
            if age * RATES[k] < 12:
                row[column + k] += np.exp(-age * RATES[k])
        row[column + 3] = max(row[column + 3], 1 / (age + INSTANT))


@no_alloc_kernel
def add_to_targets(lists: PairEntries, now: int, form: ActivityFormat, out: Rows) -> None:
    """Add each entry to its target's row. Without a clock, "now" is the end of the entry's own list."""
    for i in range(len(lists.offsets) - 1):
        for at in range(lists.offsets[i], lists.offsets[i + 1]):
            prefetch(address_of(out, lists.targets[min(at + 16, len(lists.targets) - 1)]))
            moment = lists.times[lists.offsets[i + 1] - 1] + 1 if form.ordered else now
            if not lists.tags[at] & WEAK:
                add_entry(lists, at, moment, form, out[lists.targets[at]])


@no_alloc_kernel
def add_to_moments(
    lists: PairEntries, offsets: Offsets, moments: Array, form: ActivityFormat, out: Rows
) -> None:
    """Add each entry to the row of `out` for the first of its target's `moments` that comes after it.

    offsets: where each target's moments start. A target's moments rise.
    """
    for at in range(len(lists.targets)):
        low, last = offsets[lists.targets[at]], offsets[lists.targets[at] + 1]
        high = last
        while low < high:
            middle = (low + high) // 2
            low, high = (low, middle) if moments[middle] > lists.times[at] else (middle + 1, high)
        if low < last and not lists.tags[at] & WEAK:
            add_entry(lists, at, moments[low], form, out[low])


@no_alloc_kernel
def carry_forward(offsets: Offsets, moments: Array, form: ActivityFormat, out: Rows) -> None:
    """Add to each moment's row of `out` the row of its target's previous moment, decayed by the gap."""
    for target in range(len(offsets) - 1):
        for at in range(offsets[target] + 1, offsets[target + 1]):
            gap = (moments[at] - moments[at - 1]) * form.per_millisecond
            for first in range(0, form.columns, form.depth):
                decayed = first + form.depth - 4
                for column in range(first, decayed):
                    out[at, column] += out[at - 1, column]
                for k in range(3):
                    decay = np.exp(-min(30, gap * RATES[k]))
                    out[at, decayed + k] += out[at - 1, decayed + k] * decay
                earlier = out[at - 1, decayed + 3]
                if earlier:
                    out[at, decayed + 3] = max(out[at, decayed + 3], 1 / (1 / earlier + gap))
