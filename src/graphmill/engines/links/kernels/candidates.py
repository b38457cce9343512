"""Finds each user's candidates, and computes the counted features of each pair of user and candidate.

The features have a row for each kind and a column for each pair, so that the ranker loads whole vectors.
"""

from typing import Any, NamedTuple

import numpy as np

from graphmill.engines.links.kernels import order
from graphmill.engines.links.kernels.activity import ActivityFormat, add_entry
from graphmill.engines.links.kernels.visited import ItemTables, UserChunk, Visited, visit
from graphmill.graph.pair_facts import REVERSE, WEAK
from graphmill.runtime.arrays import NodeIds, Offsets, Rows
from graphmill.runtime.kernels.jit import (
    address_of,
    inline,
    kernel,
    no_alloc_kernel,
    prefetch,
    prefetch_row,
)
from graphmill.runtime.kernels.searching import longest_list
from graphmill.search.selection import keep_best, ordered

STARTS = 256
"""Walks start from at most this many of a user's items, the latest, and as many are offered again."""
ONE, WALKS, BEST_WALK, WALK_COUNT, RECENT_WALKS, WALK_SHARE, COMMON, ALLOCATED = range(8)
"""These are the first rows of features. Only shared ids have the last two."""
TAKEN, KNOWN = 1, 2
Output = tuple[Offsets, NodeIds, Rows]
"""Where each user's candidates start, the candidates, and their features."""


class ExtraCandidates(NamedTuple):
    """Says which candidates are added to those given, and whether the user's known items are left out."""

    by_walks: int
    popular: int
    history: bool
    exclude_known: bool


@inline
def first_activity_row(form: ActivityFormat) -> int:
    return ALLOCATED + 1 if form.shared else COMMON


@inline
def _visit_history(users: UserChunk, i: int, form: ActivityFormat, seen: Visited) -> int:
    """Visit user i's own items, the latest first, and return how many different ones there are."""
    lists, weights, now = users.lists, users.weights, users.nows[i]
    count = 0
    for at in range(lists.offsets[i + 1] - 1, lists.offsets[i] - 1, -1):
        place, count = visit(lists.targets[at], seen, count)
        seen.flags[place] |= 0 if lists.tags[at] & REVERSE else KNOWN
        seen.weights[place] += weights[at]
        add_entry(lists, at, now, form, seen.activity[place])
        if not lists.tags[at] & WEAK:
            add_entry(lists, at, now, form, seen.activity[-1])
    return count


@inline
def _walk(tables: ItemTables, shared: bool, seen: Visited, count: int) -> int:
    """Add up the walks from the user's own items, which are the `count` visited so far."""
    sums = seen.sums
    for start in range(min(count, STARTS)):
        recency, item = seen.weights[start], np.uintp(seen.items[start])
        if not recency:
            continue
        for k in range(np.uintp(tables.walk_ids.shape[1])):
            if tables.walk_ids[item, k] < 0:
                break
            place, count = visit(tables.walk_ids[item, k], seen, count)
            weight = tables.walk_weights[item, k]
            sums[place, WALKS] += weight
            sums[place, BEST_WALK] = max(sums[place, BEST_WALK], weight)
            sums[place, WALK_COUNT] += np.float32(1)
            sums[place, RECENT_WALKS] += weight * recency
        if shared:
            low, high = tables.onward.offsets[item], tables.onward.offsets[item + np.uintp(1)]
            for other in tables.onward.ends[low:high]:
                place, count = visit(other, seen, count)
                sums[place, COMMON] += np.float32(1)
                sums[place, ALLOCATED] += np.float32(1 / (high - low))
    return count


@inline
def _take(place: Any, barred: int, seen: Visited, taken: int) -> int:
    """Add a place to the candidates unless it has a `barred` flag, and return their new number."""
    seen.chosen[np.uintp(taken)] = place
    taken += not seen.flags[place] & barred
    seen.flags[place] |= TAKEN
    return taken


@inline
def _choose(
    given: NodeIds,
    itself: Any,
    tables: ItemTables,
    extra: ExtraCandidates,
    shared: bool,
    seen: Visited,
    history: int,
    count: int,
) -> tuple[int, int]:
    """List the candidates' places in `seen.chosen`. Returns their number, and that of the items visited."""
    taken, walked, closed = 0, count, KNOWN if extra.exclude_known else 0
    if itself >= 0:
        place, count = visit(itself, seen, count)
        seen.flags[place] |= TAKEN
    for item in given:
        if item >= 0:
            place, count = visit(item, seen, count)
            taken = _take(place, TAKEN | closed if extra.by_walks else 0, seen, taken)
    left = extra.popular
    for item in tables.popular:
        if not left:
            break
        place, count = visit(item, seen, count)
        left -= not seen.flags[place] & closed and item != itself
        taken = _take(place, TAKEN | closed, seen, taken)
    for turn in range(3 if extra.by_walks else 0):
        if (turn == 1 and not shared) or (turn == 2 and not seen.following.shape[1]):
            continue
        found = np.uintp(0)
        for place in range(np.uintp(walked)):
            sums = seen.sums[place]
            score = sums[COMMON] + sums[ALLOCATED] / np.float32(256) if turn else sums[WALKS]
            score = seen.following[place, order.LATELY] if turn == 2 else score
            seen.keys[found], seen.places[found] = ordered(score), place
            is_open = not seen.flags[place] & closed
            found += np.uintp((score > 0) & is_open & tables.eligible[np.uintp(seen.items[place])])
        best, _ = keep_best(seen.keys, seen.places, int(np.intp(found)), extra.by_walks, 0)
        for at in range(best):
            place = np.uintp(seen.places[at])
            prefetch(address_of(tables.activity, seen.items[place]))
            taken = _take(place, TAKEN, seen, taken)
    found = np.uintp(0)
    for place in range(np.uintp(history if extra.history else 0)):
        habit = (
            seen.rhythm[place, order.SLOW] if seen.rhythm.shape[1] else np.float32(1 / (1 + place))
        )
        seen.keys[found], seen.places[found] = ordered(habit), place
        is_open = not seen.flags[place] & closed
        found += np.uintp(is_open & tables.eligible[np.uintp(seen.items[place])])
    for at in range(keep_best(seen.keys, seen.places, int(np.intp(found)), STARTS, 0)[0]):
        taken = _take(np.uintp(seen.places[at]), TAKEN, seen, taken)
    return taken, count


@inline
def _write_pairs(
    seen: Visited,
    taken: int,
    history: int,
    count: int,
    target_activity: Rows,
    form: ActivityFormat,
    items: NodeIds,
    out: Rows,
) -> None:
    """Fill the first `taken` columns. `target_activity` has a row for each item."""
    first, columns, peak = first_activity_row(form), form.columns, np.float32(1e-9)
    chosen = seen.chosen[:taken]
    for place in range(np.uintp(count)):
        peak = max(peak, seen.sums[place, WALKS])
    for at in range(np.uintp(taken)):
        slot = np.uintp(chosen[at])
        items[at], out[ONE, at] = seen.items[slot], 1
        seen.sums[slot, WALK_SHARE] = seen.sums[slot, WALKS] / peak
    for row in range(np.uintp(WALKS), np.uintp(first)):
        for at in range(np.uintp(taken)):
            out[row, at] = seen.sums[np.uintp(chosen[at]), row]
    for k in range(np.uintp(columns)):
        pair = first + np.intp(k)
        source, target = pair + columns, pair + 2 * columns
        for at in range(np.uintp(taken)):
            out[np.uintp(pair), at] = seen.activity[np.uintp(min(chosen[at], history)), k]
            out[np.uintp(source), at] = seen.activity[-1, k]
            out[np.uintp(target), at] = target_activity[np.uintp(items[at]), k]


@inline
def _reset(seen: Visited, history: int, count: int) -> None:
    for place in range(np.uintp(count)):
        seen.slots[np.uintp(seen.used_slots[place])], seen.flags[place] = -1, 0
        for k in range(8):
            seen.sums[place, k] = 0
    for place in range(np.uintp(history)):
        seen.weights[place] = 0
        seen.activity[place].fill(0)
    seen.activity[-1].fill(0)


@inline
def fast_log(value: Any) -> Any:
    """Return a number that rises with `value`, and is within 0.09 of its logarithm to base 2."""
    return np.float32(np.float32(value).view(np.int32)) * np.float32(2.0**-23) - np.float32(127)


@no_alloc_kernel
def take_logs(features: Rows, floors: Rows, start: int, stop: int, count: int) -> None:
    """Replace `count` values in each of some rows by their logarithms, after adding the row's floor."""
    for row in range(start, stop):
        values, floor = features[row], floors[row]
        for i in range(np.uintp(count)):
            values[i] = fast_log(values[i] + floor)


@no_alloc_kernel
def _describe(
    users: UserChunk,
    tables: ItemTables,
    form: ActivityFormat,
    extra: ExtraCandidates,
    seen: Visited,
    out: Output,
) -> None:
    lists, activity = users.lists, tables.activity
    offsets, items, features = out
    for i in range(len(users.selves)):
        if i + 1 < len(users.selves):
            end = lists.offsets[i + 2]
            for at in range(max(lists.offsets[i + 1], end - 32), end):
                prefetch_row(tables.walk_ids, lists.targets[at])
                prefetch_row(tables.walk_weights, lists.targets[at])
        given = users.given_items[users.given_offsets[i] : users.given_offsets[i + 1]]
        for item in given:
            prefetch(address_of(tables.activity, item))
        history = _visit_history(users, i, form, seen)
        count = _walk(tables, form.shared, seen, history)
        count = order.follow(users, i, tables, seen, count)
        itself, done = users.selves[i], offsets[i]
        taken, count = _choose(given, itself, tables, extra, form.shared, seen, history, count)
        _write_pairs(seen, taken, history, count, activity, form, items[done:], features[:, done:])
        own = features[first_activity_row(form) + 3 * form.columns :, done:]
        order.write_order(users.nows[i], tables, form, seen, taken, history, own)
        order.reset(seen, history, count)
        _reset(seen, history, count)
        offsets[i + 1] = done + taken


@kernel
def describe(
    users: UserChunk,
    tables: ItemTables,
    form: ActivityFormat,
    extra: ExtraCandidates,
    floors: Rows,
    out: Output,
) -> None:
    """Fill `out` with each user's candidates, the given ones first, and the logarithms of their features.

    floors: what is added to each row of features before the logarithm
    """
    widest = tables.walk_ids.shape[1] + (STARTS if form.shared else 0)
    longest, given = longest_list(users.lists.offsets), longest_list(users.given_offsets)
    most = longest + min(longest, STARTS) * widest + given + extra.popular + 1
    most += order.STARTS * tables.next_ids.shape[1]
    room, shift = min(len(tables.eligible), most) + 1, 20
    while 1 << (32 - shift) < 2 * room:
        shift -= 1
    numbers = np.empty((5, room + given), np.int32)
    seen = Visited(
        np.full(1 << (32 - shift), -1, np.int32),
        shift,
        numbers[0],
        numbers[1],
        np.zeros((room, 8), np.float32),
        np.zeros(room, np.uint8),
        np.zeros((longest + 2, form.columns), np.float32),
        np.zeros(longest + 1, np.float32),
        numbers[2],
        numbers[3],
        numbers[4],
        np.zeros((room, order.TRANSITION_ROWS if tables.next_ids.shape[1] else 0), np.float32),
        np.zeros((longest + 2, order.KEPT if tables.habits.shape[1] else 0)),
    )
    _describe(users, tables, form, extra, seen, out)
    take_logs(out[2], floors, 1, len(floors), out[0][-1])
