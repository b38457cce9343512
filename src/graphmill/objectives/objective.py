"""Records what a model of labels predicts, and chooses the metric that it is judged by."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any, Literal, get_args

from graphmill.objectives.facts import LabelFacts, RangeTable
from graphmill.runtime.errors import InputError
from graphmill.runtime.settings import one_of, setting

TASKS = {
    "classification": "graphmill.objectives.classification:Classification",
    "multilabel": "graphmill.objectives.multilabel:MultiLabel",
    "regression": "graphmill.objectives.regression:Regression",
}
"""Each `Task` is imported when it is first used, so that `--help` loads no numpy."""
Metric = Literal["accuracy", "macro_f1", "roc_auc", "average_precision", "rmse", "mae"]
RANKING_METRICS = "roc_auc", "average_precision"
TOTAL_ERROR = "total_error"
"""This figure of amounts is reported among the metrics, but `--metric` cannot choose it."""
CHECKED_LEVEL = 0.8
"""A summary says how many of the test's labels the range of this level covers."""


def task_class(name: str) -> Any:
    return resolve_name(TASKS[name])


def metric_setting() -> Metric | None:
    return setting(
        None,
        "What picks the epoch and decides promotion. Default: accuracy; with a rare class, or several "
        "labels, average_precision (macro_f1 among many classes); rmse for regression.",
        one_of(*get_args(Metric)),
    )


@dataclass(frozen=True)
class Objective:
    """The record that a version stores. `task_of` gives it the behavior of its task."""

    task: str = "classification"
    metric: str = "accuracy"
    outputs: int = 2
    positive: int = 1
    """The number of the class that average precision and ROC AUC score."""
    weighted: bool = False
    mean: float = 0.0
    scale: float = 1.0
    """A regression is learned in standard deviations from the mean."""
    never_negative: bool = False
    """If no training label is below zero, then no predicted amount is."""
    positive_label: str | int | bool | None = None
    """The positive class itself. It is None if there is none, or if it was not recorded."""
    offsets: Sequence[float] | None = None
    """These are added to the logits before a class is chosen, so that a rare one has its turn."""
    cut: float | None = None
    """With --threshold, the positive class or a tag is chosen from these log-odds on."""
    ranges: RangeTable | None = field(default=None, metadata={"speed_only": True})
    """Evaluation fits this for amounts, and only `--interval` reads it. So it is in no stage's key."""


def class_scored(metric: str, positive_label: object) -> str:
    """Return the words that name the class after a metric, or nothing if it scores no one class."""
    scores_one = metric in RANKING_METRICS and positive_label is not None
    return f" for class {positive_label!r}" if scores_one else ""


def choose_objective(labels: LabelFacts, metric: str | None) -> Objective:
    """Return the objective for a dataset's labels, with the task's own metric unless one is given."""
    kind = task_class(labels["task"])
    record = {"task": labels["task"], "outputs": labels["classes"]} | kind.defaults(labels)
    task = kind(**record)
    if metric and metric not in task.metrics:
        raise InputError(task.refusal(metric))
    return Objective(**record | {"metric": metric or record["metric"]})
