"""Computes one step of training the items' vectors on the CPU.

An example is a few of a user's items, which the sum of the user's other items must pick out from negatives.
"""

import numpy as np

from graphmill.engines.links.kernels.softmax import (
    CONTEXT,
    COUNT,
    FIRST,
    GROUP,
    HIGH,
    LOW,
    OWNER,
    TARGETS,
    GroupBuffers,
    begin_group,
    dot,
    draw_item,
    end_group,
    learn_strip,
)
from graphmill.runtime.arrays import Array, NodeIds, Offsets, Rows
from graphmill.runtime.kernels.jit import (
    address_of,
    inline,
    kernel,
    mix,
    no_alloc_kernel,
    prefetch,
    prefetch_row,
    put_row,
)
from graphmill.runtime.kernels.simd import STRIP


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
            put_row(out[count], (np.int64(owners[i]), first, last - first, start, stop))
            count += 1
    return out[:count]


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
    """Fill work[group] with the gradients of up to GROUP examples, and the sum and count of their losses."""
    for example in examples:
        prefetch(address_of(items, example[LOW]))
    width, drawn = vectors.shape[1], work.gradients.shape[1] - GROUP * (1 + TARGETS)
    soft = begin_group(vectors, cumulative, drawn, key, work, group)
    for first in range(0, len(examples), STRIP):
        some = examples[first : first + STRIP]
        for i in range(len(some)):
            later = examples[min(first + i + 2, len(examples) - 1)]
            for at in range(later[LOW], later[HIGH]):
                prefetch_row(vectors, items[at])
            _sum_context(vectors, items, some[i], soft.queries[i])
        learn_strip(vectors, items, some, temperature, soft)
        updates, (count, row) = soft.updates, soft.used
        for i in range(len(some)):
            for j in range(np.uintp(width)):
                soft.gradients[row, j] = soft.d_queries[i, j]
            soft.squares[row] = dot(soft.gradients[row], soft.gradients[row], width)
            for at in range(some[i, LOW], some[i, HIGH]):
                updates[count, 0], updates[count, 1] = items[at], row
                count += _is_context(at, some[i])
            updates[count, 0], updates[count, 1] = some[i, OWNER], row
            count, row = count + (some[i, OWNER] >= 0), row + 1
        soft.used[0], soft.used[1] = count, row
    end_group(soft, work, group)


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
        ids[n] = draw_item(cumulative, mix(key + np.uint64(n)))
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
