"""Where a model of labels goes wrong, as the numbers behind the report's plots."""

from typing import Any

import numpy as np

from graphmill.objectives.classification import Classification
from graphmill.objectives.label_files import Labels
from graphmill.objectives.samples import sample_places
from graphmill.objectives.task import BlendedTask
from graphmill.runtime.arrays import Array, Rows
from graphmill.store.artifacts import Facts

BINS, CURVE_POINTS, SHOWN_CLASSES, SCATTERED = 10, 60, 10, 300


def _claims(task: BlendedTask, logits: Rows, labels: Labels) -> tuple[Array, Array]:
    """Return probabilities and whether each came true: of what is flagged, or else of the likeliest class."""
    if events := task.events(logits, labels):
        return np.exp(-np.logaddexp(0, -events[0].astype(float))), events[1]
    return task.estimates(logits).max(axis=1).astype(float), logits.argmax(axis=1) == labels


def brier(task: BlendedTask, logits: Rows, labels: Labels) -> float:
    """Return the mean squared error of the probabilities: of what is flagged, or summed over classes."""
    if task.events(logits, labels):
        return float(np.square(np.subtract(*_claims(task, logits, labels))).mean())
    return float(np.square(task.estimates(logits) - task.as_rows(labels)).sum(axis=1).mean())


def calibration(task: BlendedTask, logits: Rows, labels: Labels) -> Facts:
    said, true = _claims(task, logits, labels)
    return {
        "of": "flagged" if task.events(logits, labels) else "likeliest",
        "mean_probability": float(said.mean()),
        "true_rate": float(true.mean()),
    }


def _reliability(said: Array, true: Array) -> list[list[float]]:
    """Return the mean probability and the true rate in bins that hold about equal sums of variance."""
    order = np.argsort(said, kind="stable")
    weights = np.cumsum(said[order] * (1 - said[order]) + 1e-3 * said.mean() + 1e-12)
    count = min(BINS, max(2, int(min(true.sum(), (~true).sum())) // 5))
    bins = np.split(order, np.searchsorted(weights, weights[-1] * np.arange(1, count) / count))
    return [[float(said[x].mean()), float(true[x].mean())] for x in bins if len(x)]


def _precision_recall(log_odds: Array, true: Array) -> list[list[float]]:
    groups = np.unique(-log_odds, return_inverse=True)[1]
    hits, flags = np.cumsum(np.bincount(groups, true)), np.cumsum(np.bincount(groups))
    recalls = np.linspace(0, 1, CURVE_POINTS + 1)[1:]
    at = np.searchsorted(hits, recalls * hits[-1] - 1e-9)
    return np.column_stack([recalls, hits[at] / flags[at]]).tolist()  # type: ignore[no-any-return]


def _confusion(chosen: Array, labels: Array, classes: list[Any]) -> Facts:
    """Count each pair of label and prediction. The rarest classes share one row and one column."""
    counts = np.bincount(labels[labels >= 0], minlength=len(classes))
    shown = np.sort(np.argsort(-counts, kind="stable")[:SHOWN_CLASSES])
    places = np.full(len(classes) + 1, len(shown))
    places[shown] = np.arange(len(shown))
    size = int(max(places[labels].max(), places[chosen].max(), len(shown) - 1)) + 1
    matrix = np.bincount(places[labels] * size + places[chosen], minlength=size**2)
    names = [*(str(classes[each]) for each in shown), "others"][:size]
    return {"classes": names, "counts": matrix.reshape(size, size).tolist()}


def _ranked(task: BlendedTask, logits: Rows, labels: Labels) -> tuple[Array, Array]:
    """Return what the precision-recall curve ranks: what is flagged, or else every class of every node."""
    pooled = task.events(logits, labels)
    return pooled or (task.estimates(logits).ravel(), task.as_rows(labels).ravel() > 0)


def diagnosis(task: BlendedTask, logits: dict[str, Rows], labels: Any, classes: list[Any]) -> Facts:
    """`logits` are those of the model, and then of its baselines."""
    own, found = next(iter(logits.values())), dict[str, Any]()
    if not task.gives_probabilities:
        some = sample_places(len(own), SCATTERED)
        amounts = own[some, 0].astype(float) * task.scale + task.mean
        return {"scatter": np.column_stack([labels[some], amounts]).tolist()}
    if isinstance(task, Classification):
        found["confusion"] = _confusion(task.choose(own), labels, classes)
    if _ranked(task, own, labels)[1].any():
        curves = {x: _precision_recall(*_ranked(task, y, labels)) for x, y in logits.items()}
        found["precision_recall"] = curves
    return found | {"reliability": _reliability(*_claims(task, own, labels))}
