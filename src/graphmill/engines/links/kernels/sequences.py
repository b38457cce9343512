"""Runs and trains one block of causal attention, which turns a user's last steps into a query for the next.

The mean vector of the last step attends to the entries so far, with a learned bias for each one's age in
steps. A residual network of one hidden layer joins the two. With one block, each example needs only its own
entries, so nothing is padded.
"""

from typing import NamedTuple

import numpy as np

from graphmill.engines.links.kernels.softmax import (
    CONTEXT,
    GROUP,
    HIGH,
    LOW,
    TARGETS,
    GroupBuffers,
    Softmax,
    begin_group,
    dot,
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
    prefetch_row,
    put_row,
)
from graphmill.runtime.kernels.simd import STRIP
from graphmill.runtime.kernels.strips import STRIP_BYTES, aligned_zeros, multiply

WIDTH, BLOCKS = 64, 7
ASK, FROM_LAST, FROM_ATTENDED, LAST_IN, ATTENDED_IN, HIDDEN_OUT, BIASES = range(BLOCKS)
"""A network is these square matrices. The last has a row for the hidden units, and one for the ages."""
UNITS, AGES = range(2)
AGE_GAIN = np.float32(4)
"""The ages' biases are multiplied by this, so that they learn faster."""
MOST_EXAMPLES = 2
"""In one epoch, a step gives at most this many examples."""
KEPT_SHARE = 0.75


class Entries(NamedTuple):
    """Holds users' items end to end, each with a number that rises by 1 from step to step."""

    items: NodeIds
    steps: NodeIds


class Strip(NamedTuple):
    """Each of these has a row for each of up to STRIP examples."""

    last: Rows
    asked: Rows
    attention: Rows
    attended: Rows
    hidden: Rows
    masks: Rows
    """Dropout's factors, for `last` and then for `attended`."""


@kernel
def _new_strip() -> Strip:
    rows = [aligned_zeros(STRIP, WIDTH) for _ in range(5)]
    return Strip(rows[0], rows[1], rows[2], rows[3], rows[4], aligned_zeros(STRIP, 2 * WIDTH))


@kernel
def cut_examples(offsets: Offsets, entries: Entries, key: np.uint64) -> NodeIds:
    """Make examples of each step but a list's first. A step's items are shuffled, in place."""
    (items, steps), out, count = entries, np.empty((len(entries.items), 5), np.int32), 0
    for i in range(len(offsets) - 1):
        first = offsets[i]
        while first < offsets[i + 1]:
            stop = first + 1
            while stop < offsets[i + 1] and steps[stop] == steps[first]:
                other = first + np.int64(mix(key + np.uint64(stop)) >> np.uint64(1)) % (
                    stop - first + 1
                )
                items[stop], items[other], stop = items[other], items[stop], stop + 1
            last = min(stop, first + MOST_EXAMPLES * TARGETS) if first > offsets[i] else first
            for at in range(first, last, TARGETS):
                start = max(offsets[i], first - CONTEXT)
                put_row(out[count], (-1, at, min(TARGETS, last - at), start, first))
                count += 1
            first = stop
    return out[:count]


@no_alloc_kernel
def _times(left: Rows, count: int, block: Rows, out: Rows, add: bool) -> None:
    """out = left @ block for `count` rows, or `add` that."""
    for j in range(0, 4 * WIDTH, STRIP_BYTES):
        rows, right, to = address_of(left, 0), address_of(block, 0) + j, address_of(out, 0) + j
        multiply(rows, left.strides[0], 4, count, right, 4 * WIDTH, WIDTH, to, out.strides[0], add)


@no_alloc_kernel
def _add_outer(left: Rows, right: Rows, count: int, out: Rows) -> None:
    """out += left.T @ right, over `count` rows."""
    for j in range(0, 4 * WIDTH, STRIP_BYTES):
        rows, other, to = address_of(left, 0), address_of(right, 0) + j, address_of(out, 0) + j
        multiply(
            rows, 4, left.strides[0], WIDTH, other, right.strides[0], count, to, 4 * WIDTH, True
        )


@inline
def _add(factor: np.float32, row: Rows, out: Rows) -> None:
    for j in range(WIDTH):
        out[j] += factor * row[j]


@inline
def _last_step(steps: NodeIds, example: NodeIds) -> int:
    """Return where the last step of an example's context starts."""
    first = example[HIGH]
    while first > example[LOW] and steps[first - 1] == steps[example[HIGH] - 1]:
        first -= 1
    return first  # type: ignore[no-any-return]


@no_alloc_kernel
def _forward(
    vectors: Rows,
    lengths: Rows,
    network: Rows,
    entries: Entries,
    some: NodeIds,
    strip: Strip,
    out: Rows,
) -> None:
    """Write some examples' queries. An item's vector is its row, times its length if `lengths` are given."""
    (items, steps), count, one = entries, len(some), np.float32(1)
    last, asked, attention, attended, hidden, masks = strip
    for i in range(count):
        for at in range(some[min(i + 1, count - 1), LOW], some[min(i + 1, count - 1), HIGH]):
            prefetch_row(vectors, items[at])
        first = _last_step(steps, some[i])
        last[i].fill(0)
        for at in range(first, some[i, HIGH]):
            length = lengths[items[at]] if len(lengths) else one
            _add(length / np.float32(some[i, HIGH] - first), vectors[items[at]], last[i])
        for j in range(WIDTH):
            last[i, j] *= masks[i, j]
    _times(last, count, network[ASK], asked, False)
    for i in range(count):
        low, high, peak, total = some[i, LOW], some[i, HIGH], np.float32(-np.inf), np.float32(0)
        for at in range(low, high):
            length = lengths[items[at]] if len(lengths) else one
            bias = AGE_GAIN * network[BIASES, AGES, steps[high - 1] - steps[at]]
            attention[i, at - low] = length * dot(asked[i], vectors[items[at]], WIDTH) + bias
            peak = max(peak, attention[i, at - low])
        for k in range(high - low):
            attention[i, k] = np.exp(attention[i, k] - peak)
            total += attention[i, k]
        attended[i].fill(0)
        for at in range(low, high):
            attention[i, at - low] /= total
            length = lengths[items[at]] if len(lengths) else one
            _add(attention[i, at - low] * length, vectors[items[at]], attended[i])
        for j in range(WIDTH):
            attended[i, j] *= masks[i, WIDTH + j]
    _times(last, count, network[LAST_IN], hidden, False)
    _times(attended, count, network[ATTENDED_IN], hidden, True)
    for i in range(count):
        for j in range(WIDTH):
            hidden[i, j] = max(np.float32(0), hidden[i, j] + network[BIASES, UNITS, j])
    _times(last, count, network[FROM_LAST], out, False)
    _times(attended, count, network[FROM_ATTENDED], out, True)
    _times(hidden, count, network[HIDDEN_OUT], out, True)


@kernel
def encode(
    start: int,
    stop: int,
    vectors: Rows,
    lengths: Rows,
    network: Rows,
    entries: Entries,
    offsets: Offsets,
    out: Rows,
) -> None:
    """Write each list's query for its next step, with length 1. That of an empty list is 0."""
    strip, queries, some = _new_strip(), aligned_zeros(STRIP, WIDTH), np.zeros((STRIP, 5), np.int32)
    strip.masks[:] = 1
    for first in range(start, stop, STRIP):
        count = min(STRIP, stop - first)
        for i in range(count):
            some[i, HIGH] = offsets[first + i + 1]
            some[i, LOW] = max(offsets[first + i], some[i, HIGH] - CONTEXT)
        _forward(vectors, lengths, network, entries, some[:count], strip, queries)
        for i in range(count):
            length = np.sqrt(dot(queries[i], queries[i], WIDTH) + np.float32(1e-12))
            for j in range(WIDTH):
                out[first + i, j] = queries[i, j] / length if some[i, HIGH] > some[i, LOW] else 0


@no_alloc_kernel
def _backward(
    vectors: Rows,
    turned: Rows,
    entries: Entries,
    some: NodeIds,
    strip: Strip,
    back: Strip,
    soft: Softmax,
    out: Rows,
) -> None:
    """Add the network's gradients to `out`, and the entries' to the updates. `turned` is its transpose."""
    (items, steps), count, d_out = entries, len(some), soft.d_queries
    _times(d_out, count, turned[HIDDEN_OUT], back.hidden, False)
    for i in range(count):
        for j in range(WIDTH):
            back.hidden[i, j] *= np.float32(strip.hidden[i, j] > 0)
            out[BIASES, UNITS, j] += back.hidden[i, j]
    _add_outer(strip.hidden, d_out, count, out[HIDDEN_OUT])
    for given, found, direct, inner in (
        (strip.last, back.last, FROM_LAST, LAST_IN),
        (strip.attended, back.attended, FROM_ATTENDED, ATTENDED_IN),
    ):
        _add_outer(given, d_out, count, out[direct])
        _add_outer(given, back.hidden, count, out[inner])
        _times(d_out, count, turned[direct], found, False)
        _times(back.hidden, count, turned[inner], found, True)
    for i in range(count):
        low, high, mean = some[i, LOW], some[i, HIGH], np.float32(0)
        for j in range(WIDTH):
            back.attended[i, j] *= strip.masks[i, WIDTH + j]
        for k in range(high - low):
            back.attention[i, k] = dot(back.attended[i], vectors[items[low + k]], WIDTH)
            mean += strip.attention[i, k] * back.attention[i, k]
        back.asked[i].fill(0)
        for k in range(high - low):
            back.attention[i, k] = slope = strip.attention[i, k] * (back.attention[i, k] - mean)
            out[BIASES, AGES, steps[high - 1] - steps[low + k]] += AGE_GAIN * slope
            _add(slope, vectors[items[low + k]], back.asked[i])
    _add_outer(strip.last, back.asked, count, out[ASK])
    _times(back.asked, count, turned[ASK], back.last, True)
    used, row = soft.used
    for i in range(count):
        low, high, first = some[i, LOW], some[i, HIGH], _last_step(steps, some[i])
        for at in range(low, high):
            share, gradient = np.float32((at >= first) / (high - first)), soft.gradients[row]
            weight, slope = strip.attention[i, at - low], back.attention[i, at - low]
            for j in range(WIDTH):
                from_last = share * strip.masks[i, j] * back.last[i, j]
                gradient[j] = weight * back.attended[i, j] + slope * strip.asked[i, j] + from_last
            soft.squares[row] = dot(gradient, gradient, WIDTH)
            soft.updates[used, 0], soft.updates[used, 1] = items[at], row
            used, row = used + 1, row + 1
    soft.used[0], soft.used[1] = used, row


@no_alloc_kernel
def draw_masks(key: np.uint64, out: Rows) -> None:
    """Keep each value with a chance of KEPT_SHARE, and scale it to make up for the others."""
    for i in range(len(out)):
        for j in range(0, 2 * WIDTH, 8):
            bits = mix(key + np.uint64(2 * WIDTH * i + j))
            for k in range(8):
                is_kept = bits >> np.uint64(8 * k) & np.uint64(255) < 256 * KEPT_SHARE
                out[i, j + k] = np.float32(is_kept) / np.float32(KEPT_SHARE)


@kernel
def learn_group(
    vectors: Rows,
    networks: tuple[Rows, Rows],
    entries: Entries,
    examples: NodeIds,
    cumulative: Array,
    temperature: float,
    key: np.uint64,
    work: GroupBuffers,
    group: int,
    out: Rows,
) -> None:
    """Fill work[group] with the vectors' gradients, and `out` with the network's.

    networks: the network, and the same with each matrix transposed
    """
    drawn = work.gradients.shape[1] - GROUP * (CONTEXT + TARGETS)
    soft = begin_group(vectors, cumulative, drawn, key, work, group)
    strip, back, no_lengths = _new_strip(), _new_strip(), np.empty(0, np.float32)
    out.fill(0)
    for first in range(0, len(examples), STRIP):
        some = examples[first : first + STRIP]
        draw_masks(mix(key) + np.uint64(2 * WIDTH * first), strip.masks)
        _forward(vectors, no_lengths, networks[0], entries, some, strip, soft.queries)
        learn_strip(vectors, entries.items, some, temperature, soft)
        _backward(vectors, networks[1], entries, some, strip, back, soft, out)
    end_group(soft, work, group)


@no_alloc_kernel
def update_network(gradients: Rows, rate: float, network: Rows, state: Rows, turned: Rows) -> None:
    """Take a step of Adagrad with the sum of some groups' gradients. All the arrays change in place."""
    for block in range(BLOCKS):
        for i in range(WIDTH):
            total, weights, squares = gradients[0, block, i], network[block, i], state[block, i]
            for group in range(1, len(gradients)):
                _add(np.float32(1), gradients[group, block, i], total)
            for j in range(WIDTH):
                squares[j] += total[j] * total[j]
                weights[j] -= np.float32(rate) * total[j] / np.sqrt(squares[j])
            for j in range(WIDTH):
                turned[block, j, i] = weights[j]
