"""Grows LightGBM's trees with a loss that suits the labels, and chooses their number by backtests."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from graphmill.blending.trees import load_lightgbm, tree_settings
from graphmill.engines.relational.trees.forest import Forest, Level
from graphmill.objectives.samples import sample_places
from graphmill.objectives.task import BlendedTask
from graphmill.runtime.arrays import Array, Rows
from graphmill.store.artifacts import Facts

STEP, PATIENCE, MOST_ROUNDS, BLIND_ROUNDS = 5, 15, 1000, 100
"""Trees are scored after each STEP of rounds. Without anything to score them on, they get BLIND_ROUNDS."""
ENOUGH = 0.005
FEW_EXAMPLES, LEVEL_ROWS = 5000, 100_000
BALANCED_ROWS, LEAST_SMOOTH = 30_000, 30
"""A few windows may stop the trees early by luck, and LEAST_SMOOTH rounds of smooth ones cannot overfit."""
POWER = 1.1
"""The variance of counts and of spend grows about as this power of their mean."""
SKEWED = 0.7
"""Amounts that are never negative are skewed if their spread is this share of their mean."""
LEAST_LEVEL = 0.02
"""An entity without any past is expected to have at least this share of the mean amount."""

Loss = Literal["plain", "huber", "tweedie", "ratio"]
Shape = Literal["smooth", "sharp", "small", "pilot"]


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
    """`plain` is the task's own. `tweedie` and `ratio` learn a multiple of a level, as a log or as it is."""
    shape: Shape
    """`smooth` trees are small and split at random points. `sharp` ones are larger, and split at the best."""
    columns: list[int]
    rates: list[int]
    """The level is a weighted sum of these features."""
    rounds: int = 0
    seed: int = 0


def loss_for(task: BlendedTask, labels: Any, has_rates: bool) -> Loss:
    if task.task != "regression" or task.metric == "mae" or task.mean <= 0:
        return "plain"
    if task.never_negative:
        return "tweedie" if has_rates or task.scale > SKEWED * task.mean else "plain"
    return "ratio" if has_rates and -labels[labels < 0].sum() < 0.2 * labels.sum() else "plain"


def _level(task: BlendedTask, recipe: Recipe, train: Examples) -> Level:
    """Weigh the rates by the likelihood of Poisson's distribution, under which the totals agree."""
    train = train.at_most(LEVEL_ROWS)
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


def _settings(task: BlendedTask, recipe: Recipe, examples: int) -> Facts:
    width, few = len(recipe.columns), examples < FEW_EXAMPLES
    leaf = max(3, examples // 50)
    shapes: dict[Shape, tuple[float, int, int, bool]] = {
        "smooth": (0.05 if few else 0.08, 16, min(200, leaf), True),
        "sharp": (0.05 if few else 0.12, 12 if few else 32, min(30, leaf), False),
        "pilot": (0.15, 12, min(30, leaf), False),
        "small": (0.25, 8, min(50, leaf), False),
    }
    names = "learning_rate", "num_leaves", "min_data_in_leaf", "extra_trees"
    losses: dict[Loss, Facts] = {
        "plain": {},
        "huber": {"objective": "huber", "alpha": 0.4, "metric": "l1"},
        "tweedie": {"objective": "tweedie", "tweedie_variance_power": POWER, "max_delta_step": 2},
        "ratio": {"objective": "l2"},
    }
    settings = tree_settings(task, examples, width) | losses[recipe.loss]
    return settings | {
        **dict(zip(names, shapes[recipe.shape], strict=True)),
        "feature_fraction": min(
            1, max(0.4 if width < 100 else 0.2 if width < 500 else 0.1, 8 / width)
        ),
        "bagging_fraction": 0.8 if few and examples > 10 else 1,
        "lambda_l2": min(10, 1 + examples / 1000),
        "max_bin": 31 if recipe.shape == "pilot" else 63,
        "bin_construct_sample_cnt": 4000 if recipe.shape == "pilot" else 20_000,
        "early_stopping_round": 0,
        "seed": recipe.seed % 2**31,
    }


class Growth:
    """A forest while it grows. It is scored on any `valid` examples.

    It shares the cores with `beside` - 1 others, which is quicker than giving each all of them in turn.
    """

    def __init__(
        self,
        task: BlendedTask,
        recipe: Recipe,
        train: Examples,
        valid: Examples | None = None,
        beside: int = 1,
    ) -> None:
        self._task, self._recipe, self._train = task, recipe, train
        is_multiple = recipe.loss in ("tweedie", "ratio")
        self._level = _level(task, recipe, train) if is_multiple else None
        self._boosters, self._scored = list[Any](), list[Any]()
        lightgbm, settings = load_lightgbm(), _settings(task, recipe, len(train))
        settings["num_threads"], columns = max(1, settings["num_threads"] // beside), recipe.columns
        held_out = self._targets(replace(valid, times=None)) if valid else None
        self._least_loss = 0.0
        if held_out and recipe.loss == "tweedie":
            powers = held_out[0]["label"] ** (2 - POWER)
            self._least_loss = float(powers.mean() * (1 / (2 - POWER) - 1 / (1 - POWER)))
        for at, targets in enumerate(self._targets(train)):
            rows = lightgbm.Dataset(
                np.take(train.rows, columns, axis=1), **targets, params=settings
            )
            self._boosters.append(lightgbm.Booster(settings, rows))
            if valid and held_out and held_out[at]["weight"].any():
                self._boosters[-1].add_valid(
                    rows.create_valid(
                        np.take(valid.rows, columns, axis=1), **held_out[at], params=settings
                    ),
                    "",
                )
                self._scored.append(self._boosters[-1])

    def _targets(self, examples: Examples) -> list[Facts]:
        """Return the targets of each set of trees. Rare classes get no weights, so the odds stay true."""
        weights, task = examples.weights(), replace(self._task, weighted=False)
        if not self._level:
            targets = task.tree_targets(examples.labels)
            return [{"label": labels * 1.0, "weight": known * weights} for labels, known in targets]
        amounts, levels = examples.labels / task.mean, self._level.of(examples.rows) / task.mean
        if self._level.logarithmic:
            return [{"label": amounts.clip(0), "weight": weights, "init_score": np.log(levels)}]
        return [{"label": amounts / levels - 1, "weight": weights * levels ** (2 - POWER)}]

    def grow(self, rounds: int) -> "Growth":
        for booster in self._boosters:
            for _ in range(rounds):
                booster.update()
        return self

    def valid_loss(self) -> float:
        """Return the loss on the held-out examples, which is 0 for perfect predictions."""
        return float(sum(each.eval_valid()[0][2] for each in self._scored)) - self._least_loss

    def training_loss(self) -> float:
        return float(np.mean([each.eval_train()[0][2] for each in self._boosters]))

    def gains(self) -> Array:
        """Return how much the splits on each of the recipe's columns have lowered the loss."""
        return np.sum([each.feature_importance("gain") for each in self._boosters], axis=0)  # type: ignore[no-any-return]

    def forest(self, rounds: int, bias: Array) -> Forest:
        texts = [each.model_to_string(rounds) for each in self._boosters]
        forest = Forest(self._recipe.columns, texts, bias.tolist(), self._level)
        if not (level := self._level) or not level.logarithmic:
            return forest
        # A logarithmic loss lets the total drift, so it is set right on the examples that were learned.
        some = self._train.at_most(BALANCED_ROWS)
        weights, amounts = some.weights(), forest.logits(some.rows)[:, 0] * level.scale + level.mean
        factor = np.clip((weights * some.labels).sum() / (weights * amounts).sum(), 0.5, 2)
        return replace(forest, bias=[round(float(np.log(factor)), 6)])


@dataclass(frozen=True)
class Backtested:
    recipe: Recipe
    growth: Growth
    loss: float
    """These are the forest of the first fold, and its least loss."""


def backtest(
    task: BlendedTask, recipe: Recipe, folds: list[tuple[Examples, Examples]], beside: int
) -> Backtested:
    """Grow a forest for each fold, side by side, until their loss on what follows stops falling."""
    growths, by_fold = [Growth(task, recipe, *fold, beside) for fold in folds], list[list[float]]()
    shares = np.sqrt([len(valid) for _, valid in folds]) * ([1.5] + [1] * (len(folds) - 1))
    least = LEAST_SMOOTH if recipe.shape == "smooth" else STEP
    for grown in range(STEP, MOST_ROUNDS + 1, STEP):
        by_fold.append([each.grow(STEP).valid_loss() for each in growths])
        losses = np.array(by_fold) @ shares
        # The last small gains are mostly luck, and do not last into a later time.
        is_enough = losses <= losses.min() + ENOUGH * (losses[0] - losses.min())
        rounds = (int(is_enough.argmax()) + 1) * STEP
        if grown >= max(least, rounds + PATIENCE + rounds // 10):
            break
    return Backtested(
        replace(recipe, rounds=max(least, rounds)), growths[0], min(x[0] for x in by_fold)
    )
