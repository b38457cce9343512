"""Writes the entity's ids, and matches the lines of a user's file of labels or ids to its rows."""

import numpy as np
import polars as pl

from graphmill.graph.row_writer import write_rows
from graphmill.graph.snapshot import NEVER, Snapshot
from graphmill.ingest.database.cells import key_codes, open_file, scrambled
from graphmill.ingest.database.database import Database
from graphmill.ingest.database.facts import KEYS, SnapshotFacts
from graphmill.ingest.database.linking import index_keys, keys_in, times_in
from graphmill.ingest.database.names import id_of, thing_of
from graphmill.ingest.facts import IdFacts, Ids
from graphmill.ingest.ids.node_ids import IDS, NameWriter, all_names
from graphmill.ingest.ids.reading import read_ids
from graphmill.ingest.ids.spellings import Spellings
from graphmill.ingest.times.parsing import form_of, times_like
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.store.artifacts import Draft
from graphmill.tables.cells import are_integers
from graphmill.tables.table_file import TableFile, listed

JOINER = "::"
"""This stands between the parts of a key of several columns, in an id."""
_TIMES = "time", "timestamp", "date", "cutoff"


def joined_ids(columns: list[pl.Series], file: TableFile) -> pl.Series:
    names = [read_ids(each, file) for each in columns]
    if len(names) == 1:
        return names[0]
    return pl.select(pl.concat_str(names, separator=JOINER)).to_series()


def codes_of_ids(columns: list[pl.Series], key: list[str], file: TableFile) -> Array:
    """Return the hashes of some keys. One column may hold all the parts of a longer key."""
    if len(columns) < len(key):
        columns = list(read_ids(columns[0], file).str.splitn(JOINER, len(key)).struct.unnest())
    return key_codes(columns, file)[0]


def write_entities(database: Database, draft: Draft) -> IdFacts:
    """Write the ids and their hashes. In a table without a key, a row's id is its number, from 0."""
    source, facts = database.source, database.record.facts
    key, rows = facts["schema"][source.entity]["key"], facts["tables"][source.entity]["rows"]
    if not key:
        np.save(draft / KEYS, scrambled(np.arange(rows)))
        return {"nodes": rows, "kind": "rows"}
    write_rows(draft, KEYS, np.uint64, (rows,), keys_in(database.segments(source.entity)))
    file = open_file(database.path_of(source.entity), source.options.spelling)
    key = [str(file.find(column)) for column in key]
    writer, integers = NameWriter(draft / IDS), True
    for _, frame in file.batches(key):
        names = joined_ids([frame[name] for name in key], file)
        writer.append(names)
        integers &= (frame[key[0]].dtype.is_numeric() or not file.typed) and are_integers(names)
    writer.close()
    return {"nodes": rows, "kind": "integer" if integers else "text"}


def spellings_of(ids: Ids, entity: str) -> Spellings:
    return Spellings(lambda: all_names(ids.path, ids.facts), entity)


def notes_on_early(snapshot: Snapshot, entity: str, rows: NodeIds, times: Array) -> list[str]:
    """Count the examples that come before their entity's own row."""
    if not snapshot.tables[entity]["timed"]:
        return []
    early = int(((times_in(snapshot.rows(entity))[rows] > times) & (rows >= 0)).sum())
    text = f"times are before their own row of {entity}, and see nothing."
    return [f"{early:,} of {len(rows):,} {text}"] if early else []


class ExampleFile:
    """Finds the columns of a file of labels, or of `--ids`, that hold the entity and the time."""

    def __init__(self, file: TableFile, entity: str, facts: SnapshotFacts, ids: Ids) -> None:
        self.file, self._steps = file, facts["steps"]
        self._key = key = facts["schema"][entity]["key"]
        present = [found for name in key if (found := file.find(name))]
        things = thing_of(entity), "entity"
        named = [name for name in file.columns if any(id_of(name, thing) == 2 for thing in things)]
        # A column that is only called id may number the file's own lines.
        if key and len(present) == len(key) and not (present == [file.find("id")] and named):
            self.key = present
        else:
            shown = f", {listed(key)}," if key else ""
            remedy = f"It needs the key of {entity}{shown} or a column id."
            self.key = named[:1] or [file.require("id", remedy)]
        times = filter(None, [*_TIMES, facts["schema"][entity]["time"]])
        self.time = next(filter(None, map(file.find, times)), None)
        self._index = index_keys([ids], ids.facts["nodes"])
        self._spellings = spellings_of(ids, entity)
        self.zoned, self.notes = False, list[str]()

    @property
    def columns(self) -> list[str]:
        return [*self.key, *filter(None, [self.time])]

    def rows(self, frame: pl.DataFrame) -> NodeIds:
        """Return each line's row of the entity, or -1."""
        columns = [frame[name] for name in self.key]
        rows = self._index.rows(codes_of_ids(columns, self._key, self.file))
        if (rows < 0).any():
            where = f"{self.file.path.name}, column {listed(self.key)}"
            rows, notes = self._spellings.complete(joined_ids(columns, self.file), rows, where)
            self.notes = self.notes or notes
        return rows

    def times(self, frame: pl.DataFrame, first: int) -> Array:
        """Return each line's time, or NEVER."""
        if not self.time:
            return np.full(len(frame), NEVER)
        if not self.zoned and (form := form_of(frame[self.time], self.file)):
            self.zoned = form["zoned"]
        return times_like(frame[self.time], self.file, first, self._steps)
