"""Draws the small seeded samples of the held-out splits that calibration, baselines and intervals share."""

from dataclasses import dataclass, replace

import numpy as np

from graphmill.graph.layout import ORDER
from graphmill.objectives.facts import Labelled
from graphmill.objectives.label_files import Labels, joined, labelled
from graphmill.runtime.arrays import Array, NodeIds, Rows, inverse
from graphmill.store.artifacts import Artifact

HELD_OUT = "valid", "test"
MOST_NODES, LEAST_NODES, MOST_LOGITS = 1 << 16, 64, 1 << 20


def sample_places(count: int, most: int) -> Array:
    """Return `most` of `count` places in ascending order, the same ones every time."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))


def _held_out_places(count: int, outputs: int) -> Array:
    return sample_places(count, min(MOST_NODES, max(LEAST_NODES, MOST_LOGITS // outputs)))


def in_layout(nodes: NodeIds, layout: Artifact | None) -> NodeIds:
    return inverse(np.load(layout / ORDER))[nodes] if layout else nodes


@dataclass(frozen=True)
class HeldOutSample:
    nodes: NodeIds
    labels: Labels
    stopping: Array
    """This marks the half of validation that picks the epoch, and has no say in promotion."""
    total: int
    """The whole split has this many nodes."""

    def under(self, layout: Artifact | None) -> "HeldOutSample":
        return replace(self, nodes=in_layout(self.nodes, layout))


def sample_of(dataset: Labelled, split: str) -> HeldOutSample:
    nodes, labels = labelled(dataset, split)
    stopping = len(nodes) if split == "valid" else 0
    if split == "valid":
        promotion = labelled(dataset, "promotion")
        nodes, labels = np.concatenate([nodes, promotion[0]]), joined(labels, promotion[1])
    places = _held_out_places(len(nodes), dataset.labels.facts["classes"])
    return HeldOutSample(nodes[places], labels[places], places < stopping, len(nodes))


def some_labelled(dataset: Labelled, split: str, most: int) -> tuple[NodeIds, Labels]:
    nodes, labels = labelled(dataset, split)
    places = sample_places(len(nodes), most)
    return nodes[places], labels[places]


class SampledLogits:
    """Keeps the logits of a split's sample, as those of the whole split pass."""

    def __init__(self, count: int, outputs: int) -> None:
        self._places = _held_out_places(count, outputs)
        self.logits = np.zeros((len(self._places), outputs), np.float32)

    def add(self, rows: Array, logits: Rows) -> None:
        at = np.searchsorted(self._places, rows).clip(max=len(self._places) - 1)
        sampled = self._places[at] == rows
        self.logits[at[sampled]] = logits[sampled]
