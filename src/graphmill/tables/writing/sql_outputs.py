"""Writes results as a table of PostgreSQL or SQLite, in one transaction. Only our own tables are replaced.

A table of ours carries MARK in a comment. If its columns are as before, only its rows are replaced, so it
keeps its indexes, views and grants.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from graphmill.runtime.addresses import address_of, require_extra
from graphmill.runtime.errors import InputError
from graphmill.store.store import Store
from graphmill.tables.fetching.pg_settings import cause_of, connection_string
from graphmill.tables.fetching.sql_tables import MARK, identifier
from graphmill.tables.table_file import quoted

LONGEST_NAME, WAIT_SECONDS, BATCH_ROWS = 63, 600, 1 << 16
"""PostgreSQL cuts a name short after so many bytes."""
_TABLE = """
SELECT c.relkind = 'r' AND obj_description(c.oid, 'pg_class') IS NOT DISTINCT FROM $2,
  (SELECT string_agg(attname || ' ' || format_type(atttypid, NULL), ', ' ORDER BY attnum)
   FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped)
FROM pg_class c WHERE c.oid = to_regclass($1)"""
_POSTGRES_TYPES = {
    "bool": "boolean",
    "int64": "bigint",
    "float": "real",
    "double": "double precision",
    "string": "text",
    "timestamp[ms]": "timestamp without time zone",
}
_SQLITE_TYPES = {"bool": "BOOLEAN", "int64": "INTEGER", "float": "REAL", "double": "REAL"}


def _not_ours(place: object, table: str) -> InputError:
    return InputError(
        f"{place} has a table {quoted(table)} that graphmill did not write. Name another with --table."
    )


def _plain(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_nested(kind):
        return pa.list_(_plain(kind.value_type))
    return pa.int64() if pa.types.is_integer(kind) else kind


def _postgres_type(kind: pa.DataType) -> str:
    is_list = bool(pa.types.is_list(kind))
    return _POSTGRES_TYPES[str(kind.value_type if is_list else kind)] + "[]" * is_list


class _Postgres:
    def __init__(self, cursor: Any, address: str, table: str) -> None:
        """A name with a dot is in another schema, if there is one of that name."""
        self._cursor, self._address, self._given = cursor, address, table
        schema, _, bare = table.partition(".")
        if not (bare and self._row("SELECT 1 FROM pg_namespace WHERE nspname = $1", schema)):
            schema, bare = self._row("SELECT coalesce(current_schema(), 'public')::text")[0], table
        self._schema, self._bare, self._sql = (
            schema,
            bare,
            f"{identifier(schema)}.{identifier(bare)}",
        )
        self.require_short([bare])

    def _row(self, query: str, *values: str) -> Any:
        self._cursor.execute(query, values or None)
        return next(iter(self._cursor.fetchall()), None)

    def require_short(self, names: Iterable[str]) -> None:
        for name in (each for each in names if len(each.encode()) > LONGEST_NAME):
            raise InputError(
                f"{self._address}: the name {quoted(name)} is longer than the {LONGEST_NAME} bytes that "
                "PostgreSQL keeps. Shorten it, or write a file."
            )

    def columns(self) -> str | None:
        """Return the table's columns and their types, or None if there is no such table."""
        if (found := self._row(_TABLE, self._sql, MARK)) and not found[0]:
            raise _not_ours(self._address, self._given)
        return found[1] if found else None

    def replace(self, rows: pa.RecordBatchReader) -> None:
        self.require_short(rows.schema.names)
        run, types = self._cursor.execute, {x.name: _postgres_type(x.type) for x in rows.schema}
        run(f"SET LOCAL lock_timeout = '{WAIT_SECONDS}s'")
        if self.columns() is not None:
            run(f"LOCK TABLE {self._sql}")
        if (before := self.columns()) == ", ".join(map(" ".join, types.items())):
            run(f"TRUNCATE ONLY {self._sql}")
        else:
            if before is not None:
                run(f"DROP TABLE {self._sql}")
            declared = ", ".join(f"{identifier(name)} {kind}" for name, kind in types.items())
            run(f"CREATE TABLE {self._sql} ({declared})")
            run(f"COMMENT ON TABLE {self._sql} IS '{MARK}'")
        self._cursor.adbc_ingest(self._bare, rows, "append", db_schema_name=self._schema)


@contextmanager
def _postgres(address: str, table: str) -> Iterator[_Postgres]:
    require_extra("adbc_driver_postgresql", "postgres", address)
    from adbc_driver_postgresql import dbapi

    try:
        with dbapi.connect(connection_string(address)) as connection:
            with connection.cursor() as cursor:
                yield _Postgres(cursor, address, table)
            connection.commit()
    except dbapi.Error as error:
        raise InputError(f"{address} cannot be written to: {cause_of(error)}.") from None


class _Sqlite:
    def __init__(self, database: sqlite3.Connection, path: Path, table: str) -> None:
        self._database, self._path, self._table = database, path, table

    def columns(self) -> str | None:
        """Return the declaration of the table's columns, or None if there is no such table."""
        query = "SELECT type, sql FROM sqlite_master WHERE name = ? COLLATE NOCASE"
        if not (found := self._database.execute(query, [self._table]).fetchone()):
            return None
        if found[0] != "table" or f"(/* {MARK} */" not in found[1]:
            raise _not_ours(self._path, self._table)
        return str(found[1].partition(f"{MARK} */ ")[2][:-1])

    @staticmethod
    def _cells(column: pa.Array) -> list[Any]:
        if pa.types.is_list(column.type):
            return [json.dumps(each, ensure_ascii=False) for each in column.to_pylist()]
        is_time = pa.types.is_timestamp(column.type)
        return (column.cast(pa.string()) if is_time else column).to_pylist()  # type: ignore[no-any-return]

    def replace(self, rows: pa.RecordBatchReader) -> None:
        run, name = self._database.execute, identifier(self._table)
        types = {x.name: _SQLITE_TYPES.get(str(x.type), "TEXT") for x in rows.schema}
        declared = ", ".join(f"{identifier(column)} {kind}" for column, kind in types.items())
        run("BEGIN IMMEDIATE")
        if self.columns() == declared:
            run(f"DELETE FROM {name}")
        else:
            run(f"DROP TABLE IF EXISTS {name}")
            run(f"CREATE TABLE {name} (/* {MARK} */ {declared})")
        insert = f"INSERT INTO {name} VALUES ({', '.join('?' * len(types))})"
        for batch in rows:
            self._database.executemany(insert, zip(*map(self._cells, batch.columns), strict=True))
        run("COMMIT")


@contextmanager
def _sqlite(path: Path, table: str) -> Iterator[_Sqlite]:
    try:
        with closing(sqlite3.connect(path, WAIT_SECONDS, isolation_level=None)) as database:
            database.execute("PRAGMA trusted_schema = OFF")
            yield _Sqlite(database, path, table)
    except sqlite3.Error as error:
        raise InputError(f"{path} cannot be written to as a SQLite database: {error}.") from None


def _opened(out: Path, table: str) -> Any:
    return _postgres(address, table) if (address := address_of(out)) else _sqlite(out, table)


def check_table(out: Path, table: str) -> None:
    """Refuse a database that cannot be reached, or a table that is somebody else's."""
    if not table.strip() or "\0" in table:
        raise InputError(f"--table is {table!r}, but must be a name.")
    if address_of(out) or out.exists():
        with _opened(out, table) as database:
            database.columns()


def write_table(store: Store, out: Path, table: str, chunks: Iterable[dict[str, Any]]) -> int:
    """Return the number of rows. They are gathered on disk first, to keep the table's lock short."""
    tables, rows = map(pa.table, chunks), 0
    first = next(tables)
    schema = pa.schema([each.with_type(_plain(each.type)) for each in first.schema])
    with store.scratch() as scratch:
        with pa.ipc.new_stream(file := str(scratch / "rows.arrow"), schema) as writer:
            for each in chain([first], tables):
                writer.write_table(each.cast(schema), max(1, min(BATCH_ROWS, 2**20 // len(schema))))
                rows += len(each)
        with _opened(out, table) as database, pa.OSFile(file) as source:
            database.replace(pa.ipc.open_stream(source))
    return rows
