"""Chooses the baseline that answers in a trained model's place, if one clearly beats it."""

from graphmill.assessment.facts import title_of
from graphmill.assessment.intervals import Jackknife
from graphmill.blending.facts import MODEL
from graphmill.store.version_facts import StandIn

LEVEL = 0.99
"""Several baselines are tried every night, so at the usual 95% one would often win by luck."""


def clear_winner(found: Jackknife, metric: str, evidence: int, unit: str) -> StandIn | None:
    """Return the best of the baselines that the model loses to by more than noise.

    `found` must rest on the half of validation that has no say in promotion. `unit` names its items,
    of which `evidence` count. The caller fills in the trained model's metrics.
    """
    losses = {}
    for name in found.whole:
        lead = None if name == MODEL else found.lead(name, metric, evidence, LEVEL)
        if lead and lead["verdict"] == "loses":
            losses[name] = lead["lead"]
    if not losses:
        return None
    name = min(losses, key=losses.__getitem__)
    scores = {each: found.whole[each][metric] for each in (name, MODEL)}
    return {
        "baseline": name,
        "text": f"The version answers with {title_of(name)}, since the trained model is clearly "
        f"worse on validation ({metric} {scores[MODEL]:.4g} against {scores[name]:.4g}, on "
        f"{found.items:,} {unit}).",
        "metric": metric,
        "items": found.items,
        "scores": scores,
        "trained_metrics": {},
    }
