"""Says in one sentence whether a model beats its baselines, and gathers the figures behind that."""

from graphmill.assessment.facts import AssessmentFacts, Metrics, VerdictFacts, title_of
from graphmill.assessment.intervals import Jackknife
from graphmill.blending.facts import MODEL

_WORST_FIRST = "loses", "ties", "too_small", "beats"


def verdict_on(
    found: Jackknife, metric: str, split: str, evidence: int, unit: str, stand_in: str | None = None
) -> VerdictFacts | None:
    """Judge by the baseline that fares best, or return None if none can be compared.

    `unit` names the items, of which `evidence` count. If the baseline `stand_in` answers, it is what the
    other baselines are compared with.
    """
    names = [name for name in found.whole if name != MODEL]
    leads = {name: lead for name in names if (lead := found.lead(name, metric, evidence))}
    if not leads:
        return None
    if stand_in:
        leads[stand_in] = {"lead": 0.0, "interval": [0.0, 0.0], "verdict": "ties"}
    rival = min(leads, key=lambda x: (_WORST_FIRST.index(leads[x]["verdict"]), leads[x]["lead"]))
    title, verdict = title_of(rival), leads[rival]["verdict"]
    where = "test" if split == "test" else "validation"
    figures = (
        f"{metric} {found.whole[MODEL][metric]:.4g} against {found.whole[rival][metric]:.4g}, "
        f"on {found.items:,} {where} {unit}"
    )
    if interval := leads[rival]["interval"]:
        figures += f"; the lead is between {interval[0]:+.2g} and {interval[1]:+.2g}"
    beaten = f"every baseline. The best is {title}" if len(leads) > 1 else title
    text = {
        "beats": f"The model beats {beaten}",
        "ties": f"The model does not beat {title}. The two are level",
        "loses": f"The model is worse than {title}",
        "too_small": f"The {where} split is too small to tell whether the model beats {title}",
    }
    sentence = f"{text[verdict]} ({figures})."
    if stand_in and verdict != "loses":
        sentence = (
            f"The version is as good as {title_of(stand_in)}, which it answers with, and no better "
            f"({metric} {found.whole[MODEL][metric]:.4g}, on {found.items:,} {where} {unit})."
        )
    return {
        "verdict": verdict,
        "text": sentence,
        "metric": metric,
        "split": split,
        "items": found.items,
        "leads": leads,
    }


def assessment_of(
    found: dict[str, Jackknife],
    metrics: dict[str, Metrics],
    totals: dict[str, int],
    verdict: VerdictFacts | None,
) -> AssessmentFacts:
    """Gather the intervals. In each split, `metrics` cover `totals` items, and `found` a sample of them."""
    facts: AssessmentFacts = {"baselines": {}, "intervals": {}, "against_baselines": verdict}
    for split, sample in found.items():
        for name, figures in sample.whole.items():
            if name == MODEL:
                intervals = sample.intervals(name, metrics[split], totals[split])
            else:
                intervals = sample.intervals(name, figures, sample.items)
                facts["baselines"].setdefault(name, {})[split] = figures
            facts["intervals"].setdefault(name, {})[split] = intervals
    return facts
