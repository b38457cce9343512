"""Reads a snapshot's records and lists for the features, and hides the cells that are not known yet."""

from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np

from graphmill.engines.relational.features import kernels
from graphmill.engines.relational.features.facts import LABELS, History
from graphmill.engines.relational.features.formulas import NULL
from graphmill.graph.resolution import known_before, known_from
from graphmill.graph.snapshot import (
    ALWAYS,
    DAY,
    NEVER,
    OFFSETS,
    RECORDS,
    RecordLayout,
    Snapshot,
    TableFacts,
)
from graphmill.runtime.arrays import NO_NODES, Array, NodeIds, offsets_of
from graphmill.runtime.threads import over_ranges, thread_count
from graphmill.sampling.temporal.facts import TableEncoder, ViewFacts
from graphmill.sampling.temporal.mapped import RowSource, map_files
from graphmill.sampling.temporal.overlay import NewRows

LABEL_LAYOUT = RecordLayout({}, 2, {"id": 3}, {}, {"label": 4}, 6)


class Table:
    """A table's layout, and the rules by which its rows and cells become known."""

    def __init__(self, name: str, snapshot: Snapshot, view: ViewFacts) -> None:
        self.name, self.layout, self.links = name, LABEL_LAYOUT, dict[str, str]()
        self.timed, self._resolution, self._lag = True, "clock", 0
        self.gates: dict[str, tuple[str, int]] = {}
        self.ungated: set[str] = set()
        if name != LABELS:
            self._describe(snapshot.tables[name], view["encoders"][name])
            self._resolution = snapshot.resolution(name) if self.timed else "clock"

    def _describe(self, facts: TableFacts, encoder: TableEncoder) -> None:
        self.layout, self.links, self.timed = RecordLayout.of(facts), facts["links"], facts["timed"]
        self.ungated = {*encoder["categories"], *encoder["numbers"]} - {
            *encoder.get("known_after", ())
        }
        self._lag = encoder.get("lag", 0) if self.timed else 0
        self.gates = {
            x: (date, delay) for x, (date, delay) in encoder.get("known_after", {}).items()
        }

    def before(self, cutoffs: Array) -> Array:
        """Return the time before which a row must be dated to be known at each cutoff."""
        return known_before(cutoffs - self._lag, self._resolution)  # type: ignore[arg-type]

    def known(self, times: Array) -> Array:
        """Return the first cutoff that sees rows of these times."""
        if not self.timed:
            return np.ascontiguousarray(times)
        known = known_from(times, self._resolution)  # type: ignore[arg-type]
        return np.where(known == NEVER, NEVER, known + self._lag) if self._lag else known

    def opening(self, records: Array, gate: tuple[str, int]) -> Array:
        """Return the first cutoff that sees each row's cells behind a gate. A date counts when it is over."""
        date, delay = gate
        since = records.view(np.int64)[:, self.layout.dates[date] // 2 if date else 0]
        last = since + delay
        if date or delay:
            last = np.where(last % DAY == 0, last + DAY - 1, last)
        last = np.where((since == ALWAYS) | (since == NEVER), NEVER, last)
        return self.known(last) if self.timed else known_from(last, "clock")


def take(source: RowSource, places: NodeIds) -> Array:
    """Return some records. A negative place, or one past the end, gets a row that is never seen."""
    out = np.empty((len(places), source.rows.shape[1] // 2), np.int64)
    if len(places):
        low, high, count = int(places.min()), int(places.max()), len(source.rows)
        if low < 0 or high >= count:
            out[:], out[:, 0] = -1, NEVER
        for first, stop in source.windows(max(low, 0), high + 1):
            kernels.take_records(first, min(stop, count), source.rows.view(np.int64), places, out)
    return out.view(np.int32)


class Reader:
    """Maps the files that some histories read. At most about `memory` of them stays resident."""

    def __init__(
        self, snapshot: Snapshot, view: ViewFacts, histories: Collection[History], memory: int
    ) -> None:
        self._snapshot, self.new = snapshot, NewRows()
        """A live request's rows are read as if they ended their tables."""
        self.tables = {name: Table(name, snapshot, view) for name in (*view["encoders"], LABELS)}
        self._labels: tuple[RowSource, Array]
        self.add_labels(NO_NODES, NO_NODES, NO_NODES)
        steps = {step for each in histories for step in each.route if step.kind != "join"}
        lists = {(x.table, x.link) for x in steps if x.table != LABELS}
        lists |= {
            (x.edges, y) for x in histories if x.edges for y in snapshot.tables[x.edges]["links"]
        }
        self._offsets = {each: np.load(snapshot.lists(*each) / OFFSETS) for each in lists}
        joined = snapshot.joined_to(
            x for table, _ in lists for x in snapshot.tables[table]["links"].values()
        )
        joined |= snapshot.joined_to([view["root"]["table"]])
        paths = [snapshot.rows(name) / RECORDS for name in sorted(joined)]
        paths += [self._path(*each) for each in sorted(lists)]
        room = max(1 << 20, memory - sum(each.nbytes for each in self._offsets.values()))
        self._files, self.resident = map_files(paths, room, thread_count())

    def _path(self, table: str, link: str) -> Path:
        return self._snapshot.lists(table, link) / RECORDS

    def add_labels(self, rows: NodeIds, known: Array, values: Array) -> None:
        """List under each of the entity's `rows` a label, with the first cutoff that knows it."""
        order = np.lexsort((known, rows))
        records = np.zeros((len(rows), LABEL_LAYOUT.words), np.int32)
        records.view(np.int64)[:, 0] = known[order] - 1
        records.view(np.float32)[:, LABEL_LAYOUT.numbers["label"]] = values[order]
        self._labels = RowSource(records), offsets_of(np.bincount(rows))

    def records(self, table: str, rows: NodeIds) -> Array:
        file = self._files[self._snapshot.rows(table) / RECORDS]
        records, is_new = take(file, rows), rows >= len(file.rows)
        if table in self.new.records:
            records[is_new] = self.new.records[table][rows[is_new] - len(file.rows)]
        return records

    def lists(self, table: str, link: str, owners: NodeIds) -> tuple[RowSource, Array, Array]:
        """Return records, and where each owner's list starts and stops among them."""
        source, offsets = self._labels
        if table != LABELS:
            source, offsets = self._files[self._path(table, link)], self._offsets[table, link]
        is_stored = (owners >= 0) & (owners < len(offsets) - 1)
        stored = np.where(is_stored, owners, 0)
        firsts, stops = (
            offsets[stored].astype(np.int64),
            offsets[stored + is_stored].astype(np.int64),
        )
        if (added := self.new.records.get(table)) is None:
            return source, firsts, stops
        linked, times = added[:, self.tables[table].layout.links[link]], added.view(np.int64)[:, 0]
        is_listed = (
            (linked >= 0) & (times != NEVER) & ((times != ALWAYS) | (not self.tables[table].timed))
        )
        if not np.isin(linked[is_listed], owners).any():
            return source, firsts, stops
        unique, some, places = np.unique(owners, return_index=True, return_inverse=True)
        merged = []
        for owner, first, stop in zip(unique, firsts[some], stops[some], strict=True):
            records = np.concatenate(
                [source.rows[first:stop], added[is_listed & (linked == owner)]]
            )
            merged.append(records[np.argsort(records.view(np.int64)[:, 0], kind="stable")])
        self.release()
        offsets = offsets_of(np.array([len(each) for each in merged]))
        return RowSource(np.concatenate(merged)), offsets[places], offsets[places + 1]

    def known_lists(
        self, table: str, link: str, owners: NodeIds, cutoffs: Array
    ) -> tuple[RowSource, Array, Array]:
        """Do as `lists`, with each list cut short where its cutoff knows no more of it."""
        source, firsts, ends = self.lists(table, link, owners)
        if self.tables[table].timed and len(owners):
            times, before = source.rows.view(np.int64)[:, 0], self.tables[table].before(cutoffs)
            for window in source.windows(int(firsts.min()), int(firsts.max()) + 1):
                over_ranges(
                    kernels.find_ends, len(firsts), 64, *window, times, firsts, ends, before
                )
        return source, firsts, ends

    def release(self) -> None:
        for file in (each for each in self._files.values() if not each.is_resident):
            file.release()


class RowSet:
    """Some rows of a table, each as it was known at its own cutoff. A hidden cell reads as an empty one."""

    def __init__(
        self, reader: Reader, table: str, records: Array, cutoffs: Array, seen: Array | None
    ) -> None:
        """Only the rows that `seen` flags are known. If it is None, all are."""
        self._reader, self.table, self.records = reader, reader.tables[table], records
        self.cutoffs, self._seen = cutoffs, seen
        self._joined: dict[str, RowSet] = {}

    @property
    def times(self) -> Array:
        return self.records.view(np.int64)[:, 0]

    def _visible(self, values: Array, column: str, empty: object) -> Array:
        seen = self._seen
        if gate := self.table.gates.get(column):
            is_open = self.table.opening(self.records, gate) <= self.cutoffs
            seen = is_open if seen is None else seen & is_open
        return values.copy() if seen is None else np.where(seen, values, empty)  # type: ignore[call-overload]

    def numbers(self, link: str = "") -> NodeIds:
        """Return each row's own number, or that of the row which a link leads to, or -1."""
        layout = self.table.layout
        return self._visible(self.records[:, layout.links[link] if link else layout.row], link, -1)

    def along(self, links: Iterable[str]) -> "RowSet":
        rows = self
        for link in links:
            if link not in rows._joined:
                target = self._reader.tables[rows.table.links[link]]
                records = self._reader.records(target.name, rows.numbers(link))
                seen = target.known(records.view(np.int64)[:, 0]) <= self.cutoffs
                mask = None if seen.all() else seen
                rows._joined[link] = RowSet(self._reader, target.name, records, self.cutoffs, mask)
            rows = rows._joined[link]
        return rows

    def codes(self, links: tuple[str, ...], column: str) -> Array:
        """Return a category's codes, or a link's rows from 1. An empty cell has 0.

        So has a link to a row that is not known yet, since it would tell that the row is coming.
        """
        rows = self.along(links)
        if target := rows.table.links.get(column):
            is_timed = self._reader.tables[target].timed
            return (rows.along([column]).numbers() if is_timed else rows.numbers(column)) + 1
        return rows._visible(rows.records[:, rows.table.layout.categories[column]], column, 0)

    def read(
        self, operation: str, links: tuple[str, ...], column: str = "", code: int = 0
    ) -> Array:
        """Evaluate one of the operations of a formula that read a cell, at the end of some links.

        number  the cell's number
        is      whether a category has a code
        filled  1 if a category or a link is not empty
        days    the days since a date or, without a column, since the row's time
        """
        rows, layout = self.along(links), self.along(links).table.layout
        if operation == "number":
            cells = rows.records.view(np.float32)[:, layout.numbers[column]]
            return rows._visible(cells, column, NULL)
        if operation in ("is", "filled"):
            codes = rows.codes((), column)
            return np.where(codes == 0, NULL, codes == code if operation == "is" else True)
        dates = rows.records.view(np.int64)[:, layout.dates[column] // 2 if column else 0]
        is_over = rows.table.opening(rows.records, (column, 0)) <= self.cutoffs
        is_known = is_over if column else (dates != ALWAYS)
        days = np.where(is_known, (self.cutoffs - dates) / DAY, np.nan).astype(np.float32)
        return rows._visible(days, column, NULL)
