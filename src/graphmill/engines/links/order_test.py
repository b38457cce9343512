"""Tests, without a model, whether the order of users' pairs tells anything of what comes next.

Each entry is paired with one of the step before it, and as a control with one of any other step. If order
matters, the same two items meet more often in the first way.
"""

import numpy as np

from graphmill.engines.links.facts import OrderFacts
from graphmill.engines.links.held_out import keys_of
from graphmill.graph.pair_facts import TRAINING
from graphmill.graph.pair_lists import PairLists
from graphmill.runtime.arrays import Array

LEAST_LIFT, SURE = 1.1, 4
"""Meetings must recur this many times as often as the control's, and by this many standard errors."""
LONGEST = 256


def _recurrences(first: Array, second: Array, owners: Array) -> int:
    """Count the meetings of two different items that another user has had too."""
    kept = first != second
    keys, owners = keys_of(first[kept], second[kept]), owners[kept]
    order = np.argsort(keys, kind="stable")
    return int(np.count_nonzero((np.diff(keys[order]) == 0) & (np.diff(owners[order]) != 0)))


def test_order(pairs: PairLists) -> OrderFacts:
    """Test the training pairs of the first users, who are a random sample."""
    users = np.arange(pairs.shape["sources"], dtype=np.int32)
    lists = pairs.take(users[slice(*pairs.blocks_of(users)[0])], TRAINING, None, LONGEST).counting()
    owners, random = lists.owners, np.random.default_rng(0)
    begins = (np.diff(lists.times, prepend=0) != 0) | (np.diff(owners, prepend=-1) != 0)
    starts, steps = np.append(np.flatnonzero(begins), len(owners)), np.cumsum(begins) - 1
    later = np.flatnonzero(starts[steps] > lists.offsets[owners])
    owners, steps = owners[later], steps[later]
    start, size = starts[steps], np.diff(starts)[steps]
    before = random.integers(starts[steps - 1], start)
    other = random.integers(lists.offsets[owners], lists.offsets[owners + 1] - size)
    other += size * (other >= start)
    found, control = (
        _recurrences(lists.targets[x], lists.targets[later], owners) for x in (before, other)
    )
    tells = found > LEAST_LIFT * control and found - control > SURE * (found + control) ** 0.5
    return {"lift": round(found / max(1, control), 3), "tells": tells}
