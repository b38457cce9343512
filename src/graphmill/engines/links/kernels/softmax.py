"""Trains items' vectors against queries, by a softmax over cosines with a group's shared negatives.

Groups write gradients to rows of their own, and each thread then applies those of the items that it owns,
so any number of threads gives the same bits.
"""

from typing import NamedTuple

import numpy as np

from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.kernels.jit import (
    address_of,
    fast_sum_kernel,
    inline,
    kernel,
    mix,
    no_alloc_kernel,
    prefetch,
    prefetch_row,
)
from graphmill.runtime.kernels.simd import STRIP, exp, load, splat, store
from graphmill.runtime.kernels.strips import STRIP_BYTES, aligned_zeros, multiply, to_strips

GROUP, TARGETS, CONTEXT = 128, 4, 32
"""A group has this many examples, and an example at most these many targets and items of context."""
OWNER, FIRST, COUNT, LOW, HIGH = range(5)
"""An example's targets are items[FIRST:FIRST + COUNT]. Its context is the rest of items[LOW:HIGH]."""


class GroupBuffers(NamedTuple):
    """Holds what each group writes. An update (item, row) takes `gradients[row]` from the item's vector."""

    gradients: Rows
    squares: Rows
    updates: NodeIds
    counts: NodeIds
    losses: Array


def make_buffers(groups: int, negatives: int, width: int, own_rows: int = 1) -> GroupBuffers:
    """Each example has `own_rows` of gradients for its context."""
    rows, updates = (
        GROUP * (own_rows + TARGETS) + negatives,
        GROUP * (1 + TARGETS + CONTEXT) + negatives,
    )
    return GroupBuffers(
        np.zeros((groups, rows, width), np.float32),
        np.zeros((groups, rows), np.float32),
        np.zeros((groups, updates, 2), np.int32),
        np.zeros(groups, np.int32),
        np.zeros((groups, 2)),
    )


def group_of(examples: NodeIds, key: int, group: int) -> tuple[NodeIds, np.uint64]:
    """Return one group of a step's examples, and the key that its negatives are drawn with."""
    return examples[GROUP * group : GROUP * (group + 1)], np.uint64(mix(np.uint64(key + group)))


@fast_sum_kernel
def dot(left: Rows, right: Rows, width: int) -> np.float32:
    total = np.float32(0)
    for j in range(np.uintp(width)):
        total += left[j] * right[j]
    return total


@inline
def _inverse_length(row: Rows, width: int) -> np.float32:
    return np.float32(1) / np.sqrt(dot(row, row, width) + np.float32(1e-12))  # type: ignore[no-any-return]


@inline
def _normalize_backward(gradient: Rows, unit: Rows, inverse: np.float32, out: Rows) -> np.float32:
    """Take a gradient back through the scaling of a vector to length 1. Returns its squared length."""
    along = dot(gradient, unit, len(out))
    for j in range(np.uintp(len(out))):
        out[j] = (gradient[j] - along * unit[j]) * inverse
    return dot(out, out, len(out))


@inline
def draw_item(cumulative: Array, bits: np.uint64) -> int:
    """Draw an item with the chances whose running sum is `cumulative`, by a search without branches."""
    point, at, size = (bits >> np.uint64(11)) / 2.0**53 * cumulative[-1], 0, len(cumulative) - 1
    while size > 1:
        half = size >> 1
        at += half * (cumulative[at + half] <= point)
        size -= half
    return at


class Softmax(NamedTuple):
    """Holds one group's negatives, and one strip of its queries, each with their gradients."""

    negatives: Rows
    d_negatives: Rows
    queries: Rows
    d_queries: Rows
    inverses: Rows
    """The inverse lengths of the negatives, and then of the queries."""
    strips: Rows
    target: Rows
    """One target's unit vector, and its gradient."""
    gradients: Rows
    squares: Rows
    updates: NodeIds
    used: Array
    """So many updates, and so many rows of gradients, are written."""
    losses: Array


@kernel
def begin_group(
    vectors: Rows, cumulative: Array, drawn: int, key: np.uint64, work: GroupBuffers, group: int
) -> Softmax:
    """Draw the negatives, which take the first updates and the first rows of gradients.

    cumulative: (items + 1,) the running sum of each item's chance of being a negative
    """
    width, updates = vectors.shape[1], work.updates[group]
    negatives, inverses = aligned_zeros(drawn, width), np.empty(drawn + STRIP, np.float32)
    for n in range(drawn):
        updates[n, 0], updates[n, 1] = draw_item(cumulative, mix(key + np.uint64(n))), n
        prefetch_row(vectors, updates[n, 0])
    for n in range(drawn):
        inverses[n] = inverse = _inverse_length(vectors[updates[n, 0]], width)
        for j in range(np.uintp(width)):
            negatives[n, j] = vectors[updates[n, 0], j] * inverse
    work.losses[group] = 0
    return Softmax(
        negatives,
        aligned_zeros(drawn, width),
        aligned_zeros(STRIP, width),
        aligned_zeros(STRIP, width),
        inverses,
        aligned_zeros(1, STRIP * (width + drawn + 1)),
        aligned_zeros(2, width),
        work.gradients[group],
        work.squares[group],
        updates,
        np.full(2, drawn),
        work.losses[group],
    )


@no_alloc_kernel
def learn_strip(
    vectors: Rows, items: NodeIds, some: NodeIds, temperature: float, soft: Softmax
) -> None:
    """Learn from the `queries` of up to STRIP examples. Add their targets' updates, and fill `d_queries`."""
    (
        negatives,
        d_negatives,
        users,
        d_users,
        inverses,
        strips,
        target,
        gradients,
        squares,
        updates,
    ) = soft[:10]
    width, drawn, sharpness = vectors.shape[1], len(negatives), np.float32(1 / temperature)
    step, (count, row), columns = negatives.strides[0], soft.used, address_of(strips, 0)
    chances = columns + STRIP_BYTES * width
    sums = strips[0, STRIP * (width + drawn) : STRIP * (width + drawn + 1)]
    for i in range(len(some)):
        inverses[drawn + i] = inverse = _inverse_length(users[i], width)
        for j in range(np.uintp(width)):
            users[i, j] *= inverse
    to_strips(address_of(users, 0), step, len(some), width, columns)
    left = address_of(negatives, 0)
    multiply(left, step, 4, drawn, columns, STRIP_BYTES, width, chances, STRIP_BYTES, False)
    total = splat(0)
    for at in range(chances, chances + STRIP_BYTES * drawn, STRIP_BYTES):
        chance = exp(load(at) * sharpness - sharpness)
        store(at, chance)
        total += chance
    store(address_of(sums, 0), total)
    d_users.fill(0)
    sums[len(some) :].fill(0)
    for i in range(len(some)):
        others, share = sums[i] + np.float32(1e-30), np.float32(0)
        for at in range(some[i, FIRST], some[i, FIRST] + some[i, COUNT]):
            vector = vectors[np.uintp(items[at])]
            inverse = _inverse_length(vector, width)
            logit = (dot(vector, users[i], width) * inverse - np.float32(1)) * sharpness
            whole = np.exp(logit) + others
            soft.losses[0] += np.log(whole) - logit
            soft.losses[1] += 1
            share += sharpness / whole
            d_cosine = -sharpness * others / whole
            for j in range(np.uintp(width)):
                target[0, j], target[1, j] = vector[j] * inverse, d_cosine * users[i, j]
                d_users[i, j] += d_cosine * inverse * vector[j]
            squares[row] = _normalize_backward(target[1], target[0], inverse, gradients[row])
            updates[count, 0], updates[count, 1] = items[at], row
            count, row = count + 1, row + 1
        sums[i] = share
    total = load(address_of(sums, 0))
    for at in range(chances, chances + STRIP_BYTES * drawn, STRIP_BYTES):
        store(at, load(at) * total)
    for j in range(0, 4 * width, STRIP_BYTES):
        right, out = address_of(negatives, 0) + j, address_of(d_users, 0) + j
        multiply(chances, 4, STRIP_BYTES, STRIP, right, step, drawn, out, step, True)
        right, out = address_of(users, 0) + j, address_of(d_negatives, 0) + j
        multiply(chances, STRIP_BYTES, 4, drawn, right, step, STRIP, out, step, True)
    for i in range(len(some)):
        _normalize_backward(d_users[i], users[i], inverses[drawn + i], d_users[i, :width])
    soft.used[0], soft.used[1] = count, row


@no_alloc_kernel
def end_group(soft: Softmax, work: GroupBuffers, group: int) -> None:
    for n in range(len(soft.negatives)):
        found = soft.d_negatives[n], soft.negatives[n], soft.inverses[n]
        soft.squares[n] = _normalize_backward(found[0], found[1], found[2], soft.gradients[n])
    work.counts[group] = soft.used[0]


@kernel
def apply_updates(
    vectors: Rows,
    state: Rows,
    work: GroupBuffers,
    groups: int,
    rate: float,
    owner: int,
    owners: int,
) -> None:
    """Update `vectors` and `state` in place by Adagrad, for one of `owners` shares of the items."""
    owned = np.empty((work.updates.shape[1] + 1, 2), np.int32)
    for group in range(groups):
        gradients, squares, count = work.gradients[group], work.squares[group], 0
        for item, row in work.updates[group, : work.counts[group]]:
            owned[count, 0], owned[count, 1] = item, row
            count += np.uint32(item >> 4) % np.uint32(owners) == owner
        for i in range(count):
            later = owned[min(i + 8, count - 1)]
            prefetch_row(vectors, later[0])
            prefetch(address_of(state, later[0]))
            prefetch_row(gradients, later[1])
            item, row = np.uintp(owned[i, 0]), np.uintp(owned[i, 1])
            state[item] += squares[row]
            factor = np.float32(rate) / np.sqrt(state[item])
            for j in range(np.uintp(vectors.shape[1])):
                vectors[item, j] -= factor * gradients[row, j]
