"""The facts that a version of a model of nodes has, beyond those of every version."""

from typing import Any, NotRequired, TypedDict

from graphmill.blending.facts import BlendedFacts, ScoredFacts
from graphmill.ingest.facts import ColumnEncoder, ExtraFacts, TimeFacts
from graphmill.objectives.facts import ObjectiveFacts
from graphmill.prediction.label_model import EmptyCellFacts, LabelVersionFacts
from graphmill.store.artifacts import Artifact, Facts
from graphmill.store.version_facts import ModelFacts, VersionLink


class ReadFacts(TypedDict):
    directed: bool
    encoders: list[ColumnEncoder]
    extras: ExtraFacts
    width: int
    """There were this many features before those of `--features-from`."""
    time: NotRequired[TimeFacts]


class FittedFacts(TypedDict):
    """An engine records these facts of a model of nodes. It adds any of its own in a subclass."""

    settings: Facts


class PredictorFacts(FittedFacts, ObjectiveFacts, BlendedFacts):
    """A model has these facts even before it is registered."""


class InputFacts(EmptyCellFacts):
    read: ReadFacts
    features_from: VersionLink | None
    edge_time: NotRequired[str]
    late: NotRequired[dict[str, str]]
    """These columns were left out as filled in later. Each has the reason."""
    cells: NotRequired[str]
    """If the nodes have times, this artifact has a sample of their cells, until it is cleaned up."""


class NodeModelFacts(ModelFacts, FittedFacts, InputFacts, ScoredFacts):
    quantization: Facts | None
    """These are the fields of a `Scheme`."""
    graph: dict[str, str]
    """The artifacts that `predict` needs are named by role."""


class NodeVersionFacts(LabelVersionFacts, NodeModelFacts): ...


NodeVersion = Artifact[NodeVersionFacts]
Roles = dict[str, Artifact[Any]]
"""A graph's artifacts are listed by role. Give one its type before reading its facts."""
