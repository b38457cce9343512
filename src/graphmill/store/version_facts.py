"""Declares the facts that every model version has, whichever engine trained it, and the decision on it."""

from typing import NotRequired, TypedDict

from graphmill.store.artifacts import Artifact, Facts


class DataCounts(TypedDict, total=False):
    """Nodes have the first four counts, a knowledge graph the next three, a database two, and pairs three."""

    nodes: int
    features: int
    classes: int
    edges: int
    entities: int
    relations: int
    triples: int
    tables: dict[str, int]
    links: dict[str, int]
    users: int
    items: int
    pairs: int
    train: int
    valid: int
    test: int


class EpochFacts(TypedDict):
    epochs: list[Facts]
    """Each holds the fields of a `training.loop.Epoch`, which `epochs_of` reads back."""


class WorkerFacts(TypedDict):
    node: str
    examples: int | None
    """Its share of an epoch's examples. With None, each worker takes part in all of them."""
    bytes_read: NotRequired[int]
    """It read this much of the nodes' features from its disk, in all epochs."""
    bytes_fetched: int
    """It downloaded this much from the bucket."""


class SpreadFacts(TypedDict):
    workers: NotRequired[list[WorkerFacts]]
    """These are listed if the stage's work left the job's own process."""


class TrainingFacts(EpochFacts, SpreadFacts):
    best_epoch: int


class StandIn(TypedDict):
    """A baseline that clearly beat the trained model on validation, and so answers in its place."""

    baseline: str
    text: str
    metric: str
    items: int
    scores: dict[str, float | None]
    """The baseline and the `model` scored this on those items."""
    trained_metrics: dict[str, dict[str, float | None]]
    """The version's own metrics are the baseline's. These are the trained model's."""


class ScoreFacts(TypedDict):
    metrics: dict[str, dict[str, float | None]]
    """The metrics are listed by split, and then by name."""
    breakdown: list[Facts]
    """These are the rows of the report's table by class or by relation."""
    stand_in: NotRequired[StandIn]
    interval_coverage: NotRequired[float | None]
    """For amounts, this share of the test's labels lies in the 80% range that validation alone gives."""


class VersionLink(TypedDict):
    model: str
    key: str
    path: str


class ColdStart(TypedDict):
    key: str
    epochs: int
    learning_rate: float | None


class ModelFacts(ScoreFacts):
    """These facts say what a model is. With its scores' key, they make the version's key."""

    engine: str
    settings: Facts
    dataset: DataCounts


class TunedFacts(TypedDict):
    tuned: NotRequired[Facts]
    """With `--tune`, these settings won."""


class NewVersionFacts(ModelFacts, TrainingFacts, TunedFacts):
    """A job gives these facts to the registry."""

    recipe: str
    given: Facts
    data: dict[str, dict[str, str]]
    code: dict[str, str]
    parent: VersionLink | None
    warm_starts: int
    cold_start: ColdStart


class VersionFacts(NewVersionFacts):
    name: str
    version: int
    created: str


class Decision(TypedDict):
    """The scores are there if the version had a rival. A decision by hand has no optional fact."""

    promoted: bool
    reason: str
    metric: NotRequired[str]
    items: NotRequired[int]
    scores: NotRequired[dict[str, float | None]]
    training_score: NotRequired[float | None]
    unfit: NotRequired[dict[str, str]]
    leaking: NotRequired[dict[str, str]]
    faults: NotRequired[list[str]]
    changes: NotRequired[list[str]]
    too_small: NotRequired[bool]
    against: NotRequired[int]
    margin: NotRequired[float]
    accept_changes: NotRequired[bool]


class PromotionFacts(Decision):
    current: int | None
    broken: str | None
    """This says why the run's data may not be used for predictions."""


class Drift(TypedDict):
    since: str
    changes: list[Facts]


Version = Artifact[VersionFacts]
Trained = Artifact[TrainingFacts]
