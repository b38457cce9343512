"""Estimates what a model would score by luck, by scoring its outputs against shuffled labels."""

import numpy as np

from graphmill.objectives.facts import ChanceFacts
from graphmill.objectives.label_files import Labels
from graphmill.objectives.objective import Objective
from graphmill.objectives.task import task_of
from graphmill.runtime.arrays import Array, Rows, inverse

SHUFFLES = 40


class Chance:
    """Keeps the summaries of a seeded sample of some labelled nodes, as their logits pass."""

    def __init__(self, objective: Objective, labels: Labels) -> None:
        task, nodes = task_of(objective), len(labels)
        self._random, self._items = np.random.default_rng(0), task.evidence(labels)
        rows = np.sort(self._random.choice(nodes, min(task.chance_nodes, nodes), replace=False))
        self._places = inverse(rows.astype(np.int32), nodes)
        self._task, self._columns, self._labels = task.chance_sample(labels[rows])
        self._summaries = np.zeros((len(rows), self._task.summary_width), np.float32)

    def add(self, rows: Array, logits: Rows) -> None:
        """Take the logits of the nodes at these places in the labels."""
        sampled = self._places[rows] >= 0
        places, logits = self._places[rows[sampled]], logits[:, self._columns][sampled]
        self._summaries[places] = self._task.summarize(logits, self._labels[places])

    def _score(self, labels: Array) -> float | None:
        task = self._task
        return task.score(task.figures(self._summaries, labels, [task.metric]).metrics)

    def facts(self) -> ChanceFacts | None:
        """Return the model's score, with the mean and the standard deviation of the shuffled ones."""
        if (score := self._score(self._labels)) is None:
            return None
        orders = (self._random.permutation(len(self._labels)) for _ in range(SHUFFLES))
        scores = np.array([self._score(self._labels[order]) for order in orders], float)
        scores = np.nan_to_num(scores)  # a shuffle can hide every chosen tag behind an unknown flag
        return {
            "items": self._items,
            "score": score,
            "expected": float(scores.mean()),
            "spread": float(scores.std()),
        }
