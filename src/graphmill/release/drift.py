"""How a version's data differs from that of the version before it, for the report."""

from graphmill.prediction.family import trained_model
from graphmill.release.data_changes import counts_of, labels_by_class
from graphmill.store.artifacts import Facts
from graphmill.store.durable import read_json
from graphmill.store.registry import newest_first, reference
from graphmill.store.store import Store
from graphmill.store.version_facts import Drift, Version

PROFILE = "profile.json"
SHOWN = 5
LEAST_SHARE, LEAST_SHIFT = 0.01, 0.1
"""A share is listed if it moved by this much, and a column's mean if by this much of its spread."""


def _row(name: str, before: float, now: float, change: str) -> Facts:
    return {"what": name, "before": before, "now": now, "change": change}


def _largest(changes: dict[str, float], count: int, least: float) -> list[str]:
    ranked = sorted(changes, key=lambda name: -abs(changes[name]))
    return [name for name in ranked[:count] if abs(changes[name]) >= least]


def _shares(title: str, before: dict[str, float], now: dict[str, float]) -> list[Facts]:
    shares = {name: (before.get(name, 0.0), now.get(name, 0.0)) for name in sorted(before | now)}
    moves = {name: new - old for name, (old, new) in shares.items()}
    return [
        _row(title.format(name), *shares[name], f"{100 * moves[name]:+.1f} points")
        for name in _largest(moves, SHOWN, LEAST_SHARE)
    ]


def _class_shares(version: Version) -> dict[str, float]:
    counts = labels_by_class(version)
    return {name: count / counts.total() for name, count in counts.items() if count}


def _means(earlier: Version, version: Version) -> list[Facts]:
    before, now = (read_json(each / PROFILE) or {} for each in (earlier, version))
    means = {name: (before[name][0], now[name][0]) for name in now if name in before}
    spreads = {name: before[name][1] or now[name][1] for name in means}
    moves = {name: new - old for name, (old, new) in means.items()}
    shifts = {name: move / spreads[name] for name, move in moves.items() if spreads[name]}
    return [
        _row(f"the mean of {name}", *means[name], f"{shifts[name]:+.2g} standard deviations")
        for name in _largest(shifts, 2 * SHOWN, LEAST_SHIFT)
    ]


def drift_of(store: Store, version: Version) -> Drift | None:
    """Return the changes since the previous version, or None if this is the first."""
    name, number = version.facts["name"], version.facts["version"]
    older = (each for each in newest_first(store, name) if each.facts["version"] < number)
    if not (earlier := next(older, None)):
        return None
    before, now = counts_of(earlier), counts_of(version)
    rows = [
        _row(key, before[key], count, f"{count / before[key] - 1:+.1%}" if before[key] else "new")
        for key, count in now.items()
        if before.get(key, count) != count
    ]
    shares = _class_shares(earlier), _class_shares(version)
    if all(shares):
        rows += _shares("the share of class {}", *shares)
    empty_before, empty_now = (trained_model(each).empty_shares for each in (earlier, version))
    if empty_before is not None and empty_now is not None:
        rows += _shares("the share of empty cells in {}", empty_before, empty_now)
    return {"since": reference(earlier), "changes": rows + _means(earlier, version)}
