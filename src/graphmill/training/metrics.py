"""Judging a classifier, from three numbers for each node."""

from collections.abc import Callable, Iterable

import numpy as np

from graphmill.graph.layout import ORDER
from graphmill.runtime.arrays import Array, NodeIds, Rows, inverse
from graphmill.store.artifacts import Artifact, Facts


def judge(logits: Rows, labels: Array) -> Rows:
    """(N, 3): whether it is right, its loss, and the last class's lead over the first."""
    shifted = logits - logits.max(axis=1, keepdims=True)
    losses = np.log(np.exp(shifted).sum(axis=1)) - shifted[np.arange(len(labels)), labels]
    return np.column_stack([logits.argmax(axis=1) == labels, losses, logits[:, -1] - logits[:, 0]])


def roc_auc(scores: Array, positive: Array) -> float | None:
    """The chance that a positive outscores a negative, with ties as half. None without both."""
    negatives, wanted = np.sort(scores[~positive]), scores[positive]
    below = np.searchsorted(negatives, wanted, "left") + np.searchsorted(negatives, wanted, "right")
    return float(below.mean() / (2 * len(negatives))) if len(negatives) and len(wanted) else None


def class_metrics(verdicts: Rows, labels: Array, classes: int) -> dict[str, float | None]:
    """A class that training never saw has the label -1, and always counts as wrong."""
    metrics = {"accuracy": float(verdicts[:, 0].mean(dtype=float)) if len(labels) else None}
    return metrics | ({"roc_auc": roc_auc(verdicts[:, 2], labels == 1)} if classes == 2 else {})


def score_splits(
    layout: Artifact, dataset: dict[str, Artifact], logits_of: Callable[[NodeIds], Iterable[Rows]]
) -> Facts:
    """Metrics for validation and test. `logits_of` takes sorted nodes, in the layout's numbers."""
    homes = {"valid": ("split", "labels"), "holdout": ("split", "labels"), "test": ("test", "test")}
    nodes = [np.load(dataset[home] / f"{name}_nodes.npy") for name, (home, _) in homes.items()]
    labels = np.concatenate(
        [np.load(dataset[home] / f"{name}_labels.npy") for name, (_, home) in homes.items()]
    )
    targets = inverse(np.load(layout / ORDER))[np.concatenate(nodes)]
    order, verdicts, done = np.argsort(targets), np.empty((len(targets), 3), np.float32), 0
    for logits in logits_of(targets[order]) if len(targets) else ():
        rows, done = order[done : done + len(logits)], done + len(logits)
        verdicts[rows] = judge(logits, labels[rows])
    spans = slice(len(targets) - len(nodes[2])), slice(len(targets) - len(nodes[2]), None)
    return {
        name: class_metrics(verdicts[span], labels[span], dataset["labels"]["classes"])
        for name, span in zip(("valid", "test"), spans, strict=True)
    }
