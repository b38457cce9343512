"""Fits the trees to the training split, with the recipe that does best in backtests."""

from dataclasses import asdict, replace

import numpy as np

from graphmill.engines.relational.facts import FORESTS, TreeFacts
from graphmill.engines.relational.plan import VALID_EXAMPLES
from graphmill.engines.relational.trees.boosting import (
    BLIND_ROUNDS,
    Backtested,
    Examples,
    Growth,
    Recipe,
    backtest,
    loss_for,
)
from graphmill.engines.relational.trees.forest import TreeModel, squashed
from graphmill.engines.relational.trees.table import FeatureTable
from graphmill.objectives.collector import collector_for
from graphmill.objectives.label_files import Labels, labelled
from graphmill.objectives.task import BlendedTask, blended_task
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.store.artifacts import Draft
from graphmill.training.loop import Epoch, history

BACKTEST_ROWS, BACKTEST_CELLS = 50_000, 6 << 20
"""Backtests learn from this many examples at most, and there are as many as fit these cells."""
EARLIER_FOLDS, FOLD_SHARE = 2, 0.15
SHARP_LEAD = 0.02
"""Another recipe must lower the loss by this share of what the first gained, beyond any luck."""

_Fold = tuple[Examples, Examples]


def _earlier_folds(
    table: FeatureTable, numbers: NodeIds, labels: Labels, count: int
) -> list[_Fold]:
    """Hold out the last parts of the training split in turn, and learn from the windows closed by then."""
    times, ends, folds = table.times[numbers], table.ends[numbers], list[_Fold]()
    if not table.problem.is_timed:  # the parts are then drawn at random
        times = np.random.default_rng(0).permutation(len(numbers))
        ends = times + 1
    stop = times.max() + 1
    for number in range(1, count + 1):
        start = np.quantile(times, 1 - number * FOLD_SHARE, method="lower")
        learned, held_out = (
            np.flatnonzero(ends <= start),
            np.flatnonzero((times >= start) & (times < stop)),
        )
        if len(learned) < len(numbers) / 3 or len(held_out) < 30:
            continue
        train = table.examples(numbers[learned], labels[learned], BACKTEST_ROWS)
        folds.append(
            (train, table.examples(numbers[held_out], labels[held_out], VALID_EXAMPLES // 2))
        )
        stop = start
    return folds


def _best(task: BlendedTask, first: Recipe, folds: list[_Fold]) -> Backtested:
    recipes = [replace(first, shape="sharp")]
    recipes += [replace(first, loss="huber")] if task.metric == "mae" else []
    usual = backtest(task, first, folds)
    other = min((backtest(task, each, folds) for each in recipes), key=lambda each: each.loss)
    luck = 1 / sum(len(valid) for _, valid in folds) ** 0.5
    lead = (SHARP_LEAD + luck) * usual.gain if other.recipe.shape == "sharp" else 0
    return other if other.loss < usual.loss - lead else usual


def _weights_in_embedding(train: Examples, gains: Array) -> tuple[list[float], list[float]]:
    rows = np.ma.masked_invalid(train.at_most(4096).rows)
    spreads = squashed(rows).std(axis=0).filled(0)  # type: ignore[attr-defined]
    shares = np.sqrt(gains / (gains.sum() or 1) + 0.1 / len(gains))
    factors = np.divide(shares, spreads, np.zeros(len(gains)), where=spreads > 1e-6)
    return rows.mean(axis=0, dtype=float).filled(0).tolist(), factors.tolist()


def write_trees(table: FeatureTable, seed: int, draft: Draft) -> TreeFacts:
    task, dataset, width = (
        blended_task(table.problem.objective),
        table.problem.labelled,
        len(table.features),
    )
    (numbers, labels), rates = labelled(dataset, "train"), table.columns(table.roles.rates)
    recipe = Recipe(
        loss_for(task, labels, bool(rates)), "smooth", [*range(width)], rates, BLIND_ROUNDS, seed
    )
    train = table.examples(numbers, labels, BACKTEST_ROWS)
    valid = table.examples(*labelled(dataset, "valid"), VALID_EXAMPLES)
    sets = 1 if task.tree_loss == "binary" and task.exclusive_classes else task.outputs
    count = min(EARLIER_FOLDS, BACKTEST_CELLS // (len(train) * width * sets))
    folds = ([(train, valid)] if valid else []) + _earlier_folds(table, numbers, labels, count)
    growth, stored = None, int(table.has(numbers).sum())
    if folds:
        best = _best(task, recipe, folds)
        recipe, growth = best.recipe, best.growth if valid else None
    del folds
    if stored > len(train):  # more examples bear more trees
        train, growth = table.examples(numbers, labels), None
        if valid and stored > 2 * BACKTEST_ROWS:
            best = backtest(task, recipe, [(train, valid)])
            recipe, growth = best.recipe, best.growth
    growth = growth or Growth(task, recipe, train).grow(recipe.rounds)
    forest = growth.forest(recipe.rounds, task.weighting(labels))
    TreeModel(table.features, [forest], *_weights_in_embedding(train, growth.gains())).write(
        draft / FORESTS
    )
    collector = collector_for(task, valid.labels, draft.path)
    collector.add(np.arange(len(valid)), forest.logits(valid.rows))
    epoch = Epoch(growth.training_loss(), *collector.validation())
    return {**history([epoch]), "recipe": asdict(recipe), "examples": len(train)}
