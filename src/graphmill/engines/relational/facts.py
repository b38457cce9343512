"""The files and the typed facts of the stages of `train relational`."""

from typing import TypedDict

from graphmill.blending.facts import ScoredFacts
from graphmill.sampling.temporal.facts import ViewFacts
from graphmill.store.artifacts import Facts
from graphmill.store.version_facts import TrainingFacts

FEATURE_LIST, FORESTS, EARLIER_LABELS = "features.json", "forests.npz", "earlier_labels.npz"
BLOCK_TREES = "trees.json"
"""Release 0.2 stored its trees in this file."""
REFITTED_WEIGHTS = "refitted.safetensors"
SHARES = {"gnn": 1.0, "trees": 0.0, "blend": 0.5}
"""The GNN has this share of each model's logits, and the trees have the rest."""


def forests_of(model: str) -> str:
    """Name the file of the trees, or of a baseline."""
    return FORESTS if model == "trees" else f"{model}.npz"


class PathFacts(TypedDict):
    view: ViewFacts
    skipped: int
    """This many paths were too costly to follow."""


class FeatureFacts(TypedDict):
    tried: int
    kept: int
    leaks: list[str]
    """Each of these columns predicts the label almost perfectly."""


class TreeFacts(TrainingFacts):
    """All the rounds of boosting count as one epoch."""

    recipe: Facts
    examples: int


class TrialFacts(TypedDict):
    gain: float
    """An untrained network explained this share of the trees' squared errors on validation."""
    promising: bool


class ChoiceFacts(TypedDict):
    chosen: str
    scores: dict[str, float | None]


class RefitFacts(TypedDict):
    baselines: list[str]
    until: int | None
    """The last label that was learned became known at this time. It is None if nothing was refitted."""
    examples: int


class RelationalScoreFacts(ScoredFacts):
    candidates: dict[str, Facts]
    """Those of the GNN, the trees and their blend that were trained have their metrics, by split."""
