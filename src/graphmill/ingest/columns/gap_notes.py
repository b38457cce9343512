"""Writes the notes on empty cells and unseen categories in the data that a trained model is given."""

from graphmill.ingest.columns.encoders import Gaps
from graphmill.ingest.facts import ColumnEncoder
from graphmill.tables.table_file import quoted

SHOWN = 5


def _sentence(file: str, problem: str, counts: dict[str, int], rows: int) -> list[str]:
    worst = sorted(counts, key=lambda name: -counts[name])[:SHOWN]
    shown = ", ".join(
        f"{quoted(name)} ({'all' if counts[name] == rows else f'{counts[name]:,} of'} {rows:,} rows)"
        for name in worst
    )
    more = f", and {len(counts) - SHOWN:,} more columns" if len(counts) > SHOWN else ""
    return [f"{file} has {problem}: {shown}{more}. Predictions may suffer."] if counts else []


def gap_notes(file: str, encoders: list[ColumnEncoder], gaps: Gaps, rows: int) -> list[str]:
    """Describe the gaps that training had none like, and those that cover most of the rows."""
    empty, unseen = {}, {}
    for encoder in encoders:
        flagged = set(encoder.get("missing", range(len(encoder["columns"]))))
        for at, name in enumerate(encoder["columns"]):
            if gaps.empty[name] > (rows / 2 if at in flagged else 0):
                empty[name] = gaps.empty[name]
            filled = rows - gaps.empty[name]
            has_rare_values = encoder.get("of", 0) > encoder["width"]
            if gaps.unseen[name] > (filled / 2 if has_rare_values else 0):
                unseen[name] = gaps.unseen[name]
    notes = _sentence(file, "empty cells in columns that the model uses", empty, rows)
    problem = "unseen categories, which the model was not trained on"
    return notes + _sentence(file, problem, unseen, rows)
