"""Finds users' candidate items, and computes the features that the ranker reads for each pair.

It only reads: users' lists from the stored pairs, and everything about items from `ItemStatistics`.
"""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

import numpy as np

from graphmill.engines.links.feature_rows import FeatureRows
from graphmill.engines.links.item_statistics import (
    CHUNK,
    CONTENT_PAIRS,
    ItemStatistics,
    entry_weights,
    weighted_sums,
)
from graphmill.engines.links.kernels import activity
from graphmill.engines.links.kernels import candidates as kernels
from graphmill.engines.links.kernels.activity import ActivityFormat
from graphmill.engines.links.kernels.candidates import STARTS, ExtraCandidates
from graphmill.engines.links.kernels.pairs import fill_products
from graphmill.engines.links.kernels.visited import ItemTables, UserChunk
from graphmill.engines.links.kernels.walks import Adjacency
from graphmill.engines.links.plan import POPULARITY_POWER, CandidateSettings
from graphmill.engines.links.problem import LinkProblem
from graphmill.engines.links.sequence import next_queries
from graphmill.graph.csr_build import sort_lists
from graphmill.graph.pair_facts import REVERSE, end_of
from graphmill.graph.pair_lists import MappedArray, PairEntries, PairLists
from graphmill.runtime.arrays import Array, NodeIds, Offsets, Rows, cut_by_cost, offsets_of
from graphmill.runtime.threads import for_each, over_ranges
from graphmill.search.building import row_lengths, unit_rows
from graphmill.search.index import Index, Known

T = TypeVar("T")  # what a caller's `use` makes of a chunk of candidates

CHUNK_PAIRS = 1 << 14
"""A thread describes about this many pairs at a time, which stay in its cache."""
EVENT_ENTRIES = 1024
"""A pair at a time of its own sees this many of its source's latest entries."""
FEW_ITEMS = 1024
"""If a filter or a cap leaves no more items than this, all of them are ranked."""
CAPPED_DEPTH = 3
"""Under a cap, the shortlists are this many times as long."""
ONLY_GIVEN = ExtraCandidates(by_walks=0, popular=0, history=False, exclude_known=False)


class Cap(NamedTuple):
    """A list may have at most `most` items of each group. An item of the group -1 has none."""

    groups: NodeIds
    most: int


NO_CAP = Cap(np.empty(0, np.int32), 0)


@dataclass(frozen=True)
class UserBatch:
    """Holds some users, with their visible pairs and the vectors that are made from those."""

    numbers: NodeIds
    lists: PairEntries
    nows: Array
    weights: Rows
    queries: list[Rows]
    """The first has the users' vectors. Each is multiplied with one of `PairFeatures.matrices`."""
    agreement: Rows
    """This is 1 if a user's items all point one way, and less the more they differ."""


@dataclass(frozen=True)
class Candidates:
    """Holds a range of users' candidate items, a list for each user, with their features."""

    users: slice
    offsets: Offsets
    items: NodeIds
    features: Rows
    """It has a column for each of `items`, and more to fill its last strip."""


def _turns(groups: NodeIds) -> Array:
    """Return how many earlier places have each one's group, or 0 for the group -1."""
    order, turns = np.argsort(groups, kind="stable"), np.empty(len(groups), np.int64)
    turns[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return turns * (groups >= 0)


class PairFeatures:
    """Describes pairs as they look when only the parts in `mask` are visible."""

    def __init__(
        self,
        problem: LinkProblem,
        mask: int,
        statistics: ItemStatistics,
        plan: CandidateSettings,
        index: Index | None = None,
    ) -> None:
        self.pairs, self.shape = PairLists(problem.pairs, problem.shape), problem.shape
        self.mask, self.statistics, self.plan, self._index = mask, statistics, plan, index
        self.form = ActivityFormat.of(self.shape)
        self.rows = FeatureRows(self.form, "targets" in problem.content, plan)
        path = problem.content.get("targets" if self.form.shared else "sources")
        self._content = MappedArray(path) if path else None
        self.is_undirected = self.shape["shared"] and not self.shape["directed"]
        vectors, content = statistics.vectors, statistics.content
        self.matrices = [vectors, content] if content.shape[1] else [vectors]
        self._node_rows: list[Rows] = []
        if self.form.shared:  # a source is a node too, so its rows are compared with the target's
            alike = [vectors, *statistics.spread, content, *statistics.spread_content]
            alike = [rows for rows in alike if rows.shape[1]]
            self._node_rows = [vectors, *alike]
            self.matrices += [statistics.spread[0], *alike]
        self.matrices += [statistics.sequence_vectors] if plan.sequence else []
        self.cap = NO_CAP
        self._is_narrowed = False

    @property
    def eligible_items(self) -> NodeIds:
        return np.flatnonzero(self.statistics.eligible).astype(np.int32)

    @property
    def offered(self) -> int:
        """Count the items that may be recommended."""
        return len(self._tables.popular)

    @cached_property
    def biases(self) -> Rows:
        """Return what each item's popularity adds to its cosine."""
        counts = self.statistics.activity[:, :: self.form.depth].sum(axis=1)
        return np.float32(self.plan.temperature * POPULARITY_POWER) * np.log1p(counts)  # type: ignore[no-any-return]

    @staticmethod
    def blocks_of(vectors: Rows, items: NodeIds) -> Iterator[Rows]:
        for at in range(0, len(items), CHUNK):
            yield vectors[items[at : at + CHUNK]]

    def _exact(self, vectors: Rows) -> Index:
        items = self.eligible_items
        blocks = partial(self.blocks_of, vectors, items)
        return Index.exact(blocks, vectors.shape[1], items, self.biases[items])

    @cached_property
    def indexes(self) -> dict[int, Index]:
        """By the place of the users' queries, these find candidates. A stored index is the only one."""
        if self._index:
            return {0: self._index}
        places = (0, -1) if self.plan.sequence else (0,)
        return {at: self._exact(self.matrices[at]) for at in places}

    @cached_property
    def _tables(self) -> ItemTables:
        statistics, items = self.statistics, self.eligible_items
        popularity = statistics.activity[items, self.form.popularity]
        popular = items[np.argsort(-popularity, kind="stable")]
        return ItemTables(
            statistics.activity,
            statistics.walk_ids,
            statistics.walk_weights,
            Adjacency(statistics.onward_offsets, statistics.onward_ends),
            statistics.eligible,
            popular,
            statistics.next_ids,
            statistics.next_weights,
            statistics.habits,
        )

    def _sharing_copy(self) -> "PairFeatures":
        _ = self.indexes, self._tables  # computed now, so that the copy shares them
        return copy(self)

    def excluding(self, known: bool | None) -> "PairFeatures":
        """Return a copy that leaves out each user's known items, or does not. None keeps the present rule."""
        if known in (None, self.plan.exclude_known):
            return self
        other = self._sharing_copy()
        other.plan = replace(self.plan, exclude_known=bool(known))
        return other

    def narrowed(self, allowed: Array | None, cap: Cap, for_many: bool) -> "PairFeatures":
        """Return a copy that offers only the items that are `allowed`, and searches them exactly.

        If it is `for_many` users, they get indexes of their own. Otherwise the others are only masked.
        """
        if allowed is None and not cap.most:
            return self
        other, popular = self._sharing_copy(), self._tables.popular
        other.cap, other._is_narrowed = cap, True
        if allowed is not None:
            other.statistics = replace(self.statistics, eligible=allowed)
            rest = np.flatnonzero(allowed & ~self.statistics.eligible).astype(np.int32)
            popular = np.concatenate([popular[allowed[popular]], rest])
            other.indexes = {
                at: other._exact(self.matrices[at])
                if for_many or len(rest)
                else index.only(allowed)
                for at, index in self.indexes.items()
                if len(popular) > FEW_ITEMS
            }
        if cap.most:  # the most popular then keep the cap among themselves, and can fill any list
            popular = popular[np.argsort(_turns(cap.groups[popular]) // cap.most, kind="stable")]
        other._tables = self._tables._replace(eligible=other.statistics.eligible, popular=popular)
        return other

    def users(
        self,
        numbers: NodeIds,
        times: Array | None = None,
        mask: int | None = None,
        added: PairEntries | None = None,
    ) -> UserBatch:
        """Read some users. With `times`, each sees its earlier entries in the parts of `mask`.

        The number -1 stands for a user of whom nothing is known. `added` has further entries.
        """
        seen = self.mask if mask is None else mask
        lists = self.pairs.take(numbers, seen, times, 2**62 if times is None else EVENT_ENTRIES)
        lists = lists.with_added(added) if added else lists
        nows = np.full(len(numbers), end_of(self.shape, self.mask)) if times is None else times
        if self.form.ordered:
            nows = lists.next_steps
        elif added and self.form.timed:
            np.maximum.at(nows, lists.owners, lists.times + 1)
        return self.users_with(numbers, lists, nows)

    def users_with(self, numbers: NodeIds, lists: PairEntries, nows: Array) -> UserBatch:
        """Describe some users as if they had these entries."""
        statistics = self.statistics
        weights, known = entry_weights(lists, self.form), (numbers >= 0)[:, None]
        sums, totals = weighted_sums(lists, weights, statistics.vectors, statistics.lengths)
        agreement: Array = row_lengths(sums) / np.maximum(totals, np.float32(1e-6))
        as_nodes = [each[numbers] * known for each in self._node_rows]
        if as_nodes:
            sums += as_nodes[0] * statistics.lengths[numbers, None]
        content = self._content
        from_content = content.take(numbers) @ statistics.user_map[:-1] if content else 0
        sums += np.float32(CONTENT_PAIRS) * (from_content + statistics.user_map[-1])
        sums /= row_lengths(sums).clip(min=1)[:, None]
        content_means = []
        if statistics.content.shape[1]:
            content_means = [unit_rows(weighted_sums(lists, weights, statistics.content)[0])]
        queries = [sums, *content_means, *as_nodes]
        if self.plan.sequence:
            vectors, lengths = statistics.sequence_vectors, statistics.sequence_lengths
            queries.append(next_queries(lists, vectors, lengths, statistics.sequence_weights))
        return UserBatch(numbers, lists, nows, weights, queries, agreement)

    def known(self, users: UserBatch) -> Known:
        """Return the items that each user already has, sorted."""
        lists = users.lists
        if self.shape["directed"]:
            lists = lists.where(lists.tags & REVERSE == 0)
        if not self.form.timed:
            return lists.offsets, lists.targets
        items = lists.targets.copy()
        over_ranges(sort_lists, len(users.numbers), 64, lists.offsets, items)
        return lists.offsets, items

    def describe(
        self,
        users: UserBatch,
        given: tuple[Offsets, NodeIds],
        extra: ExtraCandidates,
        use: Callable[[Candidates], T],
    ) -> list[T]:
        """Call `use` from all threads, on a few users' pairs at a time. Return its results in order."""
        lists, form, tables = users.lists, self.form, self._tables
        added = extra.by_walks * (1 + form.shared + self.plan.transitions) + extra.popular
        repeats = lists.lengths.clip(max=STARTS) if extra.history else 0
        totals = offsets_of(np.diff(given[0]) + added + repeats)
        selves = users.numbers if form.shared else np.full(len(users.numbers), -1, np.int32)
        ranges = cut_by_cost(totals + offsets_of(lists.lengths), CHUNK_PAIRS)
        results: dict[tuple[int, int], T] = {}

        def run(span: tuple[int, int]) -> None:
            start, stop = span
            some, ends = slice(start, stop), slice(start, stop + 1)
            room = 64 * (int(totals[stop] - totals[start]) // 64 + 1 | 1)
            offsets, items = np.zeros(stop - start + 1, np.int64), np.empty(room, np.int32)
            features = np.empty((self.rows.width, room), np.float32)
            chunk = UserChunk(
                lists._replace(offsets=lists.offsets[ends]),
                users.weights,
                selves[some],
                users.nows[some],
                given[0][ends],
                given[1],
            )
            output = offsets, items, features
            kernels.describe(chunk, tables, form, extra, self.rows.floors, output)
            products = features[self.rows.cosine :]
            for queries, rows, out in zip(users.queries, self.matrices, products, strict=False):
                fill_products(offsets, items, queries[some], rows, out)
            count = int(offsets[-1])
            features[-1, :count] = users.agreement[some].repeat(np.diff(offsets))
            features[:, count : count + 64] = 0
            results[span] = use(Candidates(some, offsets, items[:count], features))

        for_each(run, ranges)
        return [results[span] for span in ranges]

    def shortlisted(self, users: UserBatch, top: int, use: Callable[[Candidates], T]) -> list[T]:
        """Describe each user's candidates for a list of `top`."""
        exclude, count, popular = self.plan.exclude_known, len(users.numbers), self._tables.popular
        depth = max(self.plan.shortlist, top + top // 2) * (CAPPED_DEPTH if self.cap.most else 1)
        depth = min(depth, self.shape["targets"])
        if self._is_narrowed and len(popular) <= FEW_ITEMS:
            found, extra = np.tile(popular, (count, 1)), ExtraCandidates(1, 0, False, exclude)
        else:
            known = self.known(users) if exclude else None
            searches = self.indexes.items()
            found = np.hstack(
                [x.search(users.queries[at], depth, known, False)[0] for at, x in searches]
            )
            extra = ExtraCandidates(
                depth, min(top * (1 + bool(self.cap.most)), depth), True, exclude
            )
        return self.describe(
            users, (np.arange(count + 1) * found.shape[1], found.ravel()), extra, use
        )

    def features(self, users: UserBatch, given: tuple[Offsets, NodeIds]) -> Rows:
        """Return the features of given pairs, with a column for each."""
        parts = self.describe(users, given, ONLY_GIVEN, lambda x: x.features[:, : len(x.items)])
        return np.concatenate([np.empty((self.rows.width, 0), np.float32), *parts], axis=1)

    def _activity_at(self, targets: NodeIds, times: Array, mask: int) -> Rows:
        """Return each target's activity at its time, from one pass over all pairs."""
        order = np.lexsort((times, targets))
        offsets = offsets_of(np.bincount(targets, minlength=self.shape["targets"]))
        moments = times[order]
        rows, out = np.zeros((2, len(order), self.form.columns), np.float32)
        for _, lists in self.pairs.blocks(mask):
            activity.add_to_moments(lists, offsets, moments, self.form, rows)
        activity.carry_forward(offsets, moments, self.form, rows)
        out[order] = rows
        return out

    def of_pairs(
        self,
        sources: NodeIds,
        targets: NodeIds,
        times: Array | None = None,
        mask: int | None = None,
    ) -> Iterator[Rows]:
        """Yield the features of pairs, in order. With `times`, each sees the earlier pairs in `mask`.

        The source or the target -1 stands for one of which nothing is known.
        """
        seen = self.mask if mask is None else mask
        unknown, targets = targets < 0, targets.clip(0)
        target_activity = None if times is None else self._activity_at(targets, times, seen)
        for some in self.batches(sources, CHUNK // 4):
            # Pairs that follow each other with one source and one time share its walks.
            is_first = np.diff(sources[some], prepend=-2) != 0
            if times is not None:
                is_first[1:] |= np.diff(times[some]) != 0
            starts, rows = np.flatnonzero(is_first), self.rows
            users = self.users(
                sources[some][starts], None if times is None else times[some][starts], seen
            )
            found = self.features(users, (np.append(starts, len(is_first)), targets[some]))
            if target_activity is not None:
                found[rows.target : rows.transitions] = target_activity[some].T
                kernels.take_logs(found, rows.floors, rows.target, rows.transitions, len(is_first))
            self.rows.forget_targets(found, np.flatnonzero(unknown[some]))
            yield found

    def batches(self, users: NodeIds, most: int) -> Iterator[slice]:
        """Cut users into runs of at most `most`, whose lists fit a block."""
        for at in range(0, len(users), most):
            for start, stop in self.pairs.blocks_of(users[at : at + most]):
                yield slice(at + start, at + stop)
