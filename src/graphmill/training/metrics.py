"""Judging a node model. A class that training never saw has the label -1, and always counts as wrong."""

from collections.abc import Iterable

import numpy as np

from graphmill.runtime.arrays import Array, Rows
from graphmill.store.artifacts import Facts
from graphmill.training.objective import Objective


def verdict_width(objective: Objective) -> int:
    return 3 if objective.task == "classification" else objective.outputs


def judge(objective: Objective, logits: Rows, labels: Array) -> Rows:
    """All that metrics need: the outputs or, of classes, the choice, its loss and the positive's lead."""
    if objective.task != "classification":
        return logits
    shifted = logits - logits.max(axis=1, keepdims=True)
    losses = np.log(np.exp(shifted).sum(axis=1)) - shifted[np.arange(len(labels)), labels]
    lead = (logits[:, -1] - logits[:, 0]) * (1 if objective.positive else -1)
    return np.column_stack([logits.argmax(axis=1), losses, lead]).astype(np.float32)


def roc_auc(scores: Array, positive: Array) -> float | None:
    """The chance that a positive outscores a negative, with ties as half. None without both."""
    negatives, wanted = np.sort(scores[~positive]), scores[positive]
    below = np.searchsorted(negatives, wanted, "left") + np.searchsorted(negatives, wanted, "right")
    return float(below.mean() / (2 * len(negatives))) if len(negatives) and len(wanted) else None


def average_precision(scores: Array, positive: Array) -> float | None:
    """The mean, over the positives, of the precision among all that score as high. None without any."""
    wanted = np.sort(scores[positive])
    hits, called = (len(each) - np.searchsorted(each, wanted) for each in (wanted, np.sort(scores)))
    return float((hits / called).mean()) if len(wanted) else None


def class_counts(objective: Objective, verdicts: Rows, labels: Array) -> Array:
    """(3, classes): how often each was rightly chosen, was chosen, and was the label."""
    if objective.task == "multilabel":
        chosen, true = verdicts > 0, labels > 0
        return np.stack([(chosen & true).sum(0), chosen.sum(0), true.sum(0)])
    chosen = verdicts[:, 0].astype(np.int64)
    lists = chosen[chosen == labels], chosen, labels[labels >= 0]
    return np.stack([np.bincount(each, minlength=objective.outputs) for each in lists])


def _mean(values: Iterable[float | None] | Array) -> float | None:
    known = values if isinstance(values, np.ndarray) else [v for v in values if v is not None]
    return float(np.mean(known, dtype=float)) if np.size(known) else None


def metrics_of(objective: Objective, verdicts: Rows, labels: Array) -> Facts:
    if objective.task == "regression":
        errors = verdicts[:, 0].astype(float) * objective.scale + objective.mean - labels
        square = _mean(errors**2)
        return {"rmse": square and square**0.5, "mae": _mean(np.abs(errors))}
    right, chosen, true = class_counts(objective, verdicts, labels)
    several, seen = objective.task == "multilabel", chosen + true > 0
    found = {
        "accuracy": _mean((verdicts > 0) == (labels > 0) if several else verdicts[:, 0] == labels),
        "macro_f1": _mean(2 * right[seen] / (chosen + true)[seen]),
    }
    if several or objective.outputs == 2:
        pairs = [(verdicts[:, -1], labels == objective.positive)]
        pairs = list(zip(verdicts.T, labels.T > 0, strict=True)) if several else pairs
        for metric in (roc_auc, average_precision):
            found[metric.__name__] = _mean(metric(*pair) for pair in pairs)
    return found


def score_of(objective: Objective, verdicts: Rows, labels: Array) -> float | None:
    """The objective's metric, with 1 as perfect. For RMSE that is 1 - RMSE / the labels' spread."""
    value: float | None = metrics_of(objective, verdicts, labels)[objective.metric]
    return (
        1 - value / objective.scale if objective.metric == "rmse" and value is not None else value
    )


def validation_of(
    objective: Objective, verdicts: Rows, labels: Array
) -> tuple[float | None, float | None]:
    """The score, and the mean loss that breaks its ties."""
    if objective.task == "classification":
        losses: Array = verdicts[:, 1]
    elif objective.task == "multilabel":
        losses = np.logaddexp(0, verdicts) - verdicts * labels
    else:
        losses = (verdicts[:, 0] - (labels - objective.mean) / objective.scale) ** 2
    return score_of(objective, verdicts, labels), _mean(losses)


def evidence_in(objective: Objective, labels: Array) -> int:
    """How many of the labels the metric rests on."""
    ranked = objective.task == "classification" and objective.metric in (
        "roc_auc",
        "average_precision",
    )
    return int((labels == objective.positive).sum()) if ranked else len(labels)
