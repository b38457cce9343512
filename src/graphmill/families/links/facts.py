"""The facts that a version of a model of links has, beyond those of every version."""

from typing import TypedDict

from graphmill.assessment.facts import Metrics
from graphmill.engines.links.facts import LinkScoreFacts
from graphmill.graph.pair_facts import PairShape
from graphmill.search.facts import SearchFacts
from graphmill.store.artifacts import Artifact, Facts
from graphmill.store.version_facts import ModelFacts, VersionFacts


class Backtest(TypedDict):
    time: str
    """Its test starts here. Without a clock, this counts the steps from the end of each user's list."""
    users: int
    metrics: Metrics
    baselines: dict[str, Metrics]


class BacktestFacts(TypedDict):
    results: list[Backtest]


class LinkModelFacts(ModelFacts, LinkScoreFacts):
    shape: PairShape
    content: list[str]
    """These sides have features."""
    columns: list[str | None]
    """These columns held the sources, the targets and the times."""
    features: list[str] | None
    """The sides' features came from these, each as TABLE.COLUMN. None stands for every column."""
    late: list[str]
    """These columns were left out of the features, since they were filled in later."""
    walk_entries: int | None
    ranker_pairs: int
    """There were this many training pairs when the ranker was trained."""
    ranking: Facts
    """These are the fields of a `CandidateSettings`."""
    search: SearchFacts | None
    """It is None if the model has no index."""


class LinkVersionFacts(VersionFacts, LinkModelFacts): ...


LinkVersion = Artifact[LinkVersionFacts]
