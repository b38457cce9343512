"""Declares the facts of a graph's edges and features, and of the stages that prepare them."""

from typing import NotRequired, TypedDict

from graphmill.store.artifacts import Artifact

FEATURES, PATCH, PATCHED = "features.npy", "patch.npy", "patched_rows.npy"
TIMES = "times.npy"


class EdgeFacts(TypedDict):
    nodes: int
    entries: int
    directed: bool


class FeatureFacts(TypedDict):
    nodes: int
    width: int
    largest: float
    in_place: NotRequired[bool]
    """If set, the rows stay in the user's own file, whose checksum is `xxh3`."""
    xxh3: NotRequired[str]


class JoinFacts(FeatureFacts):
    matched: int
    """This many nodes have an embedding in the model of `--features-from`."""


class FittedPartition(TypedDict):
    """A partition was first made for so many nodes and parts, with this cut. Later nodes only joined it."""

    nodes: int
    parts: int
    cut: float


class PartitionFacts(TypedDict):
    groups: int
    parts_per_group: int
    cut: float
    fitted: NotRequired[FittedPartition]
    made_for: NotRequired[list[object]]
    """This has the key of the edges, and the number of parts that was asked for."""


class SequenceFacts(TypedDict):
    starts: list[int]
    longest: int
    most_edges: int
    edges_kept: float
    directed: bool


Edges = Artifact[EdgeFacts]
Partition = Artifact[PartitionFacts]
Sequences = Artifact[SequenceFacts]
