"""Describes how a database lies on disk as a typed graph. Importing this loads no kernel.

A row is a record of 32-bit words, which holds its cells as they were read. Scaling is left to the
sampler, so one snapshot serves every question and every version of a model.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NotRequired, TypedDict

from graphmill.store.artifacts import Artifact

ALWAYS, NEVER = -(2**63), 2**63 - 1
"""A time is milliseconds since 1970. A row with one of these is seen by every example, or by none."""
DAY = 86_400_000
RECORDS, OFFSETS, VECTORS = "records.npy", "offsets.npy", "vectors.npy"

Unit = Literal["moment", "month", "year", "step"]
"""A moment is a date, with or without a clock. A step is a small number, which stands for a day."""
Resolution = Literal["clock", "day", "month", "year"]


class TimeForm(TypedDict):
    """How a column's times are written."""

    unit: Unit
    zoned: bool
    """Whether they are fixed in UTC, and are not readings of a clock in an unknown zone."""


class TimeSpan(TypedDict):
    """A column's times without their strays. A column without any has NEVER and ALWAYS as its ends."""

    first: int
    last: int
    resolution: Resolution
    strays: int
    stray_days: list[int]
    """These are the first moments of some of the strays' days."""


class TableFacts(TypedDict):
    rows: int
    timed: bool
    own_time: bool
    """Whether its time is one of its own columns, and is not taken through a link."""
    links: dict[str, str]
    """This gives the table that each link leads to."""
    dates: list[str]
    categories: list[str]
    numbers: list[str]
    vectors: dict[str, int]
    texts: dict[str, int]
    """Each column of text has this width as hashed n-grams."""


class ListFacts(TypedDict):
    """For each row of a link's target, the records that link to it lie together, in time order."""

    covers: list[int]
    """The lists hold the table's rows from the first of these numbers up to the second."""
    entries: int
    lists: int
    """This many rows of the target have a list that is not empty."""


class VectorFacts(TypedDict):
    """Each row of the file is a float32 factor, and then `width` values of this type."""

    width: int
    type: str
    pieces: NotRequired[list[tuple[str, int]]]
    """Each piece of the column has a hash of all that decides its vectors, and this many rows."""


@dataclass(frozen=True)
class RecordLayout:
    """The word at which each of a table's cells lies. The time and each date take two."""

    dates: dict[str, int]
    row: int
    links: dict[str, int]
    categories: dict[str, int]
    numbers: dict[str, int]
    words: int

    @staticmethod
    def of(table: TableFacts) -> "RecordLayout":
        dates = {name: 2 + 2 * i for i, name in enumerate(table["dates"])}
        row = 2 + 2 * len(dates)
        groups, at = [], row + 1
        for names in (list(table["links"]), table["categories"], table["numbers"]):
            groups.append({name: at + i for i, name in enumerate(names)})
            at += len(names)
        return RecordLayout(dates, row, groups[0], groups[1], groups[2], at + at % 2)


def role_of(kind: str, table: str, column: str = "") -> str:
    """Name a snapshot's `rows` of a table, its `lists` of a link, or its `vectors` of a column."""
    return f"{kind}/{table}/{column}".rstrip("/")


@dataclass(frozen=True)
class Snapshot:
    """A database's prepared copy. `parts` holds its artifacts, under the names that `role_of` gives."""

    tables: dict[str, TableFacts]
    parts: dict[str, Artifact[Any]]
    end: int
    """The data ends here. Only plans and stray rows are dated later."""

    def rows(self, table: str) -> Artifact:
        return self.parts[role_of("rows", table)]

    def resolution(self, table: str) -> Resolution:
        """Return how fine a table's times are."""
        resolution: Resolution = self.parts[role_of("rows", table)].facts["resolution"]
        return resolution

    def span(self, table: str) -> TimeSpan:
        span: TimeSpan = self.parts[role_of("rows", table)].facts["span"]
        return span

    def lists(self, table: str, link: str) -> Artifact[ListFacts]:
        return self.parts[role_of("lists", table, link)]

    def vectors(self, table: str, column: str) -> Artifact[VectorFacts]:
        return self.parts[role_of("vectors", table, column)]

    def links_into(self, target: str) -> list[tuple[str, str]]:
        return [
            (name, link)
            for name, table in self.tables.items()
            for link, leads_to in table["links"].items()
            if leads_to == target
        ]

    def joined_to(self, tables: Iterable[str]) -> set[str]:
        """Return some tables, with those that one or two of their links lead to."""
        found = set(tables)
        for _ in range(2):
            found |= {target for name in found for target in self.tables[name]["links"].values()}
        return found

    @property
    def timed(self) -> bool:
        return any(each["timed"] for each in self.tables.values())
