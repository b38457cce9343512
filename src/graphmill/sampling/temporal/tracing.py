"""A sampler that also records which rows of the database went into which cells."""

from dataclasses import dataclass

import numpy as np

from graphmill.graph.snapshot import Snapshot
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.sampling.temporal.facts import ViewFacts, Visit
from graphmill.sampling.temporal.mapped import Held
from graphmill.sampling.temporal.sampler import TemporalSampler


@dataclass(frozen=True)
class Trace:
    """Row i of `block` holds, in `columns`, the mean of cells[offsets[i]:offsets[i + 1]]."""

    table: str
    block: Rows
    columns: slice
    offsets: NodeIds
    rows: NodeIds
    """Each row of `cells` encodes this row of the table, or -1 if that was not seen."""
    times: Array
    cells: Rows


class TracingSampler(TemporalSampler):
    def __init__(self, snapshot: Snapshot, view: ViewFacts, memory: int) -> None:
        super().__init__(snapshot, view, memory)
        self.traces: list[Trace] = []

    def _encode(
        self,
        visit: Visit,
        file: Held,
        offsets: NodeIds,
        places: NodeIds,
        cutoffs: Array,
        out: Rows,
        at: int,
        vectors: bool,
    ) -> tuple[int, dict[str | None, NodeIds]]:
        end, linked = super()._encode(visit, file, offsets, places, cutoffs, out, at, vectors)
        cells, alone = np.zeros((len(places), end - at), np.float32), np.arange(len(places) + 1)
        each = np.repeat(cutoffs, np.diff(offsets))
        super()._encode(visit, file, alone.astype(np.int32), places, each, cells, 0, vectors)
        seen, record = cells[:, 0] > 0, self._encodings[visit["table"]].record
        rows, times = np.full(len(places), -1, np.int32), np.zeros(len(places), np.int64)
        rows[seen] = file.rows[places[seen], record.row]
        times[seen] = file.rows.view(np.int64)[places[seen], 0]
        self.traces.append(Trace(visit["table"], out, slice(at, end), offsets, rows, times, cells))
        return end, linked
