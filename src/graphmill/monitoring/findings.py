"""Reads from a model's ledger what `monitor` and the model's page show: realized scores, and drift."""

from bisect import bisect_right
from typing import TypedDict

from graphmill.assessment.facts import ERRORS, title_of
from graphmill.prediction.answers import SCORES
from graphmill.report.section import shown
from graphmill.store.artifacts import Facts
from graphmill.store.ledger import Entry, Ledger

SHOWN, LEAST_DISTANCE = 8, 0.1


class LedgerDrift(TypedDict):
    since: str | float
    time: str | float
    scores: Facts
    inputs: list[Facts]
    """The inputs that moved most have a `name`, a `distance`, and their medians `before` and `now`."""


class Findings(TypedDict):
    realized: list[Facts]
    waiting: int
    """So many sets of predictions have yet to be scored."""
    drift: LedgerDrift | None
    degraded: str | None
    """If the newest realized score fell short of its promise, this says how."""


def _share_below(profile: list[float], value: float) -> float:
    """Return the share of a column that is empty or at most `value`."""
    empty, *quantiles = profile
    return empty + (1 - empty) * bisect_right(quantiles, value) / max(1, len(quantiles))


def _moved(name: str, before: list[float], now: list[float]) -> Facts:
    """Compare two profiles by the largest gap between their distributions (Kolmogorov and Smirnov's)."""
    points = (-float("inf"), *before[1:], *now[1:])
    distance = max(abs(_share_below(before, x) - _share_below(now, x)) for x in points)
    medians = [each[len(each) // 2] if each[1:] else None for each in (before, now)]
    return {"name": name, "distance": round(distance, 3), "before": medians[0], "now": medians[1]}


def _drift(entries: list[Entry]) -> LedgerDrift | None:
    """Compare the newest predictions with the last that came true as promised, or else with the first."""
    entries = [each for each in entries if each["promised"]]
    if len(entries := [x for x in entries if x["question"] == entries[-1]["question"]]) < 2:
        return None
    *earlier, newest = entries
    sound = [x for x in earlier if "realized" in x and not x["realized"]["degraded"]]
    first = sound[-1] if sound else earlier[0]
    both = (name for name in newest["profiles"] if name in first["profiles"])
    moves = {x: _moved(x, first["profiles"][x], newest["profiles"][x]) for x in both}
    scores, inputs = moves.pop(SCORES), sorted(moves.values(), key=lambda each: -each["distance"])
    inputs = [each for each in inputs[:SHOWN] if each["distance"] >= LEAST_DISTANCE]
    return {"since": first["time"], "time": newest["time"], "scores": scores, "inputs": inputs}


def findings_in(ledger: Ledger) -> Findings:
    entries, realized = ledger.entries(), list[Facts]()
    for entry in (each for each in entries if "realized" in each):
        about = {
            "key": entry["key"],
            "model": entry["model"],
            "time": entry["time"],
            "metric": entry["metric"],
        }
        promised = entry["promised"] and entry["promised"]["test"]
        found = {x: y for x, y in entry["realized"].items() if x != "alarm_after"}
        realized.append(about | found | {"promised": promised, "is_final": not entry["is_open"]})
    judged = [each for each in realized if each["promised"]]
    return {
        "realized": realized,
        "waiting": len(entries) - len(realized),
        "drift": _drift(entries),
        "degraded": judged[-1]["degraded"] if judged else None,
    }


def best_baseline(realized: Facts) -> tuple[str, float | None]:
    metric, sign = realized["metric"], -1 if realized["metric"] in ERRORS else 1
    scores = {x: y[metric] for x, y in realized["baselines"].items() if y[metric] is not None}
    name = max(scores, key=lambda each: sign * scores[each], default="")
    return title_of(name), scores.get(name)


def realized_row(realized: Facts) -> Facts:
    """Return the cells that stand for one set of predictions in a table."""
    metric, (baseline, score) = realized["metric"], best_baseline(realized)
    return {
        "from": realized["time"],
        "realized": realized["metrics"][metric],
        "promised": (realized["promised"] or {}).get(metric),
        "best baseline": "" if score is None else f"{score:.4g} ({baseline})",
        "metric": metric,
        "version": realized["model"],
        "examples": realized["examples"],
        "": "degraded" if realized["degraded"] else "" if realized["is_final"] else "so far",
    }


def realized_in_words(realized: Facts) -> str:
    row = realized_row(realized)
    scores = (
        f"{x} {shown(row[x])}" for x in ("realized", "promised", "best baseline") if shown(row[x])
    )
    return f"{row['version']} from {row['from']}, by {row['metric']}: {', '.join(scores)}"


def state_in_words(found: Findings) -> list[str]:
    """Say what the newest realized score was, and how much is still waiting."""
    lines = ["No predictions have been scored yet."]
    if found["realized"]:
        last = found["realized"][-1]
        means = "They averaged {predicted:.3g}, and what came true averaged {actual:.3g}."
        lines = [
            f"The newest scored predictions are those of {realized_in_words(last)}. "
            + means.format(**last["calibration"])
        ]
    waiting = f"Sets of predictions that wait for their labels: {found['waiting']:,}."
    return [*filter(None, [found["degraded"]]), *lines, *([waiting] if found["waiting"] else [])]


def drift_rows(drift: LedgerDrift) -> list[Facts]:
    return [
        {"": x["name"], "distance": x["distance"], "median before": x["before"], "now": x["now"]}
        for x in (drift["scores"], *drift["inputs"])
    ]
