"""Finds the columns of the table of users, items or nodes that hold their value as of the export.

Such a column, as `total_ratings` or `last_seen`, sums up the very pairs that are to be predicted.
"""

from dataclasses import replace

import numpy as np

from graphmill.graph.pair_facts import (
    EVERYTHING,
    FOLDS,
    PART,
    REVERSE,
    SIDES,
    TEST,
    VALID,
    Pairs,
    is_dated,
)
from graphmill.graph.pair_lists import PairEntries, PairLists
from graphmill.graph.snapshot import ALWAYS, DAY, Snapshot
from graphmill.ingest.database.checking import samples
from graphmill.ingest.hindsight.fitting import ranks_of
from graphmill.ingest.hindsight.sample import Activity, SortedEvents
from graphmill.ingest.nodes.late_columns import WATCHED_NODES, late_in, watched, with_dates_as_such
from graphmill.ingest.nodes.row_sample import HashedSample
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.kernels.jit import no_alloc_kernel

MOST_EVENTS = 1 << 20
FEWEST_ROWS = 20
CLOSE, CLOSER = 0.05, 3
"""A column sums up the pairs if its ranks differ from a summary's by less than CLOSE, and CLOSER times
less than from those of any summary without the latest pairs."""


@no_alloc_kernel
def _thin(owners: NodeIds, strides: Array, seen: Array, kept: Array) -> None:
    """Set `kept` for every strides[owner]-th event of each owner. `seen` counts events across calls."""
    for i in range(len(owners)):
        if owners[i] >= 0:
            kept[i] = seen[owners[i]] % strides[owners[i]] == 0
            seen[owners[i]] += 1


def _events(pairs: Pairs, places: NodeIds, count: int, end: int) -> SortedEvents:
    """Return the pairs that have a watched node at one `end`. `places` has each node's place, or -1.

    Without times, each part stands for a day.
    """
    lists, counts = PairLists(pairs.path, pairs.facts), np.zeros(count, np.int64)

    def owners_in(sources: NodeIds, block: PairEntries) -> NodeIds:
        owners = places[block.targets] if end else np.repeat(places[sources], block.lengths)
        return np.where(block.tags & REVERSE, -1, owners)

    for sources, block in lists.blocks(EVERYTHING):
        counts += np.bincount(owners_in(sources, block) + 1, minlength=count + 1)[1:]
    most = MOST_EVENTS if counts.sum() <= MOST_EVENTS else MOST_EVENTS // count
    strides, seen, found = (-(-counts // most)).clip(1), np.zeros(count, np.int64), []
    for sources, block in lists.blocks(EVERYTHING):
        owners, kept = owners_in(sources, block), np.zeros(len(block.tags), bool)
        _thin(owners, strides, seen, kept)
        timed, weighted = is_dated(pairs.facts), pairs.facts["weighted"]
        times = block.times[kept] if timed else (block.tags[kept] & PART) * np.int64(DAY)
        weights = block.weights[kept, None] if weighted else np.empty((len(times), 0))
        found.append((owners[kept], times, weights.astype(float)))
    events = SortedEvents.of(*map(np.concatenate, zip(*found, strict=True)))
    return replace(events, weights=strides[events.owners].astype(float))


def _misses(values: Array, summaries: Array) -> float:
    """Return how far a column's ranks are from those of the summary that is most like it, from 0 to 1."""
    ranks, others = ranks_of(values), np.array([ranks_of(each) for each in summaries.T])
    sizes = np.linalg.norm(others, axis=1) * np.linalg.norm(ranks)
    return float(1 - (np.abs(others @ ranks) / sizes.clip(1e-9)).max())


def _activity(pairs: Pairs, side: str, watched_rows: Array) -> Activity:
    """Return the pairs of some rows of a side's table."""
    rows, count = np.load(pairs / f"{side}-rows.npy"), len(watched_rows)
    places = np.full(len(rows), -1, np.int32)
    _, nodes, positions = np.intersect1d(rows, watched_rows, return_indices=True)
    places[nodes] = positions
    ends = [0, 1] if pairs.facts["shared"] else [SIDES.index(side)]
    events = [_events(pairs, places, count, end) for end in ends]
    return Activity("its later pairs", np.arange(count), events)


def _summing_up(pairs: Pairs, activity: Activity, columns: dict[str, Array]) -> dict[str, str]:
    """Return the columns that follow a count, a mean or a last time, and only with the latest pairs."""
    shape = pairs.facts
    stops = shape["ends"] if is_dated(shape) else [(part + 1) * DAY for part in range(TEST + 1)]
    if stops[FOLDS - 2] == ALWAYS:
        return {}
    by_cutoff = [
        [each.summaries(activity.owners, stops[part], shape["span"]) for each in activity.events]
        for part in (FOLDS - 2, VALID, TEST)
    ]
    is_active = sum(each[:, 0] for each in by_cutoff[0]) > 0
    # A node's degree counts its pairs at both ends.
    earlier, *later = (np.hstack([*ends, sum(end[:, :1] for end in ends)]) for ends in by_cutoff)
    found = {}
    for name, values in columns.items():
        rows = is_active & np.isfinite(values)
        if rows.sum() >= FEWEST_ROWS:
            miss = min(_misses(values[rows], each[rows]) for each in later)
            if miss < min(CLOSE, _misses(values[rows], earlier[rows]) / CLOSER - 1e-6):
                found[name] = "it sums up the pairs, with those that are to be predicted"
    return found


def late_in_file(pairs: Pairs, side: str, cells: HashedSample) -> dict[str, str]:
    """Return the columns of a side's table that know of later or held-out pairs, each with the reason."""
    shape, cells = pairs.facts, watched(cells)
    activity = _activity(pairs, side, cells.rows)
    found = _summing_up(pairs, activity, cells.tested("number", "date"))
    if not is_dated(shape):
        return found
    cells = with_dates_as_such(cells, shape["ends"][TEST], shape["steps"])
    times = np.full(len(cells.rows), ALWAYS)
    return late_in(cells.for_hindsight(times, shape["ends"][TEST], [activity])) | found


def late_in_table(pairs: Pairs, side: str, snapshot: Snapshot, table: str) -> dict[str, str]:
    """Return the columns of a database's table that sum up later pairs. Its own checks find the others."""
    cells = samples.RecordSample(snapshot, table).thinned(WATCHED_NODES)
    numbers = cells.numbers()
    return _summing_up(pairs, _activity(pairs, side, cells.rows), numbers) if numbers else {}
