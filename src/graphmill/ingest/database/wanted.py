"""Works out from a job's options which tables of a SQL database are needed, before any is copied."""

from pathlib import Path

from graphmill.ingest.database.schema import read_given
from graphmill.tables.fetching.wanted import Wanted


def wanted_tables(schema: Path | None, options: object = None) -> Wanted:
    """Return the tables to skip and to copy. `options` are any job's, and so may name no table."""
    given = read_given(schema.expanduser()) if schema and schema.expanduser().is_file() else {}
    skipped = frozenset(name.lower() for name, table in given.items() if table.get("skip"))
    entity, item, events, label = (
        (getattr(options, name, None) or "").lower()
        for name in ("entity", "item", "events", "label_column")
    )
    named = {*map(str.lower, given), entity, item, events, events.rpartition(".")[0]} - skipped
    columns = [] if getattr(options, "labels", None) else [label, *label.split(",")]
    labels = frozenset(map(str.strip, columns)) - {""}
    return Wanted(skipped, frozenset(named - {""}), entity, labels)
