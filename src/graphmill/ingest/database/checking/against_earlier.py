"""Compares the facts of today's export with those of the export that a version was trained on."""

import math

from graphmill.ingest.database.facts import SnapshotFacts
from graphmill.ingest.database.schema import late_columns

SCALE_FACTOR = 8
"""A column whose usual value is this many times as large, or as small, is in another unit."""


def changes_of_scale(then: SnapshotFacts, now: SnapshotFacts, version: str) -> list[str]:
    """Say which columns of numbers seem to be in another unit than they were in training."""
    before = then["health"]["scales"] if "health" in then else {}
    schema = then["schema"]
    late = {f"{table}.{column}" for table in schema for column in late_columns(schema[table])}
    return [
        f"the values of {name} are {math.exp(scale - before[name]):.3g} times as large as those that "
        f"{version} was trained on"
        for name, scale in now["health"]["scales"].items()
        if name not in late and abs(scale - before.get(name, scale)) > math.log(SCALE_FACTOR)
    ]


def newly_ended(then: SnapshotFacts, now: SnapshotFacts) -> list[str]:
    """Say which tables have stopped that still went on when the version was trained."""
    if "health" not in then:
        return []
    before = then["health"]["ended"]
    return [text for name, text in now["health"]["ended"].items() if name not in before]
