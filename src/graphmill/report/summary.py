"""What a job returns. `--json`, the printed lines, the report and Prefect's UI are all views of it.

An engine adds its own keys in a subclass. The manual lists the keys that users may rely on.
"""

from collections.abc import Callable
from typing import Literal, NotRequired, TypedDict

from graphmill.assessment.facts import Metrics, VerdictFacts
from graphmill.objectives.objective import CHECKED_LEVEL
from graphmill.prediction.explanation_facts import Importance
from graphmill.store.artifacts import Facts, StageRecord
from graphmill.store.version_facts import DataCounts, Drift, PromotionFacts, StandIn, WorkerFacts
from graphmill.tables.facts import RowCount
from graphmill.tuning.facts import Tuning

Show = Callable[[float | None], str]


class JobSummary(TypedDict):
    outcome: Literal["built", "promoted", "refused", "unchanged"]
    dataset: DataCounts
    notes: list[str]
    """These say what was dropped or guessed, and which settings had no effect."""
    rows: list[RowCount]
    rows_kept: dict[str, int]
    """So many of each file's rows were taken from the job's last run, and not read again."""
    columns: list[dict[str, str]]
    stages: list[StageRecord]
    device: str
    peak_memory_bytes: int
    seconds: float
    gc: NotRequired[Facts]


class WrittenPredictions(TypedDict):
    path: str
    model: str
    table: NotRequired[str]


class OccasionalKeys(TypedDict, total=False):
    """Only a tuned model has the first two, one of labels the third, and one of amounts the last."""

    tuning: Tuning
    job_file: str
    calibration: Facts | None
    interval_coverage: float | None


class TrainingSummary(JobSummary, OccasionalKeys):
    engine: str
    data: str
    created: str
    settings: Facts
    model: str
    model_path: str
    report_path: str
    page_path: str
    question: str
    parent: str | None
    drift: Drift | None

    best_epoch: int
    resumed_after: list[int]
    workers: list[WorkerFacts]
    epoch_seconds: list[float]
    valid_seconds: list[float]
    loss_by_epoch: list[float]
    valid_by_epoch: list[float | None]

    metrics: dict[str, Metrics]
    """The metrics are listed by split, and then by name."""
    positive_label: str | int | bool | None
    breakdown: list[Facts]
    baselines: dict[str, dict[str, Metrics]]
    baselines_left_out: list[str]
    intervals: dict[str, dict[str, dict[str, list[float] | None]]]
    against_baselines: VerdictFacts | None
    answers_with: str
    stand_in: StandIn | None
    worst_errors: list[Facts]
    importance: Importance | None

    verdict: str
    """This says in a sentence what came of the version."""
    promoted: bool
    promotion: PromotionFacts
    predictions: WrittenPredictions | None
    realized: list[Facts]
    """These are the scores of earlier predictions that this run has worked out."""


def model_of(summary: JobSummary) -> str | None:
    """Return the version that a job made or found again, if it trains one."""
    model = summary.get("model")
    return None if model is None else str(model)


def figure_text(
    summary: TrainingSummary, name: str, split: str, metric: str, show: Show, show_end: Show
) -> str:
    """Write a figure of the model or of a baseline, and the ends of its 95% interval if it has one."""
    text = show(summary["baselines"].get(name, summary["metrics"])[split][metric])
    ends = summary["intervals"].get(name, {}).get(split, {}).get(metric)
    return f"{text} ({show_end(ends[0])} to {show_end(ends[1])})" if ends else text


def coverage_lines(summary: TrainingSummary) -> dict[str, str]:
    """Say how many of the test's labels lie in their ranges, if that was checked."""
    if (share := summary.get("interval_coverage")) is None:
        return {}
    text = f"covers {share:.1%} of the test's labels when fitted on validation alone"
    return {f"{CHECKED_LEVEL:.0%} range": text}


def compared_split(summary: TrainingSummary) -> str:
    """Return the split on which the model was compared with its baselines."""
    return summary["against_baselines"]["split"] if summary["against_baselines"] else "test"
