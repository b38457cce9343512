"""Scoring the chosen weights on the validation and test nodes, exactly as `predict` would."""

from pathlib import Path

import numpy as np

from graphmill.graph.csr import Graph
from graphmill.graph.features import Features
from graphmill.graph.layout import ORDER
from graphmill.runtime.arrays import inverse
from graphmill.sage.inference import Inference
from graphmill.sage.prepared import WEIGHTS
from graphmill.store.artifacts import Artifact, Facts


def evaluate(
    layout: Artifact,
    rows: Features,
    trained: Artifact,
    dataset: dict[str, Artifact],
    scratch: Path,
    memory: int,
) -> Facts:
    """Accuracy by split; None for an empty split.

    A class that training never saw has the label -1, and always counts as wrong.
    """
    position = inverse(np.load(layout / ORDER))
    splits = {
        name: (
            position[np.load(dataset[nodes] / f"{name}_nodes.npy")],
            np.load(dataset[labels] / f"{name}_labels.npy"),
        )
        for name, nodes, labels in (("valid", "split", "labels"), ("test", "test", "test"))
    }
    del position
    inference = Inference(Graph(layout.path), rows, trained / WEIGHTS, scratch, memory)
    targets = np.sort(np.concatenate([nodes for nodes, _ in splits.values()]))
    predicted = np.empty(len(targets), np.int32)
    if len(targets):
        for first, logits in inference.run(targets).scan():
            predicted[first : first + len(logits)] = logits.argmax(1)
    return {
        name: {
            "accuracy": float(np.mean(predicted[np.searchsorted(targets, nodes)] == labels))
            if len(nodes)
            else None
        }
        for name, (nodes, labels) in splits.items()
    }
