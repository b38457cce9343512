"""Finds a node table's columns that were filled in later or give the label away, and checks last days.

A node's features are the same for every example, so a column that was not known at first cannot be
hidden for a while, as it is in a database. The caller leaves it out. Nothing is written here.
"""

from dataclasses import replace

import numpy as np

from graphmill.graph.resolution import end_of, known_from
from graphmill.graph.snapshot import ALWAYS, DAY, NEVER, TimeSpan
from graphmill.ingest.columns.stray_words import FEW_NUMBERS
from graphmill.ingest.hindsight.columns import find_late_columns
from graphmill.ingest.hindsight.dates import FEWEST, is_late
from graphmill.ingest.hindsight.sample import Activity, TableSample
from graphmill.ingest.nodes.edge_history import EdgeHistory
from graphmill.ingest.nodes.row_sample import UNMARKED, HashedSample
from graphmill.ingest.soundness import CheckedCells, Fault, find_faults, lacking_in_newest
from graphmill.ingest.times.parsing import SECONDS_FROM
from graphmill.ingest.times.timeline import Timeline, are_strays
from graphmill.objectives.giveaway import LeakDetector
from graphmill.objectives.label_files import Labels
from graphmill.objectives.tags import Tags
from graphmill.runtime.arrays import Array, NodeIds

WATCHED_NODES = 6000
"""The edges of this many nodes are kept for the test of hindsight."""
CHANGED_SHARE = 0.002
"""Up to this share of the cells may change from one night to the next, as slips are mended."""


def watched(sample: HashedSample) -> HashedSample:
    """Return the part of the sample whose edges are kept for the test of hindsight."""
    return sample.take(slice(min(sample.even, WATCHED_NODES)))


def _is_planned(times: Array, dates: Array, end: int) -> bool:
    """Return whether dates are set ahead, as a due date is: the newest rows have theirs already."""
    order = np.argsort(times)
    order = order[(times[order] != ALWAYS) & (times[order] < end)]
    lags = np.where(dates[order] == NEVER, np.nan, dates[order].astype(float) - times[order])
    older, newest = np.split(lags, [max(0, len(lags) - max(2 * FEWEST, len(lags) // 50))])
    filled = [each[~np.isnan(each)] for each in (older, newest)]
    if min(map(len, filled)) < FEWEST:
        return False
    if 2 * len(filled[1]) / len(newest) < len(filled[0]) / len(older):
        return False
    is_ahead = ((dates != NEVER) & (dates > end + DAY)).sum() >= FEWEST
    return bool(is_ahead and 2 * np.median(filled[1]) >= np.median(filled[0]))


def late_in(sample: TableSample) -> dict[str, str]:
    """Return the columns that a row did not have at its own time, each with the reason."""
    found, times = find_late_columns(sample), np.where(sample.times == ALWAYS, NEVER, sample.times)
    dates = {
        name: "it comes after its row's time"
        for name, cells in sample.dates.items()
        if is_late(times, cells, sample.end) and not _is_planned(times, cells, sample.end)
    }
    others = {
        name: f"it is filled in together with {date}"
        for name, date in found.known_after.items()
        if date in dates
    }
    return dates | others | found.overwritten


def with_dates_as_such(sample: HashedSample, end: int, steps: bool) -> HashedSample:
    """Take seconds or milliseconds since 1970 for dates. Beside steps, dates are only numbers."""
    kinds, values = dict(sample.kinds), sample.values.copy()
    for name, column in zip(sample.kinds, values.T, strict=True):
        filled = column[~np.isnan(column)]
        if kinds[name] == "date" and steps:
            kinds[name] = "number"
        elif kinds[name] == "number" and not steps and len(filled) and filled.min() >= SECONDS_FROM:
            for factor in (1, 1000):
                if 0.5 < np.median(filled) * factor / max(1, end) < 1.05:
                    kinds[name] = "date"
                    column *= factor / DAY
    return replace(sample, kinds=kinds, values=values)


def late_by_hindsight(
    sample: HashedSample, span: TimeSpan | None, edges: EdgeHistory | None, steps: bool
) -> dict[str, str]:
    """Test the columns against the nodes' times, which have this `span`, and against their edges'."""
    ends = [end_of(one) for one in (span, edges and edges.span) if one and one["first"] != NEVER]
    if not (ends and sample.kinds.keys() - sample.trusted):
        return {}
    sample = with_dates_as_such(watched(sample), max(ends), steps)
    times = np.full(len(sample.rows), ALWAYS)
    if span:
        dated = (sample.times != NEVER) & ~are_strays(sample.times, span)
        times[dated] = known_from(sample.times[dated], span["resolution"]) - 1
    activities = [Activity("its later edges", sample.rows, edges.events())] if edges else []
    return late_in(sample.for_hindsight(times, max(ends), activities))


def _by_size(values: Array, codes: int) -> Array:
    """Join neighboring values, unless they are as few as `codes`. A model sees only a number's size."""
    distinct, places = np.unique(values, return_inverse=True)
    return values if len(distinct) <= codes else np.where(np.isnan(values), np.nan, places // 3)


def giveaways(sample: HashedSample, nodes: NodeIds, labels: Labels, task: str) -> dict[str, str]:
    """Return the columns that each nearly give the `labels` of some `nodes`."""
    _, rows, places = np.intersect1d(sample.rows, nodes, assume_unique=True, return_indices=True)
    columns = sample.take(rows).tested("number", "date", "category")
    if not (columns and len(places)):
        return {}
    test = LeakDetector(labels[places], task == "regression")
    classes = 0 if isinstance(labels, Tags) else len(np.unique(labels))
    codes = max(FEW_NUMBERS, 2 * classes)
    for name in sample.tested("number", "date"):
        columns[name] = _by_size(columns[name], codes)
    found = [name for name, values in columns.items() if test.is_given_by(values[test.places])]
    return dict.fromkeys(found, "it alone nearly gives the label")


def faults_in(
    name: str, sample: HashedSample, timeline: Timeline, end: int, steps: bool, of_edges: bool
) -> list[Fault]:
    """Check a table's last days. A stray time lies outside them."""
    even = sample.take(slice(sample.even))
    columns, kinds = even.columns, even.kinds
    cells = CheckedCells(
        np.where(are_strays(even.times, timeline.span()), NEVER, even.times),
        empty={column: np.isnan(values) for column, values in columns.items()},
        unlinked={"(ends)": even.marks != UNMARKED} if of_edges else {},
        numbers={column: values for column, values in columns.items() if kinds[column] == "number"},
    )
    return find_faults(name, timeline.without_strays(), end, steps, cells)


def lacking_values(sample: HashedSample, timeline: Timeline) -> list[str]:
    """List the columns with a common value, such as "refunded" or not zero, that the newest nodes lack."""
    even, span = sample.take(slice(sample.even)), timeline.span()
    times = np.where(are_strays(even.times, span), NEVER, even.times)
    codes = even.for_hindsight(times, end_of(span), []).categories
    numbers = even.tested("number")
    return lacking_in_newest(timeline.without_strays(), end_of(span), times, codes, numbers)


def overwritten_between(earlier: HashedSample, later: HashedSample) -> list[str]:
    """Return the columns in which two exports differ for the same nodes with the same times."""
    _, old, new = np.intersect1d(earlier.hashes, later.hashes, return_indices=True)
    same = (earlier.times[old] == later.times[new]) & (later.times[new] != NEVER)
    before, now = earlier.take(old[same]).columns, later.take(new[same])
    counts = {}
    for name, values in now.tested("number", "date", "category").items():
        if earlier.kinds.get(name) == now.kinds[name]:
            tolerance = 1e-5 if now.kinds[name] == "number" else 0
            # A cell that is emptied, or a column in another unit, is a broken export, and proves nothing.
            changed = ~np.isnan(values) & ~np.isclose(values, before[name], tolerance, 0)
            with np.errstate(divide="ignore", invalid="ignore"):
                ratios = values[changed] / before[name][changed]
            is_rescaled = 2 * len(ratios) > len(values) and np.allclose(ratios, ratios[0], 1e-3)
            counts[name] = 0 if is_rescaled and tolerance else int(changed.sum())
    if len(counts) > 1 and min(counts.values()) > len(now.rows) / 3:
        return []  # the ids stand for other things now
    least = max(FEWEST, CHANGED_SHARE * len(now.rows))
    return [name for name, count in counts.items() if count >= least]
