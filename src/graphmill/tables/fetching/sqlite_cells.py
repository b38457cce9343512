"""Scans a SQLite table, whose cells may each have their own type, to give each column one, such as date."""

import re
import sqlite3

import pyarrow as pa

from graphmill.tables.fetching.sql_tables import identifier

_KINDS = {"INTEGER": pa.int64(), "REAL": pa.float64(), "TEXT": pa.string(), "BLOB": pa.string()}
EPOCH = 2440587.5
"""The start of 1970 as a Julian day number, which is one of SQLite's three forms of a date."""
LIKELY_DAYS, POSSIBLE_DAYS = (2415020.5, 2488069.5), (1721425.5, 5373483.5)
"""The years from 1900 to 2100, and those from 1 to 9999."""
_TIME_NAME = re.compile(r"(?i:date|time|julian|day|(\b|_)(at|on|ts|dt|jd)\b)|[a-z](At|On)\b")
FEWEST_DAYS = 20
"""It takes this many fractions in the range to show dates, where no name or type suggests them."""


def _storage(column: str) -> str:
    ranks = f"WHEN 'real' THEN 1 WHEN 'text' THEN 2 * ({column} <> '') WHEN 'blob' THEN 3"
    return f"max(CASE typeof({column}) {ranks} END)"


def _julian_cell(
    database: sqlite3.Connection, table: str, column: str, is_named: bool
) -> tuple[str, pa.DataType] | None:
    """Return the SQL and the type of a column of numbers as dates, if they are Julian day numbers."""
    cell = f"CAST(nullif({column}, '') AS REAL)"
    (low, high) = LIKELY_DAYS
    (first, last) = POSSIBLE_DAYS
    likely = f"day BETWEEN {low} AND {high}"
    filled, days, placeholders, whole, midnights = database.execute(
        f"SELECT count(day), total({likely}), total(day IN (0, -1) OR day >= {last}), "
        f"total({likely} AND day = round(day)), total({likely} AND day + 0.5 = round(day + 0.5)) "
        f"FROM (SELECT {cell} AS day FROM {table})"
    ).fetchone()
    if days < 0.9 * (filled - placeholders) or not (is_named or days - whole >= FEWEST_DAYS):
        return None
    cell = f"max({first}, min({last}, {cell}))"
    if days in (whole, midnights):  # A whole number is a day's noon.
        return f"CAST({cell} + 0.5 AS INTEGER) - {round(EPOCH + 0.5)}", pa.date32()
    return f"CAST(round(({cell} - {EPOCH}) * 86400000) AS INTEGER)", pa.timestamp("ms")


def typed_cells(
    database: sqlite3.Connection, name: str, columns: dict[str, str], keyed: set[str]
) -> tuple[list[str], pa.Schema]:
    """Return each column's SQL and type, given its declared type. Those in `keyed` are no dates."""
    table, quoted, (low, high) = identifier(name), list(map(identifier, columns)), LIKELY_DAYS
    # One pass gives each column's widest type and, in the lowest bit, whether any cell could be a day.
    tests = (
        f"2 * coalesce({_storage(x)}, 0) + coalesce(max({x} BETWEEN {low} AND {high}), 0)"
        for x in quoted
    )
    found = database.execute(f"SELECT {', '.join(tests)} FROM {table}").fetchone()
    cells = []
    for (bare_name, declared), column, code in zip(columns.items(), quoted, found, strict=True):
        kind, is_named = list(_KINDS)[code // 2], bool(_TIME_NAME.search(f"{bare_name} {declared}"))
        may_be_day = code % 2 and (kind == "REAL" or (kind == "INTEGER" and is_named))
        is_key = bare_name in keyed and not is_named
        if may_be_day and not is_key and (day := _julian_cell(database, table, column, is_named)):
            cells.append(day)
        elif kind == "BLOB":  # which can serve only as a key
            cell = f"CASE WHEN length({column}) BETWEEN 1 AND 32 THEN hex({column}) END"
            cells.append((cell, _KINDS[kind]))
        else:
            cells.append((f"CAST(nullif({column}, '') AS {kind})", _KINDS[kind]))
    types = (kind for _, kind in cells)
    return [cell for cell, _ in cells], pa.schema(zip(columns, types, strict=True))
