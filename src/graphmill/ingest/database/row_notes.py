"""Writes the notes that users get on a table's dangling links, stray times and undated rows."""

from graphmill.ingest.database.facts import RowsFacts
from graphmill.ingest.database.schema import Schema, times_of
from graphmill.ingest.times.timeline import describe_strays


def notes_on_rows(name: str, tables: Schema, rows: int, facts: RowsFacts, steps: bool) -> list[str]:
    schema = tables[name]
    notes = []
    for link, counts in facts["links"].items():
        target = schema["links"][link]["table"]
        if counts["dangling"] or (counts["empty"] and not tables[target].get("ids_only")):
            notes.append(
                f"Of the {rows:,} links in {name}.{link}, {counts['empty']:,} are empty, and "
                f"{counts['dangling']:,} are dangling: {target} has no such key."
            )
        elif counts["empty"]:
            notes.append(
                f"Of the {rows:,} rows of {name}, {counts['empty']:,} have an empty {link}, and so "
                f"count for no {target}."
            )
    for column, span in ({schema["time"]: facts["span"]} | facts["dates"]).items():
        if span["strays"]:
            strays = describe_strays(span, f"{name}.{column}", steps)
            notes.append(f"{strays}. They are read as empty.")
    undated = facts["undated"] - facts["span"]["strays"]
    if times_of(schema) and undated:
        notes.append(
            f"{undated:,} rows of {name} have no time, so they count as nobody's events. They "
            "are seen only as an example's own row, or through a link to them."
        )
    if facts["unseen"]:
        notes.append(
            f"{facts['unseen']:,} rows of {name} get no time through their links, so no example sees them."
        )
    targets = {link["table"] for link in schema["links"].values()}
    timed = sorted(target for target in targets if times_of(tables[target]))
    if timed and not times_of(schema):
        notes.append(
            f"Table {name} has no time, but links to {' and '.join(timed)}, which has. So a past example "
            "sees its rows only from there. Give it a time in the schema to have them seen from any side."
        )
    return notes
