"""The facts that a version of a database's model has, beyond those of every version."""

from typing import NotRequired, TypedDict

from graphmill.assessment.facts import Metrics
from graphmill.engines.relational.facts import RelationalScoreFacts
from graphmill.ingest.database.facts import SnapshotFacts
from graphmill.prediction.label_model import EmptyCellFacts, LabelVersionFacts
from graphmill.sampling.temporal.facts import ViewFacts
from graphmill.store.artifacts import Artifact
from graphmill.store.version_facts import ModelFacts

MATCHING = "matches"
"""In a version's `graph`, this is the role of the entities that meet its `--where`."""


class RecencyGroup(TypedDict):
    """The test examples whose entity's last event was so long ago. The last group has no end."""

    from_days: float
    to_days: float | None
    examples: int
    metrics: Metrics


class RecencyFacts(TypedDict):
    groups: list[RecencyGroup]


class Backtest(TypedDict):
    """The scores of a model that was trained as of `time`, on the examples that came next."""

    time: str | float
    examples: int
    metrics: Metrics
    baselines: dict[str, Metrics]
    interval_coverage: float | None


class BacktestFacts(TypedDict):
    results: list[Backtest]


class Refit(TypedDict):
    until: int
    """From this time on, answers come from a model that has learned every closed window."""
    examples: int


class RelationalModelFacts(ModelFacts, EmptyCellFacts, RelationalScoreFacts):
    database: SnapshotFacts
    view: ViewFacts
    hidden: list[str]
    own_time: bool
    learned_until: int | None
    """Its last window of training ended here. It is None if that is unknown, or there are no windows."""
    refit: NotRequired[Refit]
    faults: list[str]
    proved: dict[str, dict[str, str]]
    """By table, these columns were seen to change between two nights. Each has the evidence."""
    notes: list[str]
    graph: dict[str, str]
    """The artifacts of its snapshot are named by role."""
    origins: NotRequired[dict[str, str]]
    """Its snapshot can be made again from these artifacts, which later nights mostly share."""


class RelationalVersionFacts(LabelVersionFacts, RelationalModelFacts): ...


RelationalVersion = Artifact[RelationalVersionFacts]
