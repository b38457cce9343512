"""The kernels that grow, run and explain symmetric trees, each against a plain reference."""

from itertools import permutations, product

import numpy as np
import pytest

from graphmill.blending.boosters import load_lightgbm
from graphmill.blending.tree_walk import FlatTrees
from graphmill.engines.relational.trees import growing
from graphmill.engines.relational.trees.forest import Boosted, Forest, Level
from graphmill.engines.relational.trees.growing import Batches, Booster, Rules
from graphmill.engines.relational.trees.symmetric import DEPTH, LEAVES, Splits, SymmetricTrees


def random_rows(random, count, width=7):
    rows = random.integers(-3, 4, (count, width)).astype(np.float32)
    return np.where(random.random(rows.shape) < 0.15, np.nan, rows).astype(np.float32)


def random_trees(random, count, width=7):
    shape = count, DEPTH
    splits = Splits(
        random.integers(width, size=shape).astype(np.int32),
        random.choice([-1, 1], shape).astype(np.float32),
        random.integers(-2, 3, shape).astype(np.float32),
    )
    values = random.normal(size=(count, LEAVES)).astype(np.float32)
    return SymmetricTrees(splits, values, random.integers(1, 50, values.shape).astype(np.int32))


def answers(trees, tree, row):
    asked = zip(*(each[tree] for each in trees.splits), strict=True)
    return tuple(int(sign * row[column] > limit) for column, sign, limit in asked)


def grown(rows, targets, loss, rounds=300, seed=0):
    zeros = np.zeros(len(rows))
    rules = Rules(loss, 1.0, 4, 0.1, 5.0, 0.5)
    booster = Booster(
        Batches(rows, [*range(rows.shape[1])]), targets, zeros + 1, zeros, rules, seed
    )
    booster.grow(rounds)
    return booster


@pytest.mark.parametrize("count", [1, 17, 700])
def test_scores_equal_those_of_asking_each_question_in_turn(count):
    random = np.random.default_rng(count)
    trees, rows = random_trees(random, 9), random_rows(random, count)
    values = trees.values.reshape(-1, *[2] * DEPTH)
    expected = [sum(values[at][answers(trees, at, row)] for at in range(9)) for row in rows]
    np.testing.assert_allclose(SymmetricTrees.of(trees.as_records())(rows), expected, atol=1e-5)


def test_trees_refuse_rows_that_lack_their_columns():
    random = np.random.default_rng(0)
    with pytest.raises(IndexError):
        random_trees(random, 9)(random_rows(random, 3, width=2))


def test_contributions_are_shapley_values():
    random = np.random.default_rng(1)
    trees, rows = random_trees(random, 2), random_rows(random, 3)
    leaves, expected = np.array([*product((0, 1), repeat=DEPTH)]), np.zeros(rows.shape)
    orders = [*permutations(range(DEPTH))]
    for at, tree, order in product(range(3), range(2), orders):
        own, is_left = answers(trees, tree, rows[at]), np.ones(LEAVES, bool)
        before = np.average(trees.values[tree], weights=trees.counts[tree])
        for depth in order:
            is_left &= leaves[:, depth] == own[depth]
            after = np.average(trees.values[tree], weights=trees.counts[tree] * is_left)
            expected[at, trees.splits.columns[tree, depth]] += (after - before) / len(orders)
            before = after
    found = np.zeros_like(rows)
    trees.add_contributions(rows, np.ones(3), found)
    np.testing.assert_allclose(found, expected, atol=1e-4)


_LOW, _HIGH = 1 - growing.POWER, 2 - growing.POWER
LOSSES = {
    growing.LOGISTIC: lambda y, s: np.logaddexp(0, s) - y * s,
    growing.SQUARED: lambda y, s: (y - s) ** 2 / 2,
    growing.TWEEDIE: lambda y, s: np.exp(_HIGH * s) / _HIGH - y * np.exp(_LOW * s) / _LOW,
    growing.HUBER: lambda y, s: np.where(abs(y - s) < 1, (y - s) ** 2 / 2, abs(y - s) - 0.5),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_slopes_are_the_derivatives_of_the_loss(loss):
    random = np.random.default_rng(loss)
    targets, weights = random.random((2, 64)).astype(np.float32)
    scores, (slopes, curves) = random.normal(0, 2, 64).astype(np.float32), np.empty((2, 64), "f4")
    batch = growing._Batch(np.empty((0, 64), np.float32), targets, weights, scores)
    growing._find_slopes(batch, Rules(loss, 1.0, 1, 0.1, 1.0, 1.0), slopes, curves)
    low, middle, high = (LOSSES[loss](targets, scores.astype(float) + x) for x in (-1e-4, 0, 1e-4))
    np.testing.assert_allclose(slopes, weights * (low - high) / 2e-4, 1e-3, 1e-4)
    if loss != growing.HUBER:  # whose steps are those of reweighted least squares
        np.testing.assert_allclose(curves, weights * (low - 2 * middle + high) / 1e-8, 1e-3, 1e-4)


@pytest.mark.parametrize("count", [3000, 3 * growing.BATCH])
def test_trees_find_a_sharp_edge_an_interaction_and_the_empty_cells(count):
    rows = np.random.default_rng(0).random((count + 2000, 12), np.float32)
    rows[rows[:, 11] < 0.2, 3] = np.nan
    truth = (rows[:, 0] > 0.37) + 1.0 * ((rows[:, 1] > 0.5) ^ (rows[:, 2] > 0.5))
    truth += np.isnan(rows[:, 3])
    rows[:, 11] = 0
    booster = grown(rows[:count], truth[:count], growing.SQUARED)
    assert np.mean((booster.trees(300)(rows[count:]) - truth[count:]) ** 2) < 0.03 * truth.var()
    assert set(np.argsort(-booster.gains)[:4]) == {0, 1, 2, 3}


def test_the_same_seed_grows_the_same_trees_in_any_steps():
    random = np.random.default_rng(0)
    rows, targets = random_rows(random, 500), random.integers(2, size=500)
    whole, stepped = (grown(rows, targets, growing.LOGISTIC, x) for x in (40, 7))
    stepped.grow(40)
    other = grown(rows, targets, growing.LOGISTIC, 40, seed=1)
    whole, stepped, other = (x.trees(40).as_records().tobytes() for x in (whole, stepped, other))
    assert whole == stepped != other


def test_a_score_is_drawn_down_only_above_the_levels_that_were_common():
    trees = random_trees(np.random.default_rng(0), 1, width=1)
    trees.values[:] = np.log(4)
    level = Level([0], [1.0], 0.0, True, 0.0, 1.0, top=(100.0, 0.0))
    amounts = Forest(Boosted([trees], 1, False), [0.0], level).logits(np.float32([[50], [400]]))
    np.testing.assert_allclose(amounts[:, 0], [4 * 50, 2 * 400], 1e-5)


@pytest.mark.parametrize("settings", [{}, {"objective": "multiclass", "num_class": 3}])
def test_lightgbms_trees_give_its_own_scores(settings):
    random, lightgbm = np.random.default_rng(0), load_lightgbm()
    learned, rows = random_rows(random, 2000), random_rows(random, 300)
    learned[:, 0] = np.nan_to_num(learned[:, 0])  # so that its splits have seen no empty cell
    labels = (np.nansum(learned[:, :4], axis=1) + np.isnan(learned[:, 1])) % 3
    booster = lightgbm.train(settings | {"verbose": -1}, lightgbm.Dataset(learned, labels), 20)
    expected = booster.predict(rows, raw_score=True).reshape(300, -1)
    np.testing.assert_allclose(FlatTrees.of([booster.model_to_string()])(rows), expected, atol=1e-9)
