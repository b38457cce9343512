"""Saying where new data gives a trained model less than its training data did."""

from graphmill.ingest.columns.encoders import Gaps
from graphmill.ingest.facts import Encoder
from graphmill.tables.table_file import quoted

SHOWN = 5


def _sentence(file: str, problem: str, counts: dict[str, int], rows: int) -> list[str]:
    worst = sorted(counts, key=lambda name: -counts[name])[:SHOWN]
    shown = ", ".join(
        f"{quoted(name)} ({'all' if counts[name] == rows else f'{counts[name]:,} of'} {rows:,} rows)"
        for name in worst
    )
    more = f", and {len(counts) - SHOWN:,} more columns" * (len(counts) > SHOWN)
    return [f"{file} has {problem}: {shown}{more}. Predictions may suffer."] * bool(counts)


def gap_notes(file: str, encoders: list[Encoder], gaps: Gaps, rows: int) -> list[str]:
    """Describe the gaps that training had none like, and those that cover most of the rows."""
    empty, unseen = {}, {}
    for each in encoders:
        flagged = set(each.get("missing", range(len(each["columns"]))))
        for at, name in enumerate(each["columns"]):
            if gaps.empty[name] > (rows / 2 if at in flagged else 0):
                empty[name] = gaps.empty[name]
            filled, rare_ones = rows - gaps.empty[name], each.get("of", 0) > each["width"]
            if gaps.unseen[name] > (filled / 2 if rare_ones else 0):
                unseen[name] = gaps.unseen[name]
    return _sentence(file, "empty cells in columns that the model uses", empty, rows) + _sentence(
        file, "unseen categories, which the model was not trained on", unseen, rows
    )
