"""Holds the artifacts that a graph's files became (`Dataset`), and the memory that its stages need."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from graphmill.graph.facts import Edges, FeatureFacts
from graphmill.graph.stages import Matrix
from graphmill.ingest.facts import DatasetFacts, Ids
from graphmill.objectives.facts import Labelled
from graphmill.runtime.memory import MIB, Budget
from graphmill.store.artifacts import Artifact
from graphmill.store.inputs import InputFile, size_of
from graphmill.store.store import Store

if TYPE_CHECKING:
    from graphmill.graph.features import DiskFeatures

VERSION = 7
NODE_BYTES = 48
"""The most that any preparing stage holds for each node."""
REORDERING_BYTES, AVERAGING_BYTES, SAMPLING_BYTES, PROFILING_BYTES = 16, 24, 20, 28
"""Each of these stages holds this many bytes a node, beside its block of rows or neighbor lists."""
STREAM_BYTES = 96 * MIB
"""The buffers of a stage's readers and writers."""
LEAST_BLOCK = 32 * MIB


@dataclass(frozen=True)
class Shape:
    """Holds what planning needs to know of a dataset before it is read."""

    nodes: int
    width: int
    buffer_bytes: int = 0

    @property
    def least_bytes(self) -> int:
        """Return the least memory that ingesting the dataset, and streaming over it afterwards, needs."""
        return NODE_BYTES * self.nodes + STREAM_BYTES + max(LEAST_BLOCK, self.buffer_bytes)

    def block_bytes(self, budget: Budget, node_bytes: int = NODE_BYTES) -> int:
        """Return the memory that a streaming stage may spend on its block of results."""
        return max(LEAST_BLOCK, budget.working - node_bytes * self.nodes - STREAM_BYTES)

    def describe(self) -> str:
        return f"{self.nodes:,} nodes with {self.width:,} features"


@dataclass(frozen=True)
class Dataset(Labelled):
    record: Artifact[DatasetFacts]
    matrix: InputFile | None
    """The user's own float32 `.npy`, where it is read in place and not copied."""

    @property
    def ids(self) -> Ids:
        return self.parts["ids"]

    @property
    def features(self) -> Artifact[FeatureFacts]:
        return self.parts["features"]

    @property
    def edges(self) -> Edges:
        return self.parts["edges"]

    @property
    def shape(self) -> Shape:
        return Shape(self.features.facts["nodes"], self.features.facts["width"])

    @property
    def rows(self) -> Matrix:
        return Matrix(self.features, self.open_features)

    def with_features(self, features: Artifact[FeatureFacts]) -> "Dataset":
        return replace(self, parts=self.parts | {"features": features}, matrix=None)

    @contextmanager
    def open_features(self) -> Iterator["DiskFeatures"]:
        """Open the features in the input's order. Refuse on exit if the user's file changed meanwhile."""
        from graphmill.graph.features import DiskFeatures
        from graphmill.graph.patches import open_features

        if self.matrix is None:
            yield open_features(self.features)
            return
        self.matrix.check_unchanged()
        try:
            yield DiskFeatures(self.matrix.path)
        finally:
            self.matrix.check_unchanged()


def identify_if_quick(store: Store, paths: dict[str, Path]) -> dict[str, InputFile] | None:
    """Identify the files, unless a large one needs hashing. A small one is quicker than loading readers."""
    if any(size_of(path) > 256 * MIB and not store.inputs.recall(path) for path in paths.values()):
        return None
    return {role: store.inputs.identify(path) for role, path in paths.items()}
