"""How much data a night has and how far it reaches. Both are known as soon as the data is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from graphmill.graph.snapshot import DAY
from graphmill.prediction.choice import checksums_of
from graphmill.prediction.family import trained_model
from graphmill.store.keys import key_of
from graphmill.store.registry import reference
from graphmill.store.version_facts import DataCounts, Version

SHRINKING, GROWTH = 2, 10
"""A count may fall to a half, or grow tenfold."""
LOST_HISTORY, FEWEST_LOST = 0.2, 20
"""Rows with times may lose this share of their number, as a rolling window does, or this many."""
SLACK = DAY // 2
"""The data's end may move back this far, as it does when the last row is cancelled."""
_OF_LABELS = "features", "classes", "train", "valid", "test"
"""These counts follow from the settings and the labels, and say nothing of how much was read."""
_SELECTING = "time_column", "weight_column", "min_weight", "events", "limit"
"""These options decide which of the files' rows count, and when they are dated."""


def counts_in(sizes: DataCounts) -> dict[str, int]:
    """Return the counts of what was read, under the names that messages give them."""
    found = {x: y for x, y in sizes.items() if isinstance(y, int) and x not in _OF_LABELS}
    found |= {f"rows of {name}": count for name, count in sizes.get("tables", {}).items()}
    return found | {f"links in {name}": count for name, count in sizes.get("links", {}).items()}


def is_plausible(before: int, now: int) -> bool:
    return before <= SHRINKING * now <= SHRINKING * GROWTH * before


@dataclass(frozen=True)
class Extent:
    counts: dict[str, int]
    checksums: dict[str, str]
    options: Mapping[str, Any]
    """The files were read with these."""
    empty: dict[str, float]
    """This has the share of each column's cells that are empty."""
    timed: Sequence[str] = ()
    """These counts are of rows with times, which pile up."""
    end: int | None = None
    """Every row is dated before this, if the data records it."""
    steps: bool = False
    """Whether the times are numbered steps, and not dates."""


def changes_in_extent(sound: Version, now: Extent) -> list[str]:
    """Say how the data has changed by more than time explains since `sound` was trained on it."""
    counts, options = counts_in(sound.facts["dataset"]), sound.facts["given"]["read"]
    selects_alike = all(key_of(options.get(x)) == key_of(now.options.get(x)) for x in _SELECTING)
    is_history = selects_alike and checksums_of(sound) != now.checksums
    end, changes = trained_model(sound).data_end, []
    for name, count in now.counts.items():
        earlier = counts.get(name, count)
        is_cut = name in now.timed and earlier - count > max(LOST_HISTORY * earlier, FEWEST_LOST)
        if (is_history and is_cut) or not is_plausible(earlier, count):
            changes.append(f"the {name} went from {earlier:,} to {count:,}")
    if is_history and end and now.end and now.end < end - SLACK:
        from graphmill.ingest.times.parsing import shown_time

        ends, ended = (shown_time(time // 1000 * 1000, now.steps) for time in (now.end, end))
        changes.append(f"it ends at {ends}, and that of {reference(sound)} ended at {ended}")
    return changes
