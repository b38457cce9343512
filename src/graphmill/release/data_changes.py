"""How today's data differs from the last sound night's by more than a night can explain.

Versions are compared on today's data, so a comparison cannot notice that this data is itself broken.
"""

import math
import unicodedata
from collections import Counter
from dataclasses import replace

from graphmill.model_facts import as_relational, is_node_model, judged_by, predicts_labels
from graphmill.objectives.objective import Objective, class_scored
from graphmill.release.extent import SHRINKING, Extent, changes_in_extent, counts_in, is_plausible
from graphmill.store.registry import reference
from graphmill.store.version_facts import Version

LOST_SHARE, MOVED_SHARE = 0.1, 0.5
"""Classes with under LOST_SHARE of the labels may vanish, and MOVED_SHARE may move between classes."""
FEWEST_CELLS = 20
SHOWN = 3


def _label_counts(version: Version) -> dict[str, int]:
    if not predicts_labels(version):
        return {}
    sizes = version.facts["dataset"]
    name = "labelled nodes" if "nodes" in sizes else "examples"
    return {name: sizes["train"] + sizes["valid"] + sizes["test"]}


def counts_of(version: Version) -> dict[str, int]:
    return counts_in(version.facts["dataset"]) | _label_counts(version)


def _labels(sound: Version, version: Version) -> list[str]:
    before = _label_counts(sound)
    return [
        f"the {name} went from {before[name]:,} to {count:,}"
        for name, count in _label_counts(version).items()
        if not is_plausible(before.get(name, count), count)
    ]


def labels_by_class(version: Version) -> Counter[str]:
    counts = Counter[str]()
    for row in version.facts["breakdown"]:
        if "class" in row:
            counts[unicodedata.normalize("NFC", str(row["class"]))] += row["nodes"]
    return counts


def _some(names: list[str]) -> str:
    return ", ".join(map(repr, names[:SHOWN])) + f" and {len(names) - SHOWN:,} more" * (
        len(names) > SHOWN
    )


def _classes(sound: Version, version: Version) -> list[str]:
    before, now = labels_by_class(sound), labels_by_class(version)
    if not (before.total() and now.total()):
        return []
    lost = [name for name, _ in before.most_common() if name not in now]
    if (share := sum(before[name] for name in lost) / before.total()) >= LOST_SHARE:
        return [f"no node is labelled {_some(lost)} any more, as {share:.0%} were"]
    shifts = {
        name: now[name] / now.total() - before[name] / before.total() for name in {*before, *now}
    }
    enough = min(before.total(), now.total()) >= 10 * len(shifts)  # or else the shares are noise
    if enough and sum(map(abs, shifts.values())) / 2 > MOVED_SHARE:
        name = max(sorted(shifts), key=shifts.__getitem__)
        shares = before[name] / before.total(), now[name] / now.total()
        return [f"the class {name!r} went from {shares[0]:.0%} to {shares[1]:.0%} of the labels"]
    return []


def _cells(version: Version) -> dict[str, int]:
    """Return the number of cells in each column that a version reads."""
    sizes = version.facts["dataset"]
    if is_node_model(version):
        return {
            x: sizes["nodes"] for each in version.facts["read"]["encoders"] for x in each["columns"]
        }
    schema = as_relational(version).facts["database"]["schema"]
    return {f"{x}.{column}": sizes["tables"][x] for x in schema for column in schema[x]["kinds"]}


def _columns(sound: Version, now: dict[str, float]) -> list[str]:
    """Report emptied columns. Format 1 did not record empty cells, so there only all empty counts."""
    if not predicts_labels(sound):
        return []
    before, emptied = sound.facts.get("empty"), []
    for name, cells in (each for each in _cells(sound).items() if each[0] in now):
        filled = 1 - (before or {}).get(name, 0)
        halved = before is not None and SHRINKING * (1 - now[name]) < filled
        if (halved or now[name] == 1) and filled * cells >= FEWEST_CELLS:
            emptied.append(name)
    if not emptied:
        return []
    share = min(now[name] for name in emptied)
    return [
        f"{'all' if share == 1 else f'at least {share:.0%}'} of the cells of {_some(emptied)} are empty"
    ]


def changes_as_read(sound: Version, now: Extent) -> list[str]:
    """Return the changes that show as soon as the data is read."""
    return changes_in_extent(sound, now) + _columns(sound, now.empty)


def changes_in_labels(sound: Version, version: Version) -> list[str]:
    return _labels(sound, version) + _classes(sound, version)


def recorded_score(current: Version, version: Version) -> float | None:
    """Return what the current version scored on its own validation data, by today's metric."""
    from graphmill.objectives.task import task_of

    metrics, metric = current.facts["metrics"]["valid"], judged_by(version)[0]
    if not (predicts_labels(current) and predicts_labels(version)):
        return metrics.get(metric)
    then, now = (Objective(**each.facts["objective"]) for each in (current, version))
    if (
        metric == "average_precision"
        and then.positive != now.positive
        and now.positive_label is not None
    ):
        return None
    return task_of(replace(then, metric=metric)).score(metrics)


def collapse(
    current: Version, version: Version, score: float, items: int, floor: float
) -> list[str]:
    """Say so if the current version has lost over half of its lead on `floor`, and not by sampling noise."""
    if (recorded := recorded_score(current, version)) is None or recorded <= floor:
        return []
    noise = 3 * math.sqrt(max(recorded * (1 - recorded), 0.01) / max(1, items))
    fall = (
        f"{reference(current)} scores {score:.4f} on it, and scored {recorded:.4f} on its own data"
    )
    fall += class_scored(*judged_by(version))
    return [fall] * (recorded - score > max(noise, (recorded - floor) / 2))
