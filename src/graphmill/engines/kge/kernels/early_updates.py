"""Updates a row with Adagrad as soon as its group is done, if nothing else in the batch reads it.

In a large graph that is nearly every row. It is then still in the processor's cache, and its gradient
never leaves. The result is the same as if it had waited for the end of the batch.
"""

from typing import NamedTuple

import numpy as np

from graphmill.engines.kge.kernels.batch import Weights, sizes_of
from graphmill.engines.kge.kernels.clifford import add_multiple, dot, set_multiple
from graphmill.engines.kge.kernels.row_updates import adagrad_step
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.kernels.jit import (
    address_of,
    inline,
    no_alloc_kernel,
    prefetch,
    prefetch_bytes,
)

FILTER_SLOTS = 32
"""Each row of a batch has this many slots. About one row in so many is mistaken for a repeat."""


class EarlyUpdates(NamedTuple):
    marks: Array
    """Whether each of `Gradients.entity_ids` occurs only once. It is empty if no row is updated early."""
    state: Rows
    rate: float


def make_repeat_filter(rows: int) -> Array:
    """Allocate the filter that finds repeated rows. A slot has two bits: seen, and seen again."""
    return np.zeros(1 << (rows * FILTER_SLOTS // 16).bit_length(), np.uint32)


@no_alloc_kernel
def mark_unrepeated(ids: NodeIds, bits: Array, marks: Array) -> None:
    """Set marks[i] if ids[i] occurs only once. `bits` is the repeat filter, which is overwritten."""
    last, four = np.uint32(len(bits) - 1), np.uint32(4)
    for i in range(len(bits)):
        bits[i] = 0
    for i in range(len(ids)):
        word, seen = np.uint32(ids[i]) >> four & last, np.uint32(1 << 2 * (ids[i] & 15))
        bits[word] |= seen | (bits[word] & seen) << np.uint32(1)
    for i in range(len(ids)):
        word, again = np.uint32(ids[i]) >> four & last, np.uint32(2 << 2 * (ids[i] & 15))
        marks[i] = (ids[i] >= 0) & (bits[word] & again == 0)


@inline
def prefetch_starts(ids: NodeIds, entities: Rows, state: Rows) -> None:
    """Prefetch the start of some rows. A TLB miss stalls the processor, but it serves several at once."""
    for entity in ids:
        prefetch(address_of(entities, entity))
        prefetch(address_of(state, entity))


@inline
def prefetch_rest(entity: int, entities: Rows, width: int) -> None:
    """Prefetch what `prefetch_starts` left of a row."""
    prefetch_bytes(address_of(entities, entity) + 64, 4 * width - 64)


@inline
def update_early(
    ids: NodeIds,
    marks: Array,
    gradients: Rows,
    weights: Weights,
    early: EarlyUpdates,
    waiting: Rows,
) -> None:
    """Update a group's marked rows, and take them out of `ids`. Copy the other gradients to `waiting`."""
    entities, state, width = weights.entities, early.state, sizes_of(weights)[2]
    for i in range(len(ids)):
        gradient = address_of(gradients, i)
        if marks[i]:
            step = adagrad_step(state, ids[i], dot(gradient, gradient, width), width, early.rate)
            add_multiple(address_of(entities, ids[i]), gradient, step, width)
            ids[i] = -1
        elif ids[i] >= 0:
            set_multiple(address_of(waiting, i), gradient, 1.0, width)
