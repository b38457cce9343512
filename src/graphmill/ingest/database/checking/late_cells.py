"""Runs the hindsight tests on a database's table, and marks its late columns and links in the schema."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from graphmill.graph.snapshot import ALWAYS, DAY, NEVER, Snapshot
from graphmill.ingest.database.checking.samples import (
    Records,
    RecordSample,
    events_of,
    list_lengths,
)
from graphmill.ingest.database.linking import Segments
from graphmill.ingest.database.schema import Schema, mark_known_after, mark_overwritten
from graphmill.ingest.hindsight.columns import (
    find_late_columns,
    find_late_dates,
    is_named_as_changing,
)
from graphmill.ingest.hindsight.sample import Activity, TableSample
from graphmill.runtime.arrays import Array

FITTED_ROWS, DATED_ROWS = 8000, 50_000
"""The tests that read each row's events take the first number of rows, and those of dates the second."""
FEWEST = 20
_COUNT = "\0{}\0{}"
"""The number of a table's rows that link to each tested row stands among its columns by this name."""


class LateCellSearch:
    def __init__(self, snapshot: Snapshot, schema: Schema) -> None:
        self._snapshot, self._schema = snapshot, schema

    def mark(self, name: str, rows: RecordSample, segments: Segments) -> None:
        """Test one table, and add what is found to the schema."""
        self._test_columns(name, rows, segments)
        self._test_links(name, rows)

    def _is_dated_apart(self, table: str, link: str) -> bool:
        """Return whether a table's rows have a time that says more than that of the row they link to."""
        schema = self._schema[table]
        target = self._schema[schema["links"][link]["table"]]
        by_other_date = schema["through"].get(link) in target["kinds"]
        return bool(schema["time"] or {*schema["through"]} - {link} or by_other_date)

    def _activity(
        self, name: str, target: str, owners: Array, link: str | None
    ) -> Iterator[Activity]:
        """Yield the events of a table's own rows, or of the rows that one of its links leads to."""
        links = [into for into in self._snapshot.links_into(target) if self._is_dated_apart(*into)]
        if not (links and (owners >= 0).any()):
            return
        events, sizes = [], {}
        for table, into in links:
            found = events_of(self._snapshot, table, into, owners)
            # The tested table's own numbers would explain themselves.
            events.append(replace(found, amounts=None) if table == name else found)
            sizes[table] = len(found.times)
        names = sorted(sizes, key=lambda table: -sizes[table])
        shown = " and ".join(names) if len(names) < 3 else f"{names[0]} and other tables"
        title = f"the later rows of {shown} with the same {link}"
        yield Activity(title if link else f"its later rows of {shown}", owners, events, not link)

    def _activities(self, name: str, sample: RecordSample) -> list[Activity]:
        found = list(self._activity(name, name, sample.rows, None))
        for link, owners in sample.links().items():
            found += self._activity(name, sample.table["links"][link], owners, link)
        return found

    def _undated_links_into(self, name: str) -> list[tuple[str, str]]:
        """List the links of the tables that have no time but what is guessed from this one's."""
        found = []
        for table, link in self._snapshot.links_into(name):
            child = self._schema[table]
            is_undated = not child["time"] and (link in child["through"] or not child["through"])
            if table != name and is_undated and link not in child.get("fixed", ()):
                found.append((table, link))
        return found

    def _sample_of(self, rows: RecordSample, wide: dict[str, Array]) -> TableSample:
        return TableSample(
            rows.times,
            self._snapshot.end,
            rows.numbers() | wide,
            rows.categories(),
            rows.dates(),
            {link: targets >= 0 for link, targets in rows.links().items()},
        )

    def _test_columns(self, name: str, rows: RecordSample, segments: Segments) -> None:
        """Mark a table's late columns, and the undated tables whose rows pile up under it later."""
        schema, children = self._schema[name], self._undated_links_into(name)
        rows = rows.thinned(DATED_ROWS if schema["time"] else FITTED_ROWS)
        if not (schema["kinds"] or children):
            return
        step = 1 + (len(rows.words) - 1) // FITTED_ROWS
        few = rows.thinned(FITTED_ROWS)
        activities = self._activities(name, few)
        if not (activities or rows.table["timed"]):
            return
        wide = rows.wide_columns(segments)
        counts = {
            _COUNT.format(*child): list_lengths(self._snapshot, *child, few.rows)[1].astype(float)
            for child in children
        }
        few_wide = {column: values[::step] for column, values in wide.items()}
        sample = replace(self._sample_of(few, few_wide | counts), activities=activities)
        dates = find_late_dates(self._sample_of(rows, wide)) if schema["time"] else None
        found = find_late_columns(sample, dates)
        for child in children:
            count = _COUNT.format(*child)
            found.known_after.pop(count, None)
            if found.overwritten.pop(count, None) or _grows(sample, counts[count]):
                reason = f"the table has no time, and its rows come later than those of {name}"
                for link in self._schema[child[0]]["links"]:
                    mark_overwritten(self._schema[child[0]], link, reason)
        for column, date in found.known_after.items():
            mark_known_after(schema, column, date, "it is filled in together with that date")
        for column, reason in found.overwritten.items():
            mark_overwritten(schema, column, reason)

    def _test_links(self, name: str, rows: RecordSample) -> None:
        """Find the links that were pointed at a later row, as one to a customer's last order is."""
        rows, tables = rows.thinned(FITTED_ROWS), self._snapshot.tables
        for link, targets in rows.links().items():
            target, linked = rows.table["links"][link], targets >= 0
            if not tables[target]["timed"] or linked.sum() < FEWEST:
                continue
            records = Records.at(self._snapshot, target, targets[linked])
            times, row_times = records.times, rows.times[linked]
            is_later = (times > row_times) & (times != NEVER)
            backward = [
                back_targets == rows.rows[linked]
                for back, back_targets in records.links().items()
                if tables[target]["links"][back] == name and (target, back) != (name, link)
            ]
            points_back = any(flags.mean() > 0.9 for flags in backward)
            points_to_child = is_later.mean() > 0.5 and points_back
            is_far_later = is_later & (row_times != ALWAYS) & (times - DAY > row_times)
            if points_to_child or (is_named_as_changing(link) and is_far_later.any()):
                reason = f"it leads to a row of {target} that came later than its own"
                mark_overwritten(self._schema[name], link, reason)


def _grows(sample: TableSample, counts: Array) -> bool:
    """Return whether the newest rows have far fewer than the older ones, by more than luck."""
    created = sample.creation_times()
    known = created < sample.end
    counts = counts[known][np.argsort(-created[known], kind="stable")]
    for size in (len(counts) // 20, len(counts) // 5):
        newest, older = counts[:size], counts[size : 5 * size]
        if size >= 5 and newest.mean() < 0.5 * older.mean():
            noise = (newest.var() / size + older.var() / len(older)) ** 0.5
            if older.mean() - newest.mean() > 3 * noise:
                return True
    return False
