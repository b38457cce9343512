"""Assessing a model that ranks, of triples or of pairs, against its baselines."""

from graphmill.assessment.facts import AssessmentFacts, Metrics
from graphmill.assessment.intervals import Jackknife
from graphmill.assessment.verdict import verdict_on
from graphmill.blending.facts import MODEL


def assess_rankings(
    found: dict[str, Jackknife],
    metrics: dict[str, Metrics],
    totals: dict[str, int],
    metric: str,
    unit: str,
    stand_in: str | None,
) -> AssessmentFacts:
    """All three are by split. The model's `metrics` rest on `totals` items, of which `found` has some."""
    names = list(found["test"].whole)
    judged = "test" if found["test"].items else "valid"
    return {
        "baselines": {x: {s: y.whole[x] for s, y in found.items()} for x in names if x != MODEL},
        "intervals": {
            name: {
                split: each.intervals(name, metrics[split], totals[split])
                if name == MODEL
                else each.intervals(name, each.whole[name], each.items)
                for split, each in found.items()
            }
            for name in names
        },
        "against_baselines": verdict_on(
            found[judged], metric, judged, found[judged].items, unit, stand_in
        ),
    }
