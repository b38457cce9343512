"""Scores the open entries of a ledger, and judges whether each fell short of its version's promise."""

from functools import partial

import numpy as np

from graphmill.assessment.facts import ERRORS
from graphmill.assessment.intervals import Jackknife
from graphmill.blending.facts import MODEL
from graphmill.prediction.answers import Outcome, Truth
from graphmill.runtime.progress import note
from graphmill.store.ledger import Calibration, Entry, Ledger, Realized

LEAST_ITEMS, BINS = 50, 10
DEVIATIONS = 3.3
"""A fall is noise up to so many standard errors. Many nights are judged, so each needs a strict bar."""
INTERVAL_DEVIATIONS = 2.09
"""A 95% interval from twenty groups reaches this many standard errors to each side."""
SLACK = 0.02
"""A fall of this share of the promised score does not matter, however certain it is."""


def _calibration(outcome: Outcome) -> Calibration:
    predicted, actual = outcome.predicted.astype(float), outcome.actual.astype(float)
    bins = np.array_split(np.argsort(predicted, kind="stable"), min(BINS, len(predicted)))
    return {
        "predicted": float(predicted.mean()),
        "actual": float(actual.mean()),
        "bins": [[float(predicted[each].mean()), float(actual[each].mean())] for each in bins],
    }


def _fall(entry: Entry, realized: Realized, metric: str) -> str | None:
    """Say so if a score is worse than both held-out splits gave, by more than the noise of all three."""
    promise, score = entry["promised"], realized["metrics"].get(metric)
    interval = realized["intervals"].get(metric)
    if (
        not (promise and interval)
        or score is None
        or (tested := promise["test"].get(metric)) is None
    ):
        return None
    valid, sign = promise["valid"].get(metric), -1 if metric in ERRORS else 1
    bar = min(sign * tested, sign * (tested if valid is None else valid))
    error = max(score - interval[0], interval[1] - score) / INTERVAL_DEVIATIONS
    # A test's examples may repeat its entities, so it is taken to be no surer than the realized score.
    error *= (1 + max(1, realized["examples"] / promise["examples"])) ** 0.5
    if bar - sign * score <= DEVIATIONS * error + SLACK * abs(bar):
        return None
    return f"its {metric} was {score:.4g}, where its test gave {tested:.4g}"


def _miscalibration(outcome: Outcome, found: Calibration) -> str | None:
    errors = outcome.actual - outcome.predicted
    noise = DEVIATIONS * errors.std() * (2 / len(errors)) ** 0.5
    if outcome.tolerance is None or abs(errors.mean()) <= outcome.tolerance + noise:
        return None
    return f"it predicted {found['predicted']:.3g} on average, and {found['actual']:.3g} came true"


def _realized(entry: Entry, outcome: Outcome) -> Realized:
    items, scorers = outcome.items, dict(outcome.scorers)
    resampled, everyone = Jackknife.of({MODEL: scorers.pop(MODEL)}, items), np.ones(items, bool)
    realized: Realized = {
        "examples": items,
        "metrics": resampled.whole[MODEL],
        "intervals": resampled.intervals(MODEL, resampled.whole[MODEL], items),
        "baselines": {name: score(everyone) for name, score in scorers.items()},
        "calibration": _calibration(outcome),
        "degraded": None,
    }
    if entry["promised"] and items >= LEAST_ITEMS:
        # Average precision rises with the positives' share, which can hide a worse ranking.
        causes = [_fall(entry, realized, x) for x in dict.fromkeys((entry["metric"], "roc_auc"))]
        if causes := [*filter(None, [*causes, _miscalibration(outcome, realized["calibration"])])]:
            when = f"{entry['model']} fell short in its predictions of {entry['time']}"
            realized["degraded"] = f"{when}: {'; '.join(map(str, causes))}."
    return realized


def score_ledger(ledger: Ledger, truth: Truth, newest: int) -> tuple[list[str], list[Entry]]:
    """Score what `truth` can. Return those entries' keys, and the entries that begin a degraded spell.

    `newest` is the number of the model's newest version.
    """
    scored, alarms, was_degraded, others = list[str](), list[Entry](), False, 0
    with ledger.changing():
        for entry in ledger.entries():
            if entry["is_open"] and entry["question"] != truth.question:
                others += 1
            elif entry["is_open"] and (
                outcome := truth.outcome(entry, partial(ledger.arrays, entry))
            ):
                before, realized = entry.get("realized"), _realized(entry, outcome)
                if before and "alarm_after" in before:
                    realized["alarm_after"] = before["alarm_after"]
                elif realized["degraded"] and not (was_degraded or (before and before["degraded"])):
                    realized["alarm_after"] = newest
                    alarms.append(entry)
                entry["realized"], entry["is_open"] = realized, not outcome.is_final
                scored.append(entry["key"])
                ledger.save(entry)
            if entry["promised"] and "realized" in entry:
                was_degraded = bool(entry["realized"]["degraded"])
    if others:
        note(
            f"{others:,} sets of predictions answer another question, so this data cannot score them."
        )
    return scored, alarms
