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


def _shares(title: str, before: dict[str, float], now: dict[str, float]) -> list[Facts]:
    moves = {x: now.get(x, 0.0) - before.get(x, 0.0) for x in sorted(before | now)}
    return [
        _row(title.format(x), before.get(x, 0.0), now.get(x, 0.0), f"{100 * moves[x]:+.1f} points")
        for x in sorted(moves, key=lambda name: -abs(moves[name]))[:SHOWN]
        if abs(moves[x]) >= LEAST_SHARE
    ]


def _class_shares(version: Version) -> dict[str, float]:
    counts = labels_by_class(version)
    return {name: count / counts.total() for name, count in counts.items() if count}


def _means(earlier: Version, version: Version) -> list[Facts]:
    before, now = (read_json(each / PROFILE) or {} for each in (earlier, version))
    shifts = {
        x: (now[x][0] - before[x][0]) / spread
        for x in now
        if x in before and (spread := before[x][1] or now[x][1])
    }
    return [
        _row(f"the mean of {x}", before[x][0], now[x][0], f"{shifts[x]:+.2g} standard deviations")
        for x in sorted(shifts, key=lambda name: -abs(shifts[name]))[: 2 * SHOWN]
        if abs(shifts[x]) >= LEAST_SHIFT
    ]


def drift_of(store: Store, version: Version) -> Drift | None:
    """Return the changes since the previous version, or None if this is the first."""
    name, number = version.facts["name"], version.facts["version"]
    earlier = next((x for x in newest_first(store, name) if x.facts["version"] < number), None)
    if not earlier:
        return None
    before, now = counts_of(earlier), counts_of(version)
    rows = [
        _row(x, before[x], y, f"{y / before[x] - 1:+.1%}" if before[x] else "new")
        for x, y in now.items()
        if before.get(x, y) != y
    ]
    shares = _class_shares(earlier), _class_shares(version)
    if all(shares):
        rows += _shares("the share of class {}", *shares)
    empty_before, empty_now = (trained_model(each).empty_shares for each in (earlier, version))
    if empty_before is not None and empty_now is not None:
        rows += _shares("the share of empty cells in {}", empty_before, empty_now)
    return {"since": reference(earlier), "changes": rows + _means(earlier, version)}
