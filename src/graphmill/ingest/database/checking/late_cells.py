"""Finding a database's columns, links and tables whose cells came later than their rows' times."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from graphmill.graph.row_file import RowFile
from graphmill.graph.snapshot import ALWAYS, DAY, NEVER, RECORDS, Record, Snapshot
from graphmill.ingest.database.checking.samples import (
    RowSample,
    events_of,
    list_lengths,
    take_rows,
)
from graphmill.ingest.database.linking import Segments
from graphmill.ingest.database.schema import Schema, mark_known_after, mark_overwritten
from graphmill.ingest.hindsight.columns import (
    find_late_columns,
    find_late_dates,
    is_named_as_moving,
)
from graphmill.ingest.hindsight.sample import Activity, TableSample
from graphmill.runtime.arrays import Array

FITTED_ROWS, DATED_ROWS = 8000, 50_000
"""The tests that read each row's events take the first number of rows, and those of dates the second."""
FEWEST = 20
_COUNT = "\0{}\0{}"
"""The number of a table's rows that link to each tested row stands among its columns by this name."""


class _Search:
    def __init__(self, snapshot: Snapshot, schema: Schema) -> None:
        self._snapshot, self._schema = snapshot, schema

    def _is_dated_apart(self, table: str, link: str) -> bool:
        """Return whether a table's rows have a time that says more than that of the row they link to."""
        own = self._schema[table]
        target = self._schema[own["links"][link]["table"]]
        by_other_date = own["through"].get(link) in target["kinds"]
        return bool(own["time"] or {*own["through"]} - {link} or by_other_date)

    def _activity(
        self, name: str, target: str, owners: Array, link: str | None
    ) -> Iterator[Activity]:
        """Yield the events of a table's own rows, or of the rows that one of its links leads to."""
        links = [x for x in self._snapshot.links_into(target) if self._is_dated_apart(*x)]
        if links and (owners >= 0).any():
            events = [events_of(self._snapshot, *each, owners) for each in links]
            # The tested table's own numbers would explain themselves.
            events = [
                replace(x, amounts=None) if y[0] == name else x
                for x, y in zip(events, links, strict=True)
            ]
            sizes = {table: len(each.times) for (table, _), each in zip(links, events, strict=True)}
            names = sorted(sizes, key=lambda table: -sizes[table])
            shown = " and ".join(names) if len(names) < 3 else f"{names[0]} and other tables"
            title = (
                f"the later rows of {shown} with the same {link}"
                if link
                else f"its later rows of {shown}"
            )
            yield Activity(title, owners, events, is_own=link is None)

    def _activities(self, name: str, sample: RowSample) -> list[Activity]:
        found = list(self._activity(name, name, sample.rows, None))
        for link, owners in sample.links().items():
            found += self._activity(name, sample.table["links"][link], owners, link)
        return found

    def _undated_links_into(self, name: str) -> list[tuple[str, str]]:
        """List the links of the tables that have no time but what is guessed from this one's."""
        return [
            (table, link)
            for table, link in self._snapshot.links_into(name)
            if table != name
            and not (own := self._schema[table])["time"]
            and (link in own["through"] or not own["through"])
            and link not in own.get("fixed", ())
        ]

    def _leave_out_table(self, table: str, reason: str) -> None:
        for link in self._schema[table]["links"]:
            mark_overwritten(self._schema[table], link, reason)

    def _sample_of(self, rows: RowSample, wide: dict[str, Array]) -> TableSample:
        return TableSample(
            rows.times,
            self._snapshot.end,
            rows.numbers() | wide,
            rows.categories(),
            rows.dates(),
            {link: targets >= 0 for link, targets in rows.links().items()},
        )

    def test_columns(self, name: str, rows: RowSample, segments: Segments) -> None:
        own, children = self._schema[name], self._undated_links_into(name)
        rows = rows.thinned(DATED_ROWS if own["time"] else FITTED_ROWS)
        if not (own["kinds"] or children):
            return
        step = 1 + (len(rows.words) - 1) // FITTED_ROWS
        few = rows.thinned(FITTED_ROWS)
        activities = self._activities(name, few)
        if not (activities or rows.table["timed"]):
            return
        wide = rows.wide_columns(segments)
        counts = {
            _COUNT.format(*each): list_lengths(self._snapshot, *each, few.rows)[1].astype(float)
            for each in children
        }
        sample = self._sample_of(few, {x: y[::step] for x, y in wide.items()} | counts)
        sample = replace(sample, activities=activities)
        dates = find_late_dates(self._sample_of(rows, wide)) if own["time"] else None
        found = find_late_columns(sample, dates)
        for child in children:
            count = _COUNT.format(*child)
            found.known_after.pop(count, None)
            if found.overwritten.pop(count, None) or _grows(sample, counts[count]):
                reason = f"the table has no time, and its rows come later than those of {name}"
                self._leave_out_table(child[0], reason)
        for column, date in found.known_after.items():
            mark_known_after(own, column, date, "it is filled in together with that date")
        for column, reason in found.overwritten.items():
            mark_overwritten(own, column, reason)

    def test_links(self, name: str, rows: RowSample) -> None:
        """Find the links that were pointed at a later row, as one to a customer's last order is."""
        rows, tables = rows.thinned(FITTED_ROWS), self._snapshot.tables
        for link, targets in rows.links().items():
            target, linked = rows.table["links"][link], targets >= 0
            if not tables[target]["timed"] or linked.sum() < FEWEST:
                continue
            records = take_rows(RowFile(self._snapshot.rows(target) / RECORDS), targets[linked])
            times, own = records.view(np.int64)[:, 0], rows.times[linked]
            is_later = (times > own) & (times != NEVER)
            backward = [
                records[:, word] == rows.rows[linked]
                for back, word in Record.of(tables[target]).links.items()
                if tables[target]["links"][back] == name and (target, back) != (name, link)
            ]
            points_to_child = is_later.mean() > 0.5 and any(x.mean() > 0.9 for x in backward)
            is_far_later = is_later & (own != ALWAYS) & (times - DAY > own)
            if points_to_child or (is_named_as_moving(link) and is_far_later.any()):
                reason = f"it leads to a row of {target} that came later than its own"
                mark_overwritten(self._schema[name], link, reason)


def _grows(sample: TableSample, counts: Array) -> bool:
    """Return whether the newest rows have far fewer than the older ones, by more than luck."""
    births = sample.births()
    known = births < sample.end
    counts = counts[known][np.argsort(-births[known], kind="stable")]
    for size in (len(counts) // 20, len(counts) // 5):
        newest, older = counts[:size], counts[size : 5 * size]
        if size >= 5 and newest.mean() < 0.5 * older.mean():
            noise = (newest.var() / size + older.var() / len(older)) ** 0.5
            if older.mean() - newest.mean() > 3 * noise:
                return True
    return False


def mark_late_cells(
    snapshot: Snapshot, schema: Schema, name: str, rows: RowSample, segments: Segments
) -> None:
    """Test one table, and add what is found to the schema."""
    search = _Search(snapshot, schema)
    search.test_columns(name, rows, segments)
    search.test_links(name, rows)
