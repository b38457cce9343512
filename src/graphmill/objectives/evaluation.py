"""Scores a model of labels on every split, and saves its logits on the held-out samples."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from graphmill.graph.features import chunk_rows
from graphmill.objectives.chance import Chance
from graphmill.objectives.collector import collector_for
from graphmill.objectives.facts import Labelled, NodeScoreFacts
from graphmill.objectives.label_files import CLASSES, Labels, joined, labelled
from graphmill.objectives.objective import Objective
from graphmill.objectives.samples import SampledLogits, in_layout
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.store.artifacts import Artifact, Facts
from graphmill.store.durable import read_json

TRAINING_SAMPLE = 2000

LogitsOf = Callable[[NodeIds], Iterable[Rows]]
"""Runs a model on some sorted nodes, and returns their logits a tile at a time."""


def logits_at(nodes: NodeIds, logits_of: LogitsOf, outputs: int) -> Iterator[tuple[Array, Rows]]:
    """Yield places in `nodes` with their logits, in pieces that are small even `outputs` wide."""
    order, done, step = np.argsort(nodes), 0, chunk_rows(outputs)
    for tile in logits_of(nodes[order]) if len(nodes) else ():
        for at in range(0, len(tile), step):
            count = min(step, len(tile) - at)
            yield order[done : done + count], tile[at : at + count]
            done += count


def gathered(nodes: NodeIds, logits_of: LogitsOf, outputs: int) -> Rows:
    """Return the logits of a few nodes, in their order."""
    out = np.empty((len(nodes), outputs), np.float32)
    for places, logits in logits_at(nodes, logits_of, outputs):
        out[places] = logits
    return out


def _by_class(classes: list[object], counts: Array) -> list[Facts]:
    return [
        {
            "class": name,
            "nodes": true,
            "precision": right / chosen if chosen else None,
            "recall": right / true if true else None,
            "F1": 2 * right / (chosen + true) if chosen + true else None,
        }
        for name, (right, chosen, true) in zip(classes, counts.T.tolist(), strict=True)
    ]


def _scored_splits(objective: Objective, dataset: Labelled) -> list[tuple[NodeIds, Labels]]:
    """Return a sample of the training nodes, the two halves of validation, and the test split."""
    nodes, labels = labelled(dataset, "train")
    step = -(-len(nodes) // (TRAINING_SAMPLE * (10 if objective.weighted else 1)))
    rows = np.arange(0, len(nodes), step)
    nodes, labels = nodes[rows], labels[rows]
    return [(nodes, labels), *(labelled(dataset, name) for name in ("valid", "promotion", "test"))]


def scored_nodes(objective: Objective, layout: Artifact | None, dataset: Labelled) -> NodeIds:
    """Return the sorted nodes whose logits `score_splits` asks for."""
    nodes = np.concatenate([nodes for nodes, _ in _scored_splits(objective, dataset)])
    return np.sort(in_layout(nodes, layout))


def score_splits(
    objective: Objective,
    layout: Artifact | None,
    dataset: Labelled,
    logits_of: LogitsOf,
    scratch: Path,
    kept: Callable[[str], Path],
    promotion_logits: Path | None = None,
) -> NodeScoreFacts:
    """Score every split from one run of `logits_of`, which takes nodes in the numbers of any `layout`.

    The logits of each held-out split's sample go to the file that `kept` names, and all those of the
    half of validation that decides promotion to any `promotion_logits`.
    """
    rows, labels = zip(*_scored_splits(objective, dataset), strict=True)
    train_labels, stopping_labels, promotion_labels, test_labels = labels
    fitted = collector_for(objective, train_labels, scratch)
    valid = collector_for(objective, joined(stopping_labels, promotion_labels), scratch)
    test = collector_for(objective, test_labels, scratch)
    chance = Chance(objective, promotion_labels)
    valid_at, promotion_at, test_at, end = np.cumsum([len(each) for each in rows]).tolist()
    samples = {
        "valid": SampledLogits(test_at - valid_at, objective.outputs),
        "test": SampledLogits(end - test_at, objective.outputs),
    }
    consumers: list[tuple[Callable[[Array, Rows], None], int, int]] = [
        (samples["valid"].add, valid_at, test_at),
        (samples["test"].add, test_at, end),
        (fitted.add, 0, valid_at),
        (valid.add, valid_at, test_at),
        (chance.add, promotion_at, test_at),
        (test.add, test_at, end),
    ]
    if promotion_logits:
        promotion = np.empty((test_at - promotion_at, objective.outputs), np.float32)
        consumers.append((promotion.__setitem__, promotion_at, test_at))
    nodes = in_layout(np.concatenate(rows), layout)
    del rows, labels, train_labels, stopping_labels, promotion_labels, test_labels
    for places, logits in logits_at(nodes, logits_of, objective.outputs):
        for take, start, stop in consumers:
            inside = (start <= places) & (places < stop)
            if inside.any():
                take(places[inside] - start, logits[inside])
    for split, sample in samples.items():
        np.save(kept(split), sample.logits)
    if promotion_logits:
        np.save(promotion_logits, promotion)
    del samples, consumers
    figures = {"valid": valid.figures(), "test": test.figures()}
    counts = figures["test" if end > test_at else "valid"].counts
    classes = read_json(dataset.labels / CLASSES)
    return {
        "metrics": {split: each.metrics for split, each in figures.items()},
        "positive_label": objective.positive_label,
        "training_score": fitted.score(),
        "chance": chance.facts(),
        "breakdown": [] if counts is None else _by_class(classes, counts),
    }
