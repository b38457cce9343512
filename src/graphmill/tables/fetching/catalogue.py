"""The catalogue records a SQL database's keys and links, beside its tables' copies. It loads no driver."""

from pathlib import Path
from typing import TypedDict

from graphmill.store.durable import read_json

CATALOGUE = "_catalogue.json"
PART_ROWS = 1 << 19
"""A table is copied as Parquet parts of this many rows, so that added rows leave most as they were."""


class ForeignKey(TypedDict):
    columns: list[str]
    table: str
    to: list[str]


class DeclaredTable(TypedDict):
    file: str
    key: list[str]
    links: list[ForeignKey]


class Catalogue(TypedDict):
    tables: dict[str, DeclaredTable]
    notes: list[str]


def read_catalogue(folder: Path) -> Catalogue | None:
    found = read_json(folder / CATALOGUE)
    return found if isinstance(found, dict) and found.keys() == {"tables", "notes"} else None  # type: ignore[return-value]
