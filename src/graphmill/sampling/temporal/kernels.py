"""The temporal sampler's kernels, which choose rows from before a cutoff and add them up as features.

An item is one row of the output. `offsets` and `places` give each item a list of a file's rows, with -1
for none. A kernel that takes `low` and `high` reads only those rows, and adds to what earlier calls wrote.
Only `find_ends` and `add_records` check cutoffs. The others trust the rows that they are given.
"""

from typing import Any

import numpy as np

from graphmill.graph.snapshot import ALWAYS, DAY, NEVER
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.kernels.jit import (
    address_of,
    inline,
    kernel,
    no_alloc_kernel,
    prefetch,
    prefetch_row,
    widen,
)

SLOTS = 512
"""A category's values lie in a hash table of this size."""
GROUP = 32
FAR = np.float32(1e6)


@inline
def octaves(value: Any) -> Any:
    """Return log2(1 + value), made of straight lines between the powers of two. It is `value` up to 1."""
    bits = np.float32(np.float32(1) + value).view(np.int32)
    return np.float32(bits - np.int32(127 << 23)) * np.float32(2.0**-23)


@inline
def _age(cutoff: int, time: int) -> Any:
    return octaves(np.float32(cutoff - time) * np.float32(1 / 60_000))


@inline
def _is_over(time: int, cutoff: int) -> bool:
    """Return whether a date has passed. One at midnight has no clock, so its whole day must have."""
    return time < cutoff and (time <= cutoff - DAY or time % DAY != 0)


@inline
def _column_of(slots: Array, category: int, code: Any) -> Any:
    slot = np.uint64(code) % np.uint64(SLOTS)
    while (slots[category, slot, 1] != 0) & (slots[category, slot, 0] != code):
        slot = (slot + np.uint64(1)) % np.uint64(SLOTS)
    return slots[category, slot, 1]


@no_alloc_kernel
def find_ends(
    start: int,
    stop: int,
    low: int,
    high: int,
    lists: NodeIds,
    pairs: Array,
    rows: NodeIds,
    cutoffs: Array,
    span: int,
    firsts: NodeIds,
    ends: NodeIds,
    sizes: NodeIds,
) -> None:
    """Set `firsts` to where each row's list begins, and `ends` to where it reaches cutoff - `span`.

    A group of searches moves in step, so that their reads from memory overlap. `sizes` is scratch space.
    """
    for group in range(start, stop, GROUP):
        last, longest = min(group + GROUP, stop), 0
        for i in range(group, last):
            prefetch(address_of(lists, rows[min(i + GROUP, stop - 1)]))
            sizes[i] = 0
            if rows[i] >= 0 and low <= lists[rows[i]] < high:
                firsts[i] = ends[i] = lists[rows[i]]
                sizes[i] = lists[rows[i] + 1] - lists[rows[i]]
                longest = max(longest, sizes[i])
                prefetch(address_of(pairs, ends[i] + (sizes[i] >> 1)))
        while longest:
            longest >>= 1
            for each in range(group, last):
                k = np.uintp(each)
                if sizes[k]:
                    half = sizes[k] >> 1
                    before = np.int32(pairs[np.uintp(ends[k] + half), 0] < cutoffs[k] - span)
                    ends[k] += before * (half + 1)
                    sizes[k] = half - before * (~sizes[k] & 1)
                    prefetch(address_of(pairs, ends[k] + (sizes[k] >> 1)))


@kernel
def choose_rows(firsts: NodeIds, ends: NodeIds, most: int, newest: bool) -> tuple[NodeIds, NodeIds]:
    """Return `offsets` and `places` with at most `most` of each list: its newest, or an even spread."""
    offsets = np.zeros(len(ends) + 1, np.int32)
    for i in range(len(ends)):
        offsets[i + 1] = offsets[i] + min(most, ends[i] - firsts[i])
    places = np.empty(offsets[-1], np.int32)
    for i in range(len(ends)):
        count, length = offsets[i + 1] - offsets[i], np.int64(ends[i] - firsts[i])
        for j in range(count):
            chosen = length - count + j if newest else j * length // count
            places[offsets[i] + j] = firsts[i] + chosen
    return offsets, places


@no_alloc_kernel
def copy_records(start: int, stop: int, words: Array, places: NodeIds, out: Array) -> None:
    for i in range(start, stop):
        prefetch_row(words, places[min(i + 32, stop - 1)])
        for j in range(words.shape[1]):
            out[np.uintp(i), j] = words[np.uintp(places[i]), j]


@no_alloc_kernel
def sort_places(start: int, stop: int, offsets: NodeIds, places: NodeIds) -> None:
    """Sort each list in place, so that its sum has the same bits however its file is cut into windows."""
    for i in range(start, stop):
        for j in range(offsets[i] + 1, offsets[i + 1]):
            place, at = places[j], j
            while at > offsets[i] and places[at - 1] > place:
                places[at] = places[at - 1]
                at -= 1
            places[at] = place


@no_alloc_kernel
def add_records(
    start: int,
    stop: int,
    low: int,
    high: int,
    words: Array,
    pairs: Array,
    floats: Array,
    offsets: NodeIds,
    places: NodeIds,
    cutoffs: Array,
    grace: int,
    timed: bool,
    gates: Array,
    numbers: Array,
    scaling: Rows,
    dates: Array,
    categories: Array,
    slots: Array,
    out: Rows,
    at: int,
    wanted: Array,
    found: NodeIds,
) -> None:
    """Add the mean of each item's encoded rows to `out`, from the column `at` on.

    words, pairs, floats: the records as int32, int64 and float32
    grace: the cutoffs were moved on by this much so that an own row is seen, which opens no gate
    gates: (G, 2) a time's pair of words, and a delay. Gate g + 1 opens after both; gate 0 is open.
    numbers: (N, 4) each one's word, its column, the column that flags an empty cell or 0, and its gate
    scaling: (N, 2) each one's center, and the inverse of its scale
    dates: (D, 3) each one's pair of words, its columns of whether it is known and of its age, its gate
    categories: (C, 2) words and gates
    slots: (C, SLOTS, 2) a value and its column, which is 0 in an empty slot
    wanted: (W, 2) words and gates
    found: (W, places) out, the `wanted` words of each row that is seen

    A cell behind a shut gate looks like an empty one.
    """
    last = offsets[stop] - 1
    for i in range(start, stop):
        cutoff, mean = cutoffs[i], out[np.uintp(i), at:]
        weight = np.float32(1) / np.float32(offsets[i + 1] - offsets[i])
        for j in range(offsets[i], offsets[i + 1]):
            prefetch_row(words, places[min(j + 16, last)])
            if not low <= places[j] < high:
                continue
            place = np.uintp(places[j])
            time = pairs[place, 0]
            if time >= cutoff:
                continue
            opened = 1
            for n in range(len(gates)):
                since = pairs[place, gates[n, 0]]
                if ALWAYS < since < NEVER and _is_over(since + gates[n, 1], cutoff - grace):
                    opened |= 2 << n
            mean[0] += weight
            if timed and time != ALWAYS:
                mean[1] += weight * _age(cutoff, time)
            for n in range(len(numbers)):
                value = (floats[place, numbers[n, 0]] - scaling[n, 0]) * scaling[n, 1]
                if (value == value) & (opened >> numbers[n, 3] & 1):
                    squashed = np.copysign(octaves(min(abs(value), FAR)), value)
                    mean[numbers[n, 1]] += weight * squashed
                elif numbers[n, 2]:
                    mean[numbers[n, 2]] += weight
            for n in range(len(dates)):
                date = pairs[place, dates[n, 0]]
                if _is_over(date, cutoff) and opened >> dates[n, 2] & 1:
                    mean[dates[n, 1]] += weight
                    mean[dates[n, 1] + 1] += weight * _age(cutoff, date)
            for n in range(len(categories)):
                code = words[place, categories[n, 0]] * (opened >> categories[n, 1] & 1)
                column = _column_of(slots, n, np.uint32(code))
                mean[column] += weight if column else np.float32(0)
            for n in range(len(wanted)):
                if opened >> wanted[n, 1] & 1:
                    found[n, np.uintp(j)] = words[place, wanted[n, 0]]


@no_alloc_kernel
def add_vectors(
    start: int,
    stop: int,
    low: int,
    high: int,
    factors: Array,
    halves: Array,
    octets: Array,
    is_int8: bool,
    offsets: NodeIds,
    places: NodeIds,
    out: Rows,
    at: int,
    width: int,
    gain: float,
) -> None:
    """Add each item's mean vector to out[i, at:]. `factors`, `halves` and `octets` are views of one file."""
    last = offsets[stop] - 1
    for i in range(start, stop):
        mean = out[i, at : at + width]
        for j in range(offsets[i], offsets[i + 1]):
            prefetch_row(octets, places[min(j + 2, last)])
            place = places[j]
            if not low <= place < high:
                continue
            weight = np.float32(factors[place, 0] * gain / (offsets[i + 1] - offsets[i]))
            if is_int8:
                small = octets[place, 4:]
                for k in range(width):
                    mean[k] += weight * np.float32(small[k])
            else:
                half = halves[place, 2:]
                for k in range(width):
                    mean[k] += weight * widen(half[k])
