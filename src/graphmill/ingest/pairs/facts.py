"""Declares the typed facts of the artifacts that reading pairs writes."""

from typing import NotRequired, TypedDict

from graphmill.graph.pair_facts import PairShape
from graphmill.graph.snapshot import TimeForm
from graphmill.ingest.facts import SourceFacts
from graphmill.store.artifacts import Artifact, Facts
from graphmill.tables.facts import Coverage


class Columns(TypedDict):
    source: str
    target: str
    time: str | None
    weight: str | None
    split: str | None


class PairTimes(TimeForm):
    """How the first rows of training write their times."""

    clocks: bool


class RoleFacts(TypedDict):
    """What the columns of the user's tables were taken to be."""

    columns: dict[str, Columns]
    """This maps each file's split (train, valid or test) to its columns."""
    headers: dict[str, bool]
    shared: bool
    times: PairTimes | None
    order: NotRequired[str]
    """This column was taken for `--order-column`, which was not given."""
    sides: dict[str, Facts]
    """This maps nodes, users or items to the options with which that table is read."""
    notes: list[str]
    files: dict[str, str]
    """The checksums of the user's files are listed by role."""


class PairFileFacts(TypedDict):
    coverage: Coverage
    used: int
    left_out: dict[str, int]


class SpillFacts(TypedDict):
    """The pairs are kept as they were read, so that a later job need read only the rows added since."""

    reading: str
    """This is a hash of the settings, and of the columns' roles."""
    files: dict[str, PairFileFacts]


class PairFacts(PairShape, SourceFacts):
    parts: NotRequired[dict[str, str]]
    """Pairs that came from files have a `spill`."""
    named: list[str | None]
    """These columns held the sources, the targets and the times."""
    split: str
    """This says in a sentence how the pairs were split."""


class LateFacts(TypedDict):
    late: dict[str, str]
    """These columns of a side's table know of the pairs that are to be predicted, each for a reason."""
    notes: list[str]


class ContentFacts(TypedDict):
    width: int


ReadPairs = Artifact[PairFacts]
