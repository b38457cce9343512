"""The checks and printed lines that the engines which predict labels share."""

from functools import partial
from typing import Any

from graphmill.blending.facts import MODEL
from graphmill.jobs.request import Arguments
from graphmill.objectives.facts import Labelled
from graphmill.objectives.objective import TOTAL_ERROR, Objective, class_scored, task_class
from graphmill.objectives.threshold import Threshold
from graphmill.report.summary import TrainingSummary, coverage_lines, figure_text
from graphmill.runtime.errors import InputError
from graphmill.store.artifacts import Artifact
from graphmill.tasks.stage_task import stages_so_far

METRIC_TITLES = {
    "macro_f1": "macro-F1",
    "roc_auc": "ROC AUC",
    "average_precision": "AP",
    "rmse": "RMSE",
    "mae": "MAE",
    TOTAL_ERROR: "total error",
}
_FORMATS = {"accuracy": ".1%", TOTAL_ERROR: "+z.1%"}


def curve_remark(later: str = "calibrated or blended afterwards") -> str:
    """Say why the learning curve differs from the metrics. `later` says what else differs."""
    return (
        "The curve differs from the table of metrics, since it uses at most half of validation. The other "
        f"half is kept for promotion. The table uses both halves, with the model {later}."
    )


def threshold_of(given: Arguments) -> Threshold | None:
    return None if given.threshold is None else Threshold.parse(given.threshold)


def check_threshold(given: Arguments, objective: Objective, dataset: Labelled) -> None:
    """Refuse a threshold that these labels cannot have, before any training."""
    if not (threshold := threshold_of(given)):
        return
    task, split = task_class(objective.task)(**vars(objective)), dataset.split.facts
    if not getattr(task, "gives_probabilities", False):
        raise InputError(f"--threshold does not suit {objective.task}. Leave it out.")
    if "roc_auc" not in task.metrics:
        raise InputError(
            f"--threshold needs one class to flag, and there are {objective.outputs:,}. "
            "Name it with --positive-label."
        )
    if threshold.rule != "probability" and not split["valid"] + split["promotion"]:
        raise InputError(
            f"--threshold {given.threshold} is found on validation data, and there is none. "
            "Give a probability, such as --threshold 0.3."
        )


def scored_baselines() -> Artifact[Any]:
    """Return the stage `baselines`, which this job ran last in order to choose what answers."""
    return [each for each in stages_so_far() if each.stage == "baselines"][-1]


def shown(metric: str, value: float | None) -> str:
    return "none" if value is None else format(value, _FORMATS.get(metric, ".4g"))


def with_interval(summary: TrainingSummary, name: str, split: str, metric: str) -> str:
    show = partial(shown, metric)
    return figure_text(summary, name, split, metric, show, show)


def metric_lines(summary: TrainingSummary) -> dict[str, str]:
    """Return a printed line for each metric of a model that predicts labels."""
    lines = {}
    for name in summary["metrics"]["test"]:
        valid = shown(name, summary["metrics"]["valid"][name])
        test = with_interval(summary, MODEL, "test", name)
        scored = class_scored(name, summary["positive_label"])
        lines[METRIC_TITLES.get(name, name)] = f"validation {valid}, test {test}{scored}"
    return lines | coverage_lines(summary)


def threshold_lines(summary: TrainingSummary) -> dict[str, str]:
    """Say from which probability on the positive class is flagged, and what that gave on validation."""
    flags = (summary.get("calibration") or {}).get("threshold")
    if not flags:
        return {}
    names = "share", "precision", "recall"
    found = [f"{name} {flags[name]:.1%}" for name in names if flags[name] is not None]
    on_validation = f"; on validation, {', '.join(found)}" if found else ""
    return {"threshold": f"a probability of {flags['probability']:.3g}{on_validation}"}
