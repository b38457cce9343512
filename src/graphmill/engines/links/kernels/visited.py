"""Holds what the kernels that describe candidates read, and the table of the items that one user reaches."""

from typing import Any, NamedTuple

import numpy as np

from graphmill.engines.links.kernels.walks import Adjacency
from graphmill.graph.pair_lists import PairEntries
from graphmill.runtime.arrays import Array, NodeIds, Offsets, Rows
from graphmill.runtime.kernels.jit import inline


class ItemTables(NamedTuple):
    """Holds what is known of all items."""

    activity: Rows
    walk_ids: NodeIds
    walk_weights: Rows
    onward: Adjacency
    """With shared ids, these are each node's own neighbors."""
    eligible: Array
    popular: NodeIds
    next_ids: NodeIds
    next_weights: Rows
    habits: Rows
    """These three have no columns unless the ranker reads transitions, or rhythm."""


class UserChunk(NamedTuple):
    lists: PairEntries
    weights: Rows
    selves: NodeIds
    """Each user's number as an item, or -1."""
    nows: Array
    given_offsets: Offsets
    given_items: NodeIds


class Visited(NamedTuple):
    """Scratch space for the items that one user reaches. Each takes the next place, the user's own first."""

    slots: NodeIds
    """This hash table holds the places. It is empty between users."""
    shift: int
    items: NodeIds
    used_slots: NodeIds
    sums: Rows
    flags: Array
    activity: Rows
    """The user's activity with each of their own items, and in its last row with all."""
    weights: Rows
    keys: NodeIds
    places: NodeIds
    chosen: NodeIds
    following: Rows
    """The sums of the transitions to each item."""
    rhythm: Array
    """When the user chose each of their own items, and in its last row how many steps they have."""


@inline
def visit(item: Any, seen: Visited, count: int) -> tuple[Any, int]:
    """Return an item's place, and the number of items visited, which was `count` before."""
    slot = np.uintp(np.uint32(np.uint32(item) * np.uint32(0x9E3779B1)) >> np.uint32(seen.shift))
    fresh = np.uintp(count)
    seen.items[fresh] = item
    while True:
        # An empty slot stands for the fresh place, so only a collision takes the branch.
        place = min(np.uintp(np.uint32(seen.slots[slot])), fresh)
        if seen.items[place] == item:
            seen.slots[slot], seen.used_slots[place] = place, slot
            return place, count + (np.intp(place) == count)
        slot = (slot + np.uintp(1)) & np.uintp((1 << (32 - seen.shift)) - 1)
