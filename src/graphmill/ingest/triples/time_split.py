"""Holding out the latest triples. A timed record has its time, a float64, in two more words."""

from typing import NamedTuple

import numpy as np

from graphmill.graph.row_file import RowFile
from graphmill.ingest.splits.splitter import TRAIN
from graphmill.runtime.arrays import Array, NodeIds

SAMPLE = 1 << 20
"""The boundaries are chosen on this many triples at most."""


class Boundaries(NamedTuple):
    """Validation and testing begin at these times. A split that takes no triple begins at infinity."""

    valid: float = np.inf
    test: float = np.inf


def with_times(records: NodeIds, times: Array | None) -> NodeIds:
    """Return timed records. Triples that have no `times` are before all time."""
    times = np.full(len(records), -np.inf) if times is None else np.ascontiguousarray(times)
    return np.hstack([records, times.view(np.int32).reshape(-1, 2)])


def times_of(records: NodeIds) -> Array:
    return np.ascontiguousarray(records[:, 4:]).view(np.float64).reshape(-1)


def _sample(distinct: RowFile) -> Array:
    """Return the times of the first training records. They lie by their hashes, so they are random."""
    found: list[Array] = []
    for _, records in distinct.scan():
        found.append(times_of(records[records[:, 3] & 3 == TRAIN]))
        if sum(map(len, found)) >= SAMPLE:
            break
    return np.concatenate(found)[:SAMPLE]


def choose_boundaries(distinct: RowFile, share: float, held: list[str]) -> Boundaries:
    """Give each split in `held` the latest times whose triples come nearest to `share` of all.

    Training and each of those splits need a time of their own. With fewer times, nothing is held out.
    """
    times, counts = np.unique(_sample(distinct), return_counts=True)
    if len(times) <= len(held):
        return Boundaries()
    starts, stop = {}, len(times)
    for earliest, split in reversed(list(enumerate(held, 1))):
        sizes = np.cumsum(counts[earliest:stop][::-1])
        stop -= 1 + int(np.abs(sizes - share * counts.sum()).argmin())
        starts[split] = float(times[stop])
    return Boundaries(**starts)


def hold_out_latest(records: NodeIds, uses: NodeIds, entities: int, starts: Boundaries) -> Array:
    """Return each record's split, and take those that leave training out of `uses`.

    uses: (entities + relations,) counts how often training has each
    """
    given = records[:, 3] & 3
    by_time = np.searchsorted(starts, times_of(records), side="right")
    leaving = (given == TRAIN) & (by_time != TRAIN)
    names = records[leaving, :3] + np.array([0, entities, 0])
    np.subtract.at(uses, names.reshape(-1), np.int32(1))
    return np.where(leaving, by_time, given)


def count_unseen(triples: RowFile, uses: NodeIds, entities: int) -> int:
    """Count the triples that have an entity or a relation which no training triple has."""
    offsets = np.array([0, entities, 0])
    return sum(int((uses[rows + offsets] == 0).any(axis=1).sum()) for _, rows in triples.scan())
