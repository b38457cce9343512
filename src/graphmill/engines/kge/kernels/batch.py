"""Defines what the loss kernels read and write for one batch.

A batch is cut into groups of triples. Each group writes gradients to rows of its own, so groups run on
any thread in any order. Relation r has row 2r, and its inverse has row 2r + 1.
"""

from typing import NamedTuple

import numpy as np

from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.kernels.jit import inline, mix
from graphmill.runtime.kernels.simd import LANES, splat_lanes, store_some

SCORES, GRADIENTS = 1, 2
"""A kernel has two phases. Several workers sum their scores between the two. A lone worker runs both."""

FixedShape = tuple[tuple[int, ...], tuple[int, ...]]
"""Tuples as long as a row's components and copies, or empty. numba compiles a kernel for each length,
and with the sizes known it unrolls the short loops over a row."""


class Weights(NamedTuple):
    """Holds one worker's columns of the tables. `first_copy` says where they start in a whole row."""

    entities: Rows
    relations: Rows
    algebra: Rows
    first_copy: int
    slots: Array
    """(resident partitions, 2): where each starts in `entities`, and its rows."""
    fixed: FixedShape = ((), ())


class LossSettings(NamedTuple):
    group_size: int
    negatives: int
    against_all: bool
    negative_offset: float
    """Added to a negative's score: the logarithm of how many entities it stands for."""
    n3: float
    dropout: float
    learn_gates: bool


class Gradients(NamedTuple):
    """Rows of gradients, each for the table row that its id names, or for none if that is -1."""

    entity_ids: NodeIds
    """(groups, rows): head and tail of each triple, then the negatives."""
    entities: Rows
    relation_ids: NodeIds
    relations: Rows
    gates: Rows
    """(groups, generators * LANES)"""
    losses: Array
    scores: Rows
    """(groups, numbers), if workers have to sum them."""


@inline
def sizes_of(weights: Weights) -> tuple[int, int, int]:
    """Return the number of components, the number of copies, and the width."""
    components = len(weights.fixed[0]) or weights.algebra.shape[1] + 1
    copies = len(weights.fixed[1]) or weights.entities.shape[1] // components
    return components, copies, components * copies


@inline
def draw_entity(slots: Array, key: np.uint64, number: int) -> int:
    """Draw one of the entities in memory, and return its row."""
    bits, half = mix(key + np.uint64(number)), np.uint64(32)
    slot = ((bits >> half) * np.uint64(len(slots))) >> half
    row = ((bits & np.uint64(0xFFFFFFFF)) * np.uint64(slots[slot, 1])) >> half
    return slots[slot, 0] + np.int64(row)  # type: ignore[no-any-return]


@inline
def clear(row: int, width: int) -> None:
    for j in range(0, width, LANES):
        store_some(row + 4 * j, width - j, splat_lanes(0))
