"""How today's data differs from the last sound night's by more than a night can explain.

Versions are compared on today's data, so a comparison cannot notice that this data is itself broken.
"""

import math
import unicodedata
from collections import Counter

from graphmill.objectives.objective import class_scored
from graphmill.prediction.family import trained_model
from graphmill.release.extent import SHRINKING, Extent, changes_in_extent, counts_in, is_plausible
from graphmill.store.registry import reference
from graphmill.store.version_facts import Version

LOST_SHARE, MOVED_SHARE = 0.1, 0.5
"""Classes with under LOST_SHARE of the labels may vanish, and MOVED_SHARE may move between classes."""
FEWEST_CELLS = 20
SHOWN = 3


def counts_of(version: Version) -> dict[str, int]:
    return counts_in(version.facts["dataset"]) | trained_model(version).label_counts


def _labels(sound: Version, version: Version) -> list[str]:
    before = trained_model(sound).label_counts
    return [
        f"the {name} went from {before[name]:,} to {count:,}"
        for name, count in trained_model(version).label_counts.items()
        if not is_plausible(before.get(name, count), count)
    ]


def labels_by_class(version: Version) -> Counter[str]:
    counts = Counter[str]()
    for row in version.facts["breakdown"]:
        if "class" in row:
            counts[unicodedata.normalize("NFC", str(row["class"]))] += row["nodes"]
    return counts


def _some(names: list[str]) -> str:
    more = f" and {len(names) - SHOWN:,} more" if len(names) > SHOWN else ""
    return ", ".join(map(repr, names[:SHOWN])) + more


def _classes(sound: Version, version: Version) -> list[str]:
    before, now = labels_by_class(sound), labels_by_class(version)
    if not (before.total() and now.total()):
        return []
    lost = [name for name, _ in before.most_common() if name not in now]
    if (share := sum(before[name] for name in lost) / before.total()) >= LOST_SHARE:
        return [f"no node is labelled {_some(lost)} any more, as {share:.0%} were"]
    classes = {*before, *now}
    shifts = {name: now[name] / now.total() - before[name] / before.total() for name in classes}
    enough = min(before.total(), now.total()) >= 10 * len(shifts)  # or else the shares are noise
    if enough and sum(map(abs, shifts.values())) / 2 > MOVED_SHARE:
        name = max(sorted(shifts), key=shifts.__getitem__)
        shares = before[name] / before.total(), now[name] / now.total()
        return [f"the class {name!r} went from {shares[0]:.0%} to {shares[1]:.0%} of the labels"]
    return []


def _columns(sound: Version, now: dict[str, float]) -> list[str]:
    """Report emptied columns. If the earlier shares of empty cells are unknown, only all empty counts."""
    model, emptied = trained_model(sound), []
    before = model.empty_shares
    for name, cells in (each for each in model.column_cells.items() if each[0] in now):
        filled = 1 - (before or {}).get(name, 0)
        halved = before is not None and SHRINKING * (1 - now[name]) < filled
        if (halved or now[name] == 1) and filled * cells >= FEWEST_CELLS:
            emptied.append(name)
    if not emptied:
        return []
    share = min(now[name] for name in emptied)
    portion = "all" if share == 1 else f"at least {share:.0%}"
    return [f"{portion} of the cells of {_some(emptied)} are empty"]


def changes_as_read(sound: Version, now: Extent) -> list[str]:
    """Return the changes that show as soon as the data is read."""
    return changes_in_extent(sound, now) + _columns(sound, now.empty)


def changes_in_labels(sound: Version, version: Version) -> list[str]:
    return _labels(sound, version) + _classes(sound, version)


def collapse(
    current: Version, version: Version, score: float, items: int, floor: float, error_noise: float
) -> list[str]:
    """Say so if the current version has lost over half of its lead on `floor`, and not by sampling noise."""
    today = trained_model(version)
    recorded = trained_model(current).recorded_score(today)
    if recorded is None or recorded <= floor:
        return []
    as_share = math.sqrt(max(recorded * (1 - recorded), 0.01) / max(1, items))
    noise = 3 * max(as_share, error_noise * (1 - score))
    if not recorded - score > max(noise, (recorded - floor) / 2):
        return []
    fall = f"scores {score:.4f} on it, and scored {recorded:.4f} on its own data"
    return [f"{reference(current)} {fall}{class_scored(today.metric, today.positive_label)}"]
