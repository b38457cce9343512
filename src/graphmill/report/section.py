"""A part of a report, and how values are written in its tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

MOST_ROWS = 100


@dataclass(frozen=True)
class Section:
    """One titled part of a report. Its text may be a user's, so it is escaped when it is shown."""

    title: str
    lines: list[str] = field(default_factory=list)
    rows: list[dict[str, str]] = field(default_factory=list)
    pictures: dict[str, str] = field(default_factory=dict)
    """This maps each caption to an SVG, as a data: URL."""
    links: dict[str, str] = field(default_factory=dict)
    """This maps each link's text to a relative path."""


def shown(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return f"{value:,}" if isinstance(value, int) else f"{value:.4g}"
    return "" if value is None else str(value)


def table(title: str, rows: Sequence[Mapping[str, Any]], *lines: str) -> Section:
    more = [f"The first {MOST_ROWS} of {len(rows):,} rows."] if len(rows) > MOST_ROWS else []
    cells = [{name: shown(value) for name, value in row.items()} for row in rows[:MOST_ROWS]]
    return Section(title, [*lines, *more], cells)


@dataclass(frozen=True)
class FamilyPart:
    """What a family of models adds to the report that every model gets."""

    curve_remark: str
    """This says why the curve of validation scores differs from the table of metrics."""
    about: dict[str, str] = field(default_factory=dict)
    """These are further rows of the opening table."""
    metric_remarks: list[str] = field(default_factory=list)
    on_models: list[Section] = field(default_factory=list)
    on_data: list[Section] = field(default_factory=list)
