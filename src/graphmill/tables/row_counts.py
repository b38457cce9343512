"""Accounts for every row of a file: it is either used, or left out for a reason that is reported."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from graphmill.tables.facts import RowCount

BLANK, COMMENTS, TITLES = "blank", "comment", "above the table"
HEADERS, TOTALS, REPEATS = "repeated header", "totals", "repeated"
UNKNOWN, LITERALS, LIMIT = "unknown node", "literal object", "beyond --limit"


def row_count(file: Path, read: int, used: int, left_out: Mapping[str, int]) -> RowCount:
    """Return a file's entry in `rows`.

    The parser counts `read`, and whatever stores the rows counts `used`, so a row that is lost
    between the two stops the job.
    """
    reasons = {reason: count for reason, count in left_out.items() if count}
    if read != used + sum(reasons.values()):
        raise RuntimeError(
            f"{file}: {read:,} rows were read, but {used:,} were used and {reasons} left out. "
            "This is a fault in graphmill."
        )
    return {"file": file.name, "read": read, "used": used, "left_out": reasons}


def describe_count(count: RowCount) -> str:
    reasons = ", ".join(f"{n:,} ({reason})" for reason, n in count["left_out"].items())
    text = f"{count['file']}: {count['used']:,} of {count['read']:,} rows are used."
    return f"{text} Left out: {reasons}." if reasons else text


def notes_on(counts: Iterable[RowCount]) -> list[str]:
    """Return a sentence for each file that had rows left out."""
    return [describe_count(each) for each in counts if each["left_out"]]
