"""Copying a PostgreSQL database's tables, in one read-only transaction that sees a single moment."""

import re
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa

from graphmill.ingest.fetching.catalogue import ForeignKey
from graphmill.ingest.fetching.sql_tables import SqlTable, identifier, write_tables
from graphmill.ingest.sources.table_file import BATCH_BYTES, listed
from graphmill.runtime.addresses import credentials, password_for, require_extra
from graphmill.runtime.errors import InputError
from graphmill.store.copies import Copies
from graphmill.store.store import Store

_OPENING = (
    "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
    # Rows then come in the order in which they are stored, which is the same every night.
    "SET LOCAL synchronize_seqscans = off",
    "SET LOCAL max_parallel_workers_per_gather = 0",
    "SET LOCAL enable_indexonlyscan = off",
)
_TABLES = """
SELECT c.oid::int8, n.nspname::text, c.relname::text, c.relkind::text, has_table_privilege(c.oid, 'SELECT')
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'm', 'v', 'f') AND NOT c.relispartition AND pg_table_is_visible(c.oid)
  AND n.nspname = ANY (current_schemas(false))
ORDER BY 3"""
_COLUMNS = """
SELECT a.attrelid::int8, a.attnum::int4, a.attname::text, b.typname::text, b.typcategory::text
FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
  JOIN pg_type b ON b.oid = CASE WHEN t.typbasetype = 0 THEN t.oid ELSE t.typbasetype END
WHERE a.attnum > 0 AND NOT a.attisdropped AND a.attrelid IN ({})
ORDER BY 1, 2"""
_KEYS = """
SELECT conrelid::int8, contype::text, conkey::int4[], confrelid::int8, confkey::int4[]
FROM pg_constraint WHERE contype IN ('p', 'f') AND conparentid = 0 ORDER BY conkey, conname"""
_AS_THEY_ARE = "int2", "int4", "int8", "float4", "float8", "bool"
_VECTORS = "_int2", "_int4", "_int8", "_float4", "_float8", "_numeric"


def _cell(column: str, kind: str, category: str, is_key: bool) -> str:
    """Return the SQL that gives a column as a number, a time, a vector or a text."""
    if kind in _AS_THEY_ARE:
        return f"{column}::{kind}"
    if kind in ("date", "timestamp", "timestamptz"):
        return f"CASE WHEN isfinite({column}) THEN {column}::{kind} END"
    if kind in ("numeric", "money") and not is_key:
        return f"{column}::numeric::float8"
    if kind in ("interval", "time", "timetz"):
        return f"extract(epoch FROM {column})::float8"
    if kind == "bytea":  # which can serve only as a key
        return f"CASE WHEN length({column}) <= 32 THEN encode({column}, 'hex') END"
    if kind in _VECTORS:
        return f"{column}::float8[]"
    return f"array_to_string({column}, ' ')" if category == "A" else f"{column}::text"


def _batches(connection: Any, query: str, names: list[str]) -> Iterator[pa.RecordBatch]:
    with connection.cursor() as cursor:
        cursor.adbc_statement.set_options(
            **{"adbc.postgresql.batch_size_hint_bytes": str(BATCH_BYTES)}
        )
        cursor.execute(query)
        reader = cursor.fetch_record_batch()
        yield pa.RecordBatch.from_pylist([], reader.schema).rename_columns(names)
        yield from (batch.rename_columns(names) for batch in reader)


def _tables(connection: Any) -> tuple[list[SqlTable], list[str]]:
    """List the tables that the search path shows."""
    with connection.cursor() as cursor:

        def rows(query: str) -> list[Any]:
            cursor.execute(query)
            return list(cursor.fetchall())

        for statement in _OPENING:
            cursor.execute(statement)
        found = rows(_TABLES)
        read = {x[0]: x for x in found if x[3] in "rpm" and x[4]}
        whole = {oid: f"{identifier(x[1])}.{identifier(x[2])}" for oid, x in read.items()}
        if locked := [whole[oid] for oid, each in read.items() if each[3] != "m"]:
            # A snapshot alone does not keep a table from being truncated.
            cursor.execute(f"LOCK TABLE {', '.join(locked)} IN ACCESS SHARE MODE")
        columns = {oid: dict[int, list[str]]() for oid in read}
        for oid, number, *about in rows(_COLUMNS.format(", ".join(map(str, [0, *read])))):
            columns[oid][number] = about
        constraints = rows(_KEYS)
    tables = []
    for oid, own in ((x, y) for x, y in columns.items() if y):
        key, links = list[str](), list[ForeignKey]()
        for _, kind, numbers, target, ends in (each for each in constraints if each[0] == oid):
            names = [own[number][0] for number in numbers]
            if kind == "p":
                key = names
            elif target in read:
                to = [columns[target][number][0] for number in ends]
                links.append({"columns": names, "table": read[target][2], "to": to})
        keyed = {*key, *(name for link in links for name in link["columns"])}
        cells = (_cell(identifier(x), y, z, x in keyed) for x, y, z in own.values())
        query, names = f"SELECT {', '.join(cells)} FROM {whole[oid]}", [x[0] for x in own.values()]
        tables.append(
            SqlTable(read[oid][2], key, links, partial(_batches, connection, query, names))
        )
    unread = {
        "Views and foreign tables are not read": [x[2] for x in found if x[3] in "vf"],
        "This user may not read these tables": [x[2] for x in found if x[3] in "rpm" and not x[4]],
    }
    return tables, [f"{why}: {listed(names)}." for why, names in unread.items() if names]


def _with_credentials(address: str) -> str:
    given, has_user = credentials("PG"), re.match(r"\w+://[^/?]*@|.*[?&]user=", address)
    more = {"password": password_for(address), "user": None if has_user else given.get("PGUSER")}
    if "connect_timeout=" not in address:
        more["connect_timeout"] = given.get("PGCONNECT_TIMEOUT", "15")
    query = "&".join(f"{name}={quote(value, safe='')}" for name, value in more.items() if value)
    return address + ("&" if "?" in address else "?") * bool(query) + query


def fetch_postgres(store: Store, address: str, skipped: Collection[str]) -> Path:
    """Return the folder of the tables' copies, which is named after the database."""
    require_extra("adbc_driver_postgresql", "postgres", address)
    from adbc_driver_postgresql import dbapi

    named = unquote(address.removeprefix("postgresql://").partition("?")[0].partition("/")[2])
    top, copies = re.sub(r"\W+", "-", named) or "database", Copies(store, address)
    with copies.lock, store.scratch() as scratch:
        try:
            with dbapi.connect(_with_credentials(address), autocommit=True) as connection:
                new = write_tables(address, *_tables(connection), skipped, scratch / "copy" / top)
        except (dbapi.Error, pa.ArrowException, OSError) as error:
            if "[libpq]" not in (text := str(error)) and isinstance(error, OSError):
                raise
            secret = password_for(address)
            for form in (secret, quote(secret, safe="")) if secret else ():
                text = re.sub(rf"(?<=password=){re.escape(form)}", "***", text)
            cause = " ".join(text.rpartition("[libpq]")[2].split()).partition("Query was")[0][:300]
            remedy = " Give the password in PGPASSWORD." * ("password" in cause)
            raise InputError(f"{address} cannot be read: {cause.rstrip('. ')}.{remedy}") from None
        return copies.keep(new).folder / top
