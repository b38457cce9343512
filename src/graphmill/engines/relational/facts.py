"""The types of the facts that the stages of `train relational` record in their manifests."""

from typing import TypedDict

from graphmill.blending.facts import ScoredFacts
from graphmill.sampling.temporal.facts import ViewFacts
from graphmill.store.artifacts import Facts

TREES = "trees.json"
SHARES = {"gnn": 1.0, "trees": 0.0, "blend": 0.5}
"""The GNN has this share of each model's logits, and the trees have the rest."""


class PathFacts(TypedDict):
    view: ViewFacts
    skipped: int
    """This many paths were too costly to follow."""


class SummaryFacts(TypedDict):
    width: int
    train: int
    leaks: list[str]
    """Each of these columns predicts the label almost perfectly."""


class TreeFacts(TypedDict):
    rounds: int


class ChoiceFacts(TypedDict):
    chosen: str
    scores: dict[str, float | None]


class RelationalScoreFacts(ScoredFacts):
    candidates: dict[str, Facts]
    """The GNN, the trees and their blend each have their metrics, by split."""
