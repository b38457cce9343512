"""Grows trees with a loss that suits the labels, and chooses their number by backtests."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from graphmill.engines.relational.trees import growing
from graphmill.engines.relational.trees.forest import Boosted, Forest, Level
from graphmill.engines.relational.trees.growing import MOST_ROUNDS, POWER, Batches, Booster, Rules
from graphmill.objectives.samples import sample_places
from graphmill.objectives.task import BlendedTask
from graphmill.runtime.arrays import Array, Rows
from graphmill.runtime.threads import for_each

STEP, PATIENCE, BLIND_ROUNDS = 20, 40, 400
"""Trees are scored after each STEP of rounds. Without anything to score them on, they get BLIND_ROUNDS."""
ENOUGH, PRICE = 0.002, 6e-6
"""The last share ENOUGH of the gain is mostly luck. A round on a full batch must gain PRICE of the loss."""
FADING = 0.5
"""This share of a forest's last trees count for less and less, which averages away their batches' noise."""
SAMPLE_ROWS = 60_000
"""The level is fitted, and the total is set right, on this many examples."""
LEAST_SMOOTH = 220
"""A few windows may stop the trees early by luck, and so many rounds of smooth ones cannot overfit."""
SKEWED = 0.7
"""Amounts that are never negative are skewed if their spread is this share of their mean."""
LEAST_LEVEL = 0.02
"""An entity without any past is expected to have at least this share of the mean amount."""
LARGE_LEVEL, TOP_LEVEL, TOP_EXAMPLES = 0.95, 0.997, 100
"""What trees learn above the second quantile of levels seldom repeats, unless more examples lie there."""

Loss = Literal["logistic", "squared", "huber", "absolute", "tweedie", "ratio"]
Shape = Literal["smooth", "sharp", "small", "pilot"]
_BENDS = {"huber": 0.5, "absolute": 0.05}
"""These losses are straight beyond such a share of the labels' mean distance from their median."""
_KERNEL_LOSSES = {"logistic": growing.LOGISTIC, "tweedie": growing.TWEEDIE}
_SHAPES: dict[Shape, tuple[int, float, float, float]] = {
    "smooth": (3, 0.035, 15, 0.5),
    "sharp": (6, 0.15, 2, 1),
    "pilot": (8, 0.1, 15, 0.5),
    "small": (1, 0.25, 5, 1),
}
"""Each has the passes, the rate, the damping and the own share of `Rules`."""


@dataclass(frozen=True)
class Examples:
    rows: Rows
    labels: Any
    times: Array | None = None
    """If they have times, the newest weigh four times as much as the oldest."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, some: Array) -> "Examples":
        times = None if self.times is None else self.times[some]
        return Examples(self.rows[some], self.labels[some], times)

    def at_most(self, count: int) -> "Examples":
        return self if len(self) <= count else self[sample_places(len(self), count)]

    def weights(self) -> Array:
        if self.times is None or not np.ptp(self.times):
            return np.ones(len(self))
        weights = 0.25 ** ((self.times.max() - self.times) / np.ptp(self.times))
        return weights / weights.mean()  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Recipe:
    """All that decides a forest, apart from its examples."""

    loss: Loss
    """`tweedie` and `ratio` learn a multiple of a level, as its logarithm or as it is."""
    shape: Shape
    """`smooth` trees try few splits and take small steps. `sharp` ones follow the examples closely."""
    columns: list[int]
    rates: list[int]
    """The level is a weighted sum of these features."""
    rounds: int = 0
    seed: int = 0


def loss_for(task: BlendedTask, labels: Any, has_rates: bool) -> Loss:
    if task.task != "regression":
        return "logistic"
    if task.metric == "mae":
        return "absolute"
    if task.mean <= 0:
        return "squared"
    if task.never_negative:
        return "tweedie" if has_rates or task.scale > SKEWED * task.mean else "squared"
    return "ratio" if has_rates and -labels[labels < 0].sum() < 0.2 * labels.sum() else "squared"


def _level(task: BlendedTask, recipe: Recipe, train: Examples) -> Level:
    """Weigh the rates by the likelihood of Poisson's distribution, under which the totals agree."""
    level = Level(recipe.rates, [], 0, recipe.loss == "tweedie", task.mean, task.scale)
    inputs = np.vstack([level.inputs(train.rows).T, np.full(len(train), task.mean)])
    weights, shares = train.weights(), np.full(len(inputs), 1 / len(inputs))
    targets, totals = weights * np.fmax(train.labels, 0), (weights * inputs).sum(axis=1) + 1e-30
    inputs, targets = np.compress(targets > 0, inputs, axis=1), targets[targets > 0]
    for _ in range(40):  # einsum wakes none of BLAS's threads, which would spin beside the trees'
        shares *= (
            np.einsum("ji,i->j", inputs, targets / np.einsum("ji,j->i", inputs, shares)) / totals
        )
        shares[-1] = max(shares[-1], LEAST_LEVEL / 100)
    constant = max(float(shares[-1]), LEAST_LEVEL) * task.mean
    return replace(level, weights=shares[:-1].tolist(), constant=constant)


@dataclass(frozen=True)
class _Targets:
    """Each array has a row for each set of trees, and a column for each example."""

    values: Array
    weights: Array
    offsets: Array
    """The scores start from these."""


class Lesson:
    """Examples made ready for a recipe's loss and columns. Forests of any shape can learn from it."""

    def __init__(self, task: BlendedTask, recipe: Recipe, train: Examples) -> None:
        self.task, self.count, self.sample = task, len(train), train.at_most(SAMPLE_ROWS)
        self.level = (
            _level(task, recipe, self.sample) if recipe.loss in ("tweedie", "ratio") else None
        )
        self.batches, self.targets = Batches(train.rows, recipe.columns), self.targets_of(train)
        values, weights = self.targets.values, self.targets.weights
        self.constants = np.zeros(len(values))
        """These are the best scores that are the same for every example."""
        if recipe.loss == "logistic":
            yes, no = ((weights * each).sum(axis=1) + 0.5 for each in (values, 1 - values))
            self.constants = np.log(yes / no)
        elif not self.level:
            self.constants = (np.median if recipe.loss in _BENDS else np.mean)(values, axis=1)
        self.spread = float(np.abs(values - self.constants[:, None]).mean()) or 1.0

    def targets_of(self, examples: Examples) -> _Targets:
        """Rare classes get no weights, so the odds stay true."""
        task, weights = self.task, examples.weights()[None]
        if not self.level:
            values = task.as_rows(examples.labels).T
            values = values[1:] if task.exclusive_classes and task.outputs == 2 else values
            weights = weights * task.usable(examples.labels) * ~np.isnan(values)
            return _Targets(np.nan_to_num(values), weights, np.zeros(values.shape, np.float32))
        amounts, levels = (
            x[None] / task.mean for x in (examples.labels, self.level.of(examples.rows))
        )
        if self.level.logarithmic:
            return _Targets(amounts.clip(0), weights, np.log(levels))
        return _Targets(amounts / levels - 1, weights * levels ** (2 - POWER), 0 * levels)


def _mean_loss(loss: Loss, targets: _Targets, scores: Array) -> float:
    """Return a loss that is 0 for perfect predictions."""
    truth = targets.values
    if loss == "logistic":
        losses = np.logaddexp(0, scores) - truth * scores
    elif loss == "tweedie":
        low, high = 1 - POWER, 2 - POWER
        losses = truth**high / (low * high) - truth * np.exp(low * scores) / low
        losses += np.exp(high * scores) / high
    else:
        losses = np.abs(truth - scores) ** (1 if loss in _BENDS else 2)
    return float((targets.weights * losses).sum() / (targets.weights.sum() or 1))


class Growth:
    """A forest while it grows."""

    def __init__(self, lesson: Lesson, recipe: Recipe) -> None:
        self.lesson, self._recipe, self.rounds = lesson, recipe, 0
        passes, rate, damping, own_share = _SHAPES[recipe.shape]
        bend, targets = _BENDS.get(recipe.loss, 0) * lesson.spread, lesson.targets
        loss = growing.HUBER if bend else _KERNEL_LOSSES.get(recipe.loss, growing.SQUARED)
        damping = float(min(damping, 1 + lesson.count / 60))
        rules = Rules(loss, bend, passes, rate, damping, float(own_share))
        starts = targets.offsets + lesson.constants[:, None]
        self._boosters = [
            Booster(lesson.batches, *each, rules, recipe.seed + at)
            for at, each in enumerate(zip(targets.values, targets.weights, starts, strict=True))
        ]

    def grow(self, rounds: int) -> "Growth":
        """Grow until there are so many trees in each set."""
        self.rounds = max(self.rounds, rounds)
        for_each(lambda each: each.grow(rounds), self._boosters)
        return self

    def losses_on(self, valid: Examples) -> Iterator[float]:
        """Grow by one STEP at a time, and yield the loss on some held-out examples after each."""
        targets = self.lesson.targets_of(replace(valid, times=None))
        scores = targets.offsets + self.lesson.constants[:, None]
        by_column = np.ascontiguousarray(valid.rows[:, self._recipe.columns].T)
        for stop in range(STEP, MOST_ROUNDS + 1, STEP):
            self.grow(stop)
            scores += [each.scores(by_column, stop - STEP) for each in self._boosters]
            yield _mean_loss(self._recipe.loss, targets, scores)

    def training_loss(self) -> float:
        sample, trees = self.lesson.sample.at_most(4096), self._trees(self.rounds)
        targets = self.lesson.targets_of(sample)
        scores = targets.offsets + [each(sample.rows) for each in trees.sets]
        return _mean_loss(self._recipe.loss, targets, scores)

    def gains(self) -> Array:
        """Return how much the splits on each of the recipe's columns have lowered the loss."""
        return np.sum([each.gains for each in self._boosters], axis=0)  # type: ignore[no-any-return]

    def _trees(self, rounds: int) -> Boosted:
        task, sets = self.lesson.task, [each.trees(rounds) for each in self._boosters]
        shares = np.minimum(1, np.arange(rounds, 0, -1) / (FADING * rounds))
        for trees, constant in zip(sets, self.lesson.constants, strict=True):
            trees.values[:] *= shares[:, None]
            trees.values[0] += constant
        return Boosted(sets, task.outputs, task.exclusive_classes)

    def forest(self, rounds: int, bias: Array) -> Forest:
        level, some, rounds = self.lesson.level, self.lesson.sample, min(rounds, MOST_ROUNDS)
        trees = self.grow(rounds)._trees(rounds)
        if level and level.columns:
            levels = level.of(some.rows)
            shares = LARGE_LEVEL, max(TOP_LEVEL, 1 - TOP_EXAMPLES / self.lesson.count)
            large, top = np.quantile(levels, shares, method="lower")
            scores, weights = trees(some.rows[levels >= large])[:, 0], levels[levels >= large]
            level = replace(level, top=(float(top), float(np.average(scores, weights=weights))))
        forest = Forest(trees, bias.tolist(), level)
        if not level or not level.logarithmic:
            return forest
        # A logarithmic loss lets the total drift, so it is set right on the examples that were learned.
        weights, amounts = some.weights(), forest.logits(some.rows)[:, 0] * level.scale + level.mean
        factor = np.clip((weights * some.labels).sum() / (weights * amounts).sum(), 0.5, 2)
        return replace(forest, bias=[round(float(np.log(factor)), 6)])


@dataclass(frozen=True)
class Backtested:
    recipe: Recipe
    growth: Growth
    loss: float
    """These are the forest of the first fold, and its least loss."""


def backtest(recipe: Recipe, folds: list[tuple[Lesson, Examples]]) -> Backtested:
    """Grow a forest for each fold, side by side, until their loss on what follows stops falling."""
    growths, by_fold = [Growth(lesson, recipe) for lesson, _ in folds], list[list[float]]()
    curves = [each.losses_on(valid) for each, (_, valid) in zip(growths, folds, strict=True)]
    shares = np.sqrt([len(valid) for _, valid in folds]) * ([1.5] + [1] * (len(folds) - 1))
    least = LEAST_SMOOTH if recipe.shape == "smooth" else STEP
    price = PRICE * min(1, folds[0][0].count / (2 * growing.BATCH))
    for grown in range(STEP, MOST_ROUNDS + 1, STEP):
        by_fold.append([*map(next, curves)])
        losses = np.array(by_fold) @ shares * (1 + price * np.arange(0, grown, STEP))
        is_enough = losses <= losses.min() + ENOUGH * (losses[0] - losses.min())
        rounds = max(least, (int(is_enough.argmax()) + 1) * STEP)
        if grown >= rounds + PATIENCE + rounds // 5:
            break
    rounds = min(MOST_ROUNDS, round(rounds / (1 - FADING / 2)))
    return Backtested(replace(recipe, rounds=rounds), growths[0], min(x[0] for x in by_fold))
