"""Copies a PostgreSQL database's tables into the store, in one read-only transaction at a single moment.

It holds ACCESS SHARE locks on the server meanwhile, and waits for any table that is being reloaded.
"""

import re
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from graphmill.runtime.addresses import require_extra
from graphmill.runtime.errors import ChangedInputError, InputError
from graphmill.runtime.progress import status
from graphmill.store.copies import Copies, Copy
from graphmill.store.store import Store
from graphmill.tables.fetching.pg_catalogue import Column, Relation, survey
from graphmill.tables.fetching.pg_growth import Position, position_of
from graphmill.tables.fetching.pg_settings import cause_of, connection_string
from graphmill.tables.fetching.sql_tables import (
    SqlTable,
    ViewError,
    file_name,
    identifier,
    write_tables,
)
from graphmill.tables.fetching.table_choice import choose_tables
from graphmill.tables.fetching.wanted import Wanted
from graphmill.tables.table_file import BATCH_BYTES

LOCK_SECONDS = 600
"""How long to wait for a table that is being reloaded, unless the session has a `lock_timeout`."""
_BUSY, _GONE = "55P03", "42P01"
_OPENING = (
    "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
    # Rows then come in the order in which they are stored, which is the same every night.
    "SET LOCAL synchronize_seqscans = off",
    "SET LOCAL max_parallel_workers_per_gather = 0",
    "SET LOCAL enable_indexonlyscan = off",
)
_AS_THEY_ARE = "int2", "int4", "int8", "float4", "float8", "bool"
_VECTORS = "_int2", "_int4", "_int8", "_float4", "_float8", "_numeric"
_FIRST_DAY, _LAST_DAY = "'0001-01-01 00:00+00'", "'9999-12-31 00:00+00'"
FLOAT_DIGITS = 15


def _may_be_long_integer(column: Column) -> bool:
    """Return whether a `numeric` may hold ids with more digits than a float keeps."""
    precision, scale = divmod(column.modifier - 4, 1 << 16)
    is_long = column.modifier < 0 or (scale == 0 and precision > FLOAT_DIGITS)
    return column.kind == "numeric" and is_long


def _cell(column: Column, is_key: bool, is_ragged: bool) -> str:
    """Return the SQL that gives a column as a number, a time, a vector or a text."""
    name, kind = identifier(column.name), column.kind
    if kind in _AS_THEY_ARE:
        return f"{name}::{kind}"
    if kind in ("date", "timestamp", "timestamptz"):  # `infinity` becomes a far date.
        return (
            f"CASE WHEN {name} > {_LAST_DAY} THEN {_LAST_DAY} "
            f"WHEN {name} < {_FIRST_DAY} THEN {_FIRST_DAY} ELSE {name}::{kind} END"
        )
    if kind in ("numeric", "money") and not (is_key or _may_be_long_integer(column)):
        return f"{name}::numeric::float8"
    if kind in ("interval", "time", "timetz"):
        return f"extract(epoch FROM {name})::float8"
    if kind == "bytea":  # which can serve only as a key
        return f"CASE WHEN length({name}) <= 32 THEN encode({name}, 'hex') END"
    if kind in _VECTORS:
        return f"{name}::text[]" if is_ragged else f"nullif({name}::float8[], '{{}}')"
    return f"array_to_string({name}, ' ')" if column.category == "A" else f"{name}::text"


class _Session:
    def __init__(self, connection: Any, address: str, earlier: Copy | None) -> None:
        """`earlier` is an intact copy, from which a table that has only grown is continued."""
        from adbc_driver_postgresql import dbapi

        self._connection, self._address, self._error = connection, address, dbapi.Error
        self._earlier, self.positions = earlier, dict[str, Position]()

    def _run(self, *statements: str) -> None:
        with self._connection.cursor() as cursor:
            for each in statements:
                cursor.execute(each)

    def _rows(self, query: str) -> list[Any]:
        with self._connection.cursor() as cursor:
            cursor.execute(query)
            return list(cursor.fetchall())

    def _ragged(self, relation: Relation, columns: list[Column]) -> set[str]:
        """Return the arrays of numbers whose lengths vary. They are lists of tags, and no vectors."""
        if not (names := [each.name for each in columns if each.kind in _VECTORS]):
            return set()
        lengths = (f"nullif(cardinality({identifier(name)}), 0)" for name in names)
        tests = ", ".join(f"min({each}) < max({each})" for each in lengths)
        (found,) = self._rows(f"SELECT {tests} FROM {relation.sql}")
        return {name for name, varies in zip(names, found, strict=True) if varies}

    def _continued(self, relation: Relation, cells: list[str]) -> tuple[list[Path], str]:
        """Return the earlier parts that still hold, and the SQL that leaves their rows out."""
        copy, file = self._earlier, file_name(relation.name)
        before = copy.stamp.get(relation.name) if copy and isinstance(copy.stamp, dict) else None
        position, place = position_of(self._rows, relation, cells, before)
        if position:
            self.positions[relation.name] = position
        if not (copy and place):
            return [], ""
        parts = [copy.folder / x for x in sorted(copy.files) if Path(x).parent.name == file]
        return parts, f" WHERE ctid > '{place}'"

    def _read(
        self, relation: Relation, columns: list[Column], keyed: set[str]
    ) -> Iterator[pa.RecordBatch | Path]:
        ragged, names = self._ragged(relation, columns), [each.name for each in columns]
        cells = [_cell(each, each.name in keyed, each.name in ragged) for each in columns]
        parts, condition = self._continued(relation, cells)
        yield from parts
        with self._connection.cursor() as cursor:
            hint = {"adbc.postgresql.batch_size_hint_bytes": str(BATCH_BYTES)}
            cursor.adbc_statement.set_options(**hint)
            cursor.execute(f"SELECT {', '.join(cells)} FROM {relation.sql}{condition}")
            reader = cursor.fetch_record_batch()
            yield pa.RecordBatch.from_pylist([], reader.schema).rename_columns(names)
            yield from (batch.rename_columns(names) for batch in reader)

    def _batches(
        self, relation: Relation, columns: list[Column], keyed: set[str]
    ) -> Iterator[pa.RecordBatch | Path]:
        if relation.kind != "v":
            yield from self._read(relation, columns, keyed)
            return
        self._run("SAVEPOINT view")
        try:
            yield from self._read(relation, columns, keyed)
        except (self._error, pa.ArrowException, OSError) as error:
            self._run("ROLLBACK TO view")  # This fails too if the connection is at fault.
            raise ViewError(cause_of(error)) from None

    def _lock(self, relations: list[Relation]) -> str | None:
        """Lock tables and the tables behind views, or return the name of one that is not to be had.

        It never queues for a lock while holding others, which could make a loader fail in a deadlock.
        """
        for each in (x for x in relations if x.kind != "m"):  # A refresh never shows as empty.
            self._run("SAVEPOINT lock")
            try:
                self._run(f"LOCK TABLE {each.sql} IN ACCESS SHARE MODE NOWAIT", "RELEASE lock")
            except self._error as error:
                if error.sqlstate in (_BUSY, _GONE):
                    return each.name
                if each.kind != "v":
                    raise
                self._run("ROLLBACK TO lock")  # Reading the view will show what is wrong with it.
        return None

    def _chosen(self, wanted: Wanted | None) -> tuple[list[SqlTable], list[str], list[Relation]]:
        found = survey(self._rows, self._batches)
        tables, notes = choose_tables(found.tables, wanted)
        return tables, found.notes + notes, [found.relations[each.name] for each in tables]

    def begin(self, wanted: Wanted | None) -> tuple[list[SqlTable], list[str]]:
        """Start the transaction, and return its tables, with notes on what is not read.

        The first query fixes the moment that it sees. A table that was truncated after that moment
        would look empty, so the tables are listed beforehand, and locked before any query.
        """
        query = "SELECT setting::int8 FROM pg_settings WHERE name = 'lock_timeout'"
        ((limit,),) = self._rows(query)
        seconds, start, pause = limit / 1000 or LOCK_SECONDS, time.monotonic(), 0.0
        while True:
            relations = self._chosen(wanted)[2]
            self._run(*_OPENING, f"SET LOCAL lock_timeout = {round(seconds * 1000)}")
            if not (busy := self._lock(relations)):
                tables, notes, now = self._chosen(wanted)
                if not (changed := {*now} - {*relations}):
                    return tables, notes
                busy = min(each.name for each in changed)
            self._run("ROLLBACK")
            if time.monotonic() - start > seconds:
                raise ChangedInputError(
                    f"{self._address}: {busy} has been locked for {seconds:g} seconds, as it is while "
                    "it is reloaded. Run again later, or wait longer with PGOPTIONS=-clock_timeout=1h."
                )
            if not pause:
                status(f"Waiting for {busy}, which another session is changing.")
            pause = min(5, 2 * pause + 0.1)
            time.sleep(pause)


def fetch_postgres(store: Store, address: str, wanted: Wanted | None) -> Path:
    """Copy the tables into the store, and return their folder, which is named after the database."""
    require_extra("adbc_driver_postgresql", "postgres", address)
    from adbc_driver_postgresql import dbapi

    named = unquote(address.removeprefix("postgresql://").partition("?")[0].partition("/")[2])
    top, copies = re.sub(r"\W+", "-", named) or "database", Copies(store, address)
    with copies.lock, store.scratch() as scratch:
        try:
            with dbapi.connect(connection_string(address), autocommit=True) as connection:
                session = _Session(connection, address, copies.borrow_newest(scratch / "earlier"))
                tables, notes = session.begin(wanted)
                new = write_tables(address, tables, notes, scratch / "copy" / top)
        except (dbapi.Error, pa.ArrowException, OSError) as error:
            if "[libpq]" not in str(error) and isinstance(error, OSError):
                raise
            raise InputError(f"{address} cannot be read: {cause_of(error)}.") from None
        return copies.keep(replace(new, stamp=session.positions)).folder / top
