"""Measures how well some features explain many columns at once, by cross-validated ridge regression."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module

import numpy as np
from threadpoolctl import threadpool_limits

from graphmill.runtime.arrays import Array

FOLDS = 4
PENALTIES = 0.004, 0.2
"""Each column gets the best of these, as a share of the number of rows."""
KNOTS, MOST_COLUMNS = (0.6, 0.0, -0.6, 0.85, -0.85), 128
BENDS = 32
"""This many random ramps over pairs of features stand in for their interactions."""


def ranks_of(values: Array) -> Array:
    """Return each value's mean rank, from -1 to 1. NaN ranks last."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ((2 * np.cumsum(counts) - counts) / max(1, len(values)) - 1)[places]


def _design(features: Array) -> Array:
    """Return the features' ranks, with as many ramps of them as there is room for."""
    ranks = np.column_stack([ranks_of(each) for each in features.T]).astype(np.float32)
    ranks = ranks[:, (np.ptp(ranks, axis=0) > 0) | (np.arange(ranks.shape[1]) == 0)]
    knots = KNOTS[: max(1, MOST_COLUMNS // ranks.shape[1] - 1)]
    random, count = np.random.default_rng(0), BENDS if ranks.shape[1] > 1 else 0
    pairs = random.integers(ranks.shape[1], size=(2, count))
    weights, offsets = random.standard_normal((2, count)), random.uniform(-0.7, 0.7, count)
    bends = ranks[:, pairs[0]] * weights[0] + ranks[:, pairs[1]] * weights[1] + offsets
    ramps = np.maximum(np.hstack([*(ranks - knot for knot in knots), bends], dtype=np.float32), 0)
    design = np.hstack([ranks, ramps])
    design -= design.mean(axis=0)
    return design / design.std(axis=0).clip(0.1)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Errors:
    """The squared error of each column, summed in each group, as (groups, columns)."""

    sums: Array

    @property
    def total(self) -> Array:
        return self.sums.sum(axis=0).clip(1e-9)  # type: ignore[no-any-return]

    def share_of(self, other: "Errors") -> tuple[Array, Array]:
        """Return the share of the other's error that is left here, and that share's standard error."""
        share = self.total / other.total
        noise = np.sqrt(np.square(self.sums - share * other.sums).sum(axis=0)) / other.total
        return np.where(other.total > 1e-6, share, 1), noise.clip(1e-3)


@contextmanager
def fitting_side_by_side() -> Iterator[None]:
    """Give each fit one thread of the linear algebra libraries. It is too small for more."""
    import_module("scipy.linalg")
    with threadpool_limits(1, "blas"):
        yield


def errors_of(features: Array | None, targets: Array, groups: Array) -> Errors:
    """Predict each row's targets from a fit to other groups. Without features, predict the mean."""
    from scipy.linalg.lapack import sposv

    groups = np.unique(groups, return_inverse=True)[1]
    targets = (targets - targets.mean(axis=0)).astype(np.float32)
    best = np.square(targets)
    if features is not None:
        design = _design(features)
        folds = [np.flatnonzero(groups % FOLDS == fold) for fold in range(FOLDS)]
        parts = [(design[held], targets[held]) for held in folds]
        products = [(rows.T @ rows, rows.T @ wanted) for rows, wanted in parts]
        gram, moments = map(sum, zip(*products, strict=True))
        errors = np.empty((len(PENALTIES), *targets.shape))
        for held, (rows, wanted), (own_gram, own_moments) in zip(
            folds, parts, products, strict=True
        ):
            for at, penalty in enumerate(PENALTIES):
                ridge = gram - own_gram
                ridge.flat[:: len(ridge) + 1] += penalty * len(design)
                weights = sposv(ridge.T, moments - own_moments, overwrite_a=True)[1]
                errors[at, held] = np.square(wanted - rows @ weights)
        for each in errors:
            best = np.where(each.sum(axis=0) < best.sum(axis=0), each, best)
    order = np.argsort(groups, kind="stable")
    return Errors(np.add.reduceat(best[order], np.unique(groups[order], return_index=True)[1]))
