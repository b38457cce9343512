"""Builds a database's snapshot in the store, for `stage.ingest_database`.

Each table and each link is a stage of its own, so only what changed is redone.
"""

from copy import deepcopy
from typing import Any, Final

from graphmill.graph.snapshot import RecordLayout, Snapshot, role_of
from graphmill.ingest.database.cells import open_file
from graphmill.ingest.database.checking.checks import Export, check_export
from graphmill.ingest.database.checking.ending import ending_of
from graphmill.ingest.database.database import segments_in
from graphmill.ingest.database.facts import (
    ID_TABLE,
    TIMELINE,
    DatabaseFacts,
    ReadTableFacts,
    RowsFacts,
)
from graphmill.ingest.database.guessing.inference import in_time_order, infer_schema
from graphmill.ingest.database.id_tables import write_id_table
from graphmill.ingest.database.linker import TARGET_BYTES, Linker
from graphmill.ingest.database.questions.early_checks import check_before_reading
from graphmill.ingest.database.respelling import SpellingFacts, write_spellings
from graphmill.ingest.database.row_notes import notes_on_rows
from graphmill.ingest.database.schema import (
    Reasons,
    Schema,
    id_tables,
    links_into,
    notes_on_late,
    unit_of,
)
from graphmill.ingest.database.source import DatabaseSource, role_of_table
from graphmill.ingest.database.tables import cells_at, read_table
from graphmill.ingest.dataset import LEAST_BLOCK, STREAM_BYTES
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

KEY_BYTES = 9
"""This is held for each row while a key is checked."""
_READ: Final = "key", "links", "time", "through", "kinds", "widths"
"""These parts of a table's schema decide how it is read."""


class _SnapshotBuilder:
    def __init__(
        self, store: Store, source: DatabaseSource, schema: Schema, budget: Budget
    ) -> None:
        self._store, self._source, self._schema, self._budget = store, source, schema, budget
        self.read: dict[str, Artifact[ReadTableFacts]] = {}
        self.rows: dict[str, Artifact[RowsFacts]] = {}
        self.parts: dict[str, Artifact[Any]] = {}
        self.linker = Linker(store, schema, budget, self.parts)
        self._spelling_notes: dict[str, list[str]] = {}
        self._paths = source.tables

    def open(self, name: str) -> TableFile:
        return open_file(self._paths[name], self._source.options.spelling)

    def id_table(self, name: str, files: dict[str, InputFile]) -> InputFile:
        """Write the file of a table of ids, which is then read like any other."""
        columns: dict[str, list[str]] = {}
        for table, link in links_into(self._schema, name):
            columns.setdefault(table, []).append(link)

        def build(draft: Draft) -> None:
            sources = [(self.open(table), links) for table, links in columns.items()]
            with self._store.scratch() as scratch:
                write_id_table(name, sources, self._budget, scratch, draft / ID_TABLE)

        read = [
            (files[table].checksum, files[table].path.name, columns[table]) for table in columns
        ]
        settings = [name, read, self._source.options.spelling]
        ids = self._store.run(Stage("id-table", 1, (), settings, build))
        self.parts[role_of("id-table", name)], self._paths[name] = ids, ids / ID_TABLE
        return self._store.inputs.identify(ids / ID_TABLE)

    def require_budget(self) -> None:
        """Refuse a `--memory` that is too small to check some table's key, or to resolve its links."""
        files = {name: self.open(name) for name in self._schema}
        sizes = {name: file.rows_estimate() for name, file in files.items()}
        needs = {}
        for name, table in self._schema.items():
            to_read = files[name].reader_bytes() + (KEY_BYTES * sizes[name] if table["key"] else 0)
            targets = {link["table"] for link in table["links"].values()}
            needs[name] = max(to_read, TARGET_BYTES * sum(sizes[target] for target in targets))
        name = max(needs, key=needs.__getitem__)
        what = f"the {sizes[name]:,} rows of {name}, and those that they link to"
        self._budget.require(needs[name] + STREAM_BYTES + LEAST_BLOCK, what)

    def read_table(self, name: str, file: InputFile) -> None:
        schema, spelling = self._schema[name], self._source.options.spelling
        settings = [name, file.path.name, file.checksum, kind_of(file.path), spelling]
        settings += [[schema[entry] for entry in _READ], list(schema["kinds"])]
        settings += [list(schema["links"]), unit_of(schema)]
        key = key_of(2, [each for each in settings if each != file.checksum])

        def build(_: Draft) -> ReadTableFacts:
            return read_table(self._store, name, self.open(name), file, schema, key)

        read = self._store.run(Stage("table", 2, (), settings, build))
        self.read[name] = self.parts[role_of("table", name)] = read
        for number, segment in read.facts["parts"].items():
            self.parts[role_of("segment", name, number)] = self._store.require(segment)

    def kept_rows(self, names: list[str]) -> dict[str, int]:
        """Count, by file, the rows that were taken from the job's last run."""
        kept = {}
        for table in (self.read[name] for name in names):
            facts, is_unchanged = table.facts, table.path.name in self._store.last_run
            count = facts["table"]["rows"] if is_unchanged else facts.get("kept", 0)
            kept[facts["count"]["file"]] = count
        return {file: count for file, count in kept.items() if count}

    def link(self, name: str) -> None:
        """Write a table's rows with their links resolved, and again if other spellings match more."""
        self.rows[name], links = self.linker.rows(name), self._schema[name]["links"]
        found = {link: self._spellings(name, link) for link in links}
        if joined := {link: each for link, each in found.items() if each and each.facts["cells"]}:
            self._spelling_notes[name] = [each.facts["note"] for each in joined.values()]
            self.parts |= {role_of("spellings", name, link): each for link, each in joined.items()}
            self.rows[name] = self.linker.rows(name)
        for link in links:
            self._check_types(name, link)

    def _spellings(self, name: str, link: str) -> Artifact[SpellingFacts] | None:
        """Look for other spellings of a link's dangling cells. Plain integers have none."""
        schema, rows = self._schema[name]["links"][link], self.rows[name]
        target = schema["table"]
        texts, key_texts = self.read[name].facts["texts"], self.read[target].facts["texts"]
        if not (rows.facts["links"][link]["dangling"] and (texts.get(link) or key_texts.get(""))):
            return None
        word = RecordLayout.of(self.read[name].facts["table"]).links[link]

        def build(draft: Draft) -> SpellingFacts:
            key = self.open(target), self._schema[target]["key"]
            return write_spellings((self.open(name), schema["columns"]), key, rows, word, draft)

        inputs = [rows, self.read[name], self.read[target]]
        return self._store.run(Stage("spellings", 1, inputs, link, build))

    def _check_types(self, name: str, link: str) -> None:
        """Refuse a link that mostly dangles because only one of its two sides holds integers."""
        schema, facts = self._schema[name]["links"][link], self.rows[name].facts
        counts, target = facts["links"][link], schema["table"]
        texts = self.read[name].facts["texts"][link], self.read[target].facts["texts"][""]
        if counts["dangling"] > counts["resolved"] and bool(texts[0]) != bool(texts[1]):
            file, other, row = self.open(name), self.open(target), facts["first_dangling"][link]
            kinds = ["text" if each else "integers" for each in texts]
            columns = [str(file.find(column)) for column in schema["columns"]]
            key = [str(other.find(column)) for column in self._schema[target]["key"]]
            raise InputError(
                f"{file.place(row)}: {name}.{link} and the key of {target} are of different types. "
                f"The link holds {kinds[0]}, such as {cells_at(file, columns, row)}, and the key "
                f"{listed(key)} holds {kinds[1]}, such as {cells_at(other, key, 0)}.\nWrite both "
                f"alike or, if it is no link, set {link} = false under [tables.{name}.links] in the schema."
            )

    def counts_steps(self) -> bool:
        """Return whether the tables' times are steps and not dates. A mixture is refused."""
        timed = [name for name, table in self._schema.items() if table["time"]]
        stepped = [name for name in timed if self.read[name].facts["steps"]]
        if stepped and stepped != timed:
            steps, dates = stepped[0], next(name for name in timed if name not in stepped)
            raise InputError(
                f"{self._source.tables[steps]}: the time of {steps}, {self._schema[steps]['time']!r}, "
                f"holds small numbers, but that of {dates} holds dates. Write both alike, or give "
                f"[tables.{steps}] another time in the schema."
            )
        return bool(stepped)

    def export(self, steps: bool) -> Export:
        """Return the snapshot with its end: that of its times, or else that of its other dates."""
        timelines = {
            name: Timeline.load(rows / TIMELINE, rows.facts["resolution"])
            for name, rows in self.rows.items()
        }
        linking = {name for name, table in self._schema.items() if table["links"]}
        ending = ending_of(timelines, linking, steps)
        spans = (span for rows in self.rows.values() for span in rows.facts["dates"].values())
        end = ending.now if ending.busiest else max([0, *(span["last"] + 1 for span in spans)])
        tables = {name: read.facts["table"] for name, read in self.read.items()}
        snapshot = Snapshot(tables, self.parts, end)
        segments = {name: segments_in(self.parts, name) for name in self._schema}
        return Export(snapshot, segments, timelines, ending, steps)

    def notes(self, name: str, steps: bool) -> list[str]:
        notes = [*self.read[name].facts["notes"], *self._spelling_notes.get(name, ())]
        rows = self.read[name].facts["table"]["rows"]
        return notes + notes_on_rows(name, self._schema, rows, self.rows[name].facts, steps)

    def column_roles(self, name: str, reasons: Reasons) -> list[dict[str, str]]:
        """Say what each of a table's columns was read as, or why it was left out."""
        file, schema, why = self.open(name), self._schema[name], reasons.get(name, {})
        roles = dict(schema["kinds"]) | dict.fromkeys(schema["key"], "key")
        for link in schema["links"].values():
            roles |= dict.fromkeys(link["columns"], f"link to {link['table']}")
        roles |= {schema["time"]: "time"} if schema["time"] else {}
        for column in roles.keys() & schema.get("overwritten", ()):
            roles[column] = "left out: filled in later"
        roles = {file.find(column) or "": role for column, role in roles.items()}
        causes = {column: why.get(f"column {column}") or "ignored" for column in file.columns}
        return file.described({column: f"left out: {causes[column]}" for column in causes} | roles)


def _schema_of(source: DatabaseSource, budget: Budget) -> tuple[Schema, Reasons, list[str]]:
    known = source.known
    if not known:
        return infer_schema(source, budget)
    for name in (each for each in known if each not in (*source.tables, *id_tables(known))):
        raise InputError(
            f"{source.folder} has no table {name}. The model was trained with it, so add it."
        )
    new = [name for name in source.tables if name not in known]
    notes = [f"The model does not read these tables: {listed(new)}."] if new else []
    return deepcopy(known), {}, notes


def build_snapshot(
    store: Store, source: DatabaseSource, files: dict[str, InputFile], budget: Budget
) -> DatabaseFacts:
    """Infer the schema, read and link the tables, check them, and return the database's facts."""
    schema, reasons, notes = _schema_of(source, budget)
    if source.for_training:
        check_before_reading(source, schema)
    build = _SnapshotBuilder(store, source, schema, budget)
    given = [name for name in schema if name not in id_tables(schema)]
    tables = {name: files[role_of_table(name)] for name in given}
    tables |= {name: build.id_table(name, tables) for name in id_tables(schema)}
    build.require_budget()
    for name in schema:
        build.read_table(name, tables[name])
        tables[name].check_unchanged()
    steps = build.counts_steps()
    links = [(name, link) for name, table in schema.items() for link in table["links"]]
    with Bar("link", len(schema) + len(links)) as bar:
        for name in bar.counting(in_time_order(schema), lambda _: 1):
            build.link(name)
        for name, link in bar.counting(links, lambda _: 1):
            build.linker.lists(name, link)
    for name in schema:
        build.linker.keys(name)
    export = build.export(steps)
    faults, health = check_export(export, schema, source.for_training)
    read = {name: build.read[name].facts for name in given}
    counts = [table["count"] for table in read.values()]
    sizes = {name: table["rows"] for name, table in export.snapshot.tables.items()}
    linked = {name: rows.facts["links"] for name, rows in build.rows.items()}
    resolved = {f"{name}.{link}": linked[name][link]["resolved"] for name, link in links}
    columns = [row for name in given for row in build.column_roles(name, reasons)]
    unused = {  # the columns that inference left out, each with its reason
        f"{name}.{column}": why[f"column {column}"]
        for name, why in reasons.items()
        for column in schema[name]["ignore"]
        if f"column {column}" in why
    }
    empty = {column: share for table in read.values() for column, share in table["empty"].items()}
    if unused:
        notes.append(f"Columns that are not used: {listed([*unused])} ({len(unused):,} in all).")
    notes += [note for name in schema for note in build.notes(name, steps)]
    notes += notes_on_late(schema) if source.for_training else []
    return {
        "schema": schema,
        "tables": export.snapshot.tables,
        "end": export.snapshot.end,
        "steps": steps,
        "faults": faults,
        "health": health,
        "summary": {"tables": sizes, "links": resolved},
        "notes": [*notes, *notes_on(counts)],
        "rows": counts,
        "columns": columns,
        "empty": empty | {column: 1.0 for column, reason in unused.items() if reason == "empty"},
        "parts": {role: each.path.name for role, each in build.parts.items()},
        "files": {role: file.checksum for role, file in files.items()},
        "kept": build.kept_rows(given),
    }
