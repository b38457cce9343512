"""The kernels that summarize lists of rows over windows. One pass over a list serves all its examples.

A group is a list with the examples that read it. Group g has the rows rows[g] to rows[g + 1], in the
order of `known`, and the examples examples[g] to examples[g + 1], in the order of `cutoffs`.
marks[i, m] is the row at which example i's m-th span starts, and marks[i, 0] the first that it cannot see.
Each row of `wanted` is a statistic, the marks at which its window starts and ends, and a column of `out`.
Example i's row of `out` is places[i].
"""

from typing import get_args

import numpy as np

from graphmill.engines.relational.features.facts import Statistic
from graphmill.graph.snapshot import DAY
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.kernels.jit import inline, kernel, mix, no_alloc_kernel, prefetch_row
from graphmill.runtime.kernels.searching import first_from

STATISTICS = get_args(Statistic)
COUNT, SUM, MEAN, SPREAD, TREND, LEAST, MOST, LAST, NEWEST, OLDEST = range(len(STATISTICS))
LEAST_DAYS = 1e-2
"""Rows whose times have a smaller spread than this have no trend."""


@no_alloc_kernel
def take_records(low: int, high: int, pairs: Array, places: NodeIds, out: Array) -> None:
    """out[i] = pairs[places[i]], for the places from `low` to `high`. Both hold records as int64."""
    last = len(places) - 1
    for i in range(len(places)):
        prefetch_row(pairs, places[min(i + 16, last)])
        if low <= places[i] < high:
            for j in range(pairs.shape[1]):
                out[np.uintp(i), j] = pairs[np.uintp(places[i]), j]


@no_alloc_kernel
def find_ends(
    start: int,
    stop: int,
    low: int,
    high: int,
    times: Array,
    firsts: Array,
    ends: Array,
    before: Array,
) -> None:
    """Lower the end of each list that starts from `low` to `high`, until all its times are `before` one."""
    for i in range(start, stop):
        if low <= firsts[i] < high:
            ends[i] = first_from(times, firsts[i], ends[i], before[i])


@kernel
def spread_out(firsts: Array, rows: Array) -> NodeIds:
    """Return the places of some ranges, one after another. `rows` has their offsets in the result."""
    places = np.empty(rows[-1], np.int32)
    for g in range(len(firsts)):
        for j in range(rows[g + 1] - rows[g]):
            places[rows[g] + j] = firsts[g] + j
    return places


@kernel
def order_within(rows: Array, known: Array) -> NodeIds:
    """Return the order that sorts each group by `known`, and keeps ties as they are."""
    order, spare = np.arange(len(known)).astype(np.int32), np.empty(len(known), np.int32)
    for g in range(len(rows) - 1):
        first, last = rows[g], rows[g + 1]
        while True:  # each pass merges neighboring runs, of which there are usually few
            start, runs = first, 0
            while start < last:
                middle = _end_of_run(known, order, start, last)
                end = _end_of_run(known, order, middle, last)
                _merge(known, order, spare, start, middle, end)
                start, runs = end, runs + 1
            if runs <= 1:
                break
    return order


@inline
def _end_of_run(known: Array, order: NodeIds, start: int, last: int) -> int:
    end = min(start + 1, last)
    while end < last and known[order[end]] >= known[order[end - 1]]:
        end += 1
    return end


@inline
def _merge(known: Array, order: NodeIds, spare: NodeIds, start: int, middle: int, end: int) -> None:
    for j in range(start, middle):
        spare[j] = order[j]
    left, right = start, middle
    while left < middle:
        takes_right = right < end and known[order[right]] < known[spare[left]]
        order[left + right - middle] = order[right] if takes_right else spare[left]
        left, right = left + (not takes_right), right + takes_right


@no_alloc_kernel
def find_marks(
    rows: Array, examples: Array, known: Array, cutoffs: Array, spans: Array, marks: NodeIds
) -> None:
    """Fill in `marks`. Each of `spans` is the end of a `Window`, and the first is 0."""
    for g in range(len(rows) - 1):
        first = rows[g]
        for i in range(examples[g], examples[g + 1]):
            is_first = i == examples[g]
            low = first if is_first else marks[i - 1, 0]
            end = first_from(known, low, rows[g + 1], cutoffs[i] + 1)
            for m in range(len(spans)):
                if spans[m] <= 0:
                    marks[i, m] = max(first, end + spans[m])
                else:
                    low = first if is_first else marks[i - 1, m]
                    marks[i, m] = first_from(known, low, end, cutoffs[i] - spans[m] + 1)


@no_alloc_kernel
def find_gaps(rows: Array, known: Array, unit: int, gaps: Array) -> None:
    """Give the first row of each visit the days since the last one began, or 0 if it is the first.

    The rows of one `unit` of time are one visit. Its other rows get NaN.
    """
    for g in range(len(rows) - 1):
        began, ends = 0, 0
        for j in range(rows[g], rows[g + 1]):
            gaps[j] = np.nan
            if j == rows[g] or known[j] > ends:
                gaps[j] = 0 if j == rows[g] else (known[j] - began) / DAY
                began, ends = known[j], (known[j] - 1) // unit * unit + unit


@inline
def _longest(rows: Array) -> int:
    longest = 0
    for g in range(len(rows) - 1):
        longest = max(longest, rows[g + 1] - rows[g])
    return longest


@inline
def _add_moments(
    known: Array, values: Array, kept: NodeIds, count: int, has_trend: bool, moments: Array
) -> None:
    """Take prefix sums of v, v², t, t² and tv. Both count from the first row's, which keeps them exact."""
    for k in range(moments.shape[1]):
        moments[0, k] = 0
    for n in range(count):
        value = np.float64(values[kept[n]]) - values[kept[0]]
        moments[n + 1, 0] = moments[n, 0] + value
        moments[n + 1, 1] = moments[n, 1] + value * value
        if has_trend:
            days = (known[kept[n]] - known[kept[0]]) * (1 / DAY)
            moments[n + 1, 2] = moments[n, 2] + days
            moments[n + 1, 3] = moments[n, 3] + days * days
            moments[n + 1, 4] = moments[n, 4] + days * value


@inline
def _spread(moments: Array, a: int, b: int) -> float:
    mean = (moments[b, 0] - moments[a, 0]) / (b - a)
    return max(0.0, (moments[b, 1] - moments[a, 1]) / (b - a) - mean * mean) ** 0.5  # type: ignore[no-any-return]


@inline
def _trend(moments: Array, a: int, b: int) -> float:
    mean, middle = (
        (moments[b, 0] - moments[a, 0]) / (b - a),
        (moments[b, 2] - moments[a, 2]) / (b - a),
    )
    variance = (moments[b, 3] - moments[a, 3]) / (b - a) - middle * middle
    covariance = (moments[b, 4] - moments[a, 4]) / (b - a) - middle * mean
    return covariance / variance if variance > LEAST_DAYS**2 else np.nan


@inline
def _push(peaks: NodeIds, height: int, values: Array, row: int, sign: float) -> int:
    """Add a row to a stack of those that no later one exceeds, and return the stack's new height."""
    while height and sign * values[peaks[height - 1]] <= sign * values[row]:
        height -= 1
    peaks[height] = row
    return height + 1


@kernel
def summarize(
    rows: Array,
    examples: Array,
    known: Array,
    cutoffs: Array,
    marks: NodeIds,
    values: Array,
    wanted: Array,
    places: Array,
    out: Rows,
) -> None:
    """Write statistics of the values that are not NaN. Of none, a count or a sum is 0, and the rest NaN.

    A window of LEAST or MOST must end at the cutoff.
    """
    size, needs = _longest(rows) + 1, 0
    for k in range(len(wanted)):
        needs |= 1 << wanted[k, 0]
    has_moments = bool(needs & (1 << SPREAD | 1 << TREND))
    counts, kept, sums = np.empty(size, np.int32), np.empty(size, np.int32), np.empty(size)
    lows, highs = np.empty(size, np.int32), np.empty(size, np.int32)
    moments = np.empty((size if has_moments else 0, 5))
    for g in range(len(rows) - 1):
        first, count, total = rows[g], 0, 0.0
        for j in range(first, rows[g + 1]):
            value = values[np.uintp(j)]
            counts[np.uintp(j - first)], kept[np.uintp(count)] = count, j
            sums[np.uintp(count)] = total
            total += value if value == value else 0
            count += value == value
        counts[rows[g + 1] - first], sums[count] = count, total
        if has_moments:
            _add_moments(known, values, kept, count, bool(needs >> TREND & 1), moments)
        pushed, low_count, high_count = 0, 0, 0
        for i in range(examples[g], examples[g + 1]):
            seen, place = counts[marks[i, 0] - first], np.uintp(places[i])
            for n in range(pushed, seen if needs >> LEAST & 1 else 0):
                low_count = _push(lows, low_count, values, kept[n], -1.0)
            for n in range(pushed, seen if needs >> MOST & 1 else 0):
                high_count = _push(highs, high_count, values, kept[n], 1.0)
            pushed = seen
            for k in range(len(wanted)):
                statistic, result = wanted[k, 0], np.nan
                a = counts[np.uintp(marks[i, np.uintp(wanted[k, 1])] - first)]
                b = counts[np.uintp(marks[i, np.uintp(wanted[k, 2])] - first)]
                if statistic == COUNT:
                    result = b - a
                elif statistic == SUM:
                    result = sums[np.uintp(b)] - sums[np.uintp(a)]
                elif statistic == MEAN:  # of no rows, this is 0 / 0
                    result = (sums[np.uintp(b)] - sums[np.uintp(a)]) / (b - a)
                elif a == b:
                    pass
                elif statistic == SPREAD:
                    result = _spread(moments, a, b)
                elif statistic == TREND:
                    result = _trend(moments, a, b)
                elif statistic == LEAST:
                    result = values[lows[first_from(lows, 0, low_count, kept[a])]]
                elif statistic == MOST:
                    result = values[highs[first_from(highs, 0, high_count, kept[a])]]
                elif statistic == LAST:
                    result = values[kept[b - 1]]
                else:
                    result = (cutoffs[i] - known[kept[b - 1 if statistic == NEWEST else a]]) / DAY
                out[place, np.uintp(wanted[k, 3])] = result


@no_alloc_kernel
def decay(
    rows: Array,
    examples: Array,
    known: Array,
    cutoffs: Array,
    marks: NodeIds,
    values: Array,
    half_life: int,
    places: Array,
    out: Array,
) -> None:
    """Write to one column the sum of the values that are not NaN, each halved for each `half_life` of age."""
    speed = -np.log(2) / half_life
    for g in range(len(rows) - 1):
        done, total, moment = rows[g], 0.0, 0
        for i in range(examples[g], examples[g + 1]):
            for j in range(done, marks[i, 0]):
                if values[j] == values[j]:
                    if total and known[j] != moment:
                        total *= np.exp(speed * (known[j] - moment))
                    total, moment = total + values[j], known[j]
            done = marks[i, 0]
            out[places[i]] = total * np.exp(speed * (cutoffs[i] - moment)) if total else 0


@kernel
def count_distinct(
    rows: Array,
    examples: Array,
    marks: NodeIds,
    codes: Array,
    wanted: Array,
    places: Array,
    out: Rows,
) -> None:
    """Write the number of different codes other than 0. As a window moves on, rows enter and leave it."""
    size = _longest(rows)
    earlier, later = np.empty(size, np.int32), np.empty(size, np.int32)
    slots = np.empty(4 * size + 2, np.int32)  # a hash table of each code's latest row
    for g in range(len(rows) - 1):
        first, length, room = rows[g], rows[g + 1] - rows[g], 2
        while room < 2 * length:
            room *= 2
        slots[:room] = -1
        for j in range(length):
            code = codes[first + j]
            earlier[j], later[j] = length, -1  # so that an empty cell neither enters nor leaves
            if code:
                slot = np.int64(mix(code) & np.uint64(room - 1))
                while slots[slot] >= 0 and codes[first + slots[slot]] != code:
                    slot = (slot + 1) & (room - 1)
                earlier[j], later[j], slots[slot] = slots[slot], length, j
                if earlier[j] >= 0:
                    later[earlier[j]] = j
        for k in range(len(wanted)):
            start, end, count = 0, 0, 0
            for i in range(examples[g], examples[g + 1]):
                new_start, new_end = marks[i, wanted[k, 1]] - first, marks[i, wanted[k, 2]] - first
                if new_start >= end:
                    start, end, count = new_start, new_start, 0
                for j in range(end, new_end):
                    count += earlier[np.uintp(j)] < start
                for j in range(start, new_start):
                    count -= later[np.uintp(j)] >= new_end
                start, end = new_start, new_end
                out[places[i], wanted[k, 3]] = count
