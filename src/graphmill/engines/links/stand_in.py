"""Lets a simple rule answer in place of a model of links that it beats, as a linear ranker."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from graphmill.assessment.intervals import Jackknife
from graphmill.assessment.stand_in import clear_winner
from graphmill.blending.facts import MODEL
from graphmill.engines.links.evaluation import (
    RankedLists,
    SplitPredictions,
    by_chance,
    pair_scorer,
)
from graphmill.engines.links.facts import MAIN_METRIC, MAIN_TOP
from graphmill.engines.links.held_out import in_promotion_half
from graphmill.engines.links.pair_features import PairFeatures
from graphmill.engines.links.ranker import Ranker
from graphmill.engines.links.rules import TIE, Rules, variants_of, with_ties
from graphmill.graph.pair_facts import is_dated
from graphmill.objectives.facts import ChanceFacts
from graphmill.objectives.ranking import list_metrics
from graphmill.runtime.arrays import Array, Rows
from graphmill.store.version_facts import StandIn

LEAST_SLOPE = 0.1
"""A rule's score keeps this much weight, so that its order survives rounding."""


def _calibrated(pair_features: PairFeatures, rule: Rows, scores: Array, occurred: Array) -> Ranker:
    """Return a ranker that keeps a rule's order, and gives the log-odds that its `scores` came true."""
    center = float(scores.mean())
    inputs = np.column_stack([scores - center, np.ones(len(scores))])

    def cost(point: Array) -> tuple[float, Array]:
        logits = inputs @ point
        loss = (np.logaddexp(0, logits) - logits * occurred).sum() + point @ point / 2
        return loss / len(scores), ((expit(logits) - occurred) @ inputs + point) / len(scores)

    slope, bias = minimize(cost, [1, 0], jac=True, bounds=[(LEAST_SLOPE, None), (None, None)]).x
    ranker, rows = Ranker.linear(slope * with_ties(pair_features, rule)), pair_features.rows
    ranker.first[0, 0] = bias - slope * center
    # No rule tells the items without a pair apart. This unit is 0 for all others, and orders those by
    # their vectors, which come from their features.
    ranker.first[1, [0, rows.cosine, rows.target]] = 1 + np.log2(rows.floors[rows.target]), -1, -1
    ranker.second[1] = -10 * TIE
    return ranker


def _pair_rankers(
    pair_features: PairFeatures,
    predictions: SplitPredictions,
    name: str,
    for_lists: Ranker,
) -> dict[str, Ranker]:
    """Let the rule score single pairs too, unless the model is clearly better at that."""
    usable = [~in_promotion_half(pair_features.pairs, each) for each in predictions.pair_sources]
    real, others = (x[kept] for x, kept in zip(predictions.pairs[name], usable, strict=True))
    of_model = (x[kept] for x, kept in zip(predictions.pairs[MODEL], usable, strict=True))
    scorers = {MODEL: pair_scorer(*of_model), name: pair_scorer(real, others)}
    lead = Jackknife.of(scorers, len(real)).lead(name, "roc_auc", len(real))
    if not lead or lead["verdict"] == "beats":
        return {}
    if not is_dated(pair_features.shape):
        return {"pairs": for_lists}
    both = np.concatenate([real, others])
    rule = variants_of(pair_features)[name][0]
    for_events = _calibrated(pair_features, rule, both, np.arange(len(both)) < len(real))
    return {"pairs": for_lists, "events": for_events}


def against_chance(pair_features: PairFeatures, lists: RankedLists) -> ChanceFacts | None:
    """Compare a chosen rule's lists with random ones, for the users who had no say in its choice."""
    kept = in_promotion_half(pair_features.pairs, lists.users)
    chance = by_chance(pair_features, lists.wanted[kept], lists.history[kept])
    if not chance:
        return None
    gains = list_metrics(lists.hits[0, kept], lists.wanted[kept], MAIN_TOP)["ndcg"]
    score = float(gains.mean())
    return {"items": len(gains), "score": score, "expected": chance[0], "spread": chance[1]}


def choose_stand_in(
    pair_features: PairFeatures, rules: Rules, predictions: SplitPredictions
) -> tuple[StandIn | None, dict[str, Ranker]]:
    """Return any rule whose lists clearly beat the model's on validation, and the rankers for it."""
    lists, names = predictions.lists, list(predictions.pairs)
    kept = ~in_promotion_half(pair_features.pairs, lists.users)
    gains = {
        name: list_metrics(hits[kept], lists.wanted[kept], MAIN_TOP)["ndcg"]
        for name, hits in zip(names, lists.hits, strict=True)
    }
    found = Jackknife.of_means(gains, MAIN_METRIC)
    winner = clear_winner(found, MAIN_METRIC, found.items, "users")
    if not winner:
        return None, {}
    name = winner["baseline"]
    items, scores, hits = (
        each[names.index(name), kept, :MAIN_TOP] for each in (lists.items, lists.scores, lists.hits)
    )
    ranker = _calibrated(pair_features, rules[name], scores[items >= 0], hits[items >= 0])
    for_pairs = _pair_rankers(pair_features, predictions, name, ranker)
    if not for_pairs:
        winner["text"] += " The trained model still scores single pairs, which it does better."
    return winner, {"lists": ranker} | for_pairs
