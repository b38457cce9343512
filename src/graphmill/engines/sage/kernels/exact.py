"""Kernels for a large layer's products in float32, which read the cached rows in place.

torch's own need a copy of the rows first, and on AMD's processors leave AVX-512 unused.
"""

from itertools import pairwise

import numpy as np

from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.kernels.jit import (
    address_of,
    for_kernel,
    kernel,
    no_alloc_kernel,
    prefetch_row,
)
from graphmill.runtime.kernels.moves import move
from graphmill.runtime.kernels.simd import STRIP
from graphmill.runtime.kernels.strips import STRIP_BYTES, aligned_zeros, multiply, to_strips
from graphmill.runtime.threads import map_on_threads, over_ranges
from graphmill.sampling.batch import Inputs

TILE, DEPTH = 96, 128
RUNS = 8
"""The gradient is summed in this many runs of rows, whatever the threads, so that training repeats."""


@no_alloc_kernel
def _fetch(table: Array, rows: NodeIds, start: int, stop: int, tile: Rows) -> None:
    for i in range(start, stop):
        prefetch_row(table, rows[min(i + 2, len(rows) - 1)])
        move(table, address_of(table, rows[i]), tile, address_of(tile, i - start), table.shape[1])


@kernel
def forward_rows(
    start: int, stop: int, table: Array, rows: NodeIds, weight: Rows, out: Rows
) -> None:
    """out[start:stop] = table[rows[start:stop]] @ weight.T"""
    (units, width), strips = weight.shape, -(-len(weight) // STRIP)
    packed = aligned_zeros(strips, (width + 8) * STRIP)
    for strip in range(strips):
        some, step = units - strip * STRIP, weight.strides[0]
        to_strips(address_of(weight, strip * STRIP), step, some, width, address_of(packed, strip))
    tile, sums = aligned_zeros(TILE, width), aligned_zeros(TILE, strips * STRIP)
    for first in range(start, stop, TILE):
        count = min(TILE, stop - first)
        _fetch(table, rows, first, first + count, tile)
        for strip in range(strips):
            to = address_of(sums, 0) + STRIP_BYTES * strip
            for k in range(0, width, DEPTH):
                left = address_of(tile, 0) + 4 * k
                right = address_of(packed, strip) + STRIP_BYTES * k
                depth, step = min(DEPTH, width - k), sums.strides[0]
                multiply(
                    left, tile.strides[0], 4, count, right, STRIP_BYTES, depth, to, step, k > 0
                )
        for i in range(count):
            move(sums, address_of(sums, i), out, address_of(out, first + i), units)


@kernel
def backward_rows(start: int, stop: int, table: Array, rows: NodeIds, gradient: Rows) -> Rows:
    """Return gradient[start:stop].T @ table[rows[start:stop]], padded."""
    units, strips = gradient.shape[1], -(-table.shape[1] // STRIP)
    tile, d_out = aligned_zeros(TILE, strips * STRIP), aligned_zeros(TILE, units + 3)
    sums = aligned_zeros(units + 3, strips * STRIP)
    for first in range(start, stop, TILE):
        count = min(TILE, stop - first)
        _fetch(table, rows, first, first + count, tile)
        for i in range(count):
            move(gradient, address_of(gradient, first + i), d_out, address_of(d_out, i), units)
        for strip in range(strips):
            left, right = address_of(d_out, 0), address_of(tile, 0) + STRIP_BYTES * strip
            to, step = address_of(sums, 0) + STRIP_BYTES * strip, sums.strides[0]
            left_step, right_step = d_out.strides[0], tile.strides[0]
            multiply(left, 4, left_step, units, right, right_step, count, to, step, True)
    return sums


class ExactLayer:
    """The forward and backward products of some rows, as `MaskedLayer` has them in fixed point."""

    def __init__(self, inputs: Inputs) -> None:
        self._table, self._rows = for_kernel(inputs.table), inputs.rows

    def forward(self, weight: Rows, bias: None, out: Rows) -> None:
        over_ranges(
            forward_rows, len(self._rows), weight.size, self._table, self._rows, weight, out
        )

    def backward(self, gradient: Rows, weight_out: Rows, bias_out: Rows) -> None:
        """Write the weight's and the bias's gradients, given the product's."""

        def work(run: tuple[int, int]) -> tuple[Rows, Rows]:
            weight = backward_rows(*run, self._table, self._rows, gradient)
            return weight, gradient[slice(*run)].sum(0)

        ends = (np.arange(RUNS + 1) * len(self._rows) // RUNS).tolist()
        weight_out[:], bias_out[:] = 0, 0
        for weight, bias in map_on_threads(work, pairwise(ends)):
            weight_out += weight[: len(weight_out), : weight_out.shape[1]]
            bias_out += bias
