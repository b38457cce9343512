"""Checking the last days of a table of pairs against its own past."""

from dataclasses import replace

import numpy as np

from graphmill.graph.resolution import end_of
from graphmill.ingest.pairs.cleaning import CleanPairs
from graphmill.ingest.pairs.reading import SpilledPairs
from graphmill.ingest.pairs.sampling import Sample
from graphmill.ingest.pairs.sides import Side
from graphmill.ingest.pairs.spill import Chunk
from graphmill.ingest.soundness import Cells, find_faults
from graphmill.ingest.times.timeline import Timeline

CHECKED_ROWS = 1 << 18


def _cells(read: SpilledPairs, pairs: CleanPairs, sides: list[Side]) -> Cells:
    """Take some of the rows as they were read, with those that have an empty cell."""
    stride = -(-len(read.spill) // CHECKED_ROWS)
    some = [x.where(np.arange(0, len(x.tags), stride)) for x in read.spill.chunks()]
    rows = pairs.numbered(Chunk(*map(np.concatenate, zip(*some, strict=True))))
    cells = Cells(rows.times)
    for end in (0, -1):
        column, own, unlisted = str(read.named[:2][end]), rows.ends[:, end], sides[end].unlisted
        cells.empty[column] = own < 0
        if unlisted is not None:
            cells.unlinked[column] = unlisted[own] & (own >= 0)
    if read.weight:
        cells.empty[read.weight], cells.numbers[read.weight] = np.isnan(rows.weights), rows.weights
    return cells


def faults_of(
    read: SpilledPairs, pairs: CleanPairs, sides: list[Side], sample: Sample
) -> list[str]:
    """Return a sentence on each fault. Copied rows are none, since they count once."""
    timeline = Timeline.of([sample.pairs.times], read.unit)
    timeline = replace(timeline, counts=timeline.counts * sample.rate)
    name, cells = read.title.partition(".")[0], _cells(read, pairs, sides)
    faults = find_faults(name, timeline, end_of(pairs.span), read.steps, cells)
    # Ratings may come some days after their rows, and a table of users need not list the newest.
    return [each["text"] for each in faults if not each["gradual"]]
