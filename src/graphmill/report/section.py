"""A part of a report, and how values are written in its tables."""

from dataclasses import dataclass, field
from typing import Any

from graphmill.store.artifacts import Facts

MOST_ROWS = 100


@dataclass(frozen=True)
class Section:
    """All text is plain, and may be a user's."""

    title: str
    lines: list[str] = field(default_factory=list)
    rows: list[dict[str, str]] = field(default_factory=list)
    pictures: dict[str, str] = field(default_factory=dict)
    """This maps each caption to an SVG, as a data: URL."""


def shown(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return f"{value:,}" if isinstance(value, int) else f"{value:.4g}"
    return "" if value is None else str(value)


def table(title: str, rows: list[Facts], *lines: str) -> Section:
    more = [f"The first {MOST_ROWS} of {len(rows):,} rows."] * (len(rows) > MOST_ROWS)
    cells = [{name: shown(value) for name, value in row.items()} for row in rows[:MOST_ROWS]]
    return Section(title, [*lines, *more], cells)
