"""Computes the metrics that tasks share: ROC AUC, average precision, macro-F1 and those of tags."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np

from graphmill.runtime.arrays import Array
from graphmill.store.artifacts import Facts

UNKNOWN = -1
"""The flag of a tag that a node may or may not have."""


@dataclass(frozen=True)
class Figures:
    """How a model did on one set of nodes. A figure is None where the nodes cannot give it."""

    metrics: Facts
    loss: float | None
    counts: Array | None = None
    """(3, classes): how often each class was rightly chosen, was chosen, and was the label."""


def roc_auc(scores: Array, positive: Array) -> float | None:
    """Return the chance that a positive outscores a negative, with ties as half, or None without both."""
    negatives, wanted = np.sort(scores[~positive]), np.sort(scores[positive])
    below = np.searchsorted(negatives, wanted, "left") + np.searchsorted(negatives, wanted, "right")
    return float(below.mean() / (2 * len(negatives))) if len(negatives) and len(wanted) else None


def average_precision(scores: Array, positive: Array) -> float | None:
    """Return the positives' mean precision among all that score as high, or None without positives."""
    wanted = np.sort(scores[positive])
    hits, called = (len(each) - np.searchsorted(each, wanted) for each in (wanted, np.sort(scores)))
    return float((hits / called).mean()) if len(wanted) else None


RANKERS = {"roc_auc": roc_auc, "average_precision": average_precision}


def mean_of(values: Iterable[float | None] | Array) -> float | None:
    known = values if isinstance(values, np.ndarray) else [v for v in values if v is not None]
    return float(np.mean(known, dtype=float)) if np.size(known) else None


def total_error(amounts: Array, labels: Array) -> float | None:
    """Return sum(amounts) / sum(labels) - 1, or None if the labels have both signs or add up to zero."""
    total = labels.sum(dtype=float)
    if not total or labels.min() < 0 < labels.max():
        return None
    return float(amounts.sum(dtype=float) / total - 1)


def macro_f1(counts: Array) -> float | None:
    right, chosen, true = counts
    seen = chosen + true > 0
    return mean_of(2 * right[seen] / (chosen + true)[seen])


def flagged(logits: Array, cut: float | None) -> Array:
    return logits > 0 if cut is None else logits >= cut


def tag_figures(
    columns: Iterable[tuple[Array, Array]], wanted: Collection[str], cut: float | None = None
) -> Figures:
    """Score a multi-label model from each tag's logits and flags in turn, leaving out unknown flags.

    The loss and the ranking metrics are costly, so they are computed only if they are `wanted`.
    """
    ranks: dict[str, list[float | None]] = {name: [] for name in RANKERS if name in wanted}
    tallies, cells, loss = [], 0, 0.0
    for scores, flags in columns:
        if not (known := flags != UNKNOWN).all():
            scores, flags = scores[known], flags[known]
        chosen, true = flagged(scores, cut), flags > 0
        tallies.append([np.count_nonzero(each) for each in (chosen & true, chosen, true)])
        cells += len(flags)
        for name, values in ranks.items():
            values.append(RANKERS[name](scores, true))
        if "loss" in wanted:
            loss += float((np.logaddexp(0, scores) - scores * true).sum(dtype=float))
    counts = np.array(tallies).T
    wrong = int((counts[1] + counts[2] - 2 * counts[0]).sum())
    metrics = {
        "accuracy": (cells - wrong) / cells if cells else None,
        "macro_f1": macro_f1(counts),
    } | {name: mean_of(values) for name, values in ranks.items()}
    return Figures(metrics, loss / cells if cells and "loss" in wanted else None, counts)
