"""A sampler that also appends to `traces` which database rows went into which cells, for `explain`."""

from dataclasses import dataclass

import numpy as np

from graphmill.graph.snapshot import Snapshot
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.sampling.temporal.facts import ViewFacts, Visit
from graphmill.sampling.temporal.sampler import Linked, Selection, TemporalSampler


@dataclass(frozen=True)
class Provenance:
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
        self.traces: list[Provenance] = []

    def _encode(
        self, visit: Visit, selection: Selection, out: Rows, at: int, vectors: bool = True
    ) -> tuple[int, Linked]:
        end, linked = super()._encode(visit, selection, out, at, vectors)
        file, offsets, places, cutoffs = selection
        cells = np.zeros((len(places), end - at), np.float32)
        alone = np.arange(len(places) + 1, dtype=np.int32)
        one_by_one = Selection(file, alone, places, np.repeat(cutoffs, np.diff(offsets)))
        super()._encode(visit, one_by_one, cells, 0, vectors)
        seen, record = cells[:, 0] > 0, self._encodings[visit["table"]].record
        rows, times = np.full(len(places), -1, np.int32), np.zeros(len(places), np.int64)
        rows[seen] = file.rows[places[seen], record.row]
        times[seen] = file.rows.view(np.int64)[places[seen], 0]
        trace = Provenance(visit["table"], out, slice(at, end), offsets, rows, times, cells)
        self.traces.append(trace)
        return end, linked
