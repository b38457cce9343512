"""The facts of what reading a database writes."""

from typing import NotRequired, TypedDict

from graphmill.graph.snapshot import DAY, TableFacts
from graphmill.ingest.database.schema import Schema
from graphmill.ingest.facts import Coverage, PieceFacts, RowCount, SourceFacts
from graphmill.store.artifacts import Artifact
from graphmill.store.version_facts import DataCounts

KEYS, LINKS = "keys.npy", "links.npy"
EXAMPLE_ROWS, EXAMPLE_TIMES = "rows.npy", "times.npy"


def vector_file(number: int) -> str:
    return f"vector-{number}.npy"


class RunFacts(TypedDict):
    """A run is some of a file's pieces, one after another. It is read as a whole, or not at all."""

    pieces: list[PieceFacts]
    segments: list[str]
    rows: int
    texts: dict[str, int]
    empty: dict[str, int]
    strays: dict[str, int]
    first_strays: dict[str, str]
    steps: bool


class TableReading(TypedDict):
    """What a later reading needs in order to keep this one's runs."""

    key: str
    """This is a hash of the table's name, its schema and the settings."""
    coverage: Coverage
    runs: list[RunFacts]


class ReadTableFacts(TypedDict):
    reading: NotRequired[TableReading]
    kept: NotRequired[int]
    """This many rows were not read again."""
    parts: dict[str, str]
    """These are its segments, in order."""
    table: TableFacts
    count: RowCount
    notes: list[str]
    empty: dict[str, float]
    texts: dict[str, int]
    """This many cells of the key, under "", and of each link are not integers."""
    steps: bool


class LinkCounts(TypedDict):
    resolved: int
    empty: int
    dangling: int


class RowsFacts(TypedDict):
    links: dict[str, LinkCounts]
    first_dangling: dict[str, int]
    undated: int
    unseen: int
    last_time: int
    last_date: int
    whole_days: bool


def end_of(rows: RowsFacts) -> int:
    """Return when a table's rows end. A last day without a clock counts whole."""
    return rows["last_time"] + (DAY if rows["whole_days"] else 1)


class SnapshotFacts(TypedDict):
    schema: Schema
    tables: dict[str, TableFacts]
    end: int
    steps: bool
    """Whether times are counted steps, and not dates."""


class DatabaseFacts(SourceFacts, SnapshotFacts):
    parts: dict[str, str]
    empty: dict[str, float]


class ExampleFacts(TypedDict):
    parts: dict[str, str]
    """These are `examples`, `split`, `labels` and `test`."""
    summary: DataCounts
    notes: list[str]
    rows: list[RowCount]
    hidden: list[str]
    """These columns of the entity hold the labels and the split."""
    own_time: bool
    """Whether each example is at its own row's time."""
    trained_before: int


ReadTable = Artifact[ReadTableFacts]
