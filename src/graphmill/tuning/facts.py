"""Declares a trial's record, and works out what to tune, a trial's merit, and when one stops early."""

from dataclasses import fields
from typing import Any, Literal, NotRequired, TypedDict

from graphmill.runtime.ranges import Range
from graphmill.store.artifacts import Facts

WAVE = 4
"""Trials are chosen this many at a time, so that the result is the same on Ray as on one machine."""


class TrialFacts(TypedDict):
    settings: Facts
    state: Literal["finished", "stopped", "failed"]
    scores: list[float]
    """These are the validation scores of its epochs."""
    score: float | None
    cause: str | None


class WaveFacts(TypedDict):
    settings: list[Facts]


class Tuning(TypedDict):
    trials: list[Facts]
    best: NotRequired[int]
    reused_from: NotRequired[str]
    """If the job ran no trials, it took the settings that were tuned for this version."""
    settings: Facts
    """These are the winner's. They are empty if the defaults won."""


class TuningFacts(TypedDict):
    tuning: Tuning


def ranges_of(config: Any) -> dict[str, Range]:
    """Return the range of each setting that has one, unless the user has set it."""
    return {
        each.name: each.metadata["tuned"]
        for each in fields(config)
        if each.metadata.get("tuned") and getattr(config, each.name) == each.default
    }


def merit(scores: list[float]) -> float:
    """Return the best mean of a few epochs in a row. One epoch alone would favor the noisiest settings."""
    width = min(5, 1 + len(scores) // 12)
    return max(sum(scores[at : at + width]) / width for at in range(len(scores) - width + 1))


def stopping_marks(trials: list[TrialFacts]) -> list[float | None]:
    """Return, for each epoch, the score that a trial must have reached by then to go on.

    That is the median of the finished trials' best scores so far. It applies from half of the epoch at
    which those usually did best.
    """
    from statistics import median

    curves = [each["scores"] for each in trials if each["state"] == "finished"]
    if len(curves) < 3:
        return []
    first = max(2, int(median(each.index(max(each)) for each in curves)) // 2)
    return [
        median(max(each[: epoch + 1]) for each in curves) if epoch >= first else None
        for epoch in range(max(map(len, curves)))
    ]
