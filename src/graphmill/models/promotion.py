"""Whether a new version replaces the current one."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field

from graphmill.store.artifacts import Artifact, Facts
from graphmill.store.registry import open_version, reference
from graphmill.store.standing import Standing, read_standing, write_standing
from graphmill.store.store import Store

ENOUGH = 100
"""With fewer items, one of them is worth more than the default margin."""
DISAGREEMENT = 0.7
"""A model that scores below this share of its held-out score on its own training data had bad labels."""


@dataclass(frozen=True)
class Comparison:
    metric: str
    items: int
    """That the scores rest on."""
    scores: dict[str, float | None]
    """By version, the new one first. Higher is better."""
    training_score: float | None
    unfit: dict[str, str] = field(default_factory=dict)
    """By version: why it cannot be run on today's data."""


Compare = Callable[[list[Artifact]], Comparison]
"""Scores the new version and the given rivals on the same data."""


def _verdict(found: Comparison, current: Artifact, margin: float) -> tuple[bool, str]:
    (_, own), *others = found.scores.items()
    rivals = {name: score for name, score in others if score is not None}
    if own is None or not rivals:
        cause = next(
            iter(found.unfit.values()), "there is no validation data that none of them has seen"
        )
        return True, f"It could not be compared with {reference(current)}: {cause.rstrip('.')}."
    best = max(rivals, key=rivals.__getitem__)
    rule = f"{found.metric}, margin {margin:g}"
    figures = f"It scores {own:.4f}, against {rivals[best]:.4f} for {best} ({rule})."
    if found.items < ENOUGH:
        figures += f" With {found.items} held-out items, the data is too small to judge by."
    if own < rivals[best] - margin - 1e-9:
        return False, figures
    # A warm start on scrambled labels stops early, with its parent's score.
    usual = min(own, current.facts.get("training_score") or own)
    if found.training_score is not None and found.training_score < DISAGREEMENT * usual > 0:
        return False, (
            f"It scores {found.training_score:.4f} on its training data, and {own:.4f} on held-out data "
            f"({found.metric}), so the training data disagrees with the rest."
        )
    return True, figures


def _judge(
    store: Store, version: Artifact, standing: Standing, margin: float, compare: Compare
) -> Facts:
    numbers = dict.fromkeys(each for each in (standing.version, standing.best) if each)
    rivals = [each for n in numbers if (each := open_version(store, version["name"], n))]
    if not rivals:
        standing.best = version["version"]
        return {"promoted": True, "reason": "There is no current version to compare it with."}
    found = compare(rivals)
    promoted, reason = _verdict(found, rivals[0], margin)
    if standing.pinned:
        promoted, reason = False, f"{reference(rivals[0])} is pinned. {reason}"
    if promoted:
        best = max(found.scores, key=lambda name: found.scores[name] or 0)
        standing.best = int(best.rpartition("@")[2])
    facts = {"margin": margin, "too_small": found.items < ENOUGH}
    return {"promoted": promoted, "reason": reason} | facts | asdict(found)


def decide(store: Store, version: Artifact, margin: float, compare: Compare) -> tuple[Facts, bool]:
    """The decision on a version, with the number of the `current` one; and whether it was made just now."""
    name, number = version["name"], str(version["version"])
    with store.lock(f"promotion-{name}"):
        standing = read_standing(store, name)
        lost = not open_version(store, name, standing.version)
        if fresh := lost or number not in standing.decisions:
            standing.decisions[number] = _judge(store, version, standing, margin, compare)
            if standing.decisions[number]["promoted"]:
                standing.version = int(number)
            elif lost:
                standing.version = standing.best
            write_standing(store, name, standing)
    return standing.decisions[number] | {"current": standing.version}, fresh
