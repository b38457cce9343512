"""What ingest asks of each kind of input."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from graphmill.ingest.labels import LabelWriter
from graphmill.runtime.arrays import NodeIds
from graphmill.runtime.errors import InputError
from graphmill.store.artifacts import Draft, Facts

MOST_NODES = 2**31 - 1


class Reader(Protocol):
    """Making one is quick, and refuses what a look at the files' headers can show to be wrong."""

    nodes: int
    """Roughly, until `read_nodes` has run."""
    width: int
    buffer_bytes: int
    has_split: bool
    notes: list[str]

    def label_writer(self) -> LabelWriter: ...

    def read_nodes(self, ids: Draft, features: Draft | None, labels: LabelWriter | None) -> Facts:
        """Fill the drafts, and return facts about the columns. `features` may be None if known."""

    def read_edges(self) -> Iterator[NodeIds]:
        """Chunks of (source, target) rows. Call it after `read_nodes`."""


@dataclass
class UnknownEnds:
    """Counts the edges that name no node, and remembers the first."""

    origin: Path
    drop: bool
    count: int = 0
    first: str = ""

    def settle(self, notes: list[str]) -> None:
        edges = f"{self.count:,} such edge" + "s" * (self.count != 1)
        if self.count and not self.drop:
            raise InputError(
                f"{self.first} ({edges}).\nAdd the nodes, or pass --unknown-nodes drop."
            )
        if self.count:
            notes.append(f"Edges to unknown nodes were dropped from {self.origin.name} ({edges}).")
