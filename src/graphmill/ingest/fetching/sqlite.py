"""Copying a SQLite file's tables, all as they stood at one moment. The file is only read."""

import sqlite3
import time
from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path

import pyarrow as pa

from graphmill.ingest.fetching.catalogue import ForeignKey
from graphmill.ingest.fetching.sql_tables import SqlTable, identifier, write_tables
from graphmill.ingest.sources.table_file import BATCH_BYTES, listed
from graphmill.runtime.errors import InputError
from graphmill.store.copies import Copies
from graphmill.store.inputs import SETTLED_NS
from graphmill.store.store import Store

BATCH_CELLS, FIRST_ROWS = 1 << 18, 64
_KINDS = {"INTEGER": pa.int64(), "REAL": pa.float64(), "TEXT": pa.string()}


def _kind(database: sqlite3.Connection, table: str, column: str) -> str:
    """Return the type that holds all of a column's cells, since SQLite lets each have its own."""
    ranks = f"WHEN 'real' THEN 1 WHEN 'text' THEN 2 * ({column} <> '') WHEN 'blob' THEN 3"
    (found,) = database.execute(
        f"SELECT max(CASE typeof({column}) {ranks} END) FROM {table}"
    ).fetchone()
    return (*_KINDS, "BLOB")[found or 0]


def _batches(
    database: sqlite3.Connection, name: str, columns: list[str]
) -> Iterator[pa.RecordBatch]:
    table, cells, types = identifier(name), [], []
    for column in map(identifier, columns):
        if (kind := _kind(database, table, column)) == "BLOB":  # which can serve only as a key
            cells.append(f"CASE WHEN length({column}) BETWEEN 1 AND 32 THEN hex({column}) END")
        else:
            cells.append(f"CAST(nullif({column}, '') AS {kind})")
        types.append(_KINDS.get(kind, pa.string()))
    schema, count = pa.schema(zip(columns, types, strict=True)), FIRST_ROWS
    cursor = database.execute(f"SELECT {', '.join(cells)} FROM {table} NOT INDEXED")
    yield pa.RecordBatch.from_pylist([], schema)
    while rows := cursor.fetchmany(count):
        yield (batch := pa.record_batch(list(zip(*rows, strict=True)), schema=schema))
        fitting = len(batch) * BATCH_BYTES // batch.get_total_buffer_size()
        count = max(1, min(BATCH_CELLS // len(columns), fitting))


def _tables(database: sqlite3.Connection) -> tuple[list[SqlTable], list[str]]:
    """A view or a virtual table would run code from the file, so neither is read."""
    found = database.execute(
        "SELECT name, type FROM pragma_table_list WHERE schema = 'main' AND substr(name, 1, 7) <> 'sqlite_'"
    ).fetchall()
    names, keys, tables = [name for name, kind in found if kind == "table"], {}, []
    columns = {
        name: database.execute("SELECT name, pk FROM pragma_table_info(?)", [name]).fetchall()
        for name in names
    }
    for name, own in columns.items():
        keys[name.lower()] = [column for column, place in sorted(own, key=lambda x: x[1]) if place]
    for name, own in columns.items():
        query = 'SELECT id, "table", "from", "to" FROM pragma_foreign_key_list(?) ORDER BY id, seq'
        links = list[ForeignKey]()
        for (_, target), group in groupby(database.execute(query, [name]), lambda x: x[:2]):
            sources, ends = map(list, zip(*(each[2:] for each in group), strict=True))
            target = next((x for x in names if x.lower() == target.lower()), target)
            ends = ends if all(ends) else keys.get(target.lower(), [])
            links.append({"columns": sources, "table": target, "to": ends})
        batches = partial(_batches, database, name, [column for column, _ in own])
        tables.append(SqlTable(name, keys[name.lower()], links, batches))
    others = sorted(name for name, kind in found if kind in ("view", "virtual"))
    return tables, [f"Views and virtual tables are not read: {listed(others)}."] * bool(others)


def _stamp(path: Path) -> list[int] | None:
    """Return numbers that change when the database does, or None if it changed too lately to tell."""
    files = [x.stat() for x in (path, Path(f"{path}-wal")) if x.exists() and x.stat().st_size]
    if any(time.time_ns() - each.st_mtime_ns < SETTLED_NS for each in files):
        return None
    return [x for each in files for x in (each.st_ino, each.st_size, each.st_ctime_ns)]


def fetch_sqlite(store: Store, path: Path, origin: str, skipped: Collection[str]) -> Path:
    """Return the folder of the tables' copies. `origin` is how the user named the file."""
    path, top = path.resolve(), path.stem
    copies = Copies(store, [origin if "://" in origin else str(path), top, sorted(skipped)])
    with copies.lock, store.scratch() as scratch:
        stamp = _stamp(path)
        if same := next(
            (x for x in copies.all() if stamp and x.stamp == stamp and copies.use(x)), None
        ):
            return same.folder / top
        try:
            with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", 30, uri=True)) as database:
                database.executescript("PRAGMA trusted_schema = OFF; BEGIN")
                new = write_tables(origin, *_tables(database), skipped, scratch / "copy" / top)
        except sqlite3.Error as error:
            raise InputError(
                f"{origin} cannot be read as a SQLite database: {str(error)[:200]}."
            ) from None
        return copies.keep(replace(new, stamp=stamp)).folder / top
