"""Computes one step of training the items' vectors on the CPU.

An example is a few of a user's items, which the sum of the user's other items must pick out from a
group's shared negatives, by a softmax over cosines. Groups write gradients to rows of their own, and
each thread then applies those of the items that it owns, so any number of threads gives the same bits.
"""

from typing import NamedTuple

import numpy as np

from graphmill.runtime.arrays import Array, NodeIds, Offsets, Rows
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


def make_buffers(groups: int, negatives: int, width: int) -> GroupBuffers:
    rows, updates = GROUP * (1 + TARGETS) + negatives, GROUP * (1 + TARGETS + CONTEXT) + negatives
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


@no_alloc_kernel
def fill_randomly(start: int, stop: int, hashes: Array, key: np.uint64, out: Rows) -> None:
    """Give each row a length of about 1, in a direction that depends only on its hash and the key."""
    scale = np.float32(np.sqrt(12 / out.shape[1]))
    for i in range(start, stop):
        stream = mix(hashes[i] ^ key)
        for j in range(out.shape[1]):
            draw = np.float32(mix(stream + np.uint64(j)) >> np.uint64(40)) / np.float32(2**24)
            out[i, j] = (draw - np.float32(0.5)) * scale


@kernel
def cut_examples(
    offsets: Offsets, items: NodeIds, owners: NodeIds, shuffle: bool, key: np.uint64
) -> NodeIds:
    """Cut each list into examples. Lists without times are shuffled first, in place.

    owners: each list's own item, which is part of its context, or -1 if ids are separate
    """
    out, count = np.empty((len(items), 5), np.int32), 0
    for i in range(len(owners)):
        low, high = offsets[i], offsets[i + 1]
        if high - low < (2 if owners[i] < 0 else 1):
            continue
        for j in range(low + 1, high if shuffle else low):
            other = low + np.int64(mix(key + np.uint64(j)) >> np.uint64(1)) % (j - low + 1)
            items[j], items[other] = items[other], items[j]
        size = min(TARGETS, (high - low + 3) // 4)
        phase = 0 if shuffle else np.int64(mix(key + np.uint64(low)) >> np.uint64(1)) % size
        for at in range(low - phase, high, size):
            first, last = max(at, low), min(at + size, high)
            # In time, most of the context comes before the targets, as it does in use.
            stop = min(high, max(last + CONTEXT // 4, low + CONTEXT + last - first))
            start = max(low, stop - CONTEXT - (last - first))
            out[count] = np.int64(owners[i]), first, last - first, start, stop
            count += 1
    return out[:count]


@fast_sum_kernel
def _dot(left: Rows, right: Rows, width: int) -> np.float32:
    total = np.float32(0)
    for j in range(np.uintp(width)):
        total += left[j] * right[j]
    return total


@inline
def _inverse_length(row: Rows, width: int) -> np.float32:
    return np.float32(1) / np.sqrt(_dot(row, row, width) + np.float32(1e-12))  # type: ignore[no-any-return]


@inline
def _normalize_backward(gradient: Rows, unit: Rows, inverse: np.float32, out: Rows) -> np.float32:
    """Take a gradient back through the scaling of a vector to length 1. Returns its squared length."""
    along = _dot(gradient, unit, len(out))
    for j in range(np.uintp(len(out))):
        out[j] = (gradient[j] - along * unit[j]) * inverse
    return _dot(out, out, len(out))


@inline
def _drawn(cumulative: Array, bits: np.uint64) -> int:
    """Draw an item with the chances whose running sum is `cumulative`, by a search without branches."""
    point, at, size = (bits >> np.uint64(11)) / 2.0**53 * cumulative[-1], 0, len(cumulative) - 1
    while size > 1:
        half = size >> 1
        at += half * (cumulative[at + half] <= point)
        size -= half
    return at


@inline
def _is_context(at: int, example: NodeIds) -> bool:
    return bool((at < example[FIRST]) | (at >= example[FIRST] + example[COUNT]))


@no_alloc_kernel
def _sum_context(vectors: Rows, items: NodeIds, example: NodeIds, out: Rows) -> None:
    for j in range(np.uintp(vectors.shape[1])):
        out[j] = vectors[example[OWNER], j] if example[OWNER] >= 0 else 0
    for at in range(example[LOW], example[HIGH]):
        if _is_context(at, example):
            row = vectors[np.uintp(items[at])]
            for j in range(np.uintp(len(row))):
                out[j] += row[j]


@kernel
def learn_group(
    vectors: Rows,
    items: NodeIds,
    examples: NodeIds,
    cumulative: Array,
    temperature: float,
    key: np.uint64,
    work: GroupBuffers,
    group: int,
) -> None:
    """Fill work[group] with the gradients of up to GROUP examples, and the sum and count of their losses.

    cumulative: (items + 1,) the running sum of each item's chance of being a negative
    """
    gradients, squares, updates = work.gradients[group], work.squares[group], work.updates[group]
    width, drawn = vectors.shape[1], len(gradients) - GROUP * (1 + TARGETS)
    negatives, d_negatives = aligned_zeros(drawn, width), aligned_zeros(drawn, width)
    users, d_users = aligned_zeros(STRIP, width), aligned_zeros(STRIP, width)
    target = aligned_zeros(2, width)  # one target's unit vector, and its gradient
    strips = aligned_zeros(1, STRIP * (width + drawn + 1))
    columns = address_of(strips, 0)
    chances = columns + STRIP_BYTES * width
    sums = strips[0, STRIP * (width + drawn) : STRIP * (width + drawn + 1)]
    inverses, sharpness = np.empty(drawn + STRIP, np.float32), np.float32(1 / temperature)
    step, loss, terms = negatives.strides[0], 0.0, 0
    count = row = drawn  # the negatives take the first updates, and the first rows of gradients
    for n in range(drawn):
        updates[n, 0], updates[n, 1] = _drawn(cumulative, mix(key + np.uint64(n))), n
        prefetch_row(vectors, updates[n, 0])
    for example in examples:
        prefetch(address_of(items, example[LOW]))
    for n in range(drawn):
        inverses[n] = inverse = _inverse_length(vectors[updates[n, 0]], width)
        for j in range(np.uintp(width)):
            negatives[n, j] = vectors[updates[n, 0], j] * inverse
    for first in range(0, len(examples), STRIP):
        some = examples[first : first + STRIP]
        for i in range(len(some)):
            later = examples[min(first + i + 2, len(examples) - 1)]
            for at in range(later[LOW], later[HIGH]):
                prefetch_row(vectors, items[at])
            _sum_context(vectors, items, some[i], users[i])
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
        d_users[:], sums[len(some) :] = 0, 0
        for i in range(len(some)):
            others, share = sums[i] + np.float32(1e-30), np.float32(0)
            for at in range(some[i, FIRST], some[i, FIRST] + some[i, COUNT]):
                vector = vectors[np.uintp(items[at])]
                inverse = _inverse_length(vector, width)
                logit = (_dot(vector, users[i], width) * inverse - np.float32(1)) * sharpness
                whole = np.exp(logit) + others
                loss, terms = loss + np.log(whole) - logit, terms + 1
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
            inverse = inverses[drawn + i]
            squares[row] = _normalize_backward(d_users[i], users[i], inverse, gradients[row])
            for at in range(some[i, LOW], some[i, HIGH]):
                updates[count, 0], updates[count, 1] = items[at], row
                count += _is_context(at, some[i])
            updates[count, 0], updates[count, 1] = some[i, OWNER], row
            count, row = count + (some[i, OWNER] >= 0), row + 1
    for n in range(drawn):
        squares[n] = _normalize_backward(d_negatives[n], negatives[n], inverses[n], gradients[n])
    work.counts[group], work.losses[group, 0], work.losses[group, 1] = count, loss, terms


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


@kernel
def lay_out(
    items: NodeIds,
    examples: NodeIds,
    cumulative: Array,
    key: np.uint64,
    ids: NodeIds,
    updates: NodeIds,
) -> None:
    """Write a group's items in the fixed places that a GPU needs, with -1 where there is none.

    ids: the negatives, then each example's TARGETS, and then each example's CONTEXT and owner
    updates: (item, row) in `learn_group`'s order. The negatives have the first rows, then come the
    targets, and then one for each example's context.
    """
    drawn = len(ids) - GROUP * (TARGETS + CONTEXT + 1)
    contexts, count = drawn + GROUP * TARGETS, drawn
    ids[:], updates[:] = -1, -1
    for n in range(drawn):
        ids[n] = _drawn(cumulative, mix(key + np.uint64(n)))
        updates[n, 0], updates[n, 1] = ids[n], n
    for first in range(0, len(examples), STRIP):
        for i in range(first, min(first + STRIP, len(examples))):
            for j in range(examples[i, COUNT]):
                row = drawn + TARGETS * i + j
                ids[row] = items[examples[i, FIRST] + j]
                updates[count, 0], updates[count, 1] = ids[row], row
                count += 1
        for i in range(first, min(first + STRIP, len(examples))):
            place = contexts + (CONTEXT + 1) * i
            for at in range(examples[i, LOW], examples[i, HIGH] + 1):
                item = items[at] if at < examples[i, HIGH] else examples[i, OWNER]
                if item >= 0 and _is_context(at, examples[i]):
                    ids[place] = item
                    updates[count, 0], updates[count, 1] = item, contexts + i
                    place, count = place + 1, count + 1
