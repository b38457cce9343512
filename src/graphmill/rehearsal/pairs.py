"""Rehearses the items' vectors of a recommender."""

from typing import Any

import numpy as np

from graphmill.engines.links.kernels.softmax import GROUP, TARGETS
from graphmill.engines.links.plan import TowerLearning
from graphmill.engines.links.problem import LinkProblem
from graphmill.engines.links.towers import FIRST_STATE, TowerEpochs, Towers
from graphmill.graph.pair_facts import TRAINING
from graphmill.rehearsal.figures import Figures, Setting, saved
from graphmill.runtime.arrays import Array, offsets_of
from graphmill.search.building import unit_rows
from graphmill.search.index import Index
from graphmill.store.store import Store
from graphmill.workers.rank import WorkerRank


def problem_of(store: Store, lengths: Array, items: Array, count: int) -> LinkProblem:
    """Store users' lists, which have these `lengths`, and lie end to end and in time order in `items`."""
    offsets = offsets_of(lengths)
    arrays: dict[str, Array] = {
        "offsets": offsets,
        "targets": items.astype(np.int32),
        "tags": np.zeros(len(items), np.uint8),
        "times": 1 + np.arange(len(items)) - offsets[:-1].repeat(lengths),
        "weights": np.empty(0, np.float32),
        "targets-hashes": np.arange(count, dtype=np.uint64),
    }
    shape: Any = {"sources": len(lengths), "targets": count, "shared": False, "timed": True}
    return LinkProblem(saved(store, "lists", shape, **arrays), shape, {})


def links(setting: Setting) -> Figures:
    """Train for two epochs of two steps or more. A user's items have one number modulo 3."""
    random, count = np.random.default_rng(0), setting.size
    lengths = np.full(max(setting.size, GROUP * TARGETS // 6), 10)
    tastes = np.arange(len(lengths)).repeat(lengths) % 3
    items = 3 * random.integers(count // 3, size=len(tastes)) + tastes
    problem = problem_of(setting.store, lengths, items, count)
    plan = TowerLearning(64, 2, 0, learning_rate=0.05, negatives=16, temperature=0.2, seed=0)
    towers = Towers.fresh(problem, plan)
    before = towers.vectors.copy()
    epochs = TowerEpochs(problem, TRAINING, plan, towers, WorkerRank(gpu=setting.gpu))
    losses = np.array([epochs.run(number) for number in range(plan.epochs)])
    units = unit_rows(towers.vectors)
    _, scores = Index.of_rows(units).search(units, 5)
    return Figures(
        [losses], [towers.state - FIRST_STATE], [towers.vectors - before], [scores[:, 1:]]
    )
