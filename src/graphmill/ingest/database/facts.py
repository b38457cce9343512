"""Declares the file names and the typed facts of the artifacts that reading a database writes."""

from typing import NotRequired, TypedDict

from graphmill.graph.snapshot import Resolution, TableFacts, TimeSpan
from graphmill.ingest.database.schema import Schema
from graphmill.ingest.facts import SourceFacts
from graphmill.store.version_facts import DataCounts
from graphmill.tables.facts import Coverage, PieceFacts, RowCount

KEYS, LINKS, TIMELINE = "keys.npy", "links.npy", "timeline.npy"
EXAMPLE_ROWS, EXAMPLE_TIMES, EXAMPLE_ENDS = "rows.npy", "times.npy", "ends.npy"
"""An example ends when its label is known. With `--periods`, it is listed once for each, side by side."""
ID_TABLE, MATCHES = "ids.parquet", "matches.npy"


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
    """These rows would take their time through a dangling link, so no example sees them."""
    span: TimeSpan
    resolution: Resolution
    """This repeats the span's, because the rows that release 0.2 stored have no span."""
    dates: dict[str, TimeSpan]
    """In these, only placeholders count as strays."""


class HealthFacts(TypedDict):
    """What the checks found that is a fault only for some questions, or beside another night."""

    ended: dict[str, str]
    """These tables stop long before the others."""
    purged: dict[str, str]
    """The quiet rows of these tables seem to have been deleted."""
    scales: dict[str, float]
    """Each column of numbers has the mean logarithm of its recent sizes."""


class SnapshotFacts(TypedDict):
    schema: Schema
    tables: dict[str, TableFacts]
    end: int
    steps: bool
    """Whether times are counted steps, and not dates."""
    health: NotRequired[HealthFacts]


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
    label_inputs: list[str]
    """`--label` reads these of the entity's columns and links."""
    own_time: bool
    """Whether each example is at its own row's time."""
    first_time: int
    trained_before: int
    tested_from: int | None
    timed: bool
    """Whether the examples have times. If not, each is at the end of the data."""
    zoned: bool
    learned_until: int | None
    held_out_from: int | None
    """Where labels look ahead, training's last window ends, and the first held-out one starts, here."""


class MatchFacts(TypedDict):
    """`MATCHES` flags each row of the entity that meets `--where`."""

    matches: int
    columns: list[str]
    """The condition reads these, which are named as in the schema."""


class KeptCellFacts(TypedDict):
    tables: dict[str, dict[str, str]]
    """Each table that has a key has the kind of each kept column."""
    end: int


class ChangeFacts(TypedDict):
    changed: dict[str, dict[str, int]]
    """So many of the kept cells of each table's columns were overwritten between two exports."""


class GiveawayFacts(TypedDict):
    columns: list[str]
    """Each of these columns of the entity nearly gives the label."""
