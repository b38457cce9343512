"""Declares the facts of a dataset's splits and labels, and of a node model's scores."""

from dataclasses import dataclass, replace
from typing import Any, NotRequired, Self, TypedDict

from graphmill.store.artifacts import Artifact, Facts
from graphmill.store.store import Store
from graphmill.store.version_facts import ScoreFacts


class SplitFacts(TypedDict):
    train: int
    valid: int
    promotion: int


class HeldOutFacts(TypedDict):
    test: int


class LabelFacts(TypedDict):
    """Only a regression has `mean`, `scale` and `least`. Its `largest_share` is the median's share."""

    task: str
    classes: int
    mean: NotRequired[float]
    scale: NotRequired[float]
    least: NotRequired[float]
    largest_share: NotRequired[float]
    positive: NotRequired[int]
    positive_label: NotRequired[str | int | bool | None]


@dataclass(frozen=True)
class Labelled:
    """The parts of a dataset that training and scoring need."""

    parts: dict[str, Artifact[Any]]
    """These are split, labels and test, beside the data's own parts. Each is keyed by its content."""

    def with_parts(self, store: Store, names: dict[str, str]) -> Self:
        found = {part: store.require(name) for part, name in names.items()}
        return replace(self, parts=self.parts | found)

    @property
    def split(self) -> Artifact[SplitFacts]:
        return self.parts["split"]

    @property
    def labels(self) -> Artifact[LabelFacts]:
        return self.parts["labels"]

    @property
    def test(self) -> Artifact[HeldOutFacts]:
        return self.parts["test"]


class ChanceFacts(TypedDict):
    items: int
    score: float
    expected: float
    spread: float


class NodeScoreFacts(ScoreFacts):
    training_score: float | None
    positive_label: str | int | bool | None
    chance: ChanceFacts | None


class RangeTable(TypedDict):
    """These are the quantiles of a model's scaled errors, in bins of the predicted amount."""

    offset: float
    """An error is divided by the size of its prediction plus this."""
    centers: list[float]
    """Each bin's median prediction is here, in ascending order."""
    shares: list[float]
    quantiles: list[list[float]]
    """Each bin has a row, with the quantile at each of the `shares`."""
    zeros: list[float]
    """This share of each bin's labels is zero."""
    never_negative: bool


class ObjectiveFacts(TypedDict):
    objective: Facts
    """These are the fields of an `Objective`."""
