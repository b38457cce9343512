"""What a node model predicts, and what it is judged by."""

from dataclasses import dataclass
from typing import Literal

from graphmill.runtime.errors import InputError
from graphmill.runtime.settings import one_of, setting
from graphmill.store.artifacts import Facts

Metric = Literal["accuracy", "macro_f1", "roc_auc", "average_precision", "rmse"]
METRICS = "accuracy", "macro_f1", "roc_auc", "average_precision", "rmse"
UNEVEN, RARE = 0.25, 0.1
"""Shares of the training nodes that are outside the largest class."""


def metric_setting() -> Metric | None:
    return setting(
        None,
        "What picks the epoch and decides promotion. Default: accuracy; with a rare class, or several "
        "labels, average_precision (macro_f1 among many classes); rmse for regression.",
        one_of(*METRICS),
    )


@dataclass(frozen=True)
class Objective:
    task: str = "classification"
    metric: str = "accuracy"
    outputs: int = 2
    positive: int = 1
    """Of two classes, the rarer."""
    weighted: bool = False
    mean: float = 0.0
    scale: float = 1.0
    """A regression is learned in standard deviations from the mean."""


def choose_objective(labels: Facts, metric: str | None) -> Objective:
    task, outputs = labels["task"], labels["classes"]
    if task == "regression":
        allowed, objective = ["rmse"], {"mean": labels["mean"], "scale": labels["scale"]}
    else:
        ranked, rest = task == "multilabel" or outputs == 2, 1 - labels["largest_share"]
        allowed = list(METRICS[: 4 if ranked else 2])
        if task == "multilabel" or 0 < rest < UNEVEN:
            allowed.insert(0, allowed.pop())
        objective = {"positive": labels["rarest"], "weighted": task != "multilabel" and rest < RARE}
    if metric and metric not in allowed:
        what = f"{outputs:,} classes" if task == "classification" else task
        raise InputError(f"--metric {metric} does not suit {what}. Use {' or '.join(allowed)}.")
    return Objective(task, metric or allowed[0], outputs, **objective)
