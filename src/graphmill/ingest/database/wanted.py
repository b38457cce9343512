"""Works out from a job's options which tables of a SQL database are needed, before any is copied."""

import re
from pathlib import Path

from graphmill.ingest.database.schema import read_given
from graphmill.tables.fetching.wanted import Wanted


def wanted_tables(schema: Path | None, options: object = None) -> Wanted:
    """Return the tables to skip and to copy. `options` are any job's, and so may name no table."""
    given = read_given(schema.expanduser()) if schema and schema.expanduser().is_file() else {}
    skipped = frozenset(name.lower() for name, table in given.items() if table.get("skip"))
    entity, item, label = (
        (getattr(options, name, None) or "").lower() for name in ("entity", "item", "label_column")
    )
    events = getattr(options, "events", None) or ()
    named = {*map(str.lower, given), entity, item}
    for name in [events] if isinstance(events, str) else events:
        named |= {name.lower(), name.lower().rpartition(".")[0]}
    columns = [] if getattr(options, "labels", None) else [label, *label.split(",")]
    # Any word of --label may be a column, and so may any text between double quotes.
    sql = (getattr(options, "label", None) or "").lower()
    columns += [*re.findall(r"\w+", sql), *re.findall(r'"([^"]+)"', sql)]
    labels = frozenset(map(str.strip, columns)) - {""}
    return Wanted(skipped, frozenset(named - skipped - {""}), entity, labels)
