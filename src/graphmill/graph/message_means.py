"""Averages the values, or the senders' features, of messages (rows of source, target, weight, values)."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from graphmill.graph.features import Features, empty_rows
from graphmill.graph.row_file import RowFile
from graphmill.runtime.arrays import Array, Rows
from graphmill.runtime.kernels.jit import no_alloc_kernel
from graphmill.runtime.memory import MIB

SOURCE_BYTES = 64 * MIB
"""The neighbors' rows are read in blocks of this size whatever the budget, so that sums repeat."""


@no_alloc_kernel
def _add_values(ends: Array, values: Rows, first: int, sums: Rows) -> None:
    for i in range(len(ends)):
        if 0 <= ends[i, 1] - first < len(sums):
            total = sums[ends[i, 1] - first]
            for j in range(len(total) - 1):
                total[j] += values[i, 3 + j]
            total[-1] += 1


@no_alloc_kernel
def _add_neighbors(
    ends: Array, values: Rows, first: int, sums: Rows, start: int, rows: Rows
) -> None:
    for i in range(len(ends)):
        if 0 <= ends[i, 1] - first < len(sums) and 0 <= ends[i, 0] - start < len(rows):
            total, row = sums[ends[i, 1] - first], rows[ends[i, 0] - start]
            for j in range(len(row)):
                total[j] += values[i, 2] * row[j]
            total[-1] += abs(values[i, 2])


def _sums(nodes: int, width: int, memory: int) -> Iterator[tuple[int, Rows]]:
    step = max(1, memory // (4 * (width + 1)))
    block = np.empty((min(step, nodes), width + 1), np.float32)
    for first in range(0, nodes, step):
        block[:] = 0
        yield first, block[: nodes - first]


def _means(sums: Rows) -> Rows:
    sums[:, :-1] /= sums[:, -1:].clip(1e-30)
    return sums[:, :-1]


def _scan(paths: list[Path]) -> Iterator[Rows]:
    return (values for path in paths for _, values in RowFile(path).scan())


def message_totals(paths: list[Path], nodes: int) -> Rows:
    """Return the number of each node's messages, beside the sum of their weights' sizes."""
    totals = np.zeros((2, nodes), np.float32)
    for values in _scan(paths):
        targets = values.view(np.int32)[:, 1]
        np.add.at(totals[0], targets, np.float32(1))
        np.add.at(totals[1], targets, np.abs(values[:, 2]))
    return totals.T


def means_of_values(paths: list[Path], nodes: int, memory: int) -> Iterator[Rows]:
    """Yield the mean of each node's messages' values, in blocks that are valid until the next."""
    for first, sums in _sums(nodes, RowFile(paths[0]).shape[1] - 3, memory):
        for values in _scan(paths):
            _add_values(values.view(np.int32), values, first, sums)
        yield _means(sums)


def weighted_means(paths: list[Path], features: Features, memory: int) -> Iterator[Rows]:
    """Yield, in a reused block, the neighbors' weighted mean features. A negative weight counts against."""
    nodes, step = len(features), max(1, SOURCE_BYTES // (4 * features.width))
    rows = empty_rows(min(step, nodes), features.width)
    for first, sums in _sums(nodes, features.width, memory):
        for start in range(0, nodes, step):
            some = np.arange(start, min(nodes, start + step))
            features.take(some, rows)
            for values in _scan(paths):
                _add_neighbors(values.view(np.int32), values, first, sums, start, rows[: len(some)])
        yield _means(sums)
