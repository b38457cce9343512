"""Boosts symmetric trees on one batch of examples at a time, so a tree costs the same however many there are.

A tree's splits are the best of a few that are drawn at random, as in extremely randomized trees (Geurts et
al., 2006). The answers to several are packed into one code, so one pass over the batch scores them all. Its
values are then set mostly on the next batch, whose noise had no say in the splits.
"""

from typing import Any, NamedTuple

import numpy as np

from graphmill.engines.relational.trees.symmetric import (
    DEPTH,
    LEAVES,
    Splits,
    SymmetricTrees,
    add_answers,
    add_trees,
    find_leaves,
    transposed,
)
from graphmill.runtime.arrays import Array, Rows
from graphmill.runtime.kernels.jit import address_of, fast_sum_kernel, inline, kernel, mix
from graphmill.runtime.kernels.simd import LANES, exp, load_lanes, splat_lanes, store, where_less
from graphmill.runtime.threads import for_each

LOGISTIC, SQUARED, TWEEDIE, HUBER = range(4)
POWER = 1.1
"""The variance of counts and of spend grows about as this power of their mean."""
BATCH, MOST_ROUNDS = 16_384, 3000
AT_ONCE, DRAWS = 6, 24
"""One pass scores AT_ONCE splits. A split looks at up to DRAWS rows for two cells that differ."""
LARGEST_STEP, LOWEST = 2.0, np.finfo(np.float32).min


class Rules(NamedTuple):
    loss: int
    bend: float
    """Huber's loss is straight beyond an error of this size."""
    passes: int
    rate: float
    damping: float
    """Each leaf is drawn toward 0 as if by this many more examples."""
    own_share: float
    """In the leaves' values, an example of the batch that chose the splits counts this much."""


class _Batch(NamedTuple):
    cells: Array
    """This has a row for each column."""
    targets: Array
    weights: Array
    scores: Array


class _Forest(NamedTuple):
    splits: Splits
    values: Array
    counts: Array
    gains: Array


@kernel
def _find_slopes(batch: _Batch, rules: Rules, slopes: Array, curves: Array) -> None:
    """Write how fast each example's loss falls as its score rises, and how fast that changes."""
    one, zero, most = splat_lanes(np.float32(1)), splat_lanes(np.float32(0)), np.float32(30)
    for i in range(0, len(slopes), LANES):
        target = load_lanes(address_of(batch.targets, i))
        score = load_lanes(address_of(batch.scores, i))
        if rules.loss == LOGISTIC:
            odds = exp(where_less(score, one * most, score, one * most))
            chance = odds / (one + odds)
            slope, curve = target - chance, chance * (one - chance)
        elif rules.loss == TWEEDIE:
            pull = target * exp(score * np.float32(1 - POWER))
            push = exp(score * np.float32(2 - POWER))
            slope, curve = pull - push, pull * np.float32(POWER - 1) + push * np.float32(2 - POWER)
        else:
            slope, curve = target - score, one
            if rules.loss == HUBER:
                size, bend = where_less(slope, zero, zero - slope, slope), np.float32(rules.bend)
                curve = where_less(size, one * bend, one, one * bend / size)
                slope = slope * curve
        weight = load_lanes(address_of(batch.weights, i))
        store(address_of(slopes, i), slope * weight)
        store(address_of(curves, i), curve * weight)


@fast_sum_kernel
def _pack(slopes: Array, curves: Array, packed: Array) -> tuple[float, float]:
    """Put each slope and curve into one integer, so that one addition sums both. Return their units."""
    steep, curved = np.float32(1e-20), np.float32(1e-20)
    for i in range(len(slopes)):
        steep, curved = steep + abs(slopes[i]), curved + curves[i]
    up, across = np.float32(2**30) / steep, np.float32(2**30) / curved
    for i in range(len(slopes)):
        high, low = np.int32(np.rint(slopes[i] * up)), np.int32(curves[i] * across)
        packed[i] = (np.int64(high) << 32) + low
    return 1 / float(up), 1 / float(across)


@inline
def _fit_of(total: Any, damping: float) -> Any:
    """Return how much the loss of a group falls with its best value, in the packed units."""
    return float(total >> 32) ** 2 / (float(total & 0xFFFFFFFF) + damping)


@inline
def _draw(stream: Array, count: int) -> int:
    stream[0] = mix(stream[0])
    return np.int64((stream[0] >> np.uint64(32)) * np.uint64(count) >> np.uint64(32))  # type: ignore[return-value]


@kernel
def _draw_split(cells: Array, slopes: Array, used: Array, stream: Array) -> tuple[int, Any, Any]:
    """Draw a column, half the time from those that were `used`, and a limit between two of its cells.

    One of the two is that of an example with a large error, so the limits close in on a sharp edge.
    """
    is_old = len(used) > 0 and _draw(stream, 2) == 0
    column = used[_draw(stream, len(used))] if is_old else _draw(stream, len(cells))
    own, first = cells[column], _draw(stream, len(slopes))
    for _ in range(2):
        other = _draw(stream, len(slopes))
        first = other if abs(slopes[other]) > abs(slopes[first]) else first
    sign = np.float32(2 * _draw(stream, 2) - 1)
    low = high = sign * own[first]
    for _ in range(DRAWS):
        high = sign * own[_draw(stream, len(slopes))]
        if not (high == low or np.isnan(high)):
            break
    if np.isnan(low):
        return column, sign, LOWEST
    if (
        not abs(high - low) > 0
    ):  # nearly all cells are the same, and any others are set apart from them
        return column, np.float32(1), own[first]
    return column, sign, min(low, high)


@kernel
def _choose_splits(
    cells: Array,
    slopes: Array,
    curves: Array,
    rules: Rules,
    forest: _Forest,
    tree: int,
    stream: Array,
) -> Array:
    """Write one tree's splits, and return each example's leaf."""
    count, splits = len(slopes), forest.splits
    packed, sums = np.empty(count, np.int64), np.empty(LEAVES // 2 << AT_ONCE, np.int64)
    leaves, codes = np.zeros(count, np.uint32), np.empty(count, np.uint32)
    unit, curve_unit = _pack(slopes, curves, packed)
    damping, used = rules.damping * 2**30 / count, splits.columns[:tree].ravel()
    before = _fit_of(packed.sum(), damping)
    for depth in range(DEPTH):
        best = -1.0
        for _ in range(rules.passes):
            drawn = [_draw_split(cells, slopes, used, stream) for _ in range(AT_ONCE)]
            for i in range(count):
                codes[i] = leaves[i]
            for column, sign, limit in drawn:
                add_answers(cells[column], sign, limit, codes)
            sums[: 1 << depth + AT_ONCE] = 0
            for i in range(count):
                sums[codes[i]] += packed[i]
            for at, (column, sign, limit) in enumerate(drawn):
                fit, half = 0.0, 1 << AT_ONCE - 1 - at
                for first in range(0, 1 << depth + AT_ONCE, 1 << AT_ONCE):
                    no = yes = 0
                    for low in range(first, first + half):  # which also sums this answer away
                        no, yes = no + sums[low], yes + sums[low + half]
                        sums[low] += sums[low + half]
                    fit += _fit_of(no, damping) + _fit_of(yes, damping)
                if fit > best:
                    best, splits.columns[tree, depth] = fit, column
                    splits.signs[tree, depth], splits.limits[tree, depth] = sign, limit
        column = splits.columns[tree, depth]
        add_answers(cells[column], splits.signs[tree, depth], splits.limits[tree, depth], leaves)
        forest.gains[column] += max(0.0, best - before) * unit**2 / curve_unit
        before = best
    return leaves


@kernel
def _add_tree(
    own: _Batch,
    fresh: _Batch,
    applied: int,
    rules: Rules,
    forest: _Forest,
    tree: int,
    stream: Array,
) -> None:
    """Grow a tree. The scores of `own` have all earlier trees, and those of `fresh` the first `applied`."""
    count, totals = len(own.scores), np.zeros((LEAVES, 2))
    slopes, curves = np.empty(count, np.float32), np.empty(count, np.float32)
    _find_slopes(own, rules, slopes, curves)
    leaves = _choose_splits(own.cells, slopes, curves, rules, forest, tree, stream)
    for i in range(count):
        totals[leaves[i], 0] += slopes[i]
        totals[leaves[i], 1] += curves[i]
    totals *= rules.own_share
    add_trees(fresh.cells, forest.splits, forest.values[:tree], applied, leaves, fresh.scores)
    _find_slopes(fresh, rules, slopes, curves)
    find_leaves(fresh.cells, forest.splits, tree, leaves)
    values, counts = forest.values[tree], forest.counts[tree]
    for i in range(count):
        totals[leaves[i], 0] += slopes[i]
        totals[leaves[i], 1] += curves[i]
        counts[leaves[i]] += 1
    damping = rules.damping * totals[:, 1].sum() / (count * (1 + rules.own_share)) + 1e-20
    for leaf in range(LEAVES):
        step = totals[leaf, 0] / (totals[leaf, 1] + damping)
        values[leaf] = rules.rate * min(LARGEST_STEP, max(-LARGEST_STEP, step))
    for i in range(count):
        fresh.scores[i] += values[leaves[i]]


@kernel
def _grow(
    batches: _Batch, rules: Rules, forest: _Forest, start: int, stop: int, stream: Array
) -> None:
    """Each batch in turn sets one tree's values, and then chooses the next tree's splits."""
    cells, targets, weights, scores = batches
    for tree in range(start, stop):
        own, fresh = [
            _Batch(cells[at], targets[at], weights[at], scores[at])
            for at in (tree % len(cells), (tree + 1) % len(cells))
        ]
        _add_tree(own, fresh, max(0, tree + 1 - len(cells)), rules, forest, tree, stream)


@kernel
def _scores(by_column: Array, splits: Splits, values: Array, start: int) -> Array:
    scores = np.zeros(by_column.shape[1], np.float32)
    add_trees(by_column, splits, values, start, np.empty(len(scores), np.uint32), scores)
    return scores


class Batches:
    """Some columns of the examples, which are dealt at random into two batches or more."""

    def __init__(self, rows: Rows, columns: list[int]) -> None:
        count = max(2, -(-len(rows) // BATCH))
        size = 16 * -(-len(rows) // (16 * count))
        # Each batch is filled up with repeats, which weigh nothing.
        dealt = np.arange(count * size).reshape(size, count).T
        self._is_real = dealt < len(rows)
        self._places = np.random.default_rng(0).permutation(len(rows))[dealt % len(rows)]
        self.columns = np.array(columns, np.int32)
        self.cells = np.empty((count, len(columns), size), np.float32)
        rows = np.require(rows, np.float32, ["C", "W"])
        for_each(
            lambda at: transposed(rows, self._places[at].copy(), self.columns, self.cells[at]),
            range(count),
        )

    def dealt(self, values: Array) -> Array:
        return np.where(self._is_real, values[self._places], 0).astype(np.float32, order="C")


class Booster:
    """Grows the trees of one score, which starts from `scores`."""

    def __init__(
        self,
        batches: Batches,
        targets: Array,
        weights: Array,
        scores: Array,
        rules: Rules,
        seed: int,
    ) -> None:
        self._columns, self._rules = batches.columns, rules
        self._batches = _Batch(batches.cells, *map(batches.dealt, (targets, weights, scores)))
        self._stream, self.rounds = np.array([seed % 2**64], np.uint64), 0
        kinds = np.int32, np.float32, np.float32
        self._forest = _Forest(
            Splits(*(np.zeros((MOST_ROUNDS, DEPTH), each) for each in kinds)),
            np.zeros((MOST_ROUNDS, LEAVES), np.float32),
            np.zeros((MOST_ROUNDS, LEAVES), np.int32),
            np.zeros(len(self._columns)),
        )

    @property
    def gains(self) -> Array:
        """The splits on each column have lowered the loss by this much."""
        return self._forest.gains

    def grow(self, rounds: int) -> None:
        """Grow trees until there are so many."""
        stop = min(MOST_ROUNDS, max(rounds, self.rounds))
        _grow(self._batches, self._rules, self._forest, self.rounds, stop, self._stream)
        self.rounds = stop

    def scores(self, by_column: Array, start: int) -> Array:
        """Return what the trees from `start` on add to the scores of some other examples."""
        return _scores(by_column, self._forest.splits, self._forest.values[: self.rounds], start)

    def trees(self, count: int) -> SymmetricTrees:
        """Return a copy of the first trees, which reads the examples' own columns."""
        splits, values, counts, _ = self._forest
        columns, signs, limits = (each[:count].copy() for each in splits)
        splits = Splits(self._columns[columns], signs, limits)
        return SymmetricTrees(splits, values[:count].copy(), counts[:count].copy())
