"""The facts that a version has beyond the common ones, by what it is a model of."""

from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict, TypeGuard

from graphmill.blending.facts import BlendedFacts, ScoredFacts
from graphmill.engines.kge.facts import RankingFacts
from graphmill.engines.links.facts import JUDGED_BY, LinkScoreFacts
from graphmill.engines.relational.facts import RelationalScoreFacts
from graphmill.graph.pair_facts import PairShape
from graphmill.ingest.database.facts import SnapshotFacts
from graphmill.ingest.facts import Encoder, ExtraFacts, TimeFacts
from graphmill.objectives.facts import ObjectiveFacts
from graphmill.objectives.objective import Objective
from graphmill.sampling.temporal.facts import ViewFacts
from graphmill.search.facts import SearchFacts
from graphmill.store.artifacts import Artifact, Facts
from graphmill.store.version_facts import Link, ModelFacts, Version, VersionFacts


class ReadFacts(TypedDict):
    directed: bool
    encoders: list[Encoder]
    extras: NotRequired[ExtraFacts]
    """Versions of format 1 lack it. They were also trained on a whole period's edges at once."""
    width: NotRequired[int]
    """There were this many features before those of `--features-from`."""
    time: NotRequired[TimeFacts]


class FittedFacts(TypedDict):
    """An engine records these facts of a model of nodes. It adds any of its own in a subclass."""

    settings: Facts


class PredictorFacts(FittedFacts, ObjectiveFacts, BlendedFacts):
    """A model has these facts even before it is registered."""


class GapFacts(TypedDict):
    empty: NotRequired[dict[str, float]]
    """This has the share of each column's cells that are empty. Versions of format 1 lack it."""


class InputFacts(GapFacts):
    read: ReadFacts
    features_from: Link | None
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


class RelationalModelFacts(ModelFacts, GapFacts, RelationalScoreFacts):
    database: SnapshotFacts
    view: ViewFacts
    hidden: list[str]
    own_time: bool
    learned_until: NotRequired[int | None]
    """Its last window of training ended here. Format 2 lacks this and the next three."""
    faults: NotRequired[list[str]]
    proved: NotRequired[dict[str, dict[str, str]]]
    notes: NotRequired[list[str]]
    graph: dict[str, str]


class KgeModelFacts(ModelFacts, RankingFacts):
    integer_names: dict[str, bool]
    layout: Facts
    """These are the fields of a `Layout`."""
    kinds: NotRequired[Sequence[str] | None]
    """These are the two ends, such as user and item, if they have separate ids. Format 1 lacks it."""
    entity_columns: NotRequired[list[str]]
    """A table of entities gave them these: `name`, `kind` or both."""


class LinkModelFacts(ModelFacts, LinkScoreFacts):
    shape: PairShape
    content: list[str]
    """These sides have features."""
    columns: list[str | None]
    """These columns held the sources, the targets and the times."""
    features: NotRequired[list[str]]
    """The sides' features came from these, each as TABLE.COLUMN. Versions of release 0.2 lack it."""
    late: NotRequired[list[str]]
    """These columns were left out of the features, since they were filled in later."""
    walk_entries: int | None
    ranker_pairs: NotRequired[int]
    """There were this many training pairs when the ranker was trained. Release 0.2 did not record it."""
    ranking: Facts
    """These are the fields of a `Ranking`."""
    search: SearchFacts | None
    """It is None if the model has no index."""


class LinkVersionFacts(VersionFacts, LinkModelFacts): ...


class NodeVersionFacts(VersionFacts, NodeModelFacts): ...


class RelationalVersionFacts(VersionFacts, RelationalModelFacts): ...


class LabelVersionFacts(VersionFacts, GapFacts, ScoredFacts): ...


class KgeVersionFacts(VersionFacts, KgeModelFacts): ...


Roles = dict[str, Artifact[Any]]
"""A graph's artifacts are listed by role. Give one its type before reading its facts."""
NodeVersion = Artifact[NodeVersionFacts]
LinkVersion = Artifact[LinkVersionFacts]
KgeVersion = Artifact[KgeVersionFacts]
RelationalVersion = Artifact[RelationalVersionFacts]


def predicts_labels(version: Version) -> TypeGuard[Artifact[LabelVersionFacts]]:
    return "objective" in version.facts


def is_relational(version: Version) -> TypeGuard[RelationalVersion]:
    return version.facts["engine"] == "relational"


def is_node_model(version: Version) -> TypeGuard[NodeVersion]:
    return "objective" in version.facts and not is_relational(version)


def is_kge(version: Version) -> TypeGuard[KgeVersion]:
    return version.facts["engine"] == "kge"


def is_link_model(version: Version) -> TypeGuard[LinkVersion]:
    return version.facts["engine"] == "links"


def as_link_model(version: Version) -> LinkVersion:
    """Narrow the type of a version that is known to be a model of links."""
    assert is_link_model(version)
    return version


def as_node_model(version: Version) -> NodeVersion:
    """Narrow the type of a version whose engine is known to train models of nodes."""
    assert is_node_model(version)
    return version


def as_relational(version: Version) -> RelationalVersion:
    """Narrow the type of a version that is known to be a model of a database."""
    assert is_relational(version)
    return version


def as_kge(version: Version) -> KgeVersion:
    """Narrow the type of a version that is known to hold knowledge-graph embeddings."""
    assert is_kge(version)
    return version


def judged_by(version: Version) -> tuple[str, object]:
    """Return the metric that a version is judged by, and its positive class if it has one."""
    if not predicts_labels(version):
        return JUDGED_BY if is_link_model(version) else "mrr", None
    return Objective(**version.facts["objective"]).metric, version.facts.get("positive_label")
