"""Checks the last days of a database's tables, and whether their inactive rows were deleted."""

import numpy as np

from graphmill.graph.snapshot import ALWAYS, DAY, Snapshot
from graphmill.ingest.database.checking.samples import RecordSample, events_of
from graphmill.ingest.database.schema import TableSchema, late_columns
from graphmill.ingest.soundness import CheckedCells, fills_in_later, find_faults, log_sizes
from graphmill.ingest.times.timeline import Timeline

PURGE_ROWS = 4000
FEWEST_SIZES = 30
UNIT_SHIFTS = np.log(1 / 50), np.log(8)


def faults_in(
    name: str, schema: TableSchema, rows: RecordSample, timeline: Timeline, end: int, steps: bool
) -> tuple[list[str], dict[str, str]]:
    """Return what looks broken in a table's last days, and the columns that only fill in slowly."""
    late = late_columns(schema)
    numbers = rows.numbers()
    empty = {column: np.isnan(cells) for column, cells in numbers.items() if column not in late}
    empty |= {column: ids == 0 for column, ids in rows.categories().items() if column not in late}
    unlinked = {link: targets < 0 for link, targets in rows.links().items() if link not in late}
    cells = CheckedCells(rows.times, empty, unlinked, numbers, rows.copies() if unlinked else None)
    faults, slow = list[str](), dict[str, str]()
    for fault in find_faults(name, timeline, end, steps, cells):
        if fault["column"] in late:
            # A counter is small in new rows. A leap is a change of unit, which can pass for hindsight.
            is_guessed = fault["column"] in schema.get("late_reasons", ())
            is_leap = not (fault["gradual"] or UNIT_SHIFTS[0] < fault["shift"] < UNIT_SHIFTS[1])
            faults += [fault["text"]] if is_guessed and is_leap else []
        elif fills_in_later(fault):
            slow[fault["column"]] = fault["text"]
        else:
            faults.append(fault["text"])
    return faults, slow


def recent_scales(table: str, rows: RecordSample) -> dict[str, float]:
    """Return the mean logarithm of the size of each column of numbers, in the newer half of the rows."""
    newer, scales = rows.times >= np.quantile(rows.times, 0.5, method="lower"), {}
    for column, values in rows.numbers().items():
        sizes = log_sizes(values[newer])[1]
        if len(sizes) >= FEWEST_SIZES:
            scales[f"{table}.{column}"] = round(float(sizes.mean()), 3)
    return scales


def purge_in(
    snapshot: Snapshot, events: str, link: str, rows: RecordSample, start: int
) -> str | None:
    """Say so if the rows that a link leads to seem to be deleted once they have been quiet for a while.

    Then the rows that are left were all active lately, and the past looks as if nobody ever left.
    The sign is a sharp edge: many are nearly as quiet as the quietest, though longer gaps were common.
    """
    rows = rows.thinned(PURGE_ROWS)
    found = events_of(snapshot, events, link, rows.rows, longest=2)
    starts, stops = found.ranges(rows.rows)
    latest = np.where(stops > starts, np.append(found.times, 0)[stops - 1], rows.times)
    silences = snapshot.end - latest[latest != ALWAYS]
    longest = silences.max() if len(silences) else 0
    if not len(silences) or 3 * longest > snapshot.end - start:
        return None
    near, before = ((silences > share * longest).sum() for share in (0.8, 0.6))
    if near < 8 or near < 0.55 * (before - near):
        return None
    if 2 * near > len(silences):  # most have their events together, as on a billing day
        return None
    found = events_of(snapshot, events, link, rows.rows)
    assert found.weights is not None
    is_gap = (np.diff(found.owners) == 0) & (found.weights[1:] == 1)
    if (np.diff(found.times)[is_gap] > 1.1 * longest).sum() < near / 2:
        return None
    target = snapshot.tables[events]["links"][link]
    return (
        f"no row of {target} has been without {events} for more than {longest / DAY:.0f} days, though "
        f"that used to be common, so those that left seem to have been deleted"
    )
