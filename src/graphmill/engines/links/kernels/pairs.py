"""Finding a user's candidates, and describing each pair of the user and a candidate.

Features lie a row for each kind and a column for each pair, so that the ranker reads whole strips.
"""

from typing import Any, NamedTuple

import numpy as np

from graphmill.engines.links.kernels.activity import Form, add_entry, weight_of
from graphmill.engines.links.kernels.walks import Graph
from graphmill.graph.pair_facts import REVERSE, WEAK
from graphmill.graph.pair_lists import Lists
from graphmill.runtime.arrays import Array, NodeIds, Offsets, Rows
from graphmill.runtime.kernels.jit import (
    address_of,
    inline,
    kernel,
    lean,
    prefetch,
    prefetch_row,
    reordering,
)
from graphmill.search.selection import keep_best, ordered, sort_best

STARTS = 256
"""Walks start from at most this many of a user's items, and as many are offered again: the latest."""
SUMMED = 512
"""A user's vector sums at most this many entries."""
ONE, WALKS, BEST_WALK, WALK_COUNT, RECENT_WALKS, WALK_SHARE, COMMON, ALLOCATED = range(8)
"""These are the first rows of features. Only shared ids have the last two."""
TAKEN, KNOWN = 1, 2


class Tables(NamedTuple):
    """What is known of all items."""

    activity: Rows
    walk_ids: NodeIds
    walk_weights: Rows
    onward: Graph
    """With shared ids, these are each node's own neighbors."""
    eligible: Array
    popular: NodeIds


class Offer(NamedTuple):
    """Which candidates are added to those given, and whether the user's own items are left out."""

    by_walks: int
    popular: int
    own: bool
    exclude_known: bool


@lean
def weigh_entries(lists: Lists, form: Form, out: Rows) -> None:
    """Write what each entry counts for in its user's vector: more if it is heavy, or among the latest."""
    for i in range(len(lists.offsets) - 1):
        rank = 0
        for at in range(lists.offsets[i + 1] - 1, lists.offsets[i] - 1, -1):
            out[at] = 0
            if not lists.tags[at] & WEAK and rank < SUMMED:
                out[at] = weight_of(lists, at, form) / (np.sqrt(1 + rank / 4) if form.timed else 1)
                rank += 1


@lean
def sum_rows(
    start: int,
    stop: int,
    lists: Lists,
    weights: Rows,
    rows: Rows,
    lengths: Rows,
    out: Rows,
    totals: Rows,
) -> None:
    """Add to `out` each list's rows, times their weights and any `lengths`, and those factors to `totals`."""
    for i in range(start, stop):
        for at in range(lists.offsets[i], lists.offsets[i + 1]):
            later = lists.targets[min(at + 8, len(lists.targets) - 1)]
            prefetch_row(rows, later)
            prefetch(address_of(lengths, later))
            if weights[at]:
                item = np.uintp(lists.targets[at])
                factor = weights[at] * lengths[item] if len(lengths) else weights[at]
                totals[i] += factor
                for j in range(np.uintp(rows.shape[1])):
                    out[i, j] += factor * rows[item, j]


@inline
def _place_of(item: Any, slots: NodeIds, shift: int, members: NodeIds, count: int) -> Any:
    """Return an item's place among a user's `members`. A new one gets `count`, which the caller raises."""
    slot = np.uintp(np.uint32(np.uint32(item) * np.uint32(0x9E3779B1)) >> np.uint32(shift))
    while True:
        place = slots[slot]
        if place < 0:
            slots[slot], members[count] = count, item
            return np.intp(count)
        if members[np.uintp(place)] == item:
            return np.intp(place)
        slot = (slot + np.uintp(1)) & np.uintp((1 << (32 - shift)) - 1)


@inline
def fast_log(value: Any) -> Any:
    """Return a number that rises with `value`, and is within 0.09 of its logarithm to base 2."""
    return np.float32(np.float32(value).view(np.int32)) * np.float32(2.0**-23) - np.float32(127)


@lean
def _take_logs(features: Rows, floors: Rows, count: int) -> None:
    for row in range(1, len(floors)):
        own, floor = features[row], floors[row]
        for i in range(np.uintp(count)):
            own[i] = fast_log(own[i] + floor)


@kernel
def describe(
    lists: Lists,
    weights: Rows,
    selves: NodeIds,
    nows: Array,
    given: tuple[Offsets, NodeIds],
    tables: Tables,
    form: Form,
    offer: Offer,
    activity_by_user: Rows,
    floors: Rows,
    out: tuple[Offsets, NodeIds, Rows],
) -> None:
    """Write each user's candidates, the `given` ones first, and the logarithms of their counted features.

    selves: each user's number as an item, or -1   nows: each user's time
    activity_by_user: if it has rows, it stands for the activity of each user's one given item
    floors: what is added to each row of features before the logarithm
    """
    offsets, items, features = out
    lengths, widest = np.diff(lists.offsets), tables.walk_ids.shape[1] + STARTS * form.shared
    longest, asked = lengths.max(), np.diff(given[0]).max()
    room = (
        min(
            len(tables.eligible),
            longest + min(longest, STARTS) * widest + asked + offer.popular + 1,
        )
        + 1
    )
    slots, members = np.empty(4 * room + 16, np.int32), np.empty(room, np.int32)
    sums, flags = np.zeros((room, 8), np.float32), np.zeros(room, np.uint8)
    own, pulls = (
        np.zeros((longest + 2, form.columns), np.float32),
        np.zeros(longest + 1, np.float32),
    )
    keys, places, chosen = (
        np.empty(room, np.int32),
        np.empty(room, np.int32),
        np.empty(room + asked, np.int32),
    )
    first_count, user, done = ALLOCATED + 1 if form.shared else COMMON, own[-1], 0
    for i in range(len(selves)):
        low, high = lists.offsets[i], lists.offsets[i + 1]
        if i + 1 < len(selves):
            for at in range(max(high, lists.offsets[i + 2] - 32), lists.offsets[i + 2]):
                prefetch_row(tables.walk_ids, lists.targets[at])
                prefetch_row(tables.walk_weights, lists.targets[at])
        for at in range(given[0][i], given[0][i + 1]):
            prefetch(address_of(tables.activity, given[1][at]))
        most, shift = high - low + min(high - low, STARTS) * widest + asked + offer.popular + 1, 28
        while 1 << (32 - shift) < 2 * min(most, room):
            shift -= 1
        slots[: 1 << (32 - shift)], user[:], count = -1, 0, 0
        for at in range(high - 1, low - 1, -1):
            place = _place_of(lists.targets[at], slots, shift, members, count)
            count += place == count
            flags[place] |= 0 if lists.tags[at] & REVERSE else KNOWN
            pulls[place] += weights[at]
            add_entry(lists, at, nows[i], form, own[place])
            if not lists.tags[at] & WEAK:
                add_entry(lists, at, nows[i], form, user)
        owned, peak = count, np.float32(1e-9)
        for start in range(min(owned, STARTS)):
            pull = pulls[start]
            if not pull:
                continue
            item = np.uintp(members[start])
            for k in range(np.uintp(tables.walk_ids.shape[1])):
                if tables.walk_ids[item, k] < 0:
                    break
                place = np.uintp(_place_of(tables.walk_ids[item, k], slots, shift, members, count))
                count += np.intp(place) == count
                weight = tables.walk_weights[item, k]
                sums[place, WALKS] += weight
                sums[place, BEST_WALK] = max(sums[place, BEST_WALK], weight)
                sums[place, WALK_COUNT] += 1
                sums[place, RECENT_WALKS] += weight * pull
                peak = max(peak, sums[place, WALKS])
            if form.shared:
                others = tables.onward.ends[
                    tables.onward.offsets[item] : tables.onward.offsets[item + np.uintp(1)]
                ]
                for other in others:
                    place = np.uintp(_place_of(other, slots, shift, members, count))
                    count += np.intp(place) == count
                    sums[place, COMMON] += 1
                    sums[place, ALLOCATED] += 1 / len(others)
        taken, barred = 0, TAKEN | KNOWN * offer.exclude_known
        if selves[i] >= 0:
            place = _place_of(selves[i], slots, shift, members, count)
            count += place == count
            flags[place] |= TAKEN
        for at in range(given[0][i], given[0][i + 1]):
            if given[1][at] >= 0:
                place = _place_of(given[1][at], slots, shift, members, count)
                count += place == count
                if not (offer.by_walks and flags[place] & barred):
                    chosen[taken], taken = place, taken + 1
                    flags[place] |= TAKEN
        left = offer.popular
        for item in tables.popular:
            if not left:
                break
            place = _place_of(item, slots, shift, members, count)
            count += place == count
            left -= not flags[place] & KNOWN * offer.exclude_known and item != selves[i]
            if not flags[place] & barred:
                chosen[taken], taken = place, taken + 1
                flags[place] |= TAKEN
        for turn in range((1 + form.shared) if offer.by_walks else 0):
            found = 0
            for place in range(np.uintp(count)):
                score = (
                    sums[place, COMMON] + sums[place, ALLOCATED] / 256
                    if turn
                    else sums[place, WALKS]
                )
                keys[found], places[found] = ordered(score), place
                is_open = not flags[place] & KNOWN * offer.exclude_known
                found += (score > 0) & is_open & tables.eligible[np.uintp(members[place])]
            for place in places[: keep_best(keys, places, found, offer.by_walks, 0)[0]]:
                prefetch(address_of(tables.activity, members[place]))
                chosen[taken] = place
                taken += not flags[place] & TAKEN
                flags[place] |= TAKEN
        for place in range(min(owned, STARTS) if offer.own else 0):
            if not flags[place] & barred and tables.eligible[members[place]]:
                chosen[taken], taken = place, taken + 1
        for at in range(np.uintp(taken)):
            place, column = np.uintp(chosen[at]), np.uintp(done) + at
            items[column] = members[place]
            sums[place, ONE], sums[place, WALK_SHARE] = 1, sums[place, WALKS] / peak
            for row in range(np.uintp(first_count)):
                features[row, column] = sums[place, row]
            theirs = (
                activity_by_user[i] if len(activity_by_user) else tables.activity[members[place]]
            )
            for k in range(form.columns):
                features[first_count + k, column] = own[place, k] if place < owned else 0
                features[first_count + form.columns + k, column] = user[k]
                features[first_count + 2 * form.columns + k, column] = theirs[k]
        sums[:count], flags[:count], own[:owned], pulls[:owned] = 0, 0, 0, 0
        offsets[i + 1] = done = done + taken
    _take_logs(features, floors, done)


@reordering
def fill_products(offsets: Offsets, items: NodeIds, queries: Rows, rows: Rows, out: Rows) -> None:
    """out[pair] = the product of its user's query and its item's row."""
    last = offsets[-1] - 1
    for i in range(len(offsets) - 1):
        for at in range(offsets[i], offsets[i + 1]):
            prefetch_row(rows, items[min(at + 12, last)])
            item, total = np.uintp(items[at]), np.float32(0)
            for j in range(np.uintp(rows.shape[1])):
                total += queries[i, j] * rows[item, j]
            out[at] = total


@kernel
def pick_best(offsets: Offsets, items: NodeIds, scores: Rows, found: NodeIds, best: Rows) -> None:
    """Fill each user's row with their best candidates in order, and then with -1."""
    most, top = np.diff(offsets).max(), found.shape[1]
    keys, places = np.empty(most, np.int32), np.empty(most, np.int32)
    for i in range(len(found)):
        count = offsets[i + 1] - offsets[i]
        for j in range(count):
            keys[j], places[j] = ordered(scores[offsets[i] + j]), j
        count, _ = keep_best(keys, places, count, top, 0)
        sort_best(keys, places, count)
        for j in range(count):
            found[i, j], best[i, j] = items[offsets[i] + places[j]], scores[offsets[i] + places[j]]
        found[i, count:], best[i, count:] = -1, -np.inf
