"""Assesses a model that ranks triples or pairs against its baselines."""

from graphmill.assessment.facts import AssessmentFacts, Metrics
from graphmill.assessment.intervals import Jackknife
from graphmill.assessment.verdict import assessment_of, verdict_on


def assess_rankings(
    found: dict[str, Jackknife],
    metrics: dict[str, Metrics],
    totals: dict[str, int],
    metric: str,
    unit: str,
    stand_in: str | None,
) -> AssessmentFacts:
    """Judge on the test split, or on validation if that is empty. See `assessment_of` for the arguments."""
    split = "test" if found["test"].items else "valid"
    verdict = verdict_on(found[split], metric, split, found[split].items, unit, stand_in)
    return assessment_of(found, metrics, totals, verdict)
