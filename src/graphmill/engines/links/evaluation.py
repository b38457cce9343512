"""Scores a model of links and the simple rules on held-out pairs: as lists, and against random pairs."""

from dataclasses import dataclass

import numpy as np

from graphmill.assessment.facts import Metrics
from graphmill.assessment.intervals import Jackknife, MetricsOf
from graphmill.assessment.verdict import verdict_on
from graphmill.blending.facts import MODEL
from graphmill.engines.links.facts import MAIN_METRIC, MAIN_TOP, SplitScores
from graphmill.engines.links.held_out import HeldOut, are_pairs, hits_of, in_promotion_half
from graphmill.engines.links.pair_features import PairFeatures
from graphmill.engines.links.ranker import Ranker
from graphmill.engines.links.recommender import Recommender, Scorer, best_lists, pair_scores
from graphmill.engines.links.rules import Rules, ranker_of, variants_of
from graphmill.graph.pair_facts import EVERYTHING, TEST, is_dated
from graphmill.objectives.metrics import mean_of
from graphmill.objectives.ranking import hits_among, list_metrics, ndcg_by_chance, pair_metrics
from graphmill.objectives.samples import sample_places
from graphmill.runtime.arrays import Array, NodeIds, Rows

TUNING_USERS = 1500
RESAMPLED_PAIRS = 4096
"""The intervals of the metrics of pairs are found on this many, and then scaled."""


@dataclass(frozen=True)
class RankedLists:
    """Holds the lists that some scorers gave to the users who have held-out items to find."""

    items: NodeIds
    scores: Rows
    hits: Array
    """All three have the shape (scorers, users, places). Only the first MAIN_TOP places have scores."""
    users: Array
    wanted: Array
    wanted_new: Array
    """This counts each user's wanted items that had no pair before."""
    history: Array
    wanted_items: NodeIds
    """These are the wanted items themselves, one user after another."""


@dataclass(frozen=True)
class SplitPredictions:
    """Holds what the model and each rule predicted for the held-out pairs of one part."""

    lists: RankedLists
    pairs: dict[str, tuple[Array, Array]]
    """By the name of each scorer, its scores of the real pairs and of the random ones."""
    pair_sources: tuple[NodeIds, NodeIds]


def ranked_lists(
    pair_features: PairFeatures, scorers: list[Scorer], held: HeldOut, top: int
) -> RankedLists:
    """Give each held-out user a list of `top` items from each scorer, and mark the hits."""
    is_new = pair_features.statistics.unused
    kinds = (top, np.int32), (MAIN_TOP, np.float32), (top, bool)
    parts = [[np.empty((len(scorers), 0, places), kind) for places, kind in kinds]]
    counts, wanted_items = [np.empty((4, 0), np.int64)], [np.empty(0, np.int32)]
    for users, keys in held.batches(pair_features):
        items, scores = best_lists(pair_features, users, top, scorers)
        hits, owners = hits_of(items, keys), keys >> 32
        wanted = np.bincount(owners, minlength=len(users.numbers))
        new = np.bincount(owners[is_new[keys.astype(np.int32)]], minlength=len(wanted))
        wanted_items.append(keys.astype(np.int32))
        parts.append([each[:, wanted > 0] for each in (items, scores[..., :MAIN_TOP], hits)])
        counts.append(np.stack([users.numbers, wanted, new, users.lists.lengths])[:, wanted > 0])
    items, scores, hits = (np.concatenate(each, axis=1) for each in zip(*parts, strict=True))
    numbers, wanted, new, history = np.concatenate(counts, axis=1)
    return RankedLists(
        items, scores, hits, numbers, wanted, new, history, np.concatenate(wanted_items)
    )


def tuned_rules(pair_features: PairFeatures, held: HeldOut) -> Rules:
    """Give each rule the setting whose lists are best for some users who have no say in promotion."""
    variants = variants_of(pair_features)
    tried = [ranker_of(pair_features, each) for own in variants.values() for each in own]
    kept = ~in_promotion_half(pair_features.pairs, held.users)
    some = held.of_users(kept & (np.cumsum(kept) <= TUNING_USERS))
    lists = ranked_lists(pair_features, [*tried], some, MAIN_TOP)
    gains = (list_metrics(hits, lists.wanted, MAIN_TOP)["ndcg"].sum() for hits in lists.hits)
    return {name: own[np.argmax([next(gains) for _ in own])] for name, own in variants.items()}


def mean_ndcg(lists: RankedLists) -> float | None:
    return mean_of(list_metrics(lists.hits[0], lists.wanted, MAIN_TOP)["ndcg"])


def _list_scorer(
    pair_features: PairFeatures, lists: RankedLists, scorer: int, tops: tuple[int, ...]
) -> MetricsOf:
    """Return a function that gives one scorer's metrics on a subset of the users, for resampling."""
    hits = lists.hits[scorer]
    by_user = {
        f"{name}@{top}": values
        for top in tops
        for name, values in list_metrics(hits, lists.wanted, top).items()
    }
    is_new = pair_features.statistics.unused[lists.items[scorer, :, :MAIN_TOP]]
    new_hits, at = (hits[:, :MAIN_TOP] & is_new).sum(axis=1), f"@{MAIN_TOP}"
    everyone, newcomers = np.ones(len(hits), bool), lists.history == 0
    counted = {name: (values, everyone) for name, values in by_user.items()} | {
        "new_users_recall" + at: (by_user["recall" + at], newcomers),
        "new_users_ndcg" + at: (by_user["ndcg" + at], newcomers),
        "new_items_recall" + at: (new_hits / lists.wanted_new.clip(1), lists.wanted_new > 0),
    }
    return lambda kept: {x: mean_of(values[group & kept]) for x, (values, group) in counted.items()}


def _coverage(pair_features: PairFeatures, items: NodeIds) -> Metrics:
    """Return the share of items that are shown. It has no interval, since it grows with the users."""
    shown = np.count_nonzero(np.bincount(items[items >= 0]))
    share = float(shown / max(1, pair_features.statistics.eligible.sum()))
    return {f"coverage@{MAIN_TOP}": share if len(items) else None}


def _random_pairs(
    pair_features: PairFeatures, real: tuple[NodeIds, NodeIds, Array], random: np.random.Generator
) -> tuple[NodeIds, NodeIds, Array]:
    """Give each real pair a random target, or if pairs have neither direction nor time, two random ends.

    Without times, a pair that is anywhere in the data is drawn again, a few times, and else left out.
    """
    shape = pair_features.shape
    sources, targets, times = (column.copy() for column in real)
    again = np.arange(len(sources))
    for _ in range(8):
        targets[again] = random.integers(shape["targets"], size=len(again))
        if shape["shared"] and not (shape["directed"] or shape["timed"]):
            sources[again] = random.integers(shape["sources"], size=len(again))
        ends = sources[again], targets[again]
        if is_dated(shape):
            is_real = ends[1] == real[1][again]
        else:
            is_real = are_pairs(pair_features.pairs, EVERYTHING, *ends)
        again = again[is_real | ((ends[0] == ends[1]) & shape["shared"])]
    times = np.delete(times, again) if len(times) else times
    return np.delete(sources, again), np.delete(targets, again), times


def predict_held_out(
    model: Recommender, rules: Rules, held: HeldOut, part: int, top: int, most: int
) -> SplitPredictions:
    """Rank lists of `top` for the users, and score `most` of their pairs beside random ones."""
    pair_features, shape = model.pair_features, model.pair_features.shape
    by_rules = (ranker_of(pair_features, each) for each in rules.values())
    lists = ranked_lists(pair_features, [model.rankers["lists"], *by_rules], held, top)
    if pair_features.plan.exclude_known:  # there is then nothing to repeat
        repeats = 1 + list(rules).index("repeats")
        lists.items[repeats], lists.hits[repeats] = -1, False
    real = held.sample(most, pair_features.is_undirected)
    others = _random_pairs(pair_features, real, np.random.default_rng(part))
    sources, targets, times = map(np.concatenate, zip(real, others, strict=True))
    dated = is_dated(shape)
    ranker = model.rankers["events" if dated else "pairs"]
    scorers: list[Scorer] = [
        ranker,
        *(Ranker.linear(x[0]) for x in variants_of(pair_features).values()),
    ]
    pairs, count = (sources, targets, times if dated else None), len(real[0])
    scores = pair_scores(pair_features, scorers, pairs, (2 << part) - 1 if dated else None)
    names = [MODEL, *rules]
    by_name = {name: (row[:count], row[count:]) for name, row in zip(names, scores, strict=True)}
    return SplitPredictions(lists, by_name, (real[0], others[0]))


def pair_scorer(real: Array, random: Array) -> MetricsOf:
    """Return a function that scores a subset of the pairs. Hits@k always uses all the random ones."""

    def score(kept: Array) -> Metrics:
        some_real = real[np.resize(kept, len(real))]
        some_random = random[np.resize(kept, len(random))]
        return pair_metrics(some_real, some_random) | hits_among(some_real, random)

    return score


def by_chance(
    pair_features: PairFeatures, wanted: Array, history: Array
) -> tuple[float, float] | None:
    """Return the mean NDCG that random lists would give some users, and its spread."""
    if not len(wanted):
        return None
    excluded = history if pair_features.plan.exclude_known else np.zeros_like(history)
    choices = pair_features.statistics.eligible.sum() - excluded
    mean, spread = ndcg_by_chance(wanted, choices, MAIN_TOP)
    # An undirected pair counts for both its ends, which tend to find each other together.
    return mean, spread * 2**0.5 if pair_features.is_undirected else spread


def split_scores(
    pair_features: PairFeatures,
    predictions: SplitPredictions,
    part: int,
    tops: tuple[int, ...],
    stand_in: str | None,
) -> SplitScores:
    """Return one split's metrics, intervals and verdict. `stand_in` names the rule that answered, if any."""
    lists, scores, names = predictions.lists, predictions.pairs, list(predictions.pairs)
    scorers = {name: _list_scorer(pair_features, lists, i, tops) for i, name in enumerate(names)}
    by_user = Jackknife.of(scorers, len(lists.wanted))
    pairs, metrics, intervals = len(scores[MODEL][0]), {}, {}
    some = sample_places(pairs, RESAMPLED_PAIRS)
    sampled = {
        name: pair_scorer(real[some], random[some[some < len(random)]])
        for name, (real, random) in scores.items()
    }
    by_pair = Jackknife.of(sampled, len(some))
    for i, name in enumerate(names):
        of_lists = by_user.whole[name] | _coverage(pair_features, lists.items[i, :, :MAIN_TOP])
        of_pairs = pair_metrics(*scores[name])
        metrics[name] = of_lists | of_pairs
        intervals[name] = by_user.intervals(name, of_lists, by_user.items)
        intervals[name] |= by_pair.intervals(name, of_pairs, pairs)
    split = "test" if part == TEST else "valid"
    return {
        "metrics": metrics.pop(MODEL),
        "baselines": metrics,
        "intervals": intervals,
        "verdict": verdict_on(by_user, MAIN_METRIC, split, by_user.items, "users", stand_in),
        "counts": {
            "users": len(lists.wanted),
            "pairs": pairs,
            "new_users": int((lists.history == 0).sum()),
            "pairs_with_new_items": int(lists.wanted_new.sum()),
        },
        "chance": by_chance(pair_features, lists.wanted, lists.history),
    }
