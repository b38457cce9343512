"""Copies a SQLite file's tables and views, as of one moment, into the store. The file is only read."""

import re
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path

import pyarrow as pa

from graphmill.runtime.errors import InputError
from graphmill.store.copies import Copies
from graphmill.store.inputs import SETTLED_NS
from graphmill.store.store import Store
from graphmill.tables.fetching.catalogue import ForeignKey
from graphmill.tables.fetching.sql_tables import (
    MARK,
    SqlTable,
    View,
    ViewError,
    identifier,
    without_results,
    write_tables,
)
from graphmill.tables.fetching.sqlite_cells import typed_cells
from graphmill.tables.fetching.table_choice import choose_tables
from graphmill.tables.fetching.wanted import Wanted
from graphmill.tables.table_file import BATCH_BYTES, listed

VERSION = 2
"""Raise it with any change to what a copy holds, since an unchanged file is not copied again."""
BATCH_CELLS, FIRST_ROWS = 1 << 18, 64
_SHADOWS = "data|idx|content|docsize|config|segments|segdir|stat|node|parent|rowid"
"""A virtual table keeps its index in tables whose names end in these."""
_UNSTEADY = r"(?i)\b(now|current_\w+|random\w*)\b|\b(date|time|datetime|julianday|unixepoch)\(\s*\)"
"""A view with one of these can change although the file does not."""


def _read(
    database: sqlite3.Connection, name: str, columns: dict[str, str], keyed: set[str]
) -> Iterator[pa.RecordBatch]:
    cells, schema = typed_cells(database, name, columns, keyed)
    query = f"SELECT {', '.join(cells)} FROM {identifier(name)} NOT INDEXED"
    cursor, count = database.execute(query), FIRST_ROWS
    yield pa.RecordBatch.from_pylist([], schema)
    while rows := cursor.fetchmany(count):
        batch = pa.record_batch(list(zip(*rows, strict=True)), schema=schema)
        yield batch
        fitting = len(batch) * BATCH_BYTES // batch.get_total_buffer_size()
        count = max(1, min(BATCH_CELLS // len(columns), fitting))


def _read_view(batches: Callable[[], Iterator[pa.RecordBatch]]) -> Iterator[pa.RecordBatch]:
    try:
        yield from batches()
    except sqlite3.OperationalError as error:
        raise ViewError(str(error)[:200]) from None


def _view(database: sqlite3.Connection, name: str, views: dict[str, str]) -> View:
    """Find what a view reads by having SQLite prepare it. A recursive one might never end, so it fails."""
    reads = set[tuple[str, str]]()

    def authorize(action: int, table: str | None, column: str | None, *_: object) -> int:
        if action == sqlite3.SQLITE_READ and table and table != name:
            reads.add((table, column or ""))
        return sqlite3.SQLITE_DENY if action == sqlite3.SQLITE_RECURSIVE else sqlite3.SQLITE_OK

    database.set_authorizer(authorize)
    try:
        database.execute(f"EXPLAIN SELECT * FROM {identifier(name)}").close()
    finally:
        database.set_authorizer(None)
    return View(
        frozenset(reads),
        frozenset(table for table, _ in reads if table not in views),
        bool(re.search(r"(?i)\bgroup\s+by\b", views[name])),
        bool(re.search(r"(?i)\b(where|limit|join)\b", views[name])),
    )


def _columns(database: sqlite3.Connection, name: str) -> tuple[dict[str, str], list[str]]:
    """Return the declared type of each column, generated ones included, and the primary key."""
    found = database.execute("SELECT name, type, pk FROM pragma_table_xinfo(?)", [name]).fetchall()
    key = [column for column, _, place in sorted(found, key=lambda x: x[2]) if place]
    return {column: kind for column, kind, _ in found}, key


def _links(database: sqlite3.Connection, name: str, names: list[str]) -> list[ForeignKey]:
    query = 'SELECT id, "table", "from", "to" FROM pragma_foreign_key_list(?) ORDER BY id, seq'
    links = list[ForeignKey]()
    for (_, target), group in groupby(database.execute(query, [name]).fetchall(), lambda x: x[:2]):
        sources, ends = map(list, zip(*(each[2:] for each in group), strict=True))
        target = next((x for x in names if x.lower() == target.lower()), target)
        ends = ends if all(ends) else _columns(database, target)[1]
        links.append({"columns": sources, "table": target, "to": ends})
    return links


def _tables(database: sqlite3.Connection) -> tuple[list[SqlTable], list[str], dict[str, str]]:
    """Return the tables and views, notes on what cannot be read, and each view's SQL."""
    found = database.execute(
        "SELECT name, type, rootpage, sql FROM sqlite_master "
        "WHERE type IN ('table', 'view') AND substr(name, 1, 7) <> 'sqlite_' ORDER BY name"
    ).fetchall()
    views = {name: sql for name, kind, _, sql in found if kind == "view"}
    virtual = [name for name, kind, page, _ in found if kind == "table" and not page]
    shadows = {f"{name}_{end}" for name in virtual for end in _SHADOWS.split("|")}
    names = [name for name, *_ in found if name not in shadows and name not in virtual]
    tables, notes = [], [f"Virtual tables are not read: {listed(virtual)}."] if virtual else []
    for name in names:
        try:
            view = _view(database, name, views) if name in views else None
        except sqlite3.DatabaseError as error:
            cause = "it is recursive" if "not authorized" in str(error) else str(error)[:200]
            notes.append(f"The view {name} cannot be read: {cause}. It is left out.")
            continue
        (columns, key), links = _columns(database, name), _links(database, name, names)
        keyed = {*key, *(column for link in links for column in link["columns"])}
        read = partial(_read, database, name, columns, keyed)
        batches = partial(_read_view, read) if view else read
        tables.append(SqlTable(name, list(columns), key, links, batches, view))
    results = {name for name, kind, _, sql in found if kind == "table" and MARK in sql}
    return without_results(tables, results), notes, views


def _stamp(path: Path) -> list[int] | None:
    """Return numbers that change when the database does, or None if it changed too lately to tell."""
    files = [x.stat() for x in (path, Path(f"{path}-wal")) if x.exists() and x.stat().st_size]
    if any(time.time_ns() - each.st_mtime_ns < SETTLED_NS for each in files):
        return None
    return [x for each in files for x in (each.st_ino, each.st_size, each.st_ctime_ns)]


def fetch_sqlite(store: Store, path: Path, origin: str, wanted: Wanted | None) -> Path:
    """Copy the tables into the store, and return their folder. `origin` is how the user named the file."""
    path, top = path.resolve(), path.stem
    stamp = _stamp(path)
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", 30, uri=True)) as database:
            # The file's views and generated columns may then call only SQLite's harmless functions.
            database.executescript("PRAGMA trusted_schema = OFF; BEGIN")
            tables, notes, views = _tables(database)
            tables, more = choose_tables(tables, wanted)
            used = {x for each in tables if each.view for x in (each.name, *each.view.sources)}
            if any(re.search(_UNSTEADY, views[name]) for name in used & views.keys()):
                stamp = None
            chosen = sorted((each.name, each.key, each.links) for each in tables), more
            copies = Copies(store, [origin if "://" in origin else str(path), top, VERSION, chosen])
            with copies.lock, store.scratch() as scratch:
                earlier = (each for each in copies.all() if stamp and each.stamp == stamp)
                if same := next(filter(copies.use, earlier), None):
                    return same.folder / top
                new = write_tables(origin, tables, notes + more, scratch / "copy" / top)
                return copies.keep(replace(new, stamp=stamp)).folder / top
    except sqlite3.Error as error:
        cause = str(error)[:200]
        raise InputError(f"{origin} cannot be read as a SQLite database: {cause}.") from None
