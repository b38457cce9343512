"""Samples the held-out pairs that a model is to predict, and looks pairs up among others."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from graphmill.engines.links.pair_features import PairFeatures, UserBatch
from graphmill.graph.pair_facts import REVERSE, SIDES, TRAINING, end_of, is_dated
from graphmill.graph.pair_lists import PairEntries, PairLists, find_hashes
from graphmill.runtime.arrays import Array, NodeIds, Offsets, offsets_of

USERS_AT_ONCE = 1 << 13


def keys_of(owners: Array, items: NodeIds) -> Offsets:
    """Return one number for each pair of a list and an item."""
    return owners.astype(np.int64) << 32 | items


def among(keys: Offsets, ascending: Offsets) -> Array:
    if not len(ascending):
        return np.zeros(keys.shape, bool)
    return ascending[np.searchsorted(ascending, keys).clip(max=len(ascending) - 1)] == keys  # type: ignore[no-any-return]


def hits_of(items: NodeIds, wanted: Offsets) -> Array:
    """Mark the places of (..., users, top) lists whose keys are among the sorted `wanted`."""
    return among(keys_of(np.arange(items.shape[-2])[:, None], items), wanted)


def unknown_keys(pair_features: PairFeatures, users: UserBatch, keys: Offsets) -> Offsets:
    """Drop the keys of items that their users already have, if those are not to be recommended."""
    if not pair_features.plan.exclude_known:
        return keys
    offsets, items = pair_features.known(users)
    return keys[~among(keys, keys_of(np.arange(len(offsets) - 1).repeat(np.diff(offsets)), items))]


def in_promotion_half(pairs: PairLists, users: NodeIds) -> Array:
    """Mark the half of the users that decides promotion. The other half chooses any stand-in rule."""
    return pairs.hashes("sources")[users] & np.uint64(1) > 0


@dataclass(frozen=True)
class HeldOut:
    """A sample of the users that have pairs in a part, with all of those pairs."""

    users: NodeIds
    lists: PairEntries
    share: float
    """The share of the part's users that is in the sample."""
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
        """Sample `most` users. Users are numbered by a hash, so the first ones are a random sample.

        Pairs that any of the `earlier` versions trained on are left out. `promotion_half` keeps
        only the users of `in_promotion_half`.
        """
        everyone = np.flatnonzero(pairs.lengths(1 << part)).astype(np.int32)
        users = everyone[:most]
        lists = pairs.take(users, 1 << part).counting()
        count = len(lists.targets)
        for version in earlier:
            lists = lists.where(~_learned(version, pairs, users, lists))
        learned = count - len(lists.targets)
        if promotion_half:
            lists = lists.where(in_promotion_half(pairs, users)[lists.owners])
        share = len(users) / max(1, len(everyone))
        return HeldOut(users, lists, share, learned).of_users(lists.lengths > 0)

    def of_users(self, kept: Array) -> "HeldOut":
        lists = self.lists.where(kept[self.lists.owners])
        lists = lists._replace(offsets=offsets_of(self.lists.lengths[kept]))
        return replace(self, users=self.users[kept], lists=lists)

    def batches(self, pair_features: PairFeatures) -> Iterator[tuple[UserBatch, Offsets]]:
        """Yield batches of users with the sorted keys of their pairs that could be recommended."""
        for some in pair_features.batches(self.users, USERS_AT_ONCE):
            users = pair_features.users(self.users[some])
            ends = self.lists.offsets[some.start : some.stop + 1]
            owners = np.repeat(np.arange(len(ends) - 1), np.diff(ends))
            keys = np.unique(keys_of(owners, self.lists.targets[ends[0] : ends[-1]]))
            yield users, unknown_keys(pair_features, users, keys)

    def sample(self, most: int, one_way: bool) -> tuple[NodeIds, NodeIds, Array]:
        """Return evenly spaced pairs: sources, targets and times. `one_way` takes each from one end only."""
        sources, targets = self.users[self.lists.owners], self.lists.targets
        kept = np.flatnonzero(sources < targets) if one_way else np.arange(len(sources))
        kept = kept[:: 1 + (len(kept) - 1) // most] if len(kept) else kept
        times = self.lists.times
        return sources[kept], targets[kept], times[kept] if len(times) else times


def are_pairs(pairs: PairLists, mask: int, sources: NodeIds, targets: NodeIds) -> Array:
    """Return which of some pairs occur in the parts of `mask`."""
    users, owners = np.unique(sources, return_inverse=True)
    found = np.zeros(len(sources), bool)
    for start, stop in pairs.blocks_of(users):
        lists, in_block = pairs.take(users[start:stop], mask), (owners >= start) & (owners < stop)
        lists = lists.where(lists.tags & REVERSE == 0)
        stored = np.sort(keys_of(lists.owners, lists.targets))
        found[in_block] = among(keys_of(owners[in_block] - start, targets[in_block]), stored)
    return found


def _learned(earlier: PairLists, current: PairLists, users: NodeIds, lists: PairEntries) -> Array:
    """Return which of some entries are among another version's training pairs."""
    sources, targets = (
        find_hashes(earlier.hashes(side), current.hashes(side)[numbers])
        for side, numbers in zip(SIDES, (users[lists.owners], lists.targets), strict=True)
    )
    found: Array = are_pairs(earlier, TRAINING, sources, targets) & (targets >= 0)
    if not (earlier.shape["timed"] and current.shape["timed"]):
        return found
    if is_dated(earlier.shape):
        return found & (lists.times < end_of(earlier.shape, TRAINING))
    return found & (lists.times < earlier.take(sources, TRAINING, most=1).next_steps)
