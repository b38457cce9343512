"""Runs a trained model of links: it makes lists of items for users, and scores pairs."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphmill.engines.links.facts import RANKERS, ranker_file, stand_in_file
from graphmill.engines.links.item_statistics import ItemStatistics
from graphmill.engines.links.kernels.pairs import pick_best
from graphmill.engines.links.pair_features import Candidates, PairFeatures, UserBatch
from graphmill.engines.links.plan import CandidateSettings
from graphmill.engines.links.problem import LinkProblem
from graphmill.engines.links.ranker import Ranker
from graphmill.graph.pair_facts import is_dated
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.search.index import Index

Scorer = Callable[[Rows, int | None], Rows]
"""Takes (features, how many columns to score, or None for all), and returns each column's logit."""


def best_lists(
    pair_features: PairFeatures, users: UserBatch, top: int, scorers: list[Scorer]
) -> tuple[NodeIds, Rows]:
    """Return each scorer's best items for each user, with -1 where there are no more, and their scores."""
    shape = len(scorers), len(users.numbers), top
    items, scores = np.empty(shape, np.int32), np.empty(shape, np.float32)

    def choose(found: Candidates) -> None:
        for i, score in enumerate(scorers):
            values, some = score(found.features, len(found.items)), found.users
            out = items[i, some], scores[i, some]
            pick_best(found.offsets, found.items, values, *pair_features.cap, *out)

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
    directions = [(sources, targets)]
    if pair_features.is_undirected:
        directions.append((targets, sources))
    out = np.zeros((len(scorers), len(sources)), np.float32)
    for start, end in directions:
        order, done = np.lexsort((start,) if times is None else (times, start)), 0
        moments = None if times is None else times[order]
        for features in pair_features.of_pairs(start[order], end[order], moments, mask):
            scores = np.stack([score(features, None) for score in scorers])
            out[:, order[done : done + features.shape[1]]] += scores / np.float32(len(directions))
            done += features.shape[1]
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
        problem: LinkProblem,
        mask: int,
        statistics: ItemStatistics,
        plan: CandidateSettings,
        rankers: Path,
        index: Index | None = None,
        as_trained: bool = False,
    ) -> "Recommender":
        """Read the rankers from their folder. A stand-in rule there replaces one, unless `as_trained`."""
        names = RANKERS if is_dated(problem.shape) else RANKERS[:1]
        read = {name: Ranker.read(rankers / ranker_file(name)) for name in names}
        read["pairs"] = read["lists"]
        for name in read:
            path = rankers / stand_in_file(name)
            if not as_trained and path.exists():
                read[name] = Ranker.read(path)
        return Recommender(PairFeatures(problem, mask, statistics, plan, index), read)

    def recommend(self, users: UserBatch, top: int) -> tuple[NodeIds, Rows]:
        items, logits = best_lists(self.pair_features, users, top, [self.rankers["lists"]])
        return items[0], logits[0]

    def score(self, sources: NodeIds, targets: NodeIds, times: Array | None) -> Rows:
        ranker = self.rankers["pairs" if times is None else "events"]
        return pair_scores(self.pair_features, [ranker], (sources, targets, times))[0]  # type: ignore[no-any-return]
