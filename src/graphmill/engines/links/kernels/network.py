"""Runs the ranker's network on features that have a column for each pair."""

from graphmill.runtime.arrays import Rows
from graphmill.runtime.kernels.jit import address_of, kernel
from graphmill.runtime.kernels.simd import STRIP, fma, load, load_one, splat, store, where_less
from graphmill.runtime.kernels.strips import STRIP_BYTES, aligned_zeros, multiply


@kernel
def run_network(features: Rows, count: int, first: Rows, second: Rows, out: Rows) -> None:
    """out = first[0] @ features + second[1:] @ relu(first[1:] @ features), for `count` columns.

    `features` and `out` have room for whole strips, and `first` has a multiple of four rows.
    """
    space = aligned_zeros(1, STRIP * len(first))
    hidden = address_of(space, 0)
    weights, zero = address_of(first, 0), splat(0)
    for at in range(0, count, STRIP):
        columns, step = address_of(features, 0) + 4 * at, features.strides[0]
        units, depth = first.shape
        multiply(weights, 4 * depth, 4, units, columns, step, depth, hidden, STRIP_BYTES, False)
        total = load(hidden)
        for unit in range(1, len(first)):
            value = load(hidden + STRIP_BYTES * unit)
            relu = where_less(value, zero, zero, value)
            total = fma(relu, load_one(address_of(second, unit)), total)
        store(address_of(out, at), total)
    space[0, 0] = 0  # which keeps it from being freed while its address is in use
