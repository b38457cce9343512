"""Encodes a request's new rows as a snapshot's records: int32 words, of which the first two are the time."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from graphmill.families.relational.live.repeats import StoredEvents
from graphmill.families.relational.scoring import DatabaseScoring, options_of, schema_as_trained
from graphmill.graph.resolution import known_from
from graphmill.graph.scattered import ScatteredRows
from graphmill.graph.snapshot import ALWAYS, NEVER, RECORDS, RecordLayout, role_of
from graphmill.graph.vector_file import packed_vectors
from graphmill.ingest.columns.cell_values import as_vectors
from graphmill.ingest.database.cells import KeyIndex, column_codes, scrambled
from graphmill.ingest.database.guessing.inference import in_time_order
from graphmill.ingest.database.linking import index_keys
from graphmill.ingest.database.questions.entities import joined_ids, spellings_of
from graphmill.ingest.database.schema import id_tables, links_into, times_of
from graphmill.ingest.database.segments import RunReader
from graphmill.ingest.database.source import find_name
from graphmill.ingest.text.stages import text_vectors
from graphmill.ingest.text_encoder import sentence_encoder, uses_sentences
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.errors import FieldError, InputError
from graphmill.runtime.progress import note, note_each
from graphmill.sampling.temporal.overlay import NewRows
from graphmill.store.store import Store
from graphmill.tables.given_rows import GivenRows, about
from graphmill.tables.table_file import listed


def _widened(words: Array, own: RecordLayout, stored: RecordLayout) -> Array:
    """Lay records out as the stored ones, which also have room for the label and the split."""
    out = np.zeros((len(words), stored.words), np.int32)
    out[:, :2] = words[:, :2]
    for name, word in own.dates.items():
        out[:, stored.dates[name] :][:, :2] = words[:, word : word + 2]
    for name, word in (own.categories | own.numbers).items():
        out[:, (stored.categories | stored.numbers)[name]] = words[:, word]
    return out


class StoredKeys:
    """What new rows need to know of the stored ones: their keys, and their times."""

    def __init__(self, store: Store, opened: DatabaseScoring) -> None:
        self.opened, self.options = opened, options_of(opened.version)
        self.schema, snapshot = schema_as_trained(opened.version, labelled=False), opened.snapshot
        homes = {x: snapshot.parts.get(role_of("keys", x)) for x in snapshot.tables}
        self.indexes = {
            name: index_keys([home], snapshot.tables[name]["rows"])
            for name, home in (homes | {str(self.options.entity): opened.ids}).items()
            if home
        }
        tables = snapshot.tables
        self.records = {x: ScatteredRows(snapshot.rows(x) / RECORDS, False) for x in tables}
        self.events = {x: StoredEvents(snapshot, x) for x in tables if tables[x]["links"]}
        self.spellings = spellings_of(opened.ids, str(self.options.entity))
        named = self.options.text_encoder
        self.sentences = sentence_encoder(store, str(named)) if uses_sentences(named) else None


class GivenTables:
    """The new rows of one request. Each table's are numbered after its stored ones."""

    def __init__(self, stored: StoredKeys, given: Mapping[str, Any]) -> None:
        self._stored, self._snapshot, self._schema = stored, stored.opened.snapshot, stored.schema
        self.new, self.entities = NewRows(), list[str]()
        self._indexes, self._links = dict[str, KeyIndex](), dict[str, Array]()
        self._link_cells: dict[str, dict[str, pl.Series]] = {}
        self._firsts: dict[str, NodeIds] = {}
        self._read_rows: dict[str, tuple[GivenRows, Array, RecordLayout]] = {}
        for named, rows in given.items():
            with about(f"rows.{named}"):
                name = find_name(named, self._schema, "rows has")
                if name in self.new.records:
                    raise InputError(f"rows has the table {name} twice. Give its rows in one list.")
                if len(table := GivenRows(f"rows.{named}", rows)):
                    self._read(name, self._with_unknown_cells(name, table))
        for name in (each for each in id_tables(self._schema) if each not in self.new.records):
            with about("rows"):
                self._add_ids(name)
        for name in (each for each in in_time_order(self._schema) if each in self._links):
            self._resolve(name)
        for name in self.new.records:
            with about(f"rows.{name}"):
                self._drop_repeats(name)

    def _with_unknown_cells(self, name: str, table: GivenRows) -> GivenRows:
        """Let the entity's new rows leave out the columns that are never known at their own time."""
        gates = self._schema[name].get("known_after", {})
        absent = {
            column: None for column in gates if gates[column] == "0s" and not table.find(column)
        }
        if not absent or name != self._stored.options.entity:
            return table
        return GivenRows(table.field, [{**absent, **row} for row in table.rows])

    def _add_ids(self, name: str) -> None:
        """Give a table of ids a row for each new id that the request's rows link to."""
        named = [
            joined_ids([self._link_cells[table][link]], self._read_rows[table][0])
            for table, link in links_into(self._schema, name)
            if table in self._link_cells
        ]
        if not named:
            return
        ids = pl.concat(named).drop_nulls().unique(maintain_order=True)
        rows = self.rows_of(name, column_codes(ids, GivenRows("rows", []))[0])
        is_entity = name == self._stored.options.entity
        if is_entity:
            rows = self._stored.spellings.complete(ids, rows, "rows")[0]
        if (rows < 0).any():
            self._read(name, GivenRows("rows", [{name: each} for each in ids.filter(rows < 0)]))
        if is_entity:
            self.entities = ids.to_list()

    def _read(self, name: str, table: GivenRows) -> None:
        stored, schema, facts = self._stored, self._schema[name], self._snapshot.tables[name]
        table.day_first = stored.options.day_first
        table.decimal_mark = "," if stored.options.decimal_comma else "."
        reader, first = RunReader(name, table, schema), facts["rows"]
        cells = {column: table.column(own) for column, own in reader.columns.items()}
        own = reader.records(0, cells, len(table))
        read_layout, stored_layout = RecordLayout.of(reader.table), RecordLayout.of(facts)
        self.new.records[name] = words = _widened(own, read_layout, stored_layout)
        words[:, stored_layout.row] = numbers = np.arange(first, first + len(table))
        for column, value in reader.first_strays.items():
            kind = schema["kinds"][column]
            raise InputError(f"{table.field}: {column} is {value}, which is no {kind}.")
        dated = (words.view(np.int64)[:, 0] != ALWAYS).any()
        if dated and reader.steps != stored.opened.facts["steps"]:
            theirs = "dates" if reader.steps else "small numbers"
            raise InputError(
                f"{table.field}: write {schema['time']} like the stored times, which are {theirs}."
            )
        codes = reader.keys(0, cells) if schema["key"] else scrambled(numbers)
        self._indexes[name] = KeyIndex(len(codes)).add(np.unique(codes))
        self._firsts[name] = np.unique(codes, return_index=True)[1].astype(np.int32)
        self._read_rows[name] = table, codes, read_layout
        if name == stored.options.entity:
            key_cells = [cells[column] for column in schema["key"]]
            self.entities = list(joined_ids(key_cells, table) if key_cells else map(str, numbers))
        if facts["links"]:
            self._links[name] = reader.links(cells)
            self._link_cells[name] = cells
        for column, width in (facts["vectors"] | facts["texts"]).items():
            if part := self._snapshot.parts.get(role_of("vectors", name, column)):
                if column in facts["vectors"]:
                    values = as_vectors(cells[column], width, table, 0)
                else:
                    values = text_vectors(cells[column], width, stored.sentences)
                self.new.vectors[name, column] = packed_vectors(values, part.facts["type"])

    def rows_of(self, table: str, codes: Array) -> NodeIds:
        """Return the row that has each key, or -1."""
        if not (index := self._stored.indexes.get(table)):
            raise FieldError(
                "rows", f"rows: this version has not kept the keys of {table}. Train it again."
            )
        rows = index.rows(codes)
        if table in self._indexes:
            new = self._indexes[table].rows(codes)
            numbers = self._firsts[table][new] + self._snapshot.tables[table]["rows"]
            rows = np.where((rows < 0) & (new >= 0), numbers, rows)
        return rows

    def times_of(self, table: str, rows: NodeIds, word: int = 0) -> Array:
        """Return some rows' times, or their dates at another `word`."""
        count = self._snapshot.tables[table]["rows"]
        records = self._stored.records[table].take(rows.clip(0, count - 1))
        if (rows >= count).any():
            records[rows >= count] = self.new.records[table][rows[rows >= count] - count]
        return records.view(np.int64)[:, word // 2].copy()

    def _respelled(self, name: str, link: str, rows: NodeIds) -> NodeIds:
        cells = [self._link_cells[name][x] for x in self._schema[name]["links"][link]["columns"]]
        with about(f"rows.{name}"):
            ids = joined_ids(cells, self._read_rows[name][0])
            rows, notes = self._stored.spellings.complete(ids, rows, f"rows.{name}, {link}")
        note_each(notes)
        return rows

    def _resolve(self, name: str) -> None:
        """Write each link's row number into the new records, and raise their times to any that it brings."""
        facts, words = self._snapshot.tables[name], self.new.records[name]
        times, places = words.view(np.int64)[:, 0], RecordLayout.of(facts).links
        for codes, (link, target) in zip(self._links[name].T, facts["links"].items(), strict=True):
            rows = self.rows_of(target, codes)
            if target == self._stored.options.entity and ((rows < 0) & (codes != 0)).any():
                rows = self._respelled(name, link, rows)
            words[:, places[link]] = rows
            if (dangling := (rows < 0) & (codes != 0)).any():
                note(f"In {dangling.sum():,} new rows of {name}, {link} is no key of {target}.")
            if column := self._schema[name]["through"].get(link):
                dates = RecordLayout.of(self._snapshot.tables[target]).dates
                word = 0 if column in times_of(self._schema[target]) else dates[column]
                brought = self.times_of(target, rows, word)
                brought[rows < 0], brought[dangling] = ALWAYS, NEVER
                np.maximum(times, brought, out=times)

    def _drop_repeats(self, name: str) -> None:
        """Hide each row that is stored or sent twice, by setting its time to NEVER. Refuse a changed one."""
        (table, codes, read), words = self._read_rows[name], self.new.records[name]
        stored, record = self._stored, RecordLayout.of(self._snapshot.tables[name])
        key, singles = self._schema[name]["key"], record.links | record.categories | record.numbers
        compared = [0, 1, *(record.dates[x] + half for x in read.dates for half in (0, 1))]
        compared += [singles[x] for x in (*read.links, *read.categories, *read.numbers)]
        rows = np.full(len(words), -1, np.int32)
        if key and name in stored.indexes:
            rows = stored.indexes[name].rows(codes)
        elif name in stored.events and name != stored.options.entity:
            rows = stored.events[name].rows_of(words, codes if key else None, compared)
        # Without a key or a time of their own, two equal rows may well be two things.
        identities = codes if key or not self._schema[name]["time"] else words[:, compared]
        _, firsts, groups = np.unique(identities, return_index=True, return_inverse=True, axis=0)
        originals = words[firsts[groups]]
        is_repeat = (rows >= 0) | (firsts[groups] != np.arange(len(words)))
        if (rows >= 0).any():
            originals[rows >= 0] = stored.records[name].take(rows[rows >= 0])
        for row in np.flatnonzero((originals != words)[:, compared].any(axis=1))[:1].tolist():
            shown = listed([table.column(str(table.find(column)))[row] for column in key])
            raise InputError(
                f"{table.place(row)}: {name} has a row with the key {shown} already, with other cells."
            )
        if is_repeat.any():
            note(f"{is_repeat.sum():,} rows of {name} were known already, and count once.")
            words.view(np.int64)[is_repeat, 0] = NEVER

    @property
    def end(self) -> int:
        """Return when the data ends, with the new rows. A last day without a clock counts whole."""
        end = self._snapshot.end
        for name, words in self.new.records.items():
            times = words.view(np.int64)[:, 0]
            if len(dated := times[(times != ALWAYS) & (times != NEVER)]):
                end = max(end, int(known_from(dated, self._snapshot.resolution(name)).max()))
        return end
