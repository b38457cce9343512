"""Checks that `--outcome` is one SQL aggregate, and runs it in a DuckDB that can read only its events."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from graphmill.runtime.errors import InputError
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
_MACROS = {*_MEANS, "nullif", "split_part", "if", "ifnull"}
"""DuckDB defines these in SQL. Others of its macros read its catalog."""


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


class Outcome:
    """A checked aggregate. `sql` is written back from its syntax tree, so it holds nothing else."""

    def __init__(self, text: str, table: str) -> None:
        self._text, self._table, self._database = text, table, duckdb.connect(config=_CLOSED)
        tree = self._parse(text)
        if tree["error"]:
            raise self._refusal(f"it cannot be read ({tree['error_message']})")
        node = tree["statements"][0]["node"]
        plain = self._parse("1")["statements"][0]["node"] | {"select_list": node.get("select_list")}
        same = _without_places(json.loads(json.dumps([node, plain])))
        if len(tree["statements"]) > 1 or same[0] != same[1] or len(node["select_list"]) > 1:
            raise self._refusal("it is more than one expression")
        expression = node["select_list"][0]
        nodes = list(_nodes(expression))
        self._check(nodes)
        references = (node for node in nodes if node.get("class") == "COLUMN_REF")
        self.columns = sorted({node["column_names"][-1] for node in references})
        # The sum of no events is 0, where SQL would give NULL.
        zero = self._parse("coalesce(1, 0)")["statements"][0]["node"]["select_list"][0]
        sums = [node for node in nodes if node.get("function_name", "").lower() == "sum"]
        for call in reversed(sums):
            wrapped = zero | {"children": [dict(call), zero["children"][1]]}
            call.clear()
            call.update(wrapped)
        expression["alias"] = ""
        self.sql = self._call("json_deserialize_sql", json.dumps(tree)).removeprefix("SELECT ")

    def _call(self, function: str, text: str) -> str:
        return str(self._database.execute(f"SELECT {function}(?)", [text]).fetchall()[0][0])

    def _parse(self, expression: str) -> Any:
        return json.loads(self._call("json_serialize_sql", f"SELECT {expression}"))

    def _refusal(self, cause: str) -> InputError:
        return InputError(
            f"--outcome {self._text!r} is not one aggregate over the events in {self._table}: {cause}.\n"
            "Write one such as count(*) = 0, sum(amount), or max(rating) >= 4."
        )

    def _check(self, nodes: list[dict[str, Any]]) -> None:
        for kind in (node["class"] for node in nodes if node.get("class") in _REFUSED):
            raise self._refusal(f"it has {_REFUSED[kind]}")
        names = sorted({node["function_name"].lower() for node in nodes if "function_name" in node})
        query = "SELECT function_name, function_type, stability FROM duckdb_functions()"
        query += " WHERE function_name IN ?"
        known = self._database.execute(query, [names or [""]]).fetchall()
        plain = _MACROS | {name for name, _, stability in known if stability == "CONSISTENT"}
        for name in (each[0] for each in known if each[0] not in plain):
            raise self._refusal(f"{name}() depends on more than the events")
        if not any(kind == "aggregate" or name in _MEANS for name, kind, _ in known):
            raise self._refusal("it has no aggregate function, such as count, sum or max")

    def run(
        self, events: pa.RecordBatchReader, scratch: Path, memory: int
    ) -> tuple[pa.Table, pa.Table]:
        """Return the `label` of each example that has events, and that of one that has none."""
        limits = {"memory_limit": f"{max(64, memory // MIB)}MiB", "temp_directory": str(scratch)}
        table = '"' + self._table.replace('"', '""') + '"'
        with duckdb.connect(config=_CLOSED | limits) as database:
            database.execute("SET lock_configuration = true")
            try:
                database.register("events", events.schema.empty_table())
                query = f"SELECT {self.sql} AS label FROM events AS {table}"
                without_events = database.sql(query).to_arrow_table()
                database.register("events", events)
                query = f'SELECT "{EXAMPLE}", {self.sql} AS label FROM events AS {table} GROUP BY 1'
                return database.sql(query).to_arrow_table(), without_events
            except duckdb.OutOfMemoryException:
                raise InputError(
                    f"--outcome {self._text!r} needs more memory. Raise --memory."
                ) from None
            except duckdb.Error as error:
                raise self._refusal(str(error).splitlines()[0].rstrip(".")) from None


@cache
def checked_outcome(text: str, table: str) -> Outcome:
    return Outcome(text, table)
