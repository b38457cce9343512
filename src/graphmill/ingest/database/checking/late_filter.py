"""Refuses a `--where` that would choose the examples of the past by what happened after them."""

from graphmill.graph.snapshot import role_of
from graphmill.ingest.database.database import Database
from graphmill.ingest.database.facts import ExampleFacts
from graphmill.ingest.database.schema import TableSchema, late_columns
from graphmill.runtime.errors import InputError


def _lateness(
    database: Database, table: TableSchema, column: str, examples: ExampleFacts
) -> str | None:
    """Say why an example could not have known a column of its own row, if so."""
    if column in (*examples["hidden"], *examples["label_inputs"]):
        return "holds the label or the split"
    if not examples["timed"] or column in table.get("fixed", ()):
        return None
    remedy = "If it is as old as its row, list it under fixed in the schema"
    if column in late_columns(table):
        reason = table.get("late_reasons", {}).get(column, "the schema says so")
        return f"was filled in later: {reason}. {remedy}"
    if column in table["ignore"]:
        return "is under ignore in the schema, and so may have been filled in later unnoticed"
    dates = database.parts[role_of("rows", database.source.entity)].facts["dates"]
    if column in dates and dates[column]["last"] >= examples["first_time"]:
        return f"has dates that came after some examples. {remedy}"
    return None


def refuse_late_filter(
    database: Database, table: TableSchema, columns: list[str], examples: ExampleFacts
) -> None:
    """`table` is the entity's schema with all that was found to be late, and the filter reads `columns`."""
    options = database.source.options
    for column in columns:
        if cause := _lateness(database, table, column, examples):
            raise InputError(
                f"--where {options.where!r} is a leak, since {options.entity}.{column} {cause}.\nTo "
                "choose by it all the same, train without it, and give those ids to `predict --ids`."
            )
