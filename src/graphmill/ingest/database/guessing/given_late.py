"""Checks what a schema file says of cells that were filled in later, and copies it into the schema."""

from pathlib import Path
from typing import Any

from graphmill.ingest.database.guessing.columns import TablePreview
from graphmill.ingest.database.schema import TableSchema, delay_in, times_of
from graphmill.runtime.errors import InputError


def add_given_late(
    table: TablePreview, schema: TableSchema, given: dict[str, Any], path: Path | None
) -> None:
    """Set a table's `overwritten`, `known_after` and `fixed`, with each column named as in its file."""
    where = f"{path}: in [tables.{table.name}]"

    def column_of(name: str, entry: str) -> str:
        remedy = f"Mend {entry} in [tables.{table.name}] of {path}."
        column = name if name in schema["links"] else table.file.require(name.strip(), remedy)
        if column == schema["time"] and entry != "fixed":
            raise InputError(
                f"{where}, {entry} has {column!r}, which is the table's time. Give it another time."
            )
        return column

    def gate_of(text: str) -> str:
        if delay_in(text) is not None:
            if not times_of(schema):
                raise InputError(
                    f"{where}, known_after has the delay {text!r}, but the table has no time to count "
                    "it from. Name a column of dates there, or give the table a time."
                )
            return text.strip()
        remedy = f"In known_after of [tables.{table.name}], give a column of dates or a delay such as 60d."
        column = table.file.require(text.strip(), remedy)
        if column == schema["time"]:
            return "0s"
        if schema["kinds"].get(column) != "date":
            raise InputError(
                f"{where}, known_after waits for {column!r}, which is no column of dates."
            )
        return column

    for entry in ("overwritten", "fixed"):
        schema[entry] = [column_of(name, entry) for name in given.get(entry, [])]
    gates = given.get("known_after", {})
    schema["known_after"] = {column_of(name, "known_after"): gate_of(gates[name]) for name in gates}
    named = [*{*schema["overwritten"]}, *{*schema["fixed"]}, *schema["known_after"]]
    for column in (each for each in named if named.count(each) > 1):
        raise InputError(
            f"{where}, {column!r} is under more than one of overwritten, known_after and fixed. Keep one."
        )
