"""Picks the times that split triples, and applies them. A timed record has its time in two more words."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphmill.graph.row_file import RowFile
from graphmill.graph.snapshot import ALWAYS, NEVER, TimeSpan, Unit
from graphmill.ingest.splits.splitter import TRAIN, UNUSED
from graphmill.ingest.times.cutoffs import Given, split_starts
from graphmill.ingest.times.timeline import FEW_ROWS, FEW_SHARE, Timeline
from graphmill.runtime.arrays import Array, NodeIds

SAMPLE = 1 << 20
"""The boundaries are chosen on this many triples at most."""
DATED_SHARE = 0.1
"""A relation of which fewer triples have a time states facts that always hold."""


@dataclass(frozen=True)
class TimeRule:
    unit: Unit | None
    given: Given
    is_requested: bool
    """Otherwise the column was only found, and triples are held out at random if it cannot split them."""


@dataclass(frozen=True)
class Boundaries:
    valid: int
    test: int
    """Each split begins at its time, which is NEVER if it takes no triple."""
    span: TimeSpan
    doubtful: Array
    """This is a mask of the relations whose triples are left out if they have no time."""


def with_times(records: NodeIds, times: Array | None) -> NodeIds:
    """Return timed records. One without a time has ALWAYS, so that it comes first among its repeats."""
    times = np.full(len(records), NEVER) if times is None else times
    words = np.where(times == NEVER, ALWAYS, times).view(np.int32)
    return np.hstack([records, words.reshape(-1, 2)])


def times_of(records: NodeIds) -> Array:
    return np.ascontiguousarray(records[:, 4:]).view(np.int64).reshape(-1)


def _training(distinct: RowFile) -> Iterator[NodeIds]:
    return (records[records[:, 3] & 3 == TRAIN] for _, records in distinct.scan())


def _are_dated(times: Array, span: TimeSpan) -> Array:
    return (span["first"] <= times) & (times <= span["last"])


def timeline_of(distinct: RowFile, unit: Unit | None) -> Timeline:
    return Timeline.of(map(times_of, _training(distinct)), unit)


def choose_boundaries(
    distinct: RowFile, relations: int, span: TimeSpan, shares: tuple[float, float], given: Given
) -> Boundaries:
    """Give validation and the test about their `shares` of the triples that have a time.

    A triple whose time is missing may be later than the test. A few cannot move a score, so only
    many are left out.
    """
    sample, dated, undated = list[Array](), np.zeros(relations), np.zeros(relations)
    for records in _training(distinct):
        has_time = _are_dated(times := times_of(records), span)
        if sum(map(len, sample)) < SAMPLE:  # the records lie by their hashes, so these are random
            sample.append(times[has_time])
        dated += np.bincount(records[has_time, 1], minlength=relations)
        undated += np.bincount(records[~has_time, 1], minlength=relations)
    doubtful = dated >= DATED_SHARE * (dated + undated)
    doubtful &= undated[doubtful].sum() > max(FEW_ROWS, FEW_SHARE * dated.sum())
    return Boundaries(*split_starts(np.concatenate(sample)[:SAMPLE], shares, given), span, doubtful)


def hold_out_latest(records: NodeIds, uses: NodeIds, entities: int, starts: Boundaries) -> Array:
    """Return each record's split, and take those that leave training out of `uses`.

    uses: (entities + relations,) counts how often training has each
    """
    given, times = records[:, 3] & 3, times_of(records)
    by_time = np.where(
        _are_dated(times, starts.span),
        np.searchsorted([starts.valid, starts.test], times, side="right"),
        np.where(starts.doubtful[records[:, 1]], UNUSED, TRAIN),
    )
    leaving = (given == TRAIN) & (by_time != TRAIN)
    names = records[leaving, :3] + np.array([0, entities, 0])
    np.subtract.at(uses, names.reshape(-1), np.int32(1))
    return np.where(leaving, by_time, given)


def count_unseen(triples: RowFile, uses: NodeIds, entities: int) -> int:
    """Count the triples that have an entity or a relation which no training triple has."""
    offsets = np.array([0, entities, 0])
    return sum(int((uses[rows + offsets] == 0).any(axis=1).sum()) for _, rows in triples.scan())
