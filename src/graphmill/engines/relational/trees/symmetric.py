"""Evaluates and explains symmetric trees, which ask all rows the same question at each depth.

A row's leaf is then the answers read as a binary number, which takes no branch to find.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import comb
from typing import NamedTuple

import numpy as np

from graphmill.runtime.arrays import Array, Rows
from graphmill.runtime.kernels.jit import inline, kernel
from graphmill.runtime.threads import over_ranges

DEPTH = 5
LEAVES, BLOCK = 1 << DEPTH, 256
_RECORD = np.dtype(
    [
        ("columns", "<i4", DEPTH),
        ("signs", "<f4", DEPTH),
        ("limits", "<f4", DEPTH),
        ("values", "<f4", LEAVES),
        ("counts", "<i4", LEAVES),
    ]
)


class Splits(NamedTuple):
    """Each asks whether sign * cell > limit. An empty cell says no, so the sign decides where those go."""

    columns: Array
    signs: Array
    limits: Array


@inline
def add_answers(cells: Array, sign: np.float32, limit: np.float32, codes: Array) -> None:
    """Append each cell's answer to its code, as the lowest bit."""
    for i in range(len(codes)):
        codes[i] = 2 * codes[i] + (sign * cells[i] > limit)


@inline
def find_leaves(by_column: Array, splits: Splits, tree: int, leaves: Array) -> None:
    leaves[:] = 0
    for depth in range(DEPTH):
        cells = by_column[splits.columns[tree, depth]]
        add_answers(cells, splits.signs[tree, depth], splits.limits[tree, depth], leaves)


@inline
def add_trees(
    by_column: Array, splits: Splits, values: Array, start: int, leaves: Array, scores: Array
) -> None:
    """Add to the scores the values of the trees from `start` on. `leaves` is scratch space."""
    for tree in range(start, len(values)):
        find_leaves(by_column, splits, tree, leaves)
        own = values[tree]
        for i in range(len(leaves)):
            scores[i] += own[leaves[i]]


@kernel
def transposed(rows: Rows, places: Array, columns: Array, out: Array) -> None:
    """Write some columns of some rows into `out`, which has a row for each column."""
    for first in range(0, len(places), 16):
        for at in range(len(columns)):
            for i in range(first, min(first + 16, len(places))):
                out[at, i] = rows[places[i], columns[at]]


@kernel
def _score(
    start: int, stop: int, rows: Rows, used: Array, splits: Splits, values: Array, out: Array
) -> None:
    size = min(BLOCK, stop - start)
    by_column, leaves = np.empty((len(used), size), np.float32), np.empty(size, np.uint32)
    for first in range(start, stop, BLOCK):
        last = min(first + BLOCK, stop)
        transposed(rows, np.arange(first, last), used, by_column)
        add_trees(by_column, splits, values, 0, leaves[: last - first], out[first:last])


@kernel
def _explain(
    start: int, stop: int, rows: Rows, splits: Splits, parts: Array, weights: Array, out: Rows
) -> None:
    for i in range(start, stop):
        for tree, columns in enumerate(splits.columns):
            leaf = 0
            for depth in range(DEPTH):
                signed = splits.signs[tree, depth] * rows[i, columns[depth]]
                leaf = 2 * leaf + (signed > splits.limits[tree, depth])
            for depth in range(DEPTH):
                out[i, columns[depth]] += weights[i] * parts[tree, leaf, depth]


@dataclass(frozen=True)
class SymmetricTrees:
    """These give one score together. Each array has a row for each tree."""

    splits: Splits
    values: Array
    counts: Array
    """So many examples of a batch reached each leaf."""

    def as_records(self) -> Array:
        return np.rec.fromarrays([*self.splits, self.values, self.counts], _RECORD)

    @staticmethod
    def of(records: Array) -> "SymmetricTrees":
        *splits, values, counts = (records[name].copy() for name in _RECORD.names or ())
        return SymmetricTrees(Splits(*splits), values, counts)

    @cached_property
    def _compact(self) -> tuple[Array, Splits]:
        """The columns that are read, and the splits with their places among those."""
        used, places = np.unique(self.splits.columns, return_inverse=True)
        return used, self.splits._replace(columns=places.reshape(-1, DEPTH).astype(np.int32))

    def _checked(self, rows: Rows) -> Rows:
        if not 0 <= self._compact[0][0] <= self._compact[0][-1] < rows.shape[1]:
            raise IndexError(f"the trees read more than {rows.shape[1]} columns")
        return np.require(rows, np.float32, ["C", "W"])

    def __call__(self, rows: Rows) -> Array:
        out, trees = np.zeros(len(rows), np.float32), (*self._compact, self.values)
        over_ranges(_score, len(rows), 2 * len(self.values), self._checked(rows), *trees, out)
        return out

    @cached_property
    def _parts(self) -> Array:
        """For each tree, leaf and depth, the Shapley value of that answer in the leaf's value."""
        shape = (-1, *[2] * DEPTH)
        values, weights = self.values.reshape(shape), self.counts.reshape(shape) + 1e-6
        parts = np.zeros((*values.shape, DEPTH))
        for known in product((False, True), repeat=DEPTH):
            axes, count = tuple(1 + at for at in range(DEPTH) if not known[at]), sum(known)
            expected = (values * weights).sum(axes, keepdims=True) / weights.sum(
                axes, keepdims=True
            )
            shares = [(1 if x else -1) / (DEPTH * comb(DEPTH - 1, count - x)) for x in known]
            parts += expected[..., None] * shares
        return parts.reshape(-1, LEAVES, DEPTH).astype(np.float32)

    def add_contributions(self, rows: Rows, weights: Array, out: Rows) -> None:
        """Add each cell's part in its row's score, times the row's weight."""
        given = self._checked(rows), self.splits, self._parts, weights.astype(np.float32), out
        over_ranges(_explain, len(rows), 4 * DEPTH * len(self.values), *given)
