"""Finds out whether a PostgreSQL table has only gained rows since it was last copied.

A copy has the rows in the order in which they are stored, up to some place (a `ctid`). Every write gives a
row a new `xmin`. So if the rows up to that place have the same count and the same sum of `xmin`, none of
them was edited or deleted, and none was put among them. The server scans them, but sends none.
"""

from collections.abc import Callable
from typing import Any, TypedDict

from graphmill.store.keys import key_of
from graphmill.tables.fetching.pg_catalogue import Relation

_STORAGE = """
SELECT relkind = 'r' AND NOT relhassubclass AND current_setting('server_version_num')::int >= 140000,
  relfilenode::int8, (SELECT md5(string_agg(oid || enumlabel, '' ORDER BY oid)) FROM pg_enum)
FROM pg_class WHERE oid = {}"""
_ROWS = """
SELECT coalesce(max(ctid), '(0,0)')::text, count(*) || ' ' || coalesce(sum(written), 0),
  count(*) FILTER (WHERE ctid <= '{last}') || ' ' || coalesce(sum(written) FILTER (WHERE ctid <= '{last}'), 0)
FROM (SELECT ctid, xmin::text::int8 AS written FROM {table} OFFSET 0) AS versions"""


class Position(TypedDict):
    form: str
    """This changes if the table is rewritten, or its cells would be read otherwise."""
    last: str
    rows: str


def position_of(
    query: Callable[[str], list[Any]], relation: Relation, cells: list[str], before: Position | None
) -> tuple[Position | None, str | None]:
    """Return how far a plain table reaches now and, if it has only grown since `before`, its place then."""
    ((is_plain, *storage),) = query(_STORAGE.format(relation.oid))
    if not is_plain or relation.hides_rows:
        return None, None
    form = key_of(relation.oid, storage, cells)
    before = before if before and before["form"] == form else None
    page, line = map(int, (before["last"] if before else "(0,0)").strip("()").split(","))
    place = f"({page},{line})"
    ((last, rows, earlier),) = query(_ROWS.format(last=place, table=relation.sql))
    has_grown = before is not None and earlier == before["rows"]
    return {"form": form, "last": last, "rows": rows}, place if has_grown else None
