"""Computes the Brier score and the report's plots: calibration, precision-recall, confusion, scatter."""

from typing import Any

import numpy as np

from graphmill.objectives.classification import Classification
from graphmill.objectives.label_files import Labels
from graphmill.objectives.samples import sample_places
from graphmill.objectives.task import BlendedTask
from graphmill.runtime.arrays import Array, Rows
from graphmill.store.artifacts import Facts

BINS, CURVE_POINTS, SHOWN_CLASSES, SCATTERED = 10, 60, 10, 300


def _forecasts(task: BlendedTask, logits: Rows, labels: Labels) -> tuple[Array, Array]:
    """Return the probabilities of the positive class, the tags or the top class, and which came true."""
    if events := task.events(logits, labels):
        return np.exp(-np.logaddexp(0, -events[0].astype(float))), events[1]
    return task.estimates(logits).max(axis=1).astype(float), logits.argmax(axis=1) == labels


def brier(task: BlendedTask, logits: Rows, labels: Labels) -> float:
    """Return the mean squared error of the probabilities: of what is flagged, or summed over classes."""
    if task.events(logits, labels):
        return float(np.square(np.subtract(*_forecasts(task, logits, labels))).mean())
    return float(np.square(task.estimates(logits) - task.as_rows(labels)).sum(axis=1).mean())


def calibration(task: BlendedTask, logits: Rows, labels: Labels) -> Facts:
    probabilities, true = _forecasts(task, logits, labels)
    return {
        "of": "flagged" if task.events(logits, labels) else "likeliest",
        "mean_probability": float(probabilities.mean()),
        "true_rate": float(true.mean()),
    }


def _reliability(probabilities: Array, true: Array) -> list[list[float]]:
    """Return the mean probability and the true rate in bins that hold about equal sums of variance."""
    order = np.argsort(probabilities, kind="stable")
    variances = probabilities[order] * (1 - probabilities[order])
    weights = np.cumsum(variances + 1e-3 * probabilities.mean() + 1e-12)
    count = min(BINS, max(2, int(min(true.sum(), (~true).sum())) // 5))
    bins = np.split(order, np.searchsorted(weights, weights[-1] * np.arange(1, count) / count))
    return [[float(probabilities[at].mean()), float(true[at].mean())] for at in bins if len(at)]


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
    """Return the data of each plot that suits the task. `logits` has the model first, then its baselines."""
    model_logits, plots = next(iter(logits.values())), dict[str, Any]()
    if not task.gives_probabilities:
        some = sample_places(len(model_logits), SCATTERED)
        amounts = task.columns(model_logits[some], [], False)[0]["prediction"].to_numpy()
        return {"scatter": np.column_stack([labels[some], amounts]).tolist()}
    if isinstance(task, Classification):
        plots["confusion"] = _confusion(task.choose(model_logits), labels, classes)
    if _ranked(task, model_logits, labels)[1].any():
        curves = {name: _precision_recall(*_ranked(task, logits[name], labels)) for name in logits}
        plots["precision_recall"] = curves
    return plots | {"reliability": _reliability(*_forecasts(task, model_logits, labels))}
