"""Computes the features of a pair that come from the order of its user's steps: transitions and rhythm."""

import numpy as np

from graphmill.engines.links.kernels.activity import ActivityFormat
from graphmill.engines.links.kernels.visited import ItemTables, UserChunk, Visited, visit
from graphmill.graph.pair_facts import REVERSE, WEAK
from graphmill.runtime.arrays import Rows
from graphmill.runtime.kernels.jit import no_alloc_kernel

STARTS, FADING = 32, 0.6
"""Transitions start from this many of a user's last entries. Each step back multiplies their weight."""
TRANSITION_ROWS = 3
NEXT, LATELY, STRONGEST = range(TRANSITION_ROWS)
"""These sum the transitions from the last step, and from the last few. The third is the largest one."""
RHYTHM_ROWS, KEPT = 8, 7
FAST, MEDIUM, SLOW, NEARNESS, OVERDUE, DUE, STEPS, RECURS = range(RHYTHM_ROWS)
"""The first three count the pair, decayed by steps, and NEARNESS is the inverse of the steps since the last.

OVERDUE is its age over its own mean gap, and DUE over the item's usual gap. STEPS counts the user's steps,
and RECURS is the share of the item's pairs that are repeats.
"""
_COUNT, _FIRST, _LAST = range(NEARNESS + 1, KEPT)
_RATES = 0.6, 0.9, 0.985


@no_alloc_kernel
def follow(users: UserChunk, i: int, tables: ItemTables, seen: Visited, count: int) -> int:
    """Go back through user i's steps, and return how many items are visited after their transitions."""
    lists, rhythm, sums = users.lists, seen.rhythm, seen.following
    left, back, later = STARTS if sums.shape[1] else 0, 0, -1
    fading, fast, medium, slow = np.float32(1), 1.0, 1.0, 1.0
    for at in range(lists.offsets[i + 1] - 1, lists.offsets[i] - 1, -1):
        if not (left or rhythm.shape[1]):
            break
        if lists.tags[at] & (REVERSE | WEAK):
            continue
        if later >= 0 and lists.times[at] != lists.times[later]:
            back, fading = back + 1, fading * np.float32(FADING if left else 1)
            fast, medium, slow = (
                max(fast * _RATES[0], 1e-9),
                max(medium * _RATES[1], 1e-9),
                max(slow * _RATES[2], 1e-9),
            )
        item, later = np.uintp(lists.targets[at]), at
        if rhythm.shape[1]:
            own = rhythm[visit(item, seen, count)[0]]
            own[FAST], own[MEDIUM], own[SLOW] = (
                own[FAST] + fast,
                own[MEDIUM] + medium,
                own[SLOW] + slow,
            )
            if not own[_COUNT]:
                own[NEARNESS], own[_LAST] = 1 / (1 + back), lists.times[at]
            own[_COUNT], own[_FIRST], rhythm[-1, _COUNT] = (
                own[_COUNT] + 1,
                lists.times[at],
                back + 1,
            )
        for k in range(np.uintp(tables.next_ids.shape[1] if left else 0)):
            if tables.next_ids[item, k] < 0:
                break
            place, count = visit(tables.next_ids[item, k], seen, count)
            weight = tables.next_weights[item, k] * fading
            sums[place, NEXT] += 0 if back else weight
            sums[place, LATELY] += weight
            sums[place, STRONGEST] = max(sums[place, STRONGEST], weight)
        left = max(0, left - 1)
    return count


@no_alloc_kernel
def write_order(
    now: int,
    tables: ItemTables,
    form: ActivityFormat,
    seen: Visited,
    taken: int,
    history: int,
    out: Rows,
) -> None:
    """Fill the first `taken` columns: with any rows of transitions, and then with any of rhythm."""
    first = seen.following.shape[1]
    for row in range(first):
        for at in range(np.uintp(taken)):
            out[row, at] = seen.following[np.uintp(seen.chosen[at]), row]
    for at in range(taken if seen.rhythm.shape[1] else 0):
        own, habits = (
            seen.rhythm[min(seen.chosen[at], history)],
            tables.habits[seen.items[seen.chosen[at]]],
        )
        for row in range(NEARNESS + 1):
            out[first + row, at] = own[row]
        age, lasted = max(0.0, now - own[_LAST]) * (own[_COUNT] > 0), own[_LAST] - own[_FIRST]
        out[first + OVERDUE, at] = age * (own[_COUNT] - 1) / lasted if lasted else 0
        out[first + DUE, at] = age * form.per_millisecond / habits[1]
        out[first + STEPS, at], out[first + RECURS, at] = seen.rhythm[-1, _COUNT], habits[0]


@no_alloc_kernel
def reset(seen: Visited, history: int, count: int) -> None:
    for place in range(np.uintp(count if seen.following.shape[1] else 0)):
        for row in range(TRANSITION_ROWS):
            seen.following[place, row] = 0
    for place in range(history if seen.rhythm.shape[1] else 0):
        seen.rhythm[place].fill(0)
    seen.rhythm[-1].fill(0)
