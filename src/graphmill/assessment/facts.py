"""What a job says of its model against the baselines. Importing this loads no kernel."""

from typing import Literal, NotRequired, TypedDict

from graphmill.store.artifacts import Facts

Metrics = dict[str, float | None]
Verdict = Literal["beats", "ties", "too_small", "loses"]
TITLES = {
    "commonest": "the commonest answer",
    "average": "the average",
    "trees": "trees",
    "label_propagation": "label propagation",
}


def title_of(baseline: str) -> str:
    return TITLES.get(baseline, baseline.replace("_", " "))


class BaselineFacts(TypedDict):
    names: list[str]
    left_out: list[str]
    """Each sentence says why a baseline was not computed."""


class Lead(TypedDict):
    """By how much the model is better than a baseline, on the same items and in the metric's units."""

    lead: float
    interval: list[float] | None
    verdict: Verdict


class VerdictFacts(TypedDict):
    verdict: Verdict
    text: str
    metric: str
    split: str
    items: int
    leads: dict[str, Lead]


class AssessmentFacts(TypedDict):
    baselines: dict[str, dict[str, Metrics]]
    """The metrics are listed by baseline, and then by split."""
    intervals: dict[str, dict[str, dict[str, list[float] | None]]]
    """The model and each baseline have a 95% interval, by split and then by metric."""
    against_baselines: VerdictFacts | None
    calibration: NotRequired[Facts | None]
    diagnosis: NotRequired[Facts]
    """The report draws its plots and its worst errors from this."""


class AssessedFacts(TypedDict):
    assessment: AssessmentFacts
