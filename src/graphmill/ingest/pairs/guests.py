"""Finds an id that stands for many people, such as the 0 under which a shop files its guests' orders.

Its pairs describe nobody's taste, and would pass for repeats and for items that go together.
"""

import numpy as np
import polars as pl

from graphmill.ingest.ids.reading import normal_ids
from graphmill.ingest.pairs.names import AllNames
from graphmill.ingest.pairs.source import NONE
from graphmill.runtime.arrays import Array
from graphmill.runtime.errors import InputError
from graphmill.tables.table_file import quoted

MOST_GUESTS, LEAST_USERS = 3, 20
LEAST_PAIRS, LEAST_SHARE = 50, 0.02
LEAD, LARGE_SHARE = 3, 0.1
"""Any id is a guest if it has LARGE_SHARE of the pairs, and LEAD times as many as any real user."""
_NAMED = r"(?i)^\W*(guest|anon|anonymous|unknown|undefined|none|n/?a|not set|walk.?in)\W*$|^-1$"
_ROUND = r"^([0-]+|9{3,})$"
"""An id such as 0 or 999 is a guest if it has the LEAD, even without the LARGE_SHARE."""


def _given(names: AllNames, ids: tuple[str, ...]) -> Array:
    found = []
    for name in normal_ids(pl.Series([part for text in ids for part in text.split(",")])):
        numbers = np.flatnonzero(names.matching(f"^{pl.escape_regex(name)}$"))
        if not len(numbers):
            raise InputError(f"--guest-ids: no pair has the user {quoted(name)}. Leave it out.")
        found.append(names.same[numbers[0]])
    return np.unique(found)


def find_guests(
    names: AllNames, counts: Array, shared: bool, ids: tuple[str, ...] | None
) -> tuple[Array, list[str]]:
    """Return the numbers of the guest ids, and a note on each that was guessed.

    `counts` has each user's number of pairs, and `ids` is --guest-ids. Where both ends are `shared` nodes,
    hubs are usual, so only an id's name can mark it.
    """
    if ids is not None:
        return np.empty(0, np.int64) if ids == (NONE,) else _given(names, ids), []
    if np.count_nonzero(counts) < LEAST_USERS:
        return np.empty(0, np.int64), []
    top = np.argpartition(counts, -LEAST_USERS)[-LEAST_USERS:]
    top = top[np.argsort(-counts[top], kind="stable")]
    sizes, total = counts[top], int(counts.sum())
    is_large = sizes >= max(LEAST_PAIRS, LEAST_SHARE * total)
    is_guest = is_large & names.take(top).str.contains(_NAMED).to_numpy()
    leads = np.flatnonzero(sizes[:MOST_GUESTS] >= LEAD * sizes[1 : MOST_GUESTS + 1])
    if len(leads) and not shared:
        is_round = names.take(top).str.contains(_ROUND).to_numpy()
        is_ahead = np.arange(len(top)) <= leads[-1]
        is_guest |= is_large & is_ahead & (is_round | (sizes >= LARGE_SHARE * total))
    notes = [
        f"The user {quoted(name)} has {size:,} of {total:,} pairs ({size / total:.0%}), and seems to "
        "stand for many people, as a guest id does. Its pairs are left out. To keep them, pass "
        "--guest-ids none."
        for name, size in zip(names.take(top[is_guest]), sizes[is_guest], strict=True)
    ]
    return top[is_guest], notes
