"""Whether a new version replaces the current one."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from graphmill.model_facts import is_link_model, judged_by, predicts_labels
from graphmill.objectives.objective import class_scored
from graphmill.release.chance import chance_of
from graphmill.release.data_changes import changes_in_data, collapse
from graphmill.release.retraining import Retraining
from graphmill.store.promotion_state import (
    PromotionState,
    change_promotion_state,
    read_promotion_state,
)
from graphmill.store.registry import open_version, reference
from graphmill.store.store import Store
from graphmill.store.version_facts import Decision, PromotionFacts, Version

ENOUGH = 50
"""The held-out items that it takes to replace a version, unless the margin is worth more than one."""
PLENTY = 100
"""With this many, even a first version is refused if it does not beat chance."""
DISAGREEMENT = 0.7
"""A model that scores below this share of its held-out score on its own training data had bad labels."""


@dataclass(frozen=True)
class Comparison:
    metric: str
    items: int
    """The scores rest on this many items."""
    scores: dict[str, float | None]
    """Each version has a score, the new one first. Higher is better."""
    training_score: float | None
    unfit: dict[str, str] = field(default_factory=dict)
    """This says why a version cannot be run on today's data."""
    ages: bool = False
    """Whether the held-out data moves on with time, so that any version's score falls as it ages."""
    differs_only_in: str | None = None
    """If the new version is the current one but for something that no score judges, this names it."""
    leaking: dict[str, str] = field(default_factory=dict)
    """This says what each of these rivals reads that was filled in later. Their scores mean nothing."""


Compare = Callable[[list[Version]], Comparison]
"""Scores the new version and the given rivals on the same data."""


def _metric(version: Version, name: str | None = None) -> str:
    own, positive = judged_by(version)
    return (name or own) + class_scored(name or own, positive)


def _too_few(items: int, margin: float) -> bool:
    return items * max(margin, 1 / ENOUGH) < 1 - 1e-9


def _no_better_than_chance(version: Version) -> str | None:
    """Say so if a version does not beat chance. Few items cannot show a clear lead, so then any will do."""
    chance = chance_of(version)
    if not chance or (chance.clearly_beaten if chance.items >= ENOUGH else chance.beaten):
        return None
    return (
        f"It does not beat chance: it scores {chance.score:.4f} on {chance.items:,} held-out items, where "
        f"guessing scores {chance.expected:.4f}, give or take {chance.spread:.4f} "
        f"({_metric(version)}). Check the {'pairs' if is_link_model(version) else 'labels'}."
    )


def _changes(found: Comparison, current: Version, version: Version) -> list[str]:
    changes, name = changes_in_data(current, version), reference(current)
    if name in found.unfit:
        return [
            *changes,
            f"{name} cannot be run on it ({found.unfit[name].splitlines()[0].rstrip('.')})",
        ]
    if (score := found.scores[name]) is None:
        return changes
    floor = max(0, chance.expected) if (chance := chance_of(version)) else 0
    own = found.scores[reference(version)]
    if found.ages and own is not None and not collapse(current, version, own, found.items, floor):
        return changes  # the current version has only grown old, since the new one does well
    return changes + collapse(current, version, score, found.items, floor)


def _against_rivals(
    found: Comparison, current: Version, version: Version, margin: float
) -> tuple[bool, str]:
    (_, own), *others = found.scores.items()
    rivals = {name: score for name, score in others if score is not None}
    if own is None or not rivals:
        return False, (
            f"No validation data is new to both it and {reference(current)}, so the data is too small "
            "to judge by."
        )
    best = max(rivals, key=rivals.__getitem__)
    rule = f"{_metric(version, found.metric)}, margin {margin:g}"
    figures = f"It scores {own:.4f}, against {rivals[best]:.4f} for {best} ({rule})."
    if _too_few(found.items, margin):
        least = math.ceil(100 / max(1, found.items)) / 100
        return False, (
            f"{figures} With {found.items} held-out items, the data is too small to judge by, so "
            f"{reference(current)} stays. Pass --margin {least:g} to judge by so few."
        )
    if own < rivals[best] - margin - 1e-9:
        return False, figures
    # A warm start on scrambled labels stops early, with its parent's score.
    usual = min(own, (predicts_labels(current) and current.facts["training_score"]) or own)
    if found.training_score is not None and found.training_score < DISAGREEMENT * usual > 0:
        return False, (
            f"It scores {found.training_score:.4f} on its training data, and {own:.4f} on held-out data "
            f"({_metric(version, found.metric)}), so the training data disagrees with the rest."
        )
    return True, figures


def _promote_or_refuse(
    found: Comparison, current: Version, version: Version, changes: list[str], rules: Retraining
) -> tuple[bool, str]:
    if found.differs_only_in:
        return True, f"It differs from {reference(current)} only in {found.differs_only_in}."
    changed = f"The data has changed implausibly: {'; '.join(changes)}."
    chance = _no_better_than_chance(version)
    if changes and not rules.accept_changes:
        remedy = "Check the data. If the change is meant, run again with --accept-changes."
        return False, " ".join(filter(None, [changed, chance, remedy]))
    promoted, reason = _against_rivals(found, current, version, rules.margin)
    if chance:
        return False, f"{chance} {reason}"
    if rules.accept_changes and None in (
        found.scores.get(reference(current)),
        found.scores[reference(version)],
    ):
        return (
            True,
            f"It cannot be compared with {reference(current)}, and --accept-changes allows that.",
        )
    return promoted, reason


def _judge(
    store: Store, version: Version, state: PromotionState, rules: Retraining, compare: Compare
) -> Decision:
    numbers = dict.fromkeys(each for each in (state.version, state.best) if each)
    rivals = [each for n in numbers if (each := open_version(store, version.facts["name"], n))]
    by_hand = f"To use it all the same, run `graphmill models promote {reference(version)}`."
    if not rivals:
        chance, cause = chance_of(version), _no_better_than_chance(version)
        if chance and cause and chance.items >= PLENTY:
            return {"promoted": False, "reason": f"{cause} {by_hand}"}
        state.best = version.facts["version"]
        reason = "There is no current version to compare it with."
        return {"promoted": True, "reason": f"{reason} {cause}" if cause else reason}
    found, current = compare(rivals), rivals[0]
    changes = _changes(found, current, version)
    promoted, reason = _promote_or_refuse(found, current, version, changes, rules)
    if state.pinned:
        promoted, reason = False, f"{reference(current)} is pinned. {reason}"
    if promoted:
        best = max(found.scores, key=lambda name: found.scores[name] or 0)
        state.best = int(best.rpartition("@")[2])
    return {
        "metric": found.metric,
        "items": found.items,
        "scores": found.scores,
        "training_score": found.training_score,
        "unfit": found.unfit,
        "promoted": promoted,
        "reason": reason if promoted else f"{reason} {by_hand}",
        "changes": changes,
        "too_small": _too_few(found.items, rules.margin),
        "against": current.facts["version"],
        "margin": rules.margin,
        "accept_changes": rules.accept_changes,
    }


def _should_reconsider(decision: Decision, state: PromotionState, rules: Retraining) -> bool:
    """Return whether a refused version is offered again, under easier rules and against the same rival."""
    if decision["promoted"] or "against" not in decision or decision["against"] != state.version:
        return False
    return bool(
        rules.margin > decision["margin"] or rules.accept_changes > decision["accept_changes"]
    )


def decide(
    store: Store, version: Version, rules: Retraining, compare: Compare
) -> tuple[PromotionFacts, bool]:
    """Return the decision on a version, with the `current` one's number, and whether it was made just now."""
    name, number = version.facts["name"], str(version.facts["version"])
    state, fresh = PromotionState(), False

    def changed() -> PromotionState | None:
        nonlocal state, fresh
        state = read_promotion_state(store, name)
        lost = bool(state.version) and not open_version(store, name, state.version)
        earlier = state.decisions.get(number)
        if not (fresh := lost or not earlier or _should_reconsider(earlier, state, rules)):
            return None
        store.begin_work()
        state.decisions[number] = _judge(store, version, state, rules, compare)
        if state.decisions[number]["promoted"]:
            state.version = int(number)
        elif lost:
            state.version = state.best
        return state

    change_promotion_state(store, name, changed)
    return {**state.decisions[number], "current": state.version}, fresh
