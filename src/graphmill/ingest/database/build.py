"""Building a snapshot. Each table and each link is a stage of its own, so only what changed is redone."""

from copy import deepcopy
from dataclasses import replace
from typing import Any, Final

import numpy as np

from graphmill.graph.row_file import RowFile
from graphmill.graph.row_writer import write_rows
from graphmill.graph.snapshot import RECORDS, ListFacts, Record, Snapshot, role_of
from graphmill.graph.time_lists import write_lists
from graphmill.ingest.database.cells import open_file
from graphmill.ingest.database.checking.checks import Export, check_export
from graphmill.ingest.database.checking.ending import ending_of
from graphmill.ingest.database.database import segments_in
from graphmill.ingest.database.facts import (
    KEYS,
    TIMELINE,
    DatabaseFacts,
    ReadTable,
    RowsFacts,
)
from graphmill.ingest.database.guessing.inference import in_time_order, infer_schema
from graphmill.ingest.database.linking import Dating, Linking, keys_in, write_table
from graphmill.ingest.database.respelling import SpellingFacts, read_spellings, write_spellings
from graphmill.ingest.database.row_notes import notes_on_rows
from graphmill.ingest.database.schema import (
    Reasons,
    Schema,
    notes_on_late,
    time_forms,
    times_of,
    unit_of,
)
from graphmill.ingest.database.source import DatabaseSource, role_of_table
from graphmill.ingest.database.tables import cells_at, read_table
from graphmill.ingest.dataset import LEAST_BLOCK, STREAM_BYTES
from graphmill.ingest.facts import SegmentFacts
from graphmill.ingest.times.timeline import Timeline
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import Budget
from graphmill.runtime.progress import Bar
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.inputs import InputFile
from graphmill.store.keys import key_of
from graphmill.store.store import Stage, Store
from graphmill.tables.file_kinds import kind_of
from graphmill.tables.row_counts import notes_on
from graphmill.tables.table_file import TableFile, listed

KEY_BYTES, TARGET_BYTES = 9, 28
"""These are held for each row: while a key is checked, and while the links into a table are resolved."""
_READ: Final = "key", "links", "time", "through", "kinds", "widths"
"""These parts of a table's schema decide how it is read."""


class _Build:
    def __init__(
        self, store: Store, source: DatabaseSource, schema: Schema, budget: Budget
    ) -> None:
        self._store, self._source, self._schema, self._budget = store, source, schema, budget
        self.read: dict[str, ReadTable] = {}
        self.rows: dict[str, Artifact[RowsFacts]] = {}
        self.parts: dict[str, Artifact[Any]] = {}
        self._spelling_notes: dict[str, list[str]] = {}

    def open(self, name: str) -> TableFile:
        return open_file(self._source.tables[name], self._source.options.spelling)

    def require_budget(self) -> None:
        files = {name: self.open(name) for name in self._schema}
        sizes = {name: file.rows_estimate() for name, file in files.items()}
        needs = {
            name: max(
                KEY_BYTES * sizes[name] * bool(table["key"]) + files[name].reader_bytes(),
                TARGET_BYTES * sum(sizes[x] for x in {x["table"] for x in table["links"].values()}),
            )
            for name, table in self._schema.items()
        }
        name = max(needs, key=needs.__getitem__)
        what = f"the {sizes[name]:,} rows of {name}, and those that they link to"
        self._budget.require(needs[name] + STREAM_BYTES + LEAST_BLOCK, what)

    def read_table(self, name: str, file: InputFile) -> None:
        schema, spelling = self._schema[name], self._source.options.spelling
        settings = [name, file.path.name, file.checksum, kind_of(file.path), spelling]
        settings += [[schema[x] for x in _READ], list(schema["kinds"]), list(schema["links"])]
        settings += [unit_of(schema)]
        key = key_of(2, [each for each in settings if each != file.checksum])
        stage = Stage(
            "table",
            2,
            (),
            settings,
            lambda _: read_table(self._store, name, self.open(name), file, schema, key),
        )
        self.read[name] = self.parts[role_of("table", name)] = read = self._store.run(stage)
        for number, segment in read.facts["parts"].items():
            self.parts[role_of("segment", name, number)] = self._store.require(segment)

    def kept_rows(self) -> dict[str, int]:
        """Count, by file, the rows that were taken from the job's last run."""
        kept = {
            each.facts["count"]["file"]: each.facts["table"]["rows"]
            if each.path.name in self._store.last_run
            else each.facts.get("kept", 0)
            for each in self.read.values()
        }
        return {file: count for file, count in kept.items() if count}

    def _dating(self, name: str, link: str, column: str) -> Dating:
        target = self._schema[name]["links"][link]["table"]
        dates = Record.of(self.read[target].facts["table"]).dates
        is_own = column in times_of(self._schema[target])
        return Dating(self.rows[target], 0 if is_own else dates[column])

    def link(self, name: str) -> None:
        table, own = self.read[name].facts["table"], segments_in(self.parts, name)
        targets = {target: segments_in(self.parts, target) for target in table["links"].values()}
        datings = {x: self._dating(name, x, y) for x, y in self._schema[name]["through"].items()}
        units = {each["unit"] for each in time_forms(self._schema, name)}
        unit = next((x for x in ("year", "month") if x in units), None)
        linking = Linking(table, unit, own, targets, datings, {})
        self._write_rows(name, linking, {})
        found = {link: self._spellings(name, link) for link in table["links"]}
        if joined := {link: each for link, each in found.items() if each and each.facts["cells"]}:
            self._spelling_notes[name] = [each.facts["note"] for each in joined.values()]
            self._write_rows(name, linking, joined)
        for link in table["links"]:
            self._check_types(name, link)

    def _write_rows(
        self, name: str, linking: Linking, joined: dict[str, Artifact[SpellingFacts]]
    ) -> None:
        def build(draft: Draft) -> RowsFacts:
            respelled = {link: read_spellings(each) for link, each in joined.items()}
            return write_table(replace(linking, respelled=respelled), draft)

        targets = (x for each in linking.targets.values() for x in each)
        datings = {x: [y.rows.key, y.word] for x, y in linking.datings.items()}
        settings = [
            linking.table,
            list(linking.table["links"]),
            datings,
            linking.unit,
            list(joined),
        ]
        stage = Stage("rows", 2, [*linking.segments, *targets, *joined.values()], settings, build)
        self.rows[name] = self.parts[role_of("rows", name)] = self._store.run(stage)

    def _spellings(self, name: str, link: str) -> Artifact[SpellingFacts] | None:
        """Look for other spellings of a link's dangling cells. Plain integers have none."""
        own, rows = self._schema[name]["links"][link], self.rows[name]
        target = own["table"]
        has_text = self.read[name].facts["texts"].get(link) or self.read[target].facts["texts"].get(
            ""
        )
        if not (rows.facts["links"][link]["dangling"] and has_text):
            return None
        word = Record.of(self.read[name].facts["table"]).links[link]

        def build(draft: Draft) -> SpellingFacts:
            key = self.open(target), self._schema[target]["key"]
            return write_spellings((self.open(name), own["columns"]), key, rows, word, draft)

        inputs = [rows, self.read[name], self.read[target]]
        return self._store.run(Stage("spellings", 1, inputs, link, build))

    def _check_types(self, name: str, link: str) -> None:
        """Refuse a link that mostly dangles because only one of its two sides holds integers."""
        own, facts = self._schema[name]["links"][link], self.rows[name].facts
        counts, target = facts["links"][link], own["table"]
        texts = self.read[name].facts["texts"][link], self.read[target].facts["texts"][""]
        if counts["dangling"] > counts["resolved"] and bool(texts[0]) != bool(texts[1]):
            file, other, row = self.open(name), self.open(target), facts["first_dangling"][link]
            kinds = ["text" if each else "integers" for each in texts]
            columns = [str(file.find(x)) for x in own["columns"]]
            key = [str(other.find(x)) for x in self._schema[target]["key"]]
            raise InputError(
                f"{file.place(row)}: {name}.{link} and the key of {target} are of different types. "
                f"The link holds {kinds[0]}, such as {cells_at(file, columns, row)}, and the key "
                f"{listed(key)} holds {kinds[1]}, such as {cells_at(other, key, 0)}.\nWrite both "
                f"alike or, if it is no link, set {link} = false under [tables.{name}.links] in the schema."
            )

    def lists(self, name: str, link: str) -> None:
        table, rows = self.read[name].facts["table"], self.rows[name]
        word, targets = (
            Record.of(table).links[link],
            self.read[table["links"][link]].facts["table"]["rows"],
        )
        memory = max(LEAST_BLOCK, self._budget.working - STREAM_BYTES - TARGET_BYTES * targets)
        stage = Stage[ListFacts](
            "lists",
            2,
            [rows],
            [word, targets],
            lambda draft: write_lists(
                RowFile(rows / RECORDS), word, targets, memory, draft, table["timed"]
            ),
        )
        self.parts[role_of("lists", name, link)] = self._store.run(stage)

    def keys(self, name: str, role: str) -> None:
        """Keep a table's keys, by which rows that come later are linked to it, or known as repeats."""
        own, rows = segments_in(self.parts, name), self.read[name].facts["table"]["rows"]

        def build(draft: Draft) -> SegmentFacts:
            write_rows(draft, KEYS, np.uint64, (rows,), keys_in(own))
            return {"rows": rows, "pieces": 0}

        self.parts[role_of(role, name)] = self._store.run(Stage("keys", 1, own, None, build))

    def counts_steps(self) -> bool:
        own = {x: self.read[x].facts["steps"] for x, each in self._schema.items() if each["time"]}
        if len(set(own.values())) > 1:
            steps, dates = (next(x for x in own if own[x] == kind) for kind in (True, False))
            raise InputError(
                f"{self._source.tables[steps]}: the time of {steps}, {self._schema[steps]['time']!r}, "
                f"holds small numbers, but that of {dates} holds dates. Write both alike, or give "
                f"[tables.{steps}] another time in the schema."
            )
        return any(own.values())

    def export(self, steps: bool) -> Export:
        """Return the snapshot with its end: that of its times, or else that of its other dates."""
        timelines = {
            name: Timeline.load(rows / TIMELINE, rows.facts["resolution"])
            for name, rows in self.rows.items()
        }
        ending = ending_of(timelines, {x for x, y in self._schema.items() if y["links"]}, steps)
        dates = (x["last"] + 1 for rows in self.rows.values() for x in rows.facts["dates"].values())
        end = ending.now if ending.busiest else max([0, *dates])
        snapshot = Snapshot({x: y.facts["table"] for x, y in self.read.items()}, self.parts, end)
        segments = {name: segments_in(self.parts, name) for name in self._schema}
        return Export(snapshot, segments, timelines, ending, steps)

    def notes(self, name: str, steps: bool) -> list[str]:
        own = [*self.read[name].facts["notes"], *self._spelling_notes.get(name, ())]
        rows = self.read[name].facts["table"]["rows"]
        return own + notes_on_rows(name, self._schema, rows, self.rows[name].facts, steps)

    def described(self, name: str, reasons: Reasons) -> list[dict[str, str]]:
        file, schema, why = self.open(name), self._schema[name], reasons.get(name, {})
        roles = dict(schema["kinds"]) | dict.fromkeys(schema["key"], "key")
        roles |= {
            x: f"link to {y['table']}" for y in schema["links"].values() for x in y["columns"]
        }
        roles |= {schema["time"]: "time"} if schema["time"] else {}
        roles |= {
            x: "left out: filled in later" for x in schema.get("overwritten", ()) if x in roles
        }
        roles = {file.find(column) or "": role for column, role in roles.items()}
        left_out = {x: f"left out: {why.get(f'column {x}') or 'ignored'}" for x in file.columns}
        return file.described(left_out | roles)


def _known_schema(source: DatabaseSource, known: Schema) -> tuple[Schema, Reasons, list[str]]:
    for name in (each for each in known if each not in source.tables):
        raise InputError(
            f"{source.folder} has no table {name}. The model was trained with it, so add it."
        )
    new = [name for name in source.tables if name not in known]
    return (
        deepcopy(known),
        {},
        [f"The model does not read these tables: {listed(new)}."] * bool(new),
    )


def build_snapshot(
    store: Store, source: DatabaseSource, files: dict[str, InputFile], budget: Budget
) -> DatabaseFacts:
    schema, reasons, notes = (
        _known_schema(source, source.known) if source.known else infer_schema(source)
    )
    build = _Build(store, source, schema, budget)
    build.require_budget()
    for name in schema:
        build.read_table(name, file := files[role_of_table(name)])
        file.check_unchanged()
    steps, links = build.counts_steps(), [(x, y) for x in schema for y in schema[x]["links"]]
    with Bar("link", len(schema) + len(links)) as bar:
        for name in bar.counting(in_time_order(schema), lambda _: 1):
            build.link(name)
        for name, link in bar.counting(links, lambda _: 1):
            build.lists(name, link)
    targets = {schema[x]["links"][y]["table"] for x, y in links}
    for name in (each for each in schema if schema[each]["key"]):
        build.keys(name, "keys" if name in targets else "row-keys")
    export = build.export(steps)
    faults, health = check_export(export, schema, source.for_training)
    read = {name: each.facts for name, each in build.read.items()}
    counts = [each["count"] for each in read.values()]
    columns = [row for name in schema for row in build.described(name, reasons)]
    unused = [
        f"{x}.{y}"
        for x in schema
        for y in schema[x]["ignore"]
        if f"column {y}" in reasons.get(x, {})
    ]
    notes += [f"Columns that are not used: {listed(unused)} ({len(unused):,} in all)."] * bool(
        unused
    )
    notes += [x for name in schema for x in build.notes(name, steps)]
    notes += notes_on_late(schema) if source.for_training else []
    return {
        "schema": schema,
        "tables": {name: each["table"] for name, each in read.items()},
        "end": export.snapshot.end,
        "steps": steps,
        "faults": faults,
        "health": health,
        "summary": {
            "tables": {name: each["table"]["rows"] for name, each in read.items()},
            "links": {f"{x}.{y}": build.rows[x].facts["links"][y]["resolved"] for x, y in links},
        },
        "notes": [*notes, *notes_on(counts)],
        "rows": counts,
        "columns": columns,
        "empty": {x: share for each in read.values() for x, share in each["empty"].items()}
        | {
            f"{x}.{y}": 1.0
            for x in reasons
            for y in schema[x]["ignore"]
            if reasons[x].get(f"column {y}") == "empty"
        },
        "parts": {role: each.path.name for role, each in build.parts.items()},
        "files": {role: file.checksum for role, file in files.items()},
        "kept": build.kept_rows(),
    }
