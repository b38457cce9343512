"""Fits the trees to the training split, with the recipe that does best in backtests."""

import time
from dataclasses import asdict, replace

import numpy as np

from graphmill.engines.relational.facts import FORESTS, TreeFacts
from graphmill.engines.relational.feed import is_in_order
from graphmill.engines.relational.plan import VALID_EXAMPLES
from graphmill.engines.relational.trees.boosting import (
    BLIND_ROUNDS,
    Backtested,
    Examples,
    Growth,
    Lesson,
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
from graphmill.runtime.progress import Bar
from graphmill.runtime.threads import map_on_threads
from graphmill.store.artifacts import Draft
from graphmill.training.loop import Epoch, history

BACKTEST_ROWS, BACKTEST_CELLS = 120_000, 4 << 20
"""Backtests learn from this many examples at most, and earlier ones are added while they fit these cells."""
EARLIER_FOLDS, FOLD_SHARE = 2, 0.15
SHARP_LEAD, LUCK = 0.003, 0.7
"""A lead in the loss must be this share, plus LUCK divided by the root of the examples' number."""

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
    """Sharp trees must win clearly, since smooth ones hold up better when times change."""
    losses = [first, replace(first, loss="huber")] if task.metric == "mae" else [first]
    lessons = map_on_threads(lambda fold: (Lesson(task, first, fold[0]), fold[1]), folds)
    tries = [(each, lessons) for each in losses]
    tries += [(replace(each, shape="sharp"), lessons[:1]) for each in losses]
    with Bar("trees", 1) as bar:
        found = map_on_threads(lambda each: backtest(*each), tries)
        bar.advance()
    smooth, sharp = (
        min(some, key=lambda each: each.loss)
        for some in (found[: len(losses)], found[len(losses) :])
    )
    lead = SHARP_LEAD + LUCK / len(folds[0][1]) ** 0.5
    return sharp if sharp.loss < (1 - lead) * smooth.loss else smooth


def _weights_in_embedding(train: Examples, gains: Array) -> tuple[list[float], list[float]]:
    rows = np.ma.masked_invalid(train.at_most(4096).rows)
    spreads = squashed(rows).std(axis=0).filled(0)
    shares = np.sqrt(gains / (gains.sum() or 1) + 0.1 / len(gains))
    factors = np.divide(shares, spreads, np.zeros(len(gains)), where=spreads > 1e-6)
    return rows.mean(axis=0, dtype=float).filled(0).tolist(), factors.tolist()


def write_trees(table: FeatureTable, seed: int, draft: Draft) -> TreeFacts:
    """Write the first forest. If it is to be refitted anyway, it learns from the backtests' sample."""
    start = time.perf_counter()
    task, dataset = blended_task(table.problem.objective), table.problem.labelled
    (numbers, labels), rates = labelled(dataset, "train"), table.columns(table.roles.rates)
    columns = table.columns(table.roles.inputs)
    recipe = Recipe(
        loss_for(task, labels, bool(rates)), "smooth", columns, rates, BLIND_ROUNDS, seed
    )
    is_sampled = is_in_order(table.problem)
    train = table.examples(numbers, labels, BACKTEST_ROWS if is_sampled else None)
    valid = table.examples(*labelled(dataset, "valid"), VALID_EXAMPLES)
    sets = task.outputs if task.outputs > 2 else 1
    count = min(EARLIER_FOLDS, BACKTEST_CELLS // (len(train) * len(columns) * sets))
    folds = ([(train, valid)] if valid else []) + _earlier_folds(table, numbers, labels, count)
    best = _best(task, recipe, folds) if folds else None
    recipe = best.recipe if best else recipe
    growth = best.growth if best and valid else Growth(Lesson(task, recipe, train), recipe)
    forest = growth.forest(recipe.rounds, task.weighting(labels))
    gains = np.zeros(len(table.features))
    gains[columns] = growth.gains()
    TreeModel(table.features, [forest], *_weights_in_embedding(train, gains)).write(draft / FORESTS)
    collector = collector_for(task, valid.labels, draft.path)
    collector.add(np.arange(len(valid)), forest.logits(valid.rows))
    epoch = Epoch(
        growth.training_loss(), *collector.validation(), seconds=time.perf_counter() - start
    )
    return {**history([epoch]), "recipe": asdict(recipe), "examples": len(train)}
