"""The pairs of one part that a model is to predict, and random pairs to compare them with."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from graphmill.engines.links.pair_features import PairFeatures, Users
from graphmill.graph.pair_facts import REVERSE, SIDES, TRAINING, end_of
from graphmill.graph.pair_lists import Lists, PairLists, find_hashes
from graphmill.runtime.arrays import Array, NodeIds, Offsets, offsets_of


def keys_of(owners: Array, items: NodeIds) -> Offsets:
    """Return one number for each pair of a list and an item."""
    return owners.astype(np.int64) << 32 | items


def among(keys: Offsets, ascending: Offsets) -> Array:
    if not len(ascending):
        return np.zeros(len(keys), bool)
    return ascending[np.searchsorted(ascending, keys).clip(max=len(ascending) - 1)] == keys  # type: ignore[no-any-return]


def decide_promotion(pairs: PairLists, users: NodeIds) -> Array:
    """Return which users are in the half that has no say in whether a simple rule answers."""
    return pairs.hashes("sources")[users] & np.uint64(1) > 0


@dataclass(frozen=True)
class HeldOut:
    """A sample of the users that have pairs in a part, with all of those pairs."""

    users: NodeIds
    lists: Lists
    share: float
    """This share of such users is in the sample."""
    set_aside: int
    """This many of their pairs are left out, since an earlier version learned them."""

    @staticmethod
    def of(
        pairs: PairLists,
        part: int,
        most: int,
        earlier: Sequence[PairLists] = (),
        promotion_half: bool = False,
    ) -> "HeldOut":
        """Users are numbered by a hash, so the first `most` are a random sample.

        `earlier` has the pairs of versions that may have learned some of these. `promotion_half` keeps
        only the users of `decide_promotion`.
        """
        everyone = np.flatnonzero(pairs.lengths(1 << part)).astype(np.int32)
        lists = pairs.take(users := everyone[:most], 1 << part).counting()
        count = len(lists.targets)
        for each in earlier:
            lists = lists.where(~_learned(each, pairs, users, lists))
        learned = count - len(lists.targets)
        if promotion_half:
            lists = lists.where(decide_promotion(pairs, users)[lists.owners])
        kept, share = lists.lengths > 0, len(users) / max(1, len(everyone))
        return HeldOut(
            users[kept],
            lists._replace(offsets=offsets_of(lists.lengths[kept])),
            share,
            learned,
        )

    def wanted(self, some: slice, pair_features: PairFeatures, users: Users) -> Offsets:
        """Return the sorted keys of some users' pairs, without those that could not be recommended."""
        ends = self.lists.offsets[some.start : some.stop + 1]
        owners = np.repeat(np.arange(len(ends) - 1), np.diff(ends))
        keys = np.unique(keys_of(owners, self.lists.targets[ends[0] : ends[-1]]))
        if not pair_features.plan.exclude_known:
            return keys
        offsets, items = pair_features.known(users)
        return keys[
            ~among(keys, keys_of(np.repeat(np.arange(len(ends) - 1), np.diff(offsets)), items))
        ]

    def batches(
        self, pair_features: PairFeatures, most: int = 1 << 13
    ) -> Iterator[tuple[Users, Offsets]]:
        for some in pair_features.batches(self.users, most):
            yield (
                (users := pair_features.users(self.users[some])),
                self.wanted(some, pair_features, users),
            )

    def sample(self, most: int, one_way: bool) -> tuple[NodeIds, NodeIds, Array]:
        """Return evenly spaced pairs: sources, targets and times. `one_way` takes each from one end only."""
        sources, targets = self.users[self.lists.owners], self.lists.targets
        kept = np.flatnonzero(sources < targets) if one_way else np.arange(len(sources))
        kept = kept[:: 1 + (len(kept) - 1) // most] if len(kept) else kept
        return (
            sources[kept],
            targets[kept],
            self.lists.times[kept[: len(self.lists.times) and None]],
        )


def are_pairs(pairs: PairLists, mask: int, sources: NodeIds, targets: NodeIds) -> Array:
    """Return which of some pairs occur in the parts of `mask`."""
    users, owners = np.unique(sources, return_inverse=True)
    found = np.zeros(len(sources), bool)
    for start, stop in pairs.blocks_of(users):
        lists, own = pairs.take(users[start:stop], mask), (owners >= start) & (owners < stop)
        lists = lists.where(lists.tags & REVERSE == 0)
        found[own] = among(
            keys_of(owners[own] - start, targets[own]),
            np.sort(keys_of(lists.owners, lists.targets)),
        )
    return found


def _learned(theirs: PairLists, ours: PairLists, users: NodeIds, lists: Lists) -> Array:
    """Return which of some entries are among another version's training pairs."""
    sources, targets = (
        find_hashes(theirs.hashes(side), ours.hashes(side)[numbers])
        for side, numbers in zip(SIDES, (users[lists.owners], lists.targets), strict=True)
    )
    found: Array = are_pairs(theirs, TRAINING, sources, targets) & (targets >= 0)
    is_timed = theirs.shape["timed"] and ours.shape["timed"]
    return found & (lists.times < end_of(theirs.shape, TRAINING)) if is_timed else found
