"""Checks the last days of a table of pairs against its own past, on a sample of the spill."""

from dataclasses import replace

import numpy as np

from graphmill.graph.resolution import end_of
from graphmill.ingest.pairs.cleaning import CleanPairs
from graphmill.ingest.pairs.reading import SpilledPairs
from graphmill.ingest.pairs.sampling import PairSample
from graphmill.ingest.pairs.sides import SideIds
from graphmill.ingest.pairs.spill import Chunk
from graphmill.ingest.soundness import CheckedCells, find_faults
from graphmill.ingest.times.timeline import Timeline

CHECKED_ROWS = 1 << 18


def _cells(read: SpilledPairs, pairs: CleanPairs, sides: list[SideIds]) -> CheckedCells:
    """Sample the rows as they were read, and flag their empty cells and the ids that no table lists."""
    stride = -(-len(read.spill) // CHECKED_ROWS)
    some = [chunk.where(np.arange(0, len(chunk.tags), stride)) for chunk in read.spill.chunks()]
    rows = pairs.numbered(Chunk.joined(some))
    cells = CheckedCells(rows.times)
    for end in (0, -1):
        column, ids, unlisted = str(read.named[:2][end]), rows.ends[:, end], sides[end].unlisted
        cells.empty[column] = ids < 0
        if unlisted is not None:
            cells.unlinked[column] = unlisted[ids] & (ids >= 0)
    if read.weight:
        cells.empty[read.weight], cells.numbers[read.weight] = np.isnan(rows.weights), rows.weights
    return cells


def faults_of(
    read: SpilledPairs, pairs: CleanPairs, sides: list[SideIds], sample: PairSample
) -> list[str]:
    """Return a sentence on each fault in the last days. Copied rows are no fault, since they count once."""
    timeline = Timeline.of([sample.pairs.times], read.unit)
    timeline = replace(timeline, counts=timeline.counts * sample.rate)
    name, cells = read.title.partition(".")[0], _cells(read, pairs, sides)
    faults = find_faults(name, timeline, end_of(pairs.span), read.steps, cells)
    # Ratings may come some days after their rows, and a table of users need not list the newest.
    return [fault["text"] for fault in faults if not fault["gradual"]]
