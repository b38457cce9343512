"""Samples a snapshot with a live request's new rows laid over it, as if they ended their tables."""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from graphmill.graph.snapshot import ALWAYS, OFFSETS, RECORDS, VECTORS, RecordLayout, Snapshot
from graphmill.runtime.arrays import Array, NodeIds, Rows, offsets_of
from graphmill.sampling.temporal import kernels
from graphmill.sampling.temporal.facts import ViewFacts, Visit
from graphmill.sampling.temporal.mapped import MappedFile, RowSource
from graphmill.sampling.temporal.sampler import TemporalSample, TemporalSampler, spans_before


@dataclass(frozen=True)
class NewRows:
    records: dict[str, Array] = field(default_factory=dict)
    """Each table's new records have their links resolved."""
    vectors: dict[tuple[str, str], Array] = field(default_factory=dict)
    """These are listed by table and column, in the form of the stored ones."""


def _times(records: Array) -> Array:
    return records.view(np.int64)[:, 0]


class OverlaidSampler(TemporalSampler):
    """Sees the rows of the last `lay_over`, which stay in memory. One thread at a time may use it."""

    def __init__(self, snapshot: Snapshot, view: ViewFacts, memory: int, branches: bool) -> None:
        super().__init__(snapshot, view, memory, branches)
        self._new, self._appended = NewRows(), dict[RowSource, Array]()

    def _map(self, paths: Iterable[Path], memory: int) -> tuple[dict[Path, MappedFile], bool]:
        files = {path: MappedFile(path, None) for path in paths}
        return files, sum(each.rows.nbytes for each in files.values()) <= memory

    def lay_over(self, new: NewRows) -> None:
        snapshot = self._snapshot
        added = {snapshot.rows(name) / RECORDS: rows for name, rows in new.records.items()}
        added |= {snapshot.vectors(*x) / VECTORS: rows for x, rows in new.vectors.items()}
        self._new = new
        self._appended = {self._files[x]: rows for x, rows in added.items() if x in self._files}

    def sample(self, rows: NodeIds, times: Array) -> TemporalSample:
        try:
            return super().sample(rows, times)
        finally:
            for file in () if self.resident else self._files.values():
                file.release()

    def _locate(self, file: RowSource, places: NodeIds) -> tuple[RowSource, NodeIds]:
        stored = len(file.rows)
        added = self._appended.get(file)
        if added is None or places.max(initial=0) < stored:
            return file, places
        rows = file.rows[places.clip(0, stored - 1)]
        rows[places >= stored] = added[places[places >= stored] - stored]
        return RowSource(rows), np.where(places < 0, -1, np.arange(len(places), dtype=np.int32))

    def _lists_at(
        self, visit: Visit, rows: NodeIds, cutoffs: Array, counts: Rows
    ) -> tuple[RowSource, NodeIds, NodeIds]:
        folder, most, is_timed = self._folder(visit), max(visit["rows"]), self._is_timed(visit)
        stored = np.where(rows < len(self._lists[folder / OFFSETS]) - 1, rows, -1)
        file, firsts, ends = super()._lists_at(visit, stored, cutoffs, counts)
        added = self._new.records.get(visit["table"])
        if added is None:
            return file, firsts, ends
        record = RecordLayout.of(self._snapshot.tables[visit["table"]])
        owners = added[:, record.links[visit["link"]]]
        if is_timed:  # as in the stored lists, a row without a time is nobody's event
            owners = np.where(_times(added) == ALWAYS, -1, owners)
        touched = np.flatnonzero(np.isin(rows, owners) & (rows >= 0))
        if not len(touched):
            return file, firsts, ends
        cuts, places = kernels.choose_rows(firsts, ends, most, is_timed)
        lists = np.split(file.rows[places], cuts[1:-1])
        for at in touched.tolist():
            old = file.rows[firsts[at] : ends[at]]
            new = added[(owners == rows[at]) & (_times(added) < cutoffs[at])]
            total = len(old) + len(new)
            counts[at, 0] = np.log1p(np.float32(total))
            for column, span in enumerate(spans_before(counts.shape[1])[1:], 1):
                since = cutoffs[at] - span
                recent = len(old) - bisect_left(_times(old), since) + (_times(new) >= since).sum()
                counts[at, column] = np.log1p(np.float32(recent))
            if is_timed:
                both = np.concatenate([old[-most:], new])
                lists[at] = both[np.argsort(_times(both), kind="stable")[-most:]]
            else:
                count = min(most, total)
                chosen = np.arange(count) * total // max(1, count)
                is_new = chosen >= len(old)
                lists[at] = np.concatenate([old[chosen[~is_new]], new[chosen[is_new] - len(old)]])
        offsets = offsets_of(np.array([len(each) for each in lists])).astype(np.int32)
        return RowSource(np.concatenate(lists)), offsets[:-1], offsets[1:]
