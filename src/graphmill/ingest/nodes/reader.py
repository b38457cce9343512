"""Declares the `Reader` of tables or arrays that `build` needs, and the writer of a draft's features."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np

from graphmill.graph.facts import FEATURES, FeatureFacts
from graphmill.graph.row_writer import RowWriter
from graphmill.ingest.facts import ColumnEncoder, IdFacts
from graphmill.ingest.labels.writer import LabelWriter
from graphmill.ingest.splits.splitter import Splitter
from graphmill.ingest.splits.times import NodeTimes
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.disk import require_disk
from graphmill.runtime.errors import InputError
from graphmill.store.artifacts import Draft
from graphmill.tables.facts import RowCount

MOST_NODES = 2**31 - 1
NodeFacts = tuple[IdFacts, FeatureFacts | None]
"""The features' facts are None if the store has the features, or if they are yet to be derived."""


@dataclass
class Description:
    columns: list[dict[str, str]] = field(default_factory=list)
    """What each column was taken to be."""
    notes: list[str] = field(default_factory=list)
    rows: list[RowCount] = field(default_factory=list)
    """Each file has an entry with the rows that were read, used and left out."""
    empty: dict[str, float] = field(default_factory=dict)
    """This maps each feature column that has empty cells to their share."""

    def __add__(self, other: "Description") -> "Description":
        return Description(
            self.columns + other.columns,
            self.notes + other.notes,
            self.rows + other.rows,
            self.empty | other.empty,
        )


class Reader(Protocol):
    """Reads a graph's files. Making one is quick, and refuses what their first rows show to be wrong."""

    nodes: int
    buffer_bytes: int
    splitter: Splitter

    @property
    def times(self) -> NodeTimes | None:
        """Return the times that limit what each node sees. They are complete once the edges are read."""

    @property
    def encoders(self) -> list[ColumnEncoder]:
        """Return the encoders. Like `nodes`, they are a guess until `read_nodes` has run."""

    def label_writer(self) -> LabelWriter: ...

    def read_nodes(
        self, ids: Draft, features: Draft | None, labels: LabelWriter | None, scratch: Path
    ) -> NodeFacts:
        """Fill the drafts, and pass labels to `labels`. `features` is None if the store has them."""

    def read_edges(self, last: bool) -> Iterator[tuple[NodeIds, Array | None]]:
        """Yield chunks of (source, target) rows, with any times. Call it after `read_nodes`."""

    def describe_nodes(self) -> Description: ...

    def describe_edges(self, distinct: int, repeated: int) -> Description:
        """Describe the edges, given the graph builder's counts of the rows that `read_edges` gave it."""


def largest_of(rows: Array) -> float:
    return max(float(rows.max()), -float(rows.min()))


class FeatureWriter(RowWriter):
    """Writes a draft's feature matrix, and collects its facts and checksum on the way."""

    def __init__(self, draft: Draft, nodes: int, width: int) -> None:
        require_disk(draft / FEATURES, 4 * nodes * width, "Reading the features")
        super().__init__(draft / FEATURES, np.float32, (width,), nodes)
        self._checksums = draft.checksums
        self.facts: FeatureFacts = {"nodes": 0, "width": width, "largest": 0.0}

    def append(self, rows: Array) -> None:
        super().append(rows)
        largest = max(self.facts["largest"], largest_of(rows))
        self.facts |= {"nodes": self.rows, "largest": largest}

    def _finish(self) -> None:
        super()._finish()
        self._checksums[FEATURES] = self.checksum


@dataclass
class UnknownEnds:
    """Counts the edges that name no node, and remembers the first."""

    origin: Path
    drop: bool
    count: int = 0
    first: str = ""

    def settle(self) -> None:
        """Refuse the edges that named no node, unless the user wants them dropped."""
        if self.count and not self.drop:
            raise InputError(
                f"{self.first} ({self._edges}).\nAdd the nodes, or pass --unknown-nodes drop."
            )

    @property
    def _edges(self) -> str:
        return f"{self.count:,} such edge" + ("s" if self.count != 1 else "")

    @property
    def notes(self) -> list[str]:
        text = f"Edges to unknown nodes were dropped from {self.origin.name} ({self._edges})."
        return [text] if self.count else []
