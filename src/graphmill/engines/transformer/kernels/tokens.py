"""Runs a whole block on GROUP tokens at a time, so that no intermediate value leaves the cache.

The backward pass computes each group again. `room` is scratch space in three equal parts: the values,
what each operation saves for the backward pass, and the gradients.
"""

from typing import NamedTuple

import numpy as np

from graphmill.engines.transformer.kernels.blocks import ADD, DROP, GELU, LINEAR, NORM
from graphmill.engines.transformer.kernels.token_operations import (
    activate,
    add,
    linear,
    linear_back,
    linear_sums,
    norm,
    norm_back,
    product,
    row_bytes,
)
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.kernels.jit import address_of, dropout_factor, inline, mix, no_alloc_kernel
from graphmill.runtime.kernels.simd import LANES, load_some, store_some

GROUP = 32


class Program(NamedTuple):
    operations: Array
    """(N, 4): kind, source, other, and the byte where its weights start."""
    amounts: Array
    places: Array
    """(N + 2, 2): the byte where each value starts, and its width."""
    outputs: Array
    weights: Array
    key: np.uint64


@inline
def mask_stream(key: np.uint64, site: int, node: int) -> np.uint32:
    """Return a dropout stream. A mask follows the node and column, not the group, worker or order."""
    return np.uint32(mix(key + np.uint64(site << 40) + np.uint64(node)))


@no_alloc_kernel
def _move(matrix: Rows, rows: Array, at: int, inward: bool) -> None:
    """Copy some rows of a matrix to the value at address `at` if `inward`, or else back."""
    width = matrix.shape[1]
    for i in range(len(rows)):
        ends = address_of(matrix, rows[i]), at + i * row_bytes(width)
        source, target = ends if inward else (ends[1], ends[0])
        for j in range(0, width, LANES):
            store_some(target + 4 * j, width - j, load_some(source + 4 * j, width - j))


@no_alloc_kernel
def _compute(
    program: Program, steps: int, rows: Array, ids: NodeIds, inputs: tuple[Rows, Rows], room: Array
) -> None:
    base, third, places, count = address_of(room, 0), 4 * len(room) // 3, program.places, len(rows)
    for i in range(2):
        _move(inputs[i], rows, base + places[i, 0], True)
    for i in range(steps):
        kind, source, other, weights = program.operations[i]
        at, to, width = base + places[source, 0], base + places[i + 2, 0], places[source, 1]
        weights, amount = address_of(program.weights, 0) + weights, program.amounts[i]
        if kind == LINEAR:
            linear(at, to, count, width, places[i + 2, 1], weights)
        elif kind == NORM:
            norm(at, to, to + third, count, width, weights)
        elif kind == ADD:
            add(at, base + places[other, 0], amount, to, count, width)
        elif kind == DROP:
            for row in range(count):
                stream = mask_stream(program.key, other, ids[rows[row]])
                first = np.uintp((to + third - base + row * row_bytes(width)) // 4)
                for j in range(width):
                    room[first + np.uintp(j)] = dropout_factor(stream, j, amount)
            product(at, to + third, to, count, width, False)
        else:
            activate(at, to, to + third, count, width, kind == GELU)


@no_alloc_kernel
def run_block(
    program: Program,
    rows: Array,
    ids: NodeIds,
    inputs: tuple[Rows, Rows],
    outputs: tuple[Rows, Rows],
    places: Array,
    room: Array,
) -> None:
    """outputs[places] = the block of inputs[rows]. An unused matrix has no columns."""
    for at in range(0, len(rows), GROUP):
        _compute(program, len(program.operations), rows[at : at + GROUP], ids, inputs, room)
        for i, value in enumerate(program.outputs):
            source = address_of(room, 0) + program.places[value, 0]
            _move(outputs[i], places[at : at + GROUP], source, False)


@no_alloc_kernel
def _backpropagate(program: Program, count: int, room: Array, sums: Array) -> None:
    base, third, places = address_of(room, 0), 4 * len(room) // 3, program.places
    for i in range(len(program.operations) - 1, -1, -1):
        kind, source, other, offset = program.operations[i]
        at, to, width = base + places[source, 0], base + places[i + 2, 0], places[source, 1]
        d_at, d_to = at + 2 * third, to + 2 * third
        weights, summed = address_of(program.weights, 0) + offset, address_of(sums, 0) + offset
        if kind == LINEAR:
            linear_sums(at, d_to, count, width, places[i + 2, 1], summed)
            linear_back(d_at, d_to, count, width, places[i + 2, 1], weights)
        elif kind == NORM:
            norm_back(d_at, d_to, to + third, count, width, weights, summed)
        elif kind == ADD:
            d_other = base + 2 * third + places[other, 0]
            add(d_at, d_to, 1.0, d_at, count, width)
            add(d_other, d_to, program.amounts[i], d_other, count, width)
        else:
            product(d_to, to + third, d_at, count, width, True)


@no_alloc_kernel
def run_block_back(
    program: Program,
    rows: Array,
    ids: NodeIds,
    inputs: tuple[Rows, Rows],
    d_outputs: tuple[Rows, Rows],
    places: Array,
    d_inputs: tuple[Rows, Rows],
    sums: Array,
    room: Array,
) -> None:
    """Fill d_inputs[rows] from d_outputs[places], which may alias, and add weights' gradients to `sums`."""
    gradients, steps = room[2 * len(room) // 3 :], len(program.operations)
    needed = steps - (steps > 0 and program.operations[steps - 1, 0] == LINEAR)
    for at in range(0, len(rows), GROUP):
        some, base = rows[at : at + GROUP], address_of(gradients, 0)
        _compute(program, needed, some, ids, inputs, room)
        for i in range(len(gradients)):
            gradients[i] = 0
        for i, value in enumerate(program.outputs):
            _move(d_outputs[i], places[at : at + GROUP], base + program.places[value, 0], True)
        _backpropagate(program, len(some), room, sums)
        for i in range(2):
            _move(d_inputs[i], some, base + program.places[i, 0], False)
