"""Runs the stages that make a snapshot's rows, lists and keys from its tables' segments.

They read none of the user's files, so an old version keeps only the segments, and has them run again.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from graphmill.graph.row_file import RowFile
from graphmill.graph.row_writer import write_rows
from graphmill.graph.snapshot import RECORDS, ListFacts, RecordLayout, TableFacts, role_of
from graphmill.graph.time_lists import write_lists
from graphmill.ingest.database.database import segments_in
from graphmill.ingest.database.facts import KEYS, RowsFacts
from graphmill.ingest.database.guessing.inference import in_time_order
from graphmill.ingest.database.linking import LinkedTime, Linking, keys_in, write_table
from graphmill.ingest.database.respelling import read_spellings
from graphmill.ingest.database.schema import Schema, links_into, time_forms, times_of
from graphmill.ingest.dataset import LEAST_BLOCK, STREAM_BYTES
from graphmill.ingest.facts import SegmentFacts
from graphmill.runtime.memory import Budget
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.store import Stage, Store

TARGET_BYTES = 28
"""This is held for each row of a table while the links into it are resolved."""


class Linker:
    """Adds to `parts`, which has each table with its segments, and the spellings that join any link."""

    def __init__(
        self, store: Store, schema: Schema, budget: Budget, parts: dict[str, Artifact[Any]]
    ) -> None:
        self._store, self._schema, self._budget, self.parts = store, schema, budget, parts

    def _table(self, name: str) -> TableFacts:
        table: TableFacts = self.parts[role_of("table", name)].facts["table"]
        return table

    def _linked_time(self, name: str, link: str) -> LinkedTime:
        column = self._schema[name]["through"][link]
        target = self._schema[name]["links"][link]["table"]
        is_row_time = column in times_of(self._schema[target])
        word = 0 if is_row_time else RecordLayout.of(self._table(target)).dates[column]
        return LinkedTime(self.parts[role_of("rows", target)], word)

    def rows(self, name: str) -> Artifact[RowsFacts]:
        """Write a table's rows with their links resolved."""
        table, segments = self._table(name), segments_in(self.parts, name)
        targets = {target: segments_in(self.parts, target) for target in table["links"].values()}
        linked = {link: self._linked_time(name, link) for link in self._schema[name]["through"]}
        units = {each["unit"] for each in time_forms(self._schema, name)}
        unit = next((period for period in ("year", "month") if period in units), None)
        linking = Linking(table, unit, segments, targets, linked, {})
        roles = {link: role_of("spellings", name, link) for link in table["links"]}
        joined = {link: self.parts[role] for link, role in roles.items() if role in self.parts}

        def build(draft: Draft) -> RowsFacts:
            respelled = {link: read_spellings(each) for link, each in joined.items()}
            return write_table(replace(linking, respelled=respelled), draft)

        inputs = [*segments, *(x for target in targets.values() for x in target), *joined.values()]
        times = {link: [time.rows.key, time.word] for link, time in linked.items()}
        settings = [table, list(table["links"]), times, unit, list(joined)]
        rows = self._store.run(Stage("rows", 2, inputs, settings, build))
        self.parts[role_of("rows", name)] = rows
        return rows

    def lists(self, name: str, link: str) -> None:
        """Group a table's rows by the row that one of their links leads to."""
        table, rows = self._table(name), self.parts[role_of("rows", name)]
        word = RecordLayout.of(table).links[link]
        targets = self._table(table["links"][link])["rows"]
        memory = max(LEAST_BLOCK, self._budget.working - STREAM_BYTES - TARGET_BYTES * targets)

        def build(draft: Draft) -> ListFacts:
            records = RowFile(rows / RECORDS)
            return write_lists(records, word, targets, memory, draft, table["timed"])

        stage = Stage("lists", 2, [rows], [word, targets], build)
        self.parts[role_of("lists", name, link)] = self._store.run(stage)

    def keys(self, name: str) -> None:
        """Keep any keys of a table, by which rows that come later are linked to it, or known as repeats."""
        segments, rows = segments_in(self.parts, name), self._table(name)["rows"]

        def build(draft: Draft) -> SegmentFacts:
            write_rows(draft, KEYS, np.uint64, (rows,), keys_in(segments))
            return {"rows": rows, "pieces": 0}

        if self._schema[name]["key"]:
            role = role_of("keys" if links_into(self._schema, name) else "row-keys", name)
            self.parts[role] = self._store.run(Stage("keys", 1, segments, None, build))

    def link_all(self) -> None:
        for name in in_time_order(self._schema):
            self.rows(name)
            self.keys(name)
            for link in self._schema[name]["links"]:
                self.lists(name, link)
