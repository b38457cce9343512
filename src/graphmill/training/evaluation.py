"""A node model's figures on each split."""

from collections.abc import Callable, Iterable

import numpy as np

from graphmill.graph.layout import ORDER
from graphmill.runtime.arrays import Array, NodeIds, Rows, inverse
from graphmill.store.artifacts import Artifact, Facts
from graphmill.store.durable import read_json
from graphmill.training.metrics import class_counts, judge, metrics_of, score_of, verdict_width
from graphmill.training.objective import Objective

CLASSES = "classes.json"
TRAINING_SAMPLE = 2000


def labelled(dataset: dict[str, Artifact], split: str) -> tuple[NodeIds, Array]:
    """A split's input rows, and their labels."""
    homes = ("test", "test") if split == "test" else ("split", "labels")
    nodes, labels = (
        np.load(dataset[home] / f"{split}_{kind}.npy")
        for home, kind in zip(homes, ("nodes", "labels"), strict=True)
    )
    return nodes, labels


def verdicts_at(
    objective: Objective,
    nodes: NodeIds,
    labels: Array,
    logits_of: Callable[[NodeIds], Iterable[Rows]],
) -> Rows:
    """`logits_of` gets the nodes sorted."""
    order, done = np.argsort(nodes), 0
    verdicts = np.empty((len(nodes), verdict_width(objective)), np.float32)
    for logits in logits_of(nodes[order]) if len(nodes) else ():
        rows, done = order[done : done + len(logits)], done + len(logits)
        verdicts[rows] = judge(objective, logits, labels[rows])
    return verdicts


def _by_class(
    objective: Objective, classes: list[object], verdicts: Rows, labels: Array
) -> list[Facts]:
    counts = class_counts(objective, verdicts, labels).T.tolist() if classes else []
    return [
        {
            "class": name,
            "nodes": true,
            "precision": right / chosen if chosen else None,
            "recall": right / true if true else None,
            "F1": 2 * right / (chosen + true) if chosen + true else None,
        }
        for name, (right, chosen, true) in zip(classes, counts, strict=True)
    ]


def score_splits(
    objective: Objective,
    layout: Artifact,
    dataset: dict[str, Artifact],
    logits_of: Callable[[NodeIds], Iterable[Rows]],
) -> Facts:
    """`logits_of` takes nodes in the layout's numbers."""
    train, *others = (labelled(dataset, name) for name in ("train", "valid", "judging", "test"))
    step = -(-len(train[0]) // (TRAINING_SAMPLE * (10 if objective.weighted else 1)))
    sample = train[0][::step], train[1][::step]
    nodes, labels = map(np.concatenate, zip(sample, *others, strict=True))
    verdicts = verdicts_at(objective, inverse(np.load(layout / ORDER))[nodes], labels, logits_of)
    cuts = [len(sample[0]), len(nodes) - len(others[-1][0])]
    fitted, valid, test = zip(np.split(verdicts, cuts), np.split(labels, cuts), strict=True)
    classes, shown = read_json(dataset["labels"] / CLASSES), test if len(test[1]) else valid
    return {
        "metrics": {"valid": metrics_of(objective, *valid), "test": metrics_of(objective, *test)},
        "training_score": score_of(objective, *fitted),
        "breakdown": _by_class(objective, classes, *shown),
    }
