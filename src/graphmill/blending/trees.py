"""Trains and runs LightGBM's gradient-boosted trees. Their outputs are logits, like a network's."""

from pathlib import Path

import numpy as np

from graphmill.blending.boosters import apart_from_torch, boost, shapley_values
from graphmill.blending.tree_walk import FlatTrees
from graphmill.objectives.label_files import Labels
from graphmill.objectives.task import BlendedTask
from graphmill.runtime.arrays import Array, Rows
from graphmill.runtime.progress import Bar
from graphmill.runtime.threads import SMALL_WORK, thread_count
from graphmill.store.artifacts import Facts
from graphmill.store.durable import read_json

BLIND_ROUNDS = 100
"""There are this many rounds at most where there is no validation data to stop by."""

Examples = tuple[Rows, Labels]


def _threads(work: int) -> int:
    return thread_count() if work > SMALL_WORK else 1


def _settings(task: BlendedTask, examples: int, width: int) -> Facts:
    return {
        "objective": task.tree_loss,
        "num_class": task.outputs if task.tree_loss == "multiclass" else 1,
        "learning_rate": 0.1,
        "num_leaves": 16,
        "min_data_in_leaf": min(20, max(3, examples // 40)),
        "feature_fraction": min(1, max(0.2, 20 / width)),
        "bagging_fraction": 0.8 if examples > 10 else 1,
        "bagging_freq": 1,
        "lambda_l2": 1.0,
        "max_bin": 63,
        "bin_construct_sample_cnt": 20_000,
        "early_stopping_round": 10,
        "deterministic": True,
        "force_col_wise": True,
        "num_threads": _threads(examples * width),
        "verbosity": -1,
    }


def train_trees(
    task: BlendedTask, train: Examples, valid: Examples, rounds: int, changes: Facts | None = None
) -> "Trees":
    """Train a booster for each set of trees. `changes` take the place of the usual settings."""
    texts = []
    settings = _settings(task, *train[0].shape) | (changes or {})
    targets = task.tree_targets(train[1]), task.tree_targets(valid[1])
    with Bar("trees", len(targets[0])) as bar:
        for (labels, weights), (held_out, held_weights) in zip(*targets, strict=True):
            rows = train[0], labels * 1.0, weights * 1.0
            stopping = (
                (valid[0], held_out * 1.0, held_weights * 1.0) if held_weights.any() else None
            )
            most = rounds if stopping else min(rounds, BLIND_ROUNDS)
            texts.append(apart_from_torch(boost, settings, most, rows, stopping))
            bar.advance()
    return Trees(texts, task.outputs)


class Trees:
    def __init__(self, texts: list[str], outputs: int) -> None:
        self.texts, self._outputs, self._flat = texts, outputs, FlatTrees.of(texts)

    @staticmethod
    def read(path: Path, outputs: int) -> "Trees":
        return Trees(read_json(path), outputs)

    def _by_output(self, scores: Array) -> Rows:
        """Two classes have one set of trees, whose score they share."""
        halved = scores.shape[-1] < self._outputs
        return (scores * [-0.5, 0.5] if halved else scores).astype(np.float32)

    def __call__(self, rows: Rows) -> Rows:
        return self._by_output(self._flat(rows))

    def contributions(self, rows: Rows, direction: Rows) -> Rows:
        """Return each cell's Shapley value in its row's logits, which are weighted by `direction`."""
        by_set = apart_from_torch(shapley_values, tuple(self.texts), rows, thread_count())
        parts = np.zeros_like(rows)
        parts[:, : by_set.shape[2]] = np.einsum(
            "ijk,ik->ij", self._by_output(by_set.swapaxes(1, 2)), direction
        )
        return parts
