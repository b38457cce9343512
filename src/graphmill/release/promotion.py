"""Decides whether a new version replaces the current one, and records that in its promotion state."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from graphmill.objectives.objective import class_scored
from graphmill.prediction.choice import REMEDY
from graphmill.prediction.family import trained_model
from graphmill.release.data_changes import collapse
from graphmill.release.retraining import Retraining
from graphmill.release.soundness import Reading, breakage, changes_since_sound
from graphmill.runtime.errors import first_line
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
DEVIATIONS = 2.33
"""A model that has learned nothing gets this far above chance one time in a hundred."""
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
    leak: str = "reads what was filled in later"
    """This says in words how the current version leaks, if it does."""
    error_noise: float = 0.0
    """A score's distance from 1 varies by this share between samples, if a few labels are far out."""


Compare = Callable[[list[Any]], Comparison]
"""Scores the new version and the given rivals on the same data. All are of one family."""


def _metric(version: Version, name: str | None = None) -> str:
    """Name a metric, by default the one that decides promotion, with the class that it scores."""
    model = trained_model(version)
    return (name or model.metric) + class_scored(name or model.metric, model.positive_label)


def _too_few(items: int, margin: float) -> bool:
    return items * max(margin, 1 / ENOUGH) < 1 - 1e-9


def _no_better_than_chance(version: Version) -> str | None:
    """Say so if a version does not beat chance. Few items cannot show a clear lead, so then any will do."""
    model = trained_model(version)
    if not (chance := model.chance):
        return None
    items, score, expected = chance["items"], chance["score"], chance["expected"]
    noise = DEVIATIONS * chance["spread"] if items >= ENOUGH else 0
    if score > expected + noise + 1e-9:
        return None
    return (
        f"It does not beat chance: it scores {score:.4f} on {items:,} held-out items, where "
        f"guessing scores {expected:.4f}, give or take {chance['spread']:.4f} "
        f"({_metric(version)}). Check the {model.learns_from}."
    )


def _without_score(version: Version) -> str | None:
    """Say so if validation gave no score, unless the version was trained with nothing held out."""
    model, sizes = trained_model(version), version.facts["dataset"]
    is_validated = sizes.get("valid") or (
        sizes.get("test") and version.facts["given"]["read"].get("holdout") != 0
    )
    if not is_validated or model.recorded_score(model) is not None:
        return None
    cause = model.why_unscored if sizes["valid"] else "no data was left to validate on"
    return (
        f"Its validation gives no {_metric(version)}, since {cause}, so nothing shows that it has "
        "learned anything. Check the data and its split."
    )


def _failures_of_current(found: Comparison, current: Version, version: Version) -> list[str]:
    """Say how the current version fails on today's data, which casts doubt on that data."""
    name = reference(current)
    if name in found.unfit:
        return [f"{name} cannot be run on it ({first_line(found.unfit[name])})"]
    if (score := found.scores.get(name)) is None:
        return []
    chance = trained_model(version).chance
    floor = max(0, chance["expected"]) if chance else 0
    new = found.scores[reference(version)]
    fall = partial(
        collapse, current, version, items=found.items, floor=floor, error_noise=found.error_noise
    )
    if found.ages and new is not None and not fall(new):
        return []  # the current version has only grown old, since the new one does well
    return fall(score)


def _against_rivals(
    found: Comparison, current: Version, version: Version, margin: float
) -> tuple[bool, str]:
    """Return whether the new version scores within `margin` of its best rival, and the reason."""
    (_, new_score), *others = found.scores.items()
    rivals = {name: score for name, score in others if score is not None}
    if new_score is None or not rivals:
        return False, (
            f"No validation data is new to both it and {reference(current)}, so the data is too small "
            "to judge by."
        )
    best = max(rivals, key=rivals.__getitem__)
    rule = f"{_metric(version, found.metric)}, margin {margin:g}"
    figures = f"It scores {new_score:.4f}, against {rivals[best]:.4f} for {best} ({rule})."
    if _too_few(found.items, margin):
        least = math.ceil(100 / max(1, found.items)) / 100
        return False, (
            f"{figures} With {found.items} held-out items, the data is too small to judge by, so "
            f"{reference(current)} stays. Pass --margin {least:g} to judge by so few."
        )
    if new_score < rivals[best] - margin - 1e-9:
        return False, figures
    # A warm start on scrambled labels stops early, with its parent's score.
    usual = min(new_score, trained_model(current).training_score or new_score)
    if found.training_score is not None and found.training_score < DISAGREEMENT * usual > 0:
        return False, (
            f"It scores {found.training_score:.4f} on its training data, and {new_score:.4f} on held-out "
            f"data ({_metric(version, found.metric)}), so the training data disagrees with the rest."
        )
    return True, figures


def _without_rival(version: Version, why: str) -> tuple[bool, str]:
    """Judge a version that has no rival. `why` says why it has none."""
    chance, cause = trained_model(version).chance, _no_better_than_chance(version)
    if chance and cause and chance["items"] >= PLENTY:
        return False, cause
    return True, f"{why} {cause}" if cause else why


def _on_merit(
    found: Comparison, current: Version, version: Version, rules: Retraining
) -> tuple[bool, str]:
    """Return whether the scores alone would promote the version, and the reason."""
    name = reference(current)
    if leak := found.leaking.get(name):
        why = f"It is not compared with {name}, which {found.leak} ({leak})."
        return _without_rival(version, why)
    if found.differs_only_in:
        return True, f"It differs from {name} only in {found.differs_only_in}."
    promoted, reason = _against_rivals(found, current, version, rules.margin)
    if chance := _no_better_than_chance(version):
        return False, f"{chance} {reason}"
    if rules.accept_changes and None in (found.scores.get(name), found.scores[reference(version)]):
        return True, f"It cannot be compared with {name}, and --accept-changes allows that."
    return promoted, reason


def _compared(compare: Compare, version: Version, rivals: list[Version]) -> Comparison:
    """Compare the versions of one family, and forget whatever was found of a rival that reads a leak."""
    comparable = [each for each in rivals if trained_model(version).owns(each)]
    others = [each for each in rivals if each not in comparable]
    foreign = {reference(each): f"it {trained_model(each).purpose}" for each in others}
    found = compare(comparable)
    if rivals[0] not in comparable:
        found = replace(found, differs_only_in=None)
    scores = {name: each for name, each in found.scores.items() if name not in found.leaking}
    unfit = {name: each for name, each in found.unfit.items() if name not in found.leaking}
    return replace(found, scores=scores, unfit=foreign | unfit)


def _judge(
    store: Store,
    version: Version,
    state: PromotionState,
    rules: Retraining,
    compare: Compare,
    reading: Reading,
) -> Decision:
    """Decide on a version, and update `state.best` in place. The caller saves the state."""
    name, best = version.facts["name"], version.facts["version"]
    numbers = dict.fromkeys(each for each in (state.version, state.best) if each)
    rivals = [each for n in numbers if (each := open_version(store, name, n))]
    faults, changes = reading.faults, changes_since_sound(store, state, version, reading)
    decision: Decision = {"promoted": False, "reason": ""}
    if rivals:
        found, current = _compared(compare, version, rivals), rivals[0]
        changes += _failures_of_current(found, current, version)
        promoted, reason = _on_merit(found, current, version, rules)
        if reference(current) not in found.leaking:
            winner = max(found.scores, key=lambda each: found.scores[each] or 0)
            best = int(winner.rpartition("@")[2])
        if f"{name}@{state.best}" in found.leaking:
            state.best = current.facts["version"]
        decision |= {
            "metric": found.metric,
            "items": found.items,
            "scores": found.scores,
            "training_score": found.training_score,
            "unfit": found.unfit,
            "leaking": found.leaking,
            "too_small": _too_few(found.items, rules.margin),
            "against": current.facts["version"],
        }
    else:
        why = "There is no current version to compare it with."
        promoted, reason = _without_rival(version, why)
    if not rules.accept_changes and (broken := breakage(faults, changes)):
        causes = broken, _without_score(version) or _no_better_than_chance(version), REMEDY
        promoted, reason = False, " ".join(filter(None, causes))
    elif unscored := _without_score(version):
        promoted, reason = False, unscored
    if rivals and state.pinned:
        promoted, reason = False, f"{reference(rivals[0])} is pinned. {reason}"
    if promoted:
        state.best = best
    else:
        reason += f" To use it all the same, run `graphmill models promote {reference(version)}`."
    return decision | {
        "promoted": promoted,
        "reason": reason,
        "faults": faults,
        "changes": changes,
        "margin": rules.margin,
        "accept_changes": rules.accept_changes,
    }


def _should_reconsider(decision: Decision, state: PromotionState, rules: Retraining) -> bool:
    """Return whether a refused version is offered again, under easier rules and against the same rival."""
    if decision["promoted"] or "margin" not in decision or decision.get("against") != state.version:
        return False
    accepts_now = rules.accept_changes and not decision["accept_changes"]
    return rules.margin > decision["margin"] or accepts_now


def _changes_when_repeated(
    store: Store, state: PromotionState, version: Version, reading: Reading
) -> list[str]:
    """Data that comes again keeps the changes that it was refused for, and may have grown stale."""
    number = version.facts["version"]
    if number == (state.sound or state.version):
        return []
    earlier = state.decisions[str(number)]
    refused_for = [] if earlier.get("accept_changes") else earlier.get("changes", [])
    return changes_since_sound(store, state, version, reading) or refused_for


def decide(
    store: Store,
    version: Version,
    rules: Retraining,
    compare: Compare,
    reading: Reading | None = None,
) -> tuple[PromotionFacts, bool]:
    """Decide on a version and on its data, and save that. Return the decision, and whether it is new.

    Data that is not broken becomes the job's newest sound data, whether or not its version is promoted.
    """
    name, number = version.facts["name"], version.facts["version"]
    reading = reading or Reading()
    state, fresh = PromotionState(), False
    broken: str | None = None

    def changed() -> PromotionState | None:
        nonlocal state, fresh, broken
        state = read_promotion_state(store, name)
        lost = bool(state.version) and not open_version(store, name, state.version)
        earlier, sound = state.decisions.get(str(number)), state.sound or state.version
        fresh = lost or not earlier or _should_reconsider(earlier, state, rules)
        if fresh:
            store.begin_work()
            decision = _judge(store, version, state, rules, compare, reading)
            state.decisions[str(number)], changes = decision, decision["changes"]
            if decision["promoted"]:
                state.version = number
            elif lost:
                state.version = state.best
        else:
            changes = _changes_when_repeated(store, state, version, reading)
        broken = None if rules.accept_changes else breakage(reading.faults, changes)
        state.sound = sound if broken else number
        return state if fresh or state.sound != sound else None

    change_promotion_state(store, name, changed)
    return {**state.decisions[str(number)], "current": state.version, "broken": broken}, fresh
