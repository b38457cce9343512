"""Gathers timed edges' daily counts, a sample and some nodes' events for the checks, and saves them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from graphmill.graph.snapshot import NEVER, TimeSpan, Unit
from graphmill.ingest.columns.encoders import read_cells
from graphmill.ingest.facts import ColumnEncoder
from graphmill.ingest.hindsight.sample import SortedEvents
from graphmill.ingest.nodes.row_sample import UNMARKED, HashedSample, RowSampler, kinds_of
from graphmill.ingest.times.timeline import FEW_SHARE, Timeline, are_strays
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.tables.table_file import TableFile

EDGE_SAMPLE, EDGE_HISTORY = "edge_sample.npz", "edge_history.npz"
EDGE_DAYS = "edge_days.npy"
MOST_EVENTS, MOST_AMOUNTS = 1 << 19, 4
_AMOUNTS = "amounts", "f4", MOST_AMOUNTS
_EVENT = np.dtype([("hash", "u8"), ("time", "i8"), ("owner", "i4"), ("side", "i1"), _AMOUNTS])


def _row_hashes(first: int, count: int) -> Array:
    """Spread row numbers evenly over 64 bits, by steps of the golden ratio."""
    return np.arange(first, first + count, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)


class EdgeHistory:
    """Collects in memory until `save`. An event is an edge of a watched node; too many are halved by hash."""

    def __init__(
        self, table: TableFile, encoders: list[ColumnEncoder], watched: Array, earlier: Path | None
    ) -> None:
        """`watched` is a mask of the nodes whose events are kept. `earlier` has those of older rows."""
        kinds = kinds_of(encoders)
        self.columns, self._table, self._encoders = list(kinds), table, encoders
        self._amounts = [name for name in kinds if kinds[name] == "number"][:MOST_AMOUNTS]
        self._watched, self._sampler = np.append(watched, False), RowSampler(table, self.columns)
        self._timelines, self._events = list[Timeline](), [np.empty(0, _EVENT)]
        self._halvings = self._without_clock = self.undated = 0
        self.span: TimeSpan = Timeline.of([]).span()
        self._earlier = HashedSample.load(earlier / EDGE_SAMPLE) if earlier else None
        if earlier:
            self._timelines = [Timeline.load(earlier / EDGE_DAYS, "clock")]
            with np.load(earlier / EDGE_HISTORY) as file:
                events = file["events"]
                self._events = [events[watched[events["owner"]]]]
                self._halvings, self._without_clock, self.undated = file["counts"].tolist()

    def _is_kept(self, hashes: Array) -> Array:
        return hashes <= np.uint64((2**64 - 1) >> self._halvings)

    def add(self, first: int, frame: pl.DataFrame, pairs: NodeIds, times: Array) -> None:
        """Take a batch of rows. An end that is no node has -1."""
        hashes, timeline = _row_hashes(first, len(frame)), Timeline.of([times])
        lost = (pairs[:, 0] < 0) | (pairs[:, 1] < 0)
        self._sampler.add(first, frame, hashes, times, np.where(lost, 0, UNMARKED).astype(np.int8))
        self._without_clock += int(timeline.counts.sum()) if timeline.resolution == "day" else 0
        self.undated += len(times) - int(timeline.counts.sum())
        self._timelines.append(timeline)
        if len(self._timelines) > 16:
            self._timelines = [Timeline.joined(self._timelines, "clock")]
        rows, sides = np.nonzero(self._watched[pairs] & (self._is_kept(hashes) & ~lost)[:, None])
        events = np.zeros(len(rows), _EVENT)
        events["hash"], events["time"] = hashes[rows], times[rows]
        events["owner"], events["side"] = pairs[rows, sides], sides
        if self._amounts and len(rows):
            cells = [frame[name].gather(rows) for name in self._amounts]
            events["amounts"][:, : len(cells)] = read_cells(cells, (), self._table, first)[0]
        self._events.append(events)
        while sum(map(len, self._events)) > MOST_EVENTS:
            self._halvings += 1
            self._events = [each[self._is_kept(each["hash"])] for each in self._events]

    def finish(self, unit: Unit | None) -> None:
        self.timeline = pooled = Timeline.joined(self._timelines, "clock")
        if unit in ("month", "year"):
            self.timeline = replace(pooled, resolution=unit)
        elif self._without_clock > FEW_SHARE * pooled.counts.sum():
            self.timeline = replace(pooled, resolution="day")
        self.span = self.timeline.span()
        self.sample = self._sampler.finish(self._encoders, self._earlier)
        self._events = [np.concatenate(self._events)]

    def events(self) -> list[SortedEvents]:
        """Return the watched nodes' edges: those that leave them, and those that reach them."""
        (events,), found = self._events, []
        events = events[(events["time"] != NEVER) & ~are_strays(events["time"], self.span)]
        for of_side in (events[events["side"] == side] for side in range(2)):
            amounts = of_side["amounts"][:, : len(self._amounts)].astype(float)
            listed = SortedEvents.of(of_side["owner"], of_side["time"], amounts)
            found.append(replace(listed, weights=np.full(len(of_side), 2.0**self._halvings)))
        return found

    def save(self, folder: Path) -> None:
        counts = [self._halvings, self._without_clock, self.undated]
        np.savez(folder / EDGE_HISTORY, events=self._events[0], counts=counts)
        self.timeline.save(folder / EDGE_DAYS)
        self.sample.save(folder / EDGE_SAMPLE)
