"""Ranges around predicted amounts, and the error of their total."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from graphmill.assessment.labels import jackknife_of
from graphmill.objectives.metrics import total_error
from graphmill.objectives.objective import Objective
from graphmill.objectives.ranges import MOST_BINS, fit_ranges, range_bounds, range_coverage
from graphmill.objectives.task import task_of
from graphmill.store.keys import key_of


def lognormal(rng, count):
    amounts = rng.lognormal(3, 1.5, count)
    return amounts, amounts * rng.lognormal(-0.32, 0.8, count)


def gaussian(rng, count):
    amounts = rng.normal(0, 10, count)
    return amounts, amounts + rng.normal(0, 2, count)


def biased(rng, count):
    amounts = rng.normal(1000, 10, count)
    return amounts, 1020 + (amounts - 1000) * 0.7 + rng.normal(0, np.exp((amounts - 1000) / 20))


def constant(rng, count):
    return np.full(count, 5.0), rng.exponential(5, count)


def zero_inflated(rng, count):
    amounts, labels = lognormal(rng, count)
    chance = amounts / (amounts + 30)
    predicted = np.maximum(amounts * chance - 1, 0)
    return predicted, labels * (rng.random(count) < chance)


def fitted(draw, count=4000):
    rng = np.random.default_rng(0)
    return fit_ranges(*draw(rng, count)), *draw(rng, 40_000)


def by_size(table, amounts, labels, level):
    fifths = np.array_split(np.argsort(amounts, kind="stable"), 5)
    return [range_coverage(table, amounts[each], labels[each], level) for each in fifths]


@pytest.mark.parametrize("draw", [lognormal, gaussian, biased, constant])
@pytest.mark.parametrize("level", [0.5, 0.8, 0.87, 0.95])
def test_a_range_covers_its_level_of_small_and_of_large_amounts(draw, level):
    table, amounts, labels = fitted(draw)
    assert range_coverage(table, amounts, labels, level) == pytest.approx(level, abs=0.025)
    assert by_size(table, amounts, labels, level) == pytest.approx([level] * 5, abs=0.05)


def test_a_range_starts_at_zero_where_zeros_are_common():
    table, amounts, labels = fitted(zero_inflated)
    lower, upper = range_bounds(table, amounts, 0.8)
    assert not lower[amounts < 20].any()
    assert range_bounds(table, amounts, 0.5)[0][amounts > 1000].all()
    assert np.mean(labels > upper) <= 0.11
    assert min(by_size(table, amounts, labels, 0.8)) >= 0.77


def test_small_samples_cover_their_level_on_average():
    rng = np.random.default_rng(0)
    tables = [fit_ranges(*lognormal(rng, 30)) for _ in range(200)]
    shares = [range_coverage(table, *lognormal(rng, 500), 0.8) for table in tables]
    assert np.mean(shares) == pytest.approx(0.8, abs=0.02)


@pytest.mark.parametrize("draw", [lognormal, gaussian, constant, zero_inflated])
def test_ranges_nest_and_widen_beyond_the_largest_amount(draw):
    table, amounts, _ = fitted(draw)
    ends = [range_bounds(table, amounts, level) for level in (1e-9, 0.1, 0.5, 0.8, 0.99, 1 - 1e-9)]
    lowers, uppers = np.array(ends).swapaxes(0, 1)
    assert (np.diff([*lowers[::-1], *uppers], axis=0) >= 0).all()
    assert (lowers.min() >= 0) == (draw is not gaussian)
    lower, upper = range_bounds(table, amounts.max() * np.array([1, 2, 10, 100]), 0.8)
    assert (np.diff(upper - lower) > 0).all()


def test_few_exact_or_missing_labels():
    assert fit_ranges(np.ones(19), np.ones(19)) is None
    assert fit_ranges(np.ones(30), np.full(30, np.nan)) is None
    assert (
        range_coverage(fit_ranges(np.zeros(30), np.zeros(30)), np.zeros(3), np.zeros(3), 0.8) == 1
    )


def test_the_table_is_small_and_changes_no_key():
    table = fitted(lognormal, 100_007)[0]
    assert len(table["centers"]) == MOST_BINS and len(json.dumps(table, allow_nan=False)) < 4000
    objective = Objective("regression", "rmse", 1)
    assert key_of(replace(objective, ranges=table)) == key_of(objective)


def test_importing_it_loads_neither_torch_nor_scipy():
    code = "import sys, graphmill.objectives.ranges; assert not {'torch', 'scipy'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [([1, 3], -0.25), ([0, 2], 0.5), ([-1, -2], -2), ([-1, 3], None), ([0, 0], None), ([], None)],
)
def test_the_error_of_the_total(labels, expected):
    assert total_error(np.array([1.0, 2.0]), np.array(labels, float)) == expected


@pytest.mark.parametrize("factor", [0.5, 3])
def test_the_interval_of_the_totals_error_is_not_held_between_0_and_1(factor):
    amounts, labels = lognormal(np.random.default_rng(0), 5000)
    task = task_of(Objective("regression", "rmse", 1))
    found = jackknife_of({"model": (task, factor * amounts[:, None])}, labels)
    low, high = found.intervals("model", found.whole["model"], 5000)["total_error"]
    assert low < found.whole["model"]["total_error"] < high and (high < 0 or low > 1)
