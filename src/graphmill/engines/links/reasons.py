"""Finds which of a user's own items led to each recommendation, by scoring it again without each of them."""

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


def _without(entries: PairEntries, owners: Array, items: NodeIds) -> PairEntries:
    """Return a copy of each owner's list without one item."""
    lengths = entries.lengths[owners]
    offsets = offsets_of(lengths)
    places = np.arange(offsets[-1]) + np.repeat(entries.offsets[owners] - offsets[:-1], lengths)
    columns: list[Array] = [each[places] if len(each) else each for each in entries[1:]]
    copies = PairEntries(offsets, *columns)
    return copies.where(copies.targets != items.repeat(lengths))


def reasons_for(
    model: Recommender, users: UserBatch, lists: NodeIds, logits: Rows, count: int
) -> tuple[NodeIds, Rows]:
    """Return (users, places, count): the items without which each logit falls most, or -1, and how far."""
    pair_features, places = model.pair_features, lists.shape[1]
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
        entries = _without(users.lists, owners, suspects[rows, columns])
        lacking = pair_features.users_with(users.numbers[owners], entries, users.nows[owners])
        given = np.arange(len(owners) + 1) * places, lists[owners].clip(0).ravel()
        scores = model.rankers["lists"](pair_features.features(lacking, given)).reshape(-1, places)
        drops[rows, :, columns] = logits[owners] - scores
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
    for name, rows in pair_features.rows.kinds().items():
        changed = own.copy()
        changed[rows] = usual[rows]
        falls[name] = float(ranker(own)[0] - ranker(changed)[0])
    return falls
