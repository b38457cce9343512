"""What a caller may ask of an open model. A family reads only the fields that it says it offers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from graphmill.ingest.source import ReadOptions
from graphmill.runtime.errors import FieldError

MOST_REASONS = 10


def cap_of(max_per: str) -> tuple[str, int]:
    """Return the column and the number in `COLUMN=2`."""
    column, _, most = (each.strip() for each in max_per.rpartition("="))
    if not (column and most.isdecimal() and len(most) < 10 and int(most)):
        raise FieldError(
            "max_per",
            f"--max-per is {max_per!r}, but must be a column and a number, such as brand=2.",
        )
    return column, int(most)


def _check_reasons(reasons: int | None) -> None:
    if reasons is not None and not 1 <= reasons <= MOST_REASONS:
        raise FieldError(
            "reasons", f"--reasons is {reasons}, but must be from 1 to {MOST_REASONS}."
        )


@dataclass(frozen=True)
class BatchRequest:
    """A request for many predictions. `Model.predict` describes each field."""

    ids: Path | None = None
    read: ReadOptions = field(default_factory=ReadOptions)
    probabilities: bool = False
    interval: float | None = None
    reasons: int | None = None

    def __post_init__(self) -> None:
        _check_reasons(self.reasons)


@dataclass(frozen=True)
class PredictRequest:
    """A live request for predictions. `LiveModel.predict` describes each field."""

    ids: Any = None
    nodes: Any = None
    edges: Any = None
    rows: Mapping[str, Any] | None = None
    pairs: Any = None
    time: object = None
    probabilities: bool = False
    interval: float | None = None


@dataclass(frozen=True)
class RecommendRequest:
    """A request for users' best items. `Model.recommend` and `LiveModel.recommend` describe each field."""

    ids: Any
    top: int = 10
    candidates: Any = None
    exclude_known: bool | None = None
    edges: Any = None
    encoding: str | None = None
    separator: str | None = None
    where: str | None = None
    max_per: str | None = None
    reasons: int | None = None

    def __post_init__(self) -> None:
        if self.max_per is not None:
            cap_of(self.max_per)
        _check_reasons(self.reasons)


@dataclass(frozen=True)
class QueryRequest:
    """A request for answers in a knowledge graph. `Model.query` describes each field."""

    subject: Any = None
    relation: Any = None
    object: Any = None
    top: int = 10
    kind: str | None = None
    exclude_known: bool = False
    known: str | Sequence[str] | None = None
    candidates: Any = None
    skip_unknown: bool = False


def check_top(top: int, name: str = "--top") -> None:
    if top < 1:
        raise FieldError("top", f"{name} is {top}, but must be at least 1.")


def rows_of(columns: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Turn Arrow columns into a dictionary for each row."""
    rows = zip(*(each.to_pylist() for each in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def answers_of(columns: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the rows of `query` or of `similar`, whose ids are always text."""
    return [row | {"id": str(row["id"])} for row in rows_of(columns)]
