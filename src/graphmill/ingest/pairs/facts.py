"""The facts of what reading pairs writes."""

from typing import TypedDict

from graphmill.graph.pair_facts import PairShape
from graphmill.ingest.facts import SourceFacts
from graphmill.store.artifacts import Artifact, Facts


class Columns(TypedDict):
    source: str
    target: str
    time: str | None
    weight: str | None
    split: str | None


class RoleFacts(TypedDict):
    """What the columns of the user's tables were taken to be."""

    columns: dict[str, Columns]
    """Each file of pairs is listed by its split."""
    headers: dict[str, bool]
    shared: bool
    sides: dict[str, Facts]
    """These options read each table of nodes, users or items."""
    notes: list[str]
    files: dict[str, str]
    """The checksums of the user's files are listed by role."""


class PairFacts(PairShape, SourceFacts):
    named: list[str | None]
    """These columns held the sources, the targets and the times."""
    split: str
    """This says in a sentence how the pairs were split."""


class ContentFacts(TypedDict):
    width: int


ReadPairs = Artifact[PairFacts]
