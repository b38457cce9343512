"""What ingest asks of each kind of input."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from graphmill.graph.features import FEATURES
from graphmill.graph.row_writer import RowWriter
from graphmill.ingest.labels import LabelWriter
from graphmill.ingest.splits import Splitter
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.disk import require_disk
from graphmill.runtime.errors import InputError
from graphmill.store.artifacts import Draft, Facts

MOST_NODES = 2**31 - 1


class Reader(Protocol):
    """Making one is quick, and refuses what a look at the files' first rows can show to be wrong."""

    nodes: int
    buffer_bytes: int
    splitter: Splitter

    @property
    def encoders(self) -> list[Facts]:
        """A guess, as `nodes` is, until `read_nodes` has run."""

    def label_writer(self) -> LabelWriter: ...

    def read_nodes(
        self, ids: Draft, features: Draft | None, labels: LabelWriter | None, scratch: Path
    ) -> None:
        """Fill the drafts. `features` may be None if known."""

    def read_edges(self, last: bool) -> Iterator[tuple[NodeIds, Array | None]]:
        """Chunks of (source, target) rows, with any times. Call it after `read_nodes`."""

    def describe_nodes(self) -> tuple[list[Facts], list[str]]:
        """What each column was taken to be, and notes for the user."""

    def describe_edges(self) -> tuple[list[Facts], list[str]]: ...


class FeatureWriter(RowWriter):
    def __init__(self, draft: Draft, nodes: int, width: int) -> None:
        require_disk(draft / FEATURES, 4 * nodes * width, "Reading the features")
        super().__init__(draft / FEATURES, np.float32, (width,), nodes)
        self._facts, self._checksums = draft.facts, draft.checksums
        self._facts |= {"nodes": 0, "width": width, "largest": 0.0}

    def append(self, rows: Array) -> None:
        super().append(rows)
        largest = max(self._facts["largest"], float(rows.max()), -float(rows.min()))
        self._facts |= {"nodes": self.rows, "largest": largest}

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

    def settle(self, notes: list[str]) -> None:
        edges = f"{self.count:,} such edge" + "s" * (self.count != 1)
        if self.count and not self.drop:
            raise InputError(
                f"{self.first} ({edges}).\nAdd the nodes, or pass --unknown-nodes drop."
            )
        if self.count:
            notes.append(f"Edges to unknown nodes were dropped from {self.origin.name} ({edges}).")
