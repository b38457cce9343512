"""Implements Adagrad and Adam so that they touch only the rows in a batch.

Each id belongs to one thread, which sums its gradients in the batch's order. So nothing is locked, and
the result is the same for any number of threads.
"""

import numpy as np

from graphmill.engines.kge.kernels.batch import Weights, sizes_of
from graphmill.engines.kge.kernels.clifford import add_multiple, dot
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.kernels.jit import (
    address_of,
    inline,
    kernel,
    no_alloc_kernel,
    prefetch,
    prefetch_bytes,
    prefetch_row,
)
from graphmill.runtime.kernels.simd import LANES, load_some, sqrt, store_some

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-10
AHEAD = 6


@no_alloc_kernel
def _sum_repeats(
    places: NodeIds, ids: NodeIds, gradients: Rows, seen: NodeIds, weights: Weights
) -> int:
    width, distinct = sizes_of(weights)[2], 0
    for place in places:
        slot = np.uintp(np.uint64(ids[place]) * np.uint64(0xBF58476D1CE4E5B9) >> np.uint64(33))
        slot &= np.uintp(len(seen) - 1)
        while seen[slot] >= 0 and ids[seen[slot]] != ids[place]:
            slot = (slot + np.uintp(1)) & np.uintp(len(seen) - 1)
        if seen[slot] < 0:
            seen[slot], places[distinct], distinct = place, place, distinct + 1
        else:
            first = address_of(gradients, seen[slot])
            add_multiple(first, address_of(gradients, place), 1.0, width)
    return distinct


@kernel
def sum_repeats(
    owner: int, owners: int, ids: NodeIds, gradients: Rows, weights: Weights
) -> NodeIds:
    """For each of an owner's ids, add its later `gradients` into its first. Return those first places."""
    places, count = np.empty(len(ids), np.int32), 0
    for i in range(len(ids)):
        scrambled = np.uint64(np.uint32(np.uint32(ids[i]) * np.uint32(0x9E3779B1)))
        places[count] = i
        count += (ids[i] >= 0) & (np.int64(scrambled * np.uint64(owners) >> np.uint64(32)) == owner)
    size = 16
    while size < 6 * count:
        size *= 2
    seen = np.full(size, -1, np.int32)  # a hash table of each id's first place
    return places[: _sum_repeats(places[:count], ids, gradients, seen, weights)]


@no_alloc_kernel
def square_rows(places: NodeIds, gradients: Rows, width: int, squares: Array) -> None:
    for place in places:
        squares[place] = dot(address_of(gradients, place), address_of(gradients, place), width)


@inline
def adagrad_step(state: Rows, row: int, square: float, width: int, rate: float) -> float:
    """Add a gradient's squared norm to `state`, and return the multiple of it to add to the row."""
    state[row, 0] += np.float32(1 / width) * square
    return np.float32(-rate) / (np.sqrt(state[row, 0]) + np.float32(EPSILON))  # type: ignore[no-any-return]


@no_alloc_kernel
def adagrad(
    places: NodeIds,
    ids: NodeIds,
    gradients: Rows,
    table: Rows,
    state: Rows,
    squares: Array,
    whole_width: int,
    rate: float,
    weights: Weights,
) -> None:
    """Update rows of `table` and `state` by Adagrad. state: (rows, 1), the sum of gradients' mean squares

    squares: the gradients' squared norms over all workers, or empty if this is the only one
    """
    width = sizes_of(weights)[2]
    for i in range(len(places)):
        later = places[min(i + AHEAD, len(places) - 1)]
        prefetch_bytes(address_of(table, ids[later]), 4 * width)
        prefetch_bytes(address_of(gradients, later), 4 * width)
        prefetch(address_of(state, ids[later]))
        row, gradient = ids[places[i]], address_of(gradients, places[i])
        square = squares[places[i]] if len(squares) else dot(gradient, gradient, width)
        step = adagrad_step(state, row, square, whole_width, rate)
        add_multiple(address_of(table, row), gradient, step, width)


@no_alloc_kernel
def adam(
    places: NodeIds,
    ids: NodeIds,
    gradients: Rows,
    table: Rows,
    state: Rows,
    steps: int,
    rate: float,
) -> None:
    """Update rows of `table` and `state` as `SparseAdam` does. state: (rows, 2 * width), the two moments"""
    width, step = table.shape[1], rate * np.sqrt(1 - BETA2**steps) / (1 - BETA1**steps)
    for i in range(len(places)):
        later = ids[places[min(i + AHEAD, len(places) - 1)]]
        prefetch_row(table, later)
        prefetch_row(state, later)
        row = ids[places[i]]
        for j in range(0, width, LANES):
            some, to, at = width - j, address_of(table, row) + 4 * j, address_of(state, row) + 4 * j
            gradient = load_some(address_of(gradients, places[i]) + 4 * j, some)
            mean = load_some(at, some) * BETA1 + gradient * (1 - BETA1)
            square = load_some(at + 4 * width, some) * BETA2 + gradient * gradient * (1 - BETA2)
            store_some(at, some, mean)
            store_some(at + 4 * width, some, square)
            store_some(to, some, load_some(to, some) - mean * step / (sqrt(square) + EPSILON))
