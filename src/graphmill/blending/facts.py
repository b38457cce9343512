"""Names the components of a blend, and declares what a version records of it. This loads no kernel."""

from typing import TypedDict

from graphmill.objectives.facts import NodeScoreFacts, ObjectiveFacts
from graphmill.store.artifacts import Artifact

NETWORK, SMOOTHED, LINEAR, TREES = "network", "smoothed", "linear", "trees"
NEAR, FAR = "near_labels", "far_labels"
"""These are the training labels, propagated over one hop and over several."""
LABEL_TREES = "label_trees"
"""These trees see the training labels nearby, and `TREES` see none."""
TITLES = {
    NETWORK: "the network",
    SMOOTHED: "its outputs nearby",
    LINEAR: "a linear model",
    TREES: "trees with structure",
    LABEL_TREES: "trees with labels",
    NEAR: "neighbors' labels",
    FAR: "labels further off",
}
LABELLED = NEAR, FAR, LABEL_TREES
FILES = {TREES: "trees.json", LABEL_TREES: "label_trees.json", LINEAR: "linear.npy"}
LABEL_COLUMNS = "label_columns.npy"
"""This file says which of the features the trees with labels use."""
KNOWN, MODEL = "known", "model"
KNOWN_HASHES, KNOWN_EDGES = "known_hashes.npy", "known_edges.npy"
PROMOTION_LOGITS = "judged.npy"
"""A version may keep its logits on the half of its own validation data that decides promotion."""


def sample_file(model: str, split: str) -> str:
    """Name the file of a model's or a baseline's logits on the sample of a held-out split."""
    return f"{model}-{split}.npy"


class Mix(TypedDict):
    """A model's logits are the sum of its components' outputs, each times its weight, plus `bias`."""

    weights: dict[str, float]
    bias: list[float]


class BlendFacts(TypedDict):
    whole: Mix
    unlabelled: Mix
    """`whole` may use every component. This mix leaves out those that use labels, for other graphs."""
    alone: Mix
    """This mix has the network as its only component, and so only calibrates it."""
    hops: int


class BlendedFacts(TypedDict):
    blend: BlendFacts | None
    """Without a blend, the logits are the network's."""


class EvaluatedFacts(NodeScoreFacts, ObjectiveFacts):
    """The objective here has the offsets and the cut that validation chose, and any ranges."""


class ScoredFacts(EvaluatedFacts, BlendedFacts): ...


class ComponentFacts(TypedDict):
    offered: list[str]
    hops: int


Components = Artifact[ComponentFacts]


def kept_components(blend: BlendFacts | None) -> set[str]:
    return {*blend["whole"]["weights"], *blend["unlabelled"]["weights"]} if blend else {NETWORK}
