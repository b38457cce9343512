"""The typed records that ingest stores with its artifacts: for a graph of nodes, and for triples."""

from collections.abc import Sequence
from typing import Literal, NotRequired, TypedDict

from graphmill.graph.snapshot import Resolution, Unit
from graphmill.store.artifacts import Artifact, Facts
from graphmill.store.version_facts import DataCounts
from graphmill.tables.facts import Coverage, RowCount


class Scaler(TypedDict, total=False):
    center: list[float] | None
    scale: list[float] | None


class ColumnEncoder(Scaler):
    """Says how some columns become features. `ingest.columns.encoders` lists each kind's facts."""

    kind: Literal["numbers", "vector", "category", "matrix", "structure"]
    columns: list[str]
    width: int
    missing: NotRequired[list[int]]
    dates: NotRequired[list[str]]
    blanks: NotRequired[dict[str, list[str]]]
    day_first: NotRequired[bool]
    decimal_mark: NotRequired[str]
    values: NotRequired[list[str]]
    of: NotRequired[int]
    names: NotRequired[list[str]]


class ExtraFacts(TypedDict):
    """Says which text and edge columns are added to the features after ingest."""

    texts: dict[str, int]
    """Each column of text has this width as hashed n-grams."""
    edges: list[ColumnEncoder]
    weight: str | None


class SegmentFacts(TypedDict):
    """A segment is a run of a table's rows, keyed by its content."""

    rows: int
    pieces: int
    """Each of its files of text has this many groups of rows."""


class IdFacts(TypedDict):
    nodes: int
    kind: Literal["rows", "integer", "text"]


class ClockFacts(TypedDict):
    """Says how a column's times are written."""

    unit: Unit
    zoned: bool | None
    """Whether its clocks have a zone. It is None while no time has had a clock."""


class TimeFacts(TypedDict):
    """Says which column holds the nodes' times. A model reads new data in the same way."""

    column: str
    clock: ClockFacts | None
    undated_are_seen: bool
    """Whether nodes that have a time get messages from those that have none."""


class ResolutionFacts(TypedDict):
    """The part `times` has these facts. With the nodes' times, they decide which edges carry a message."""

    resolution: Resolution
    first: int
    """A time before this one is a stray."""
    edge_resolution: Resolution
    edge_first: int


class FileReading(TypedDict):
    """Says how far a file of edges or triples was read, and how it writes its times."""

    coverage: Coverage
    clock: ClockFacts | None


class EdgeTableFacts(FileReading):
    unknown: int
    comments: int
    respelled: int
    """This many ends were joined to a node whose id is spelled otherwise."""


class EdgeFindings(TypedDict):
    rows: int
    distinct: int
    self_loops: int
    entries: int
    found: Facts
    """These are the fields of the reader's `Description`."""
    table: NotRequired[EdgeTableFacts]


class GapFacts(TypedDict):
    """The piece of a table from the row `first` has, by column, these empty cells and unseen categories."""

    first: int
    empty: dict[str, int]
    unseen: dict[str, int]


class CellFacts(TypedDict):
    coverage: Coverage
    reading: str
    """This is a hash of the settings, and of the columns' roles."""
    gaps: list[GapFacts]
    times: str | None
    """This is a hash of the nodes' times."""


class TextFacts(TypedDict):
    groups: list[list[int]]
    """Each group of a dataset's texts has its first row, its length, its file and its number in that."""


class SourceFacts(TypedDict):
    """A dataset's record and an index of triples both have these facts."""

    summary: DataCounts
    notes: list[str]
    rows: list[RowCount]
    columns: NotRequired[list[dict[str, str]]]
    files: dict[str, str]
    """The checksums of the user's files are listed by role."""
    kept: NotRequired[dict[str, int]]
    """This many of each file's rows were taken from the job's last run, and not read again."""
    faults: NotRequired[list[str]]
    """Each sentence says how a table's last days differ from its own past."""


class DatasetFacts(SourceFacts):
    empty: dict[str, float]
    encoders: list[ColumnEncoder]
    extras: ExtraFacts
    timed: bool
    edge_time: NotRequired[str]
    """This column has the edges' times."""
    time: NotRequired[TimeFacts]
    late: NotRequired[dict[str, str]]
    """These columns of the node table were filled in later. Each has the reason."""
    edges: NotRequired[EdgeFindings]
    shape: dict[str, int]
    parts: dict[str, str]
    recipes: list[str]


class SplitSizes(TypedDict):
    train: int
    valid: int
    test: int


class TimeSplitFacts(TypedDict):
    starts: dict[str, str]
    """This maps each split that was held out by time to the time at which it begins."""
    unseen: dict[str, int]
    """Each held-out split has this many triples with an entity or a relation that training lacks."""


class TripleReading(TypedDict):
    """Holds what a later index needs in order to read only the added rows."""

    key: str
    """This is a hash of the settings, and of the files' formats."""
    files: dict[str, FileReading]
    by_split: list[int]
    """The user's files have this many triples for each split, with the repeats."""
    held: list[str]
    """These splits were taken out of training."""
    undated: int


class IndexFacts(SourceFacts, SplitSizes):
    reading: NotRequired[TripleReading]
    stopping: int
    promotion: int
    untrained: int
    literals: int
    kinds: Sequence[str] | None
    integer_names: dict[str, bool]
    set_aside: NotRequired[int]
    """An index that is aligned with a parent counts the held-out triples that the parent learned."""
    lesson: NotRequired[int]
    """It may also have set this many triples apart for a short warm start."""
    timed: NotRequired[bool]
    time_split: NotRequired[TimeSplitFacts | None]


class EntityTableFacts(TypedDict):
    """A table of entities gives them names, kinds or both."""

    columns: list[str]
    """This has `name`, `kind` or both. It is empty if the table turned out to be of no use."""
    checksum: str
    counts: dict[str, int]
    notes: list[str]
    rows: list[RowCount]


Ids = Artifact[IdFacts]
Index = Artifact[IndexFacts]
EntityTable = Artifact[EntityTableFacts]
