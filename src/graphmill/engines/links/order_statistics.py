"""Computes what the order of the visible pairs tells of each item: what follows it, and how it recurs."""

import numpy as np

from graphmill.engines.links.kernels import transitions as kernels
from graphmill.engines.links.kernels.transitions import LOG_GAPS, REPEATS, TIMES, Log
from graphmill.engines.links.kernels.walks import Adjacency
from graphmill.graph.pair_lists import PairLists
from graphmill.runtime.arrays import NodeIds, Rows, cut_evenly, offsets_of
from graphmill.runtime.threads import for_each, over_ranges, thread_count

PRIOR_PAIRS = 3
"""An item's habits are drawn toward those of all items, as if by this many more pairs."""


def transitions_of(
    pairs: PairLists, mask: int, lengths: NodeIds, most: int, width: int
) -> tuple[NodeIds, Rows]:
    """Return the `width` items that most often follow each, in `most` of each list's last entries."""
    size, count, items = int(lengths.clip(max=most).sum()), 0, pairs.shape["targets"]
    log, counts = Log(np.empty(size, np.int32), np.empty(size, np.uint8)), np.zeros(items, np.int64)
    for _, lists in pairs.blocks(mask):
        before, count = count, kernels.append_latest(lists, most, log, count)
        counts += np.bincount(log.items[before:count], minlength=items)
    log = Log(log.items[:count], log.steps[:count])
    places = Adjacency(offsets_of(counts), np.empty(count, np.int32))
    cursors, lanes = places.offsets.copy(), cut_evenly(places.offsets, thread_count())
    for_each(lambda lane: kernels.fill_places(*lane, log.items, cursors, places.ends), lanes)
    ids, weights = np.empty((items, width), np.int32), np.empty((items, width), np.float32)
    damping = (np.maximum(1, counts) ** -kernels.END_POWER).astype(np.float32)
    over_ranges(
        kernels.count_transitions, items, 16 * count / items, log, places, damping, ids, weights
    )
    return ids, weights


def habits_of(pairs: PairLists, mask: int) -> Rows:
    """Return (items, 2): the share of each item's pairs that are repeats, and their usual gap in spans."""
    items = pairs.shape["targets"]
    sums, latest = np.zeros((items, 3)), np.full((items, 2), -1)
    for users, lists in pairs.blocks(mask):
        kernels.add_habits(lists, int(users[0]), latest, 1 / pairs.shape["span"], sums)

    def mean(total: int, count: int) -> Rows:
        usual = sums[:, total].sum() / max(1, sums[:, count].sum())
        return (sums[:, total] + PRIOR_PAIRS * usual) / (sums[:, count] + PRIOR_PAIRS)  # type: ignore[no-any-return]

    return np.column_stack([mean(REPEATS, TIMES), np.exp(mean(LOG_GAPS, REPEATS))]).astype(
        np.float32
    )
