"""Finding a user's candidates, and describing each pair of the user and a candidate.

Features lie a row for each kind and a column for each pair, so that the ranker reads whole strips.
"""

from typing import Any, NamedTuple

import numpy as np

from graphmill.engines.links.kernels.activity import Form, add_entry
from graphmill.engines.links.kernels.walks import Graph
from graphmill.graph.pair_facts import REVERSE, WEAK
from graphmill.graph.pair_lists import Lists
from graphmill.runtime.arrays import Array, NodeIds, Offsets, Rows
from graphmill.runtime.kernels.jit import address_of, inline, kernel, lean, prefetch, prefetch_row
from graphmill.search.selection import keep_best, ordered

STARTS = 256
"""Walks start from at most this many of a user's items, and as many are offered again: the latest."""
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


class Met(NamedTuple):
    """The items that one user meets. Each takes the next place, and the user's own come first."""

    slots: NodeIds
    """This hash table holds the places. It is empty between users."""
    shift: int
    members: NodeIds
    used_slots: NodeIds
    sums: Rows
    flags: Array
    own: Rows
    """This has the user's activity with each of their own items, and in its last row with all."""
    pulls: Rows
    keys: NodeIds
    places: NodeIds
    chosen: NodeIds


@inline
def _place_of(item: Any, met: Met, count: int) -> Any:
    """Return an item's place. A new one gets `count`, which the caller raises."""
    slot = np.uintp(np.uint32(np.uint32(item) * np.uint32(0x9E3779B1)) >> np.uint32(met.shift))
    fresh = np.uintp(count)
    met.members[fresh] = item
    while True:
        # An empty slot stands for the fresh place, so only a collision takes the branch.
        place = min(np.uintp(np.uint32(met.slots[slot])), fresh)
        if met.members[place] == item:
            met.slots[slot], met.used_slots[place] = place, slot
            return place
        slot = (slot + np.uintp(1)) & np.uintp((1 << (32 - met.shift)) - 1)


@inline
def _meet_own(lists: Lists, weights: Rows, i: int, now: int, form: Form, met: Met) -> int:
    count = 0
    for at in range(lists.offsets[i + 1] - 1, lists.offsets[i] - 1, -1):
        place = _place_of(lists.targets[at], met, count)
        count += np.intp(place) == count
        met.flags[place] |= 0 if lists.tags[at] & REVERSE else KNOWN
        met.pulls[place] += weights[at]
        add_entry(lists, at, now, form, met.own[place])
        if not lists.tags[at] & WEAK:
            add_entry(lists, at, now, form, met.own[-1])
    return count


@inline
def _walk(tables: Tables, shared: bool, met: Met, count: int) -> int:
    """Add up the walks from the user's own items, which are the `count` met so far."""
    sums = met.sums
    for start in range(min(count, STARTS)):
        pull, item = met.pulls[start], np.uintp(met.members[start])
        if not pull:
            continue
        for k in range(np.uintp(tables.walk_ids.shape[1])):
            if tables.walk_ids[item, k] < 0:
                break
            place = _place_of(tables.walk_ids[item, k], met, count)
            count += np.intp(place) == count
            weight = tables.walk_weights[item, k]
            sums[place, WALKS] += weight
            sums[place, BEST_WALK] = max(sums[place, BEST_WALK], weight)
            sums[place, WALK_COUNT] += np.float32(1)
            sums[place, RECENT_WALKS] += weight * pull
        if shared:
            low, high = tables.onward.offsets[item], tables.onward.offsets[item + np.uintp(1)]
            for other in tables.onward.ends[low:high]:
                place = _place_of(other, met, count)
                count += np.intp(place) == count
                sums[place, COMMON] += np.float32(1)
                sums[place, ALLOCATED] += np.float32(1 / (high - low))
    return count


@inline
def _take(place: Any, barred: int, met: Met, taken: int) -> int:
    met.chosen[np.uintp(taken)] = place
    taken += not met.flags[place] & barred
    met.flags[place] |= TAKEN
    return taken


@inline
def _choose(
    given: NodeIds,
    itself: Any,
    tables: Tables,
    offer: Offer,
    shared: bool,
    met: Met,
    owned: int,
    count: int,
) -> tuple[int, int]:
    """List the candidates' places in `met.chosen`. Returns their number, and that of the items met."""
    taken, walked, closed = 0, count, KNOWN * offer.exclude_known
    if itself >= 0:
        place = _place_of(itself, met, count)
        count += np.intp(place) == count
        met.flags[place] |= TAKEN
    for item in given:
        if item >= 0:
            place = _place_of(item, met, count)
            count += np.intp(place) == count
            taken = _take(place, TAKEN | closed if offer.by_walks else 0, met, taken)
    left = offer.popular
    for item in tables.popular:
        if not left:
            break
        place = _place_of(item, met, count)
        count += np.intp(place) == count
        left -= not met.flags[place] & closed and item != itself
        taken = _take(place, TAKEN | closed, met, taken)
    for turn in range((1 + shared) if offer.by_walks else 0):
        found = np.uintp(0)
        for place in range(np.uintp(walked)):
            own = met.sums[place]
            score = own[COMMON] + own[ALLOCATED] / np.float32(256) if turn else own[WALKS]
            met.keys[found], met.places[found] = ordered(score), place
            is_open = not met.flags[place] & closed
            found += np.uintp((score > 0) & is_open & tables.eligible[np.uintp(met.members[place])])
        for at in range(keep_best(met.keys, met.places, int(np.intp(found)), offer.by_walks, 0)[0]):
            place = np.uintp(met.places[at])
            prefetch(address_of(tables.activity, met.members[place]))
            taken = _take(place, TAKEN, met, taken)
    for place in range(np.uintp(min(owned, STARTS) if offer.own else 0)):
        if tables.eligible[met.members[place]]:
            taken = _take(place, TAKEN | closed, met, taken)
    return taken, count


@inline
def _write_pairs(
    met: Met,
    taken: int,
    owned: int,
    count: int,
    theirs: Rows,
    form: Form,
    items: NodeIds,
    out: Rows,
) -> None:
    """Fill the first `taken` columns. `theirs` has a row of activity for each item, or one for all."""
    first, columns, peak = ALLOCATED + 1 if form.shared else COMMON, form.columns, np.float32(1e-9)
    chosen, last = met.chosen[:taken], len(theirs) - 1
    for place in range(np.uintp(count)):
        peak = max(peak, met.sums[place, WALKS])
    for at in range(np.uintp(taken)):
        slot = np.uintp(chosen[at])
        items[at], out[ONE, at] = met.members[slot], 1
        met.sums[slot, WALK_SHARE] = met.sums[slot, WALKS] / peak
    for row in range(np.uintp(WALKS), np.uintp(first)):
        for at in range(np.uintp(taken)):
            out[row, at] = met.sums[np.uintp(chosen[at]), row]
    for k in range(np.uintp(columns)):
        pair, source, target = (
            first + np.intp(k),
            first + columns + np.intp(k),
            first + 2 * columns + np.intp(k),
        )
        for at in range(np.uintp(taken)):
            out[np.uintp(pair), at] = met.own[np.uintp(min(chosen[at], owned)), k]
            out[np.uintp(source), at] = met.own[-1, k]
            out[np.uintp(target), at] = theirs[np.uintp(min(items[at], last)), k]


@inline
def _forget(met: Met, owned: int, count: int) -> None:
    for place in range(np.uintp(count)):
        met.slots[np.uintp(met.used_slots[place])], met.flags[place] = -1, 0
        for k in range(8):
            met.sums[place, k] = 0
    for place in range(np.uintp(owned)):
        met.pulls[place] = 0
        met.own[place].fill(0)
    met.own[-1].fill(0)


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


@lean
def _describe(
    lists: Lists,
    weights: Rows,
    selves: NodeIds,
    nows: Array,
    given: tuple[Offsets, NodeIds],
    tables: Tables,
    form: Form,
    offer: Offer,
    activity_by_user: Rows,
    met: Met,
    out: tuple[Offsets, NodeIds, Rows],
) -> None:
    offsets, items, features = out
    for i in range(len(selves)):
        if i + 1 < len(selves):
            for at in range(
                max(lists.offsets[i + 1], lists.offsets[i + 2] - 32), lists.offsets[i + 2]
            ):
                prefetch_row(tables.walk_ids, lists.targets[at])
                prefetch_row(tables.walk_weights, lists.targets[at])
        asked, done = given[1][given[0][i] : given[0][i + 1]], offsets[i]
        for item in asked:
            prefetch(address_of(tables.activity, item))
        owned = _meet_own(lists, weights, i, nows[i], form, met)
        count = _walk(tables, form.shared, met, owned)
        taken, count = _choose(asked, selves[i], tables, offer, form.shared, met, owned, count)
        theirs = activity_by_user[i : i + 1] if len(activity_by_user) else tables.activity
        _write_pairs(met, taken, owned, count, theirs, form, items[done:], features[:, done:])
        _forget(met, owned, count)
        offsets[i + 1] = done + taken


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
    widest = tables.walk_ids.shape[1] + STARTS * form.shared
    longest, asked = np.diff(lists.offsets).max(), np.diff(given[0]).max()
    most = longest + min(longest, STARTS) * widest + asked + offer.popular + 1
    room, shift = min(len(tables.eligible), most) + 1, 20
    while 1 << (32 - shift) < 2 * room:
        shift -= 1
    numbers = np.empty((5, room + asked), np.int32)
    met = Met(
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
    )
    _describe(lists, weights, selves, nows, given, tables, form, offer, activity_by_user, met, out)
    _take_logs(out[2], floors, out[0][-1])
