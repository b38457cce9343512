"""Computes the metrics of ranked lists, and of real pairs against random ones."""

import numpy as np

from graphmill.objectives.metrics import average_precision, roc_auc
from graphmill.runtime.arrays import Array

HITS = 100


def _discounts(top: int) -> Array:
    return 1 / np.log2(2 + np.arange(top))


def list_metrics(hits: Array, wanted: Array, top: int) -> dict[str, Array]:
    """Return each user's Recall, NDCG and MAP.

    hits: (users, at least top), whether each place holds one of the user's `wanted` items
    """
    hits, possible, discounts = hits[:, :top], np.minimum(wanted, top), _discounts(top)
    precisions = hits * np.cumsum(hits, axis=1) / np.arange(1, top + 1)
    return {
        "recall": hits.sum(axis=1) / wanted,
        "ndcg": hits @ discounts / np.cumsum(discounts)[possible - 1],
        "map": precisions.sum(axis=1) / possible,
    }


def ndcg_by_chance(wanted: Array, choices: Array, top: int) -> tuple[float, float]:
    """Return the mean and the spread of the users' mean NDCG, if each gets a random list of its `choices`."""
    discounts, places = _discounts(top), choices.clip(1, top) - 1
    ideal = np.cumsum(discounts)[np.minimum(wanted, top) - 1]
    chance = (wanted / choices.clip(1)).clip(max=1)
    means = chance * np.cumsum(discounts)[places] / ideal
    variances = chance * (1 - chance) * np.cumsum(discounts**2)[places] / ideal**2
    return float(means.mean()), float(variances.sum() ** 0.5 / len(wanted))


def hits_among(real: Array, random: Array) -> dict[str, float | None]:
    """Return the share of real pairs above the HITS-th best random one, if there are more than that."""
    enough = len(random) > HITS and len(real)
    return {f"hits@{HITS}": float(np.mean(real > np.sort(random)[-HITS])) if enough else None}


def pair_metrics(real: Array, random: Array) -> dict[str, float | None]:
    """Compare the scores of real pairs with those of random ones."""
    scores = np.concatenate([real, random])
    positive = np.arange(len(scores)) < len(real)
    return hits_among(real, random) | {
        "roc_auc": roc_auc(scores, positive),
        "average_precision": average_precision(scores, positive) if len(random) else None,
    }
