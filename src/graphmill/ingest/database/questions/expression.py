"""Checks the SQL of `--outcome`, `--where` and `--label`, and runs it where it can read only its rows."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from graphmill.runtime.errors import InputError, first_line
from graphmill.runtime.memory import MIB

EXAMPLE = "graphmill example"
"""This column of the events says whose window each lies in."""
_CLOSED: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "threads": 1,  # so that sums of fractions repeat
}
_REFUSED = {
    "SUBQUERY": "a subquery",
    "WINDOW": "a window function",
    "STAR": "a * outside count(*)",
    "PARAMETER": "a parameter",
}
_MEANS = {"geomean", "geometric_mean", "wavg", "weighted_avg"}
_COUNTS = {"count", "count_star", "count_if", "countif"}
_MACROS = {*_MEANS, "nullif", "split_part", "if", "ifnull"}
"""DuckDB defines these in SQL. Others of its macros read its catalog."""
ITEM_FILTER = "--where for items"
_FORMS = {
    "--outcome": (
        "one aggregate over the events",
        "count(*) = 0, sum(amount), or max(rating) >= 4",
    ),
    "--where": ("one condition on the entity's own row", "country = 'FR' AND age >= 18"),
    ITEM_FILTER: ("one condition on an item's own row", "genre = 'poetry' AND price < 20"),
    "--label": ("one value of the entity's own row", "rating < 0, or quantity * price"),
}
"""Each flag has what its SQL must be, and examples."""


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    for child in tree if isinstance(tree, list) else ():
        yield from _nodes(child)


def _without_places(tree: Any) -> Any:
    for node in _nodes(tree):
        for name in [each for each in node if each.startswith("query_location")]:
            del node[name]
    return tree


def _closed(**limits: str) -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(config=_CLOSED | limits)
    database.execute("SET lock_configuration = true")
    return database


@cache
def _shared() -> duckdb.DuckDBPyConnection:
    """Return a database without tables. A cursor of it costs far less than a connection."""
    return _closed(memory_limit="1GiB", temp_directory="")


@cache
def _functions() -> list[tuple[str, str, str]]:
    query = "SELECT DISTINCT function_name, function_type, stability FROM duckdb_functions()"
    return _shared().cursor().execute(query).fetchall()


class Expression:
    """The checked SQL of a flag. `sql` is written back from its syntax tree, so it holds nothing else."""

    def __init__(self, flag: str, text: str, tables: tuple[str, ...]) -> None:
        """The rows come from `tables`, which are only for messages, and may be unknown yet."""
        self.flag, self.text, self._tables = flag.split()[0], text, tables
        self._database, self._form = _shared().cursor(), _FORMS[flag]
        tree = self._parse(text)
        if tree["error"]:
            raise self.refusal(f"it cannot be read ({tree['error_message']})")
        node = tree["statements"][0]["node"]
        plain = self._parse("1")["statements"][0]["node"] | {"select_list": node.get("select_list")}
        same = _without_places(json.loads(json.dumps([node, plain])))
        if len(tree["statements"]) > 1 or same[0] != same[1] or len(node["select_list"]) > 1:
            raise self.refusal("it is more than one expression")
        expression = node["select_list"][0]
        self.is_count = expression.get("function_name", "").lower() in _COUNTS
        nodes = list(_nodes(expression))
        self._check(nodes)
        self.columns: dict[str, tuple[str, str]] = {}
        """Each column that `sql` reads has the table that the user named for it or "", and its name."""
        for node in (each for each in nodes if each.get("class") == "COLUMN_REF"):
            *table, column = node["column_names"]
            node["column_names"] = [".".join([*table, column]).lower()]
            self.columns[node["column_names"][0]] = ".".join(table), column
        # The sum of no events is 0, where SQL would give NULL.
        zero = self._parse("coalesce(1, 0)")["statements"][0]["node"]["select_list"][0]
        sums = [node for node in nodes if node.get("function_name", "").lower() == "sum"]
        for call in reversed(sums):
            wrapped = zero | {"children": [dict(call), zero["children"][1]]}
            call.clear()
            call.update(wrapped)
        expression["alias"] = ""
        self.tree: dict[str, Any] = _without_places(json.loads(json.dumps(expression)))
        self.sql = self.written(expression)

    def written(self, node: dict[str, Any]) -> str:
        """Return the SQL of a part of the tree."""
        tree = self._parse("1")
        tree["statements"][0]["node"]["select_list"] = [node]
        return self._call("json_deserialize_sql", json.dumps(tree)).removeprefix("SELECT ")

    def _call(self, function: str, text: str) -> str:
        return str(self._database.execute(f"SELECT {function}(?)", [text]).fetchall()[0][0])

    def _parse(self, expression: str) -> Any:
        return json.loads(self._call("json_serialize_sql", f"SELECT {expression}"))

    def refusal(self, cause: str) -> InputError:
        form, examples = self._form
        place = f" in {' and '.join(self._tables)}" if self._tables else ""
        return InputError(
            f"{self.flag} {self.text!r} is not {form}{place}: {cause}.\nWrite one such as {examples}."
        )

    def _check(self, nodes: list[dict[str, Any]]) -> None:
        for kind in (node["class"] for node in nodes if node.get("class") in _REFUSED):
            raise self.refusal(f"it has {_REFUSED[kind]}")
        names = {node["function_name"].lower() for node in nodes if "function_name" in node}
        known = (
            sorted((each for each in _functions() if each[0] in names), key=str) if names else []
        )
        plain = _MACROS | {name for name, _, stability in known if stability == "CONSISTENT"}
        for name in (each[0] for each in known if each[0] not in plain):
            raise self.refusal(f"{name}() depends on more than the rows")
        aggregates = [name for name, kind, _ in known if kind == "aggregate" or name in _MEANS]
        if self.flag == "--outcome" and not aggregates:
            raise self.refusal("it has no aggregate function, such as count, sum or max")
        if self.flag != "--outcome" and aggregates:
            raise self.refusal(f"{aggregates[0].removesuffix('_star')}() reads more than one row")

    @contextmanager
    def _running(self, **limits: str) -> Iterator[duckdb.DuckDBPyConnection]:
        with _closed(**limits) if limits else _shared().cursor() as database:
            try:
                yield database
            except duckdb.OutOfMemoryException:
                raise InputError(
                    f"{self.flag} {self.text!r} needs more memory. Raise --memory."
                ) from None
            except duckdb.Error as error:
                raise self.refusal(first_line(error)) from None

    def values(self, rows: pa.Table) -> pa.Table:
        """Return the column `label`: a value for each of the rows or, of an aggregate, one for all."""
        with self._running() as database:
            database.register("rows", rows)
            return _with_floats(
                database.sql(f"SELECT {self.sql} AS label FROM rows").to_arrow_table()
            )

    def by_example(self, events: pa.RecordBatchReader, scratch: Path, memory: int) -> pa.Table:
        """Return the number and the `label` of each example that has events."""
        limit = f"{max(64, memory // MIB)}MiB"
        with self._running(memory_limit=limit, temp_directory=str(scratch)) as database:
            database.register("events", events)
            query = f'SELECT {self.sql} AS label, "{EXAMPLE}" FROM events GROUP BY 2'
            return _with_floats(database.sql(query).to_arrow_table())


def _with_floats(found: pa.Table) -> pa.Table:
    """Turn a first column of decimals, as DuckDB's sums of integers are, into floats."""
    if not pa.types.is_decimal(found["label"].type):
        return found
    return found.set_column(0, "label", found["label"].cast(pa.float64(), safe=False))


@cache
def checked(flag: str, text: str, tables: tuple[str, ...] = ()) -> Expression:
    return Expression(flag, text, tables)
