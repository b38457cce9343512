"""Finds which of a user's own items led to each recommendation.

An item's weight is the mean of what the logit loses without it, and of what it gains from that item alone.
The first misses an item for which others stand in, and the second cannot tell a recent item from an old one.
"""

import numpy as np

from graphmill.engines.links.pair_features import Candidates, UserBatch
from graphmill.engines.links.recommender import Recommender
from graphmill.graph.pair_facts import WEAK
from graphmill.graph.pair_lists import PairEntries
from graphmill.runtime.arrays import Array, NodeIds, Rows, cut_by_cost, offsets_of

SUSPECTS, LATEST = 16, 3
"""So many of a user's items are tried: the latest few, and those that are most like the recommended."""
AT_ONCE = 1 << 15


def _suspects(model: Recommender, users: UserBatch, some: slice, lists: NodeIds) -> NodeIds:
    """Return (users, SUSPECTS) of each user's own items, and -1 where there are no more."""
    entries, vectors = users.lists, model.pair_features.statistics.vectors
    out = np.full((some.stop - some.start, SUSPECTS), -1, np.int32)
    for row, user in zip(out, range(some.start, some.stop), strict=True):
        own = slice(entries.offsets[user], entries.offsets[user + 1])
        items = np.array(
            [*dict.fromkeys(entries.targets[own][entries.tags[own] & WEAK == 0][::-1].tolist())]
        )
        if len(items) > SUSPECTS:
            cosines = np.einsum("ik,jk->ij", vectors[items], vectors[lists[user]])
            gaps = (cosines.max(axis=0) - cosines).min(axis=1)
            gaps[: LATEST * len(entries.times[:1])] = -1
            items = items[np.argsort(gaps, kind="stable")[:SUSPECTS]]
        row[: len(items)] = items
    return out


def _logits_with(
    model: Recommender, users: UserBatch, owners: Array, items: NodeIds, alone: bool, lists: NodeIds
) -> Rows:
    """Score each owner's list again: with one of their items `alone`, or else without that one."""
    entries, pair_features, places = users.lists, model.pair_features, lists.shape[1]
    lengths = entries.lengths[owners]
    offsets = offsets_of(lengths)
    copied = np.arange(offsets[-1]) + np.repeat(entries.offsets[owners] - offsets[:-1], lengths)
    columns: list[Array] = [each[copied] if len(each) else each for each in entries[1:]]
    entries = PairEntries(offsets, *columns).where((columns[0] == items.repeat(lengths)) == alone)
    nows = entries.next_steps if pair_features.form.ordered else users.nows[owners]
    changed = pair_features.users_with(users.numbers[owners], entries, nows)
    given = np.arange(len(owners) + 1) * places, lists[owners].clip(0).ravel()
    return model.rankers["lists"](pair_features.features(changed, given)).reshape(-1, places)


def reasons_for(
    model: Recommender, users: UserBatch, lists: NodeIds, logits: Rows, count: int
) -> tuple[NodeIds, Rows]:
    """Return (users, places, count): the items that weigh most in each logit, or -1, and their weights."""
    places = lists.shape[1]
    shape = len(lists), places, min(count, SUSPECTS)
    causes, weights = np.full(shape, -1, np.int32), np.zeros(shape, np.float32)
    lengths = users.lists.lengths
    for start, stop in cut_by_cost(
        offsets_of((lengths + places) * lengths.clip(1, SUSPECTS)), 8 * AT_ONCE
    ):
        suspects = _suspects(model, users, slice(start, stop), lists)
        rows, columns = np.nonzero(suspects >= 0)
        if not len(rows):
            continue
        owners, drops = start + rows, np.zeros((stop - start, places, SUSPECTS), np.float32)
        tried, everyone = suspects[rows, columns], np.arange(start, stop)
        bare = _logits_with(model, users, everyone, np.full(stop - start, -1), True, lists)
        without, alone = (
            _logits_with(model, users, owners, tried, x, lists) for x in (False, True)
        )
        drops[rows, :, columns] = (logits[owners] - without + alone - bare[rows]) / 2
        order = np.argsort(-drops, kind="stable")[..., : shape[2]]
        weights[start:stop] = np.take_along_axis(drops, order, 2)
        found = np.take_along_axis(suspects[:, None], order, 2)
        causes[start:stop] = np.where(weights[start:stop] > 0, found, -1)
    return causes, weights


def evidence_for(model: Recommender, user: UserBatch, item: int) -> dict[str, float]:
    """Return how far a user's logit for an item falls if each kind of evidence is an average candidate's."""
    pair_features, ranker = model.pair_features, model.rankers["lists"]

    def mean(found: Candidates) -> Rows:
        return found.features[:, : len(found.items)].mean(axis=1, keepdims=True)  # type: ignore[no-any-return]

    (usual,), falls = pair_features.shortlisted(user, 1, mean), {}
    own = pair_features.features(user, (np.array([0, 1]), np.array([item], np.int32)))
    logit = ranker(own)[0]
    for name, rows in pair_features.rows.kinds().items():
        changed = own.copy()
        changed[rows] = usual[rows]
        falls[name] = float(logit - ranker(changed)[0])
    return falls
