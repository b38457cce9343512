"""Declares the facts that compare a model with its baselines. Importing this loads no kernel."""

from typing import Literal, NotRequired, TypedDict

from graphmill.blending.facts import Mix
from graphmill.store.artifacts import Facts
from graphmill.store.version_facts import ScoreFacts

Metrics = dict[str, float | None]
Verdict = Literal["beats", "ties", "too_small", "loses"]
ERRORS = "rmse", "mae"
"""These metrics have no upper bound, and lower is better."""
CONSTANT = "commonest", "average"
TITLES = {
    "commonest": "the commonest answer",
    "average": "the average",
    "recency": "recency",
    "last_window": "the last window",
    "own_rate": "the entity's own rate",
    "rfm": "an RFM model",
    "trees": "trees",
    "label_propagation": "label propagation",
}


def title_of(baseline: str) -> str:
    return TITLES.get(baseline, baseline.replace("_", " "))


def stand_in_of(scores: ScoreFacts) -> str | None:
    """Return the name of the baseline that answers in the trained model's place, if one does."""
    return scores["stand_in"]["baseline"] if "stand_in" in scores else None


class BaselineFacts(TypedDict):
    names: list[str]
    left_out: list[str]
    """Each sentence says why a baseline was not computed."""
    mixes: dict[str, Mix]
    """Each baseline's weights and bias, for a version that answers with it. The network's weight is 0."""
    hops: int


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
