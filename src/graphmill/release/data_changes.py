"""How today's data differs from the current version's by more than a night can explain.

Versions are compared on today's data, so a comparison cannot notice that this data is itself broken.
"""

import math
import unicodedata
from collections import Counter
from dataclasses import replace

from graphmill.model_facts import as_relational, is_node_model, judged_by, predicts_labels
from graphmill.objectives.objective import Objective, class_scored
from graphmill.store.registry import reference
from graphmill.store.version_facts import Version

SHRINKING, GROWTH = 2, 10
"""A count may fall to a half, or grow tenfold."""
LOST_SHARE, MOVED_SHARE = 0.1, 0.5
"""Classes with under LOST_SHARE of the labels may vanish, and MOVED_SHARE may move between classes."""
FEWEST_CELLS = 20
SHOWN = 3


def counts_of(version: Version) -> dict[str, int]:
    sizes = version.facts["dataset"]
    names = "nodes", "edges", "entities", "triples", "users", "items", "pairs"
    found: dict[str, int] = {name: sizes[name] for name in names if name in sizes}  # type: ignore[literal-required]
    if predicts_labels(version):
        labelled = "labelled nodes" if "nodes" in sizes else "examples"
        found[labelled] = sizes["train"] + sizes["valid"] + sizes["test"]
    found |= {f"rows of {name}": count for name, count in sizes.get("tables", {}).items()}
    found |= {f"links in {name}": count for name, count in sizes.get("links", {}).items()}
    return found | ({"relations": sizes["relations"]} if "relations" in sizes else {})


def _sizes(current: Version, version: Version) -> list[str]:
    before, now = counts_of(current), counts_of(version)
    return [
        f"the {name} went from {before[name]:,} to {count:,}"
        for name, count in now.items()
        if name in before
        and not before[name] <= SHRINKING * count <= SHRINKING * GROWTH * before[name]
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


def _classes(current: Version, version: Version) -> list[str]:
    before, now = labels_by_class(current), labels_by_class(version)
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


def _columns(current: Version, version: Version) -> list[str]:
    """Report emptied columns. Format 1 did not record empty cells, so there only all empty counts."""
    if not (predicts_labels(current) and predicts_labels(version)):
        return []
    before, now = current.facts.get("empty"), version.facts.get("empty", {})
    emptied = []
    for name, cells in (each for each in _cells(current).items() if each[0] in now):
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


def changes_in_data(current: Version, version: Version) -> list[str]:
    return [each for check in (_sizes, _classes, _columns) for each in check(current, version)]


def _recorded_score(current: Version, version: Version) -> float | None:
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
    if (recorded := _recorded_score(current, version)) is None or recorded <= floor:
        return []
    noise = 3 * math.sqrt(max(recorded * (1 - recorded), 0.01) / max(1, items))
    fall = (
        f"{reference(current)} scores {score:.4f} on it, and scored {recorded:.4f} on its own data"
    )
    fall += class_scored(*judged_by(version))
    return [fall] * (recorded - score > max(noise, (recorded - floor) / 2))
