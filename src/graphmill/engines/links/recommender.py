"""A trained model of links in use: lists for users, and scores for pairs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from graphmill.engines.links.facts import RANKERS, ranker_file, stand_in_file
from graphmill.engines.links.item_statistics import ItemStatistics
from graphmill.engines.links.kernels.pairs import pick_best
from graphmill.engines.links.pair_features import Described, PairFeatures, Users
from graphmill.engines.links.plan import Ranking
from graphmill.engines.links.problem import Problem
from graphmill.engines.links.ranker import Ranker
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.search.index import Index

Scorer = Callable[[Rows, int | None], Rows]
"""It is called as a `Ranker` is."""


def best_lists(
    pair_features: PairFeatures, users: Users, top: int, scorers: list[Scorer]
) -> tuple[NodeIds, Rows]:
    """Return each scorer's best items for each user, with -1 where there are no more, and their scores."""
    shape = len(scorers), len(users.numbers), top
    items, scores = np.empty(shape, np.int32), np.empty(shape, np.float32)

    def choose(found: Described) -> None:
        for score, own, theirs in zip(scorers, items, scores, strict=True):
            values = score(found.features, len(found.items))
            pick_best(found.offsets, found.items, values, own[found.users], theirs[found.users])

    pair_features.shortlisted(users, top, choose)
    return items, scores


def pair_scores(
    pair_features: PairFeatures,
    scorers: list[Scorer],
    pairs: tuple[NodeIds, NodeIds, Array | None],
    mask: int | None = None,
) -> Rows:
    """Score (sources, targets, times) with each scorer. An undirected pair is scored from both ends."""
    sources, targets, times = pairs
    both = pair_features.shape["shared"] and not pair_features.shape["directed"]
    out = np.zeros((len(scorers), len(sources)), np.float32)
    for start, end in [(sources, targets), (targets, sources)][: 1 + both]:
        order, done = np.argsort(start, kind="stable"), 0
        for features in pair_features.of_pairs(
            start[order], end[order], None if times is None else times[order], mask
        ):
            some = order[done : (done := done + features.shape[1])]
            out[:, some] += np.stack([score(features, None) for score in scorers]) / np.float32(
                1 + both
            )
    return out


def probabilities(logits: Rows) -> Rows:
    return 1 / (1 + np.exp(-logits.clip(-80)))  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Recommender:
    pair_features: PairFeatures
    rankers: dict[str, Ranker]
    """These score `lists`, single `pairs` for the time to come and, with times, `events`."""

    @staticmethod
    def of(
        problem: Problem,
        mask: int,
        statistics: ItemStatistics,
        plan: Ranking,
        rankers: Path,
        index: Index | None = None,
        as_trained: bool = False,
    ) -> "Recommender":
        """`rankers` is the folder that holds them. A rule there answers, unless they are `as_trained`."""
        read = {
            x: Ranker.read(rankers / ranker_file(x)) for x in RANKERS[: 1 + problem.shape["timed"]]
        }
        read["pairs"] = read["lists"]
        for name in read:
            if not as_trained and (path := rankers / stand_in_file(name)).exists():
                read[name] = Ranker.read(path)
        return Recommender(PairFeatures(problem, mask, statistics, plan, index), read)

    def with_rankers(self, others: dict[str, Ranker]) -> "Recommender":
        return replace(self, rankers=self.rankers | others)

    def recommend(self, users: NodeIds, top: int) -> tuple[NodeIds, Rows]:
        items, logits = best_lists(
            self.pair_features, self.pair_features.users(users), top, [self.rankers["lists"]]
        )
        return items[0], logits[0]

    def score(self, sources: NodeIds, targets: NodeIds, times: Array | None) -> Rows:
        ranker = self.rankers["pairs" if times is None else "events"]
        return pair_scores(self.pair_features, [ranker], (sources, targets, times))[0]  # type: ignore[no-any-return]
