"""Lists a PostgreSQL database's tables and views from its catalogue, which locks none of them."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from graphmill.tables.fetching.catalogue import ForeignKey
from graphmill.tables.fetching.sql_tables import MARK, SqlTable, View, identifier, without_results
from graphmill.tables.table_file import listed

_RELATIONS = r"""
SELECT c.oid::int8, n.nspname::text, c.relname::text, c.relkind::text,
  pg_table_is_visible(c.oid) AND n.nspname = ANY (current_schemas(false)),
  c.relispartition OR (c.relkind = 'v' AND EXISTS (
    SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')),
  has_table_privilege(c.oid, 'SELECT'), c.relispopulated, row_security_active(c.oid),
  coalesce(r.ev_action::text ~ ':groupClause \(', false),
  coalesce(r.ev_action::text ~ ':(quals|limitCount) \{', true),
  coalesce(obj_description(c.oid, 'pg_class'), '')
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
  LEFT JOIN pg_rewrite r ON r.ev_class = c.oid AND r.ev_type = '1'
WHERE c.relkind IN ('r', 'p', 'm', 'v', 'f') AND n.nspname !~ '^(pg_|information_schema$)'
ORDER BY 3, 2"""
_USES = """
SELECT r.ev_class::int8, d.refobjid::int8, coalesce(a.attname::text, '')
FROM pg_rewrite r JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
  LEFT JOIN pg_attribute a ON a.attrelid = d.refobjid AND a.attnum = d.refobjsubid
WHERE r.ev_type = '1' AND d.refclassid = 'pg_class'::regclass AND d.refobjid <> r.ev_class
UNION SELECT inhrelid::int8, inhparent::int8, '' FROM pg_inherits"""
_COLUMNS = """
SELECT a.attrelid::int8, a.attnum::int4, a.attname::text, b.typname::text, b.typcategory::text,
  greatest(a.atttypmod, t.typtypmod)::int4
FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
  JOIN pg_type b ON b.oid = CASE WHEN t.typbasetype = 0 THEN t.oid ELSE t.typbasetype END
WHERE a.attnum > 0 AND NOT a.attisdropped AND a.attrelid IN ({})
ORDER BY 1, 2"""
_KEYS = """
SELECT conrelid::int8, contype::text, conkey::int4[], confrelid::int8, confkey::int4[]
FROM pg_constraint WHERE contype IN ('p', 'f') AND conparentid = 0 ORDER BY conkey, conname"""
_TO_WIDEN = "add the schema to the search path, as in ?options=-csearch_path%3Dpublic,sales"


class Relation(NamedTuple):
    oid: int
    schema: str
    bare_name: str
    kind: str
    is_on_path: bool
    is_internal: bool
    """Whether it is a partition, or a view that an extension brought."""
    is_readable: bool
    is_populated: bool
    hides_rows: bool
    summarizes: bool
    filters: bool
    comment: str

    @property
    def name(self) -> str:
        return self.bare_name if self.is_on_path else f"{self.schema}.{self.bare_name}"

    @property
    def sql(self) -> str:
        return f"{identifier(self.schema)}.{identifier(self.bare_name)}"


class Column(NamedTuple):
    name: str
    kind: str
    category: str
    modifier: int
    """A `numeric` has its precision and scale here, or -1."""


class Survey(NamedTuple):
    tables: list[SqlTable]
    relations: dict[str, Relation]
    notes: list[str]


Batches = Callable[[Relation, list[Column], set[str]], Iterator[pa.RecordBatch | Path]]
"""A function that reads a relation's columns, given the names of those that are in a key or a foreign key."""


def _views(found: dict[int, Relation], uses: list[Any]) -> Callable[[int], View | None]:
    """Describe views, and tables that inherit from others, since their parents show their rows too."""
    direct = defaultdict[int, set[tuple[int, str]]](set)
    for user, used, column in uses:
        if used in found:
            direct[user].add((used, column))

    @cache
    def view(oid: int) -> View | None:
        if not (direct[oid] or found[oid].kind in "vm"):
            return None
        reads, waiting = set[tuple[int, str]](), list(direct[oid])
        while waiting:
            if (cell := waiting.pop()) not in reads:
                reads.add(cell)
                waiting += direct[cell[0]]
        return View(
            frozenset((found[used].name, column) for used, column in reads),
            frozenset(found[used].name for used, _ in reads if not direct[used]),
            found[oid].summarizes,
            found[oid].filters,
        )

    return view


def _notes(found: list[Relation], lost_keys: list[str]) -> list[str]:
    shown = [each for each in found if each.is_on_path and not each.is_internal]
    readable = [each for each in found if each.is_readable]
    foreign = [each.name for each in shown if each.kind == "f"]
    forbidden = [each.name for each in shown if not each.is_readable]
    unfilled = [each.name for each in shown if not each.is_populated]
    off_path = [each.name for each in readable if not (each.is_on_path or each.is_internal)]
    notes = {
        "Foreign tables are not read, except through a view: {}.": foreign,
        "This user may not read these tables: {}.": forbidden,
        "These materialized views have not been filled, and are not read: {}.": unfilled,
        "Row-level security lets this user see only some rows of {}. To read all, connect as a "
        "user with BYPASSRLS.": [each.name for each in readable if each.hides_rows],
        "These are off the search path, and are not read: {}. To have them read, "
        f"{_TO_WIDEN}.": off_path,
        "These foreign keys lead to tables that are not read, and are not followed: {}.": lost_keys,
    }
    return [text.format(listed(names)) for text, names in notes.items() if names]


def survey(rows: Callable[[str], list[Any]], batches: Batches) -> Survey:
    """List what the search path shows and this user may read. `rows` runs a query."""
    found = {each[0]: Relation(*each) for each in rows(_RELATIONS)}
    columns = {
        oid: dict[int, Column]()
        for oid, x in found.items()
        if x.is_on_path and x.is_readable and x.is_populated and x.kind != "f" and not x.is_internal
    }
    for oid, number, *about in rows(_COLUMNS.format(", ".join(map(str, [0, *columns])))):
        columns[oid][number] = Column(*about)
    constraints, view_of = rows(_KEYS), _views(found, rows(_USES))
    tables, lost_keys = [], []
    for oid in filter(columns.get, columns):
        numbered = columns[oid]
        key, links, relation = list[str](), list[ForeignKey](), found[oid]
        for _, kind, numbers, target, ends in (each for each in constraints if each[0] == oid):
            names = [numbered[number].name for number in numbers]
            if kind == "p":
                key = names
            elif target in columns:
                to = [columns[target][number].name for number in ends]
                links.append({"columns": names, "table": found[target].name, "to": to})
            else:
                lost_keys.append(f"{relation.name}.{','.join(names)} to {found[target].name}")
        keyed = {*key, *(name for link in links for name in link["columns"])}
        read = partial(batches, relation, [*numbered.values()], keyed)
        names = [x.name for x in numbered.values()]
        tables.append(SqlTable(relation.name, names, key, links, read, view_of(oid)))
    results = {each.name for each in found.values() if each.comment == MARK}
    tables = without_results(tables, results)
    relations = {each.name: each for each in found.values()}
    return Survey(tables, relations, _notes([*found.values()], lost_keys))
