"""Attention along a pattern, forward and backward, without any number stored for an edge.

    out_i = sum_j p_ij v_j,   p_ij = softmax over j of q_i . k_j / sqrt(depth)

qkv: (tokens, 3 * width)   out, d_out: (tokens, width)
stats: (tokens, 3 * heads): the softmax's shift, its divisor's inverse, and out . d_out
The backward pass walks the pattern once by query and once by key, so no two threads share a row.
Only the tokens whose role is QUERY get an output, and only those that have a role get gradients.
"""

import numpy as np

from graphmill.engines.transformer.kernels.head_vectors import (
    Sizes,
    load_heads,
    load_token,
    repeat,
    splat_heads,
    sum_by_head,
)
from graphmill.engines.transformer.kernels.pattern import AHEAD, KEY, QUERY, Spans, span, span_count
from graphmill.runtime.arrays import Array, Rows
from graphmill.runtime.kernels.jit import address_of, no_alloc_kernel, prefetch_near
from graphmill.runtime.kernels.simd import any_less, exp, store, where_less

HEADROOM = 16.0
"""The shift follows the highest score only when passed by this much, which saves an exponential."""


@no_alloc_kernel
def attend(
    start: int,
    stop: int,
    spans: Spans,
    roles: Array,
    heads: Sizes,
    depth: Sizes,
    qkv: Rows,
    out: Rows,
    stats: Rows,
) -> None:
    """Write `out` and `stats` for the queries from `start` to `stop`, by an online softmax."""
    size, scale, ids = 4 * len(heads) * len(depth), len(depth) ** -0.5, spans.ids
    keys, step = address_of(qkv, 0) + size, qkv.strides[0]
    for i in range(start, stop):
        if roles[i] < QUERY:
            continue
        query = load_token(address_of(qkv, i), heads, depth) * scale
        shift, sums = splat_heads(-np.inf, heads), splat_heads(0, heads)
        total = repeat(sums, depth)
        for number in range(span_count(spans, i)):
            first, last = span(spans, i, number)
            for edge in range(first, last):
                if number == 0:
                    prefetch_near(keys + ids[np.uintp(edge + AHEAD)] * step, 2 * size)
                key = keys + ids[np.uintp(edge)] * step
                score = sum_by_head(query * load_token(key, heads, depth), heads)
                if any_less(shift + HEADROOM, score):
                    higher = where_less(shift, score, score, shift)
                    rescale, shift = exp(shift - higher), higher
                    sums, total = sums * rescale, total * repeat(rescale, depth)
                weight = exp(score - shift)
                sums += weight
                total += repeat(weight, depth) * load_token(key + size, heads, depth)
        store(address_of(out, i), total * repeat(1 / sums, depth))
        store(address_of(stats, i), shift)
        store(address_of(stats, i) + 4 * len(heads), 1 / sums)


@no_alloc_kernel
def query_gradients(
    start: int,
    stop: int,
    spans: Spans,
    roles: Array,
    heads: Sizes,
    depth: Sizes,
    qkv: Rows,
    out: Rows,
    stats: Rows,
    d_out: Rows,
    d_qkv: Rows,
) -> None:
    """Write the queries' columns of `d_qkv`, and each query's out . d_out to `stats`."""
    size, scale, ids = 4 * len(heads) * len(depth), len(depth) ** -0.5, spans.ids
    keys, step = address_of(qkv, 0) + size, qkv.strides[0]
    for i in range(start, stop):
        total = repeat(splat_heads(0, heads), depth)
        if roles[i] < QUERY:
            if roles[i] == KEY:
                store(address_of(d_qkv, i), total)
            continue
        query, at = load_token(address_of(qkv, i), heads, depth) * scale, address_of(stats, i)
        gradient, shift = load_token(address_of(d_out, i), heads, depth), load_heads(at, heads)
        mean = sum_by_head(gradient * load_token(address_of(out, i), heads, depth), heads)
        store(at + 8 * len(heads), mean)
        for number in range(span_count(spans, i)):
            first, last = span(spans, i, number)
            for edge in range(first, last):
                if number == 0:
                    prefetch_near(keys + ids[np.uintp(edge + AHEAD)] * step, 2 * size)
                other = keys + ids[np.uintp(edge)] * step
                key = load_token(other, heads, depth)
                weight = exp(sum_by_head(query * key, heads) - shift)
                d_weight = sum_by_head(gradient * load_token(other + size, heads, depth), heads)
                total += repeat(weight * (d_weight - mean), depth) * key
        inverse = load_heads(at + 4 * len(heads), heads)
        store(address_of(d_qkv, i), total * repeat(inverse * scale, depth))


@no_alloc_kernel
def key_gradients(
    start: int,
    stop: int,
    spans: Spans,
    roles: Array,
    heads: Sizes,
    depth: Sizes,
    qkv: Rows,
    stats: Rows,
    d_out: Rows,
    d_qkv: Rows,
) -> None:
    """Write the keys' and values' columns of `d_qkv`, on the transposed pattern, after `query_gradients`."""
    size, scale, ids = 4 * len(heads) * len(depth), len(depth) ** -0.5, spans.ids
    for j in range(start, stop):
        if roles[j] < KEY:
            continue
        key = load_token(address_of(qkv, j) + size, heads, depth) * scale
        value = load_token(address_of(qkv, j) + 2 * size, heads, depth)
        d_key = d_value = repeat(splat_heads(0, heads), depth)
        for number in range(span_count(spans, j)):
            first, last = span(spans, j, number)
            for edge in range(first, last):
                i, later = ids[np.uintp(edge)], ids[np.uintp(edge + AHEAD)]
                if number == 0 and roles[np.uint32(later)] == QUERY:
                    prefetch_near(address_of(qkv, later), size)
                    prefetch_near(address_of(d_out, later), size)
                    prefetch_near(address_of(stats, later), 12 * len(heads))
                if roles[np.uint32(i)] < QUERY:
                    continue
                query, at = load_token(address_of(qkv, i), heads, depth), address_of(stats, i)
                gradient = load_token(address_of(d_out, i), heads, depth)
                weight = exp(sum_by_head(query * key, heads) - load_heads(at, heads))
                weight *= load_heads(at + 4 * len(heads), heads)
                mean = load_heads(at + 8 * len(heads), heads)
                excess = sum_by_head(gradient * value, heads) - mean
                d_value += repeat(weight, depth) * gradient
                d_key += repeat(weight * excess, depth) * query
        store(address_of(d_qkv, j) + size, d_key * scale)
        store(address_of(d_qkv, j) + 2 * size, d_value)
