"""Attention between all tokens with a bias by distance, forward and backward, in linear memory.

    out_i = sum_j p_ij v_j,   p_ij = softmax over j of q_i . k_j / sqrt(depth) + bias[distance(i, j)]

qkv: (tokens, 3 * width)   out, d_out: (tokens, width)   bias: (DISTANCES, heads)
stats: (tokens, 2 * heads): the softmax's shift, and its divisor's inverse
Only the given `queries` get an output.
"""

import numpy as np

from graphmill.engines.transformer.kernels.edges import HEADROOM
from graphmill.engines.transformer.kernels.head_vectors import (
    Sizes,
    load_heads,
    load_token,
    repeat,
    splat_heads,
    sum_by_head,
)
from graphmill.engines.transformer.kernels.pattern import KeyLists
from graphmill.engines.transformer.kernels.structure import FAR, mark_distances
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.kernels.jit import address_of, no_alloc_kernel
from graphmill.runtime.kernels.simd import any_less, exp, store, where_less

QUERIES, KEYS = 32, 32
"""This many queries pass over this many keys while those lie in the first-level cache."""


@no_alloc_kernel
def attend_all(
    queries: NodeIds,
    lists: KeyLists,
    heads: Sizes,
    depth: Sizes,
    qkv: Rows,
    bias: Rows,
    distances: Array,
    queue: NodeIds,
    out: Rows,
    stats: Rows,
) -> None:
    """Write the queries' `out` and `stats`. distances: (QUERIES, tokens) and queue: (tokens,) are scratch."""
    size, scale, tokens = 4 * len(heads) * len(depth), len(depth) ** -0.5, len(qkv)
    for first in range(0, len(queries), QUERIES):
        some = queries[first : first + QUERIES]
        for at in range(len(some)):
            mark_distances(lists, some[at], distances[at], queue)
            store(address_of(out, some[at]), repeat(splat_heads(0, heads), depth))
            store(address_of(stats, some[at]), splat_heads(-np.inf, heads))
            store(address_of(stats, some[at]) + 4 * len(heads), splat_heads(0, heads))
        for low in range(0, tokens, KEYS):
            for at in range(len(some)):
                i, distance_to = some[at], distances[at]
                query = load_token(address_of(qkv, i), heads, depth) * scale
                stats_at = address_of(stats, i)
                shift = load_heads(stats_at, heads)
                sums = load_heads(stats_at + 4 * len(heads), heads)
                total = load_token(address_of(out, i), heads, depth)
                for j in range(low, min(tokens, low + KEYS)):
                    key = address_of(qkv, j) + size
                    score = sum_by_head(query * load_token(key, heads, depth), heads)
                    score += load_heads(address_of(bias, distance_to[np.uintp(j)]), heads)
                    if any_less(shift + HEADROOM, score):
                        higher = where_less(shift, score, score, shift)
                        rescale, shift = exp(shift - higher), higher
                        sums, total = sums * rescale, total * repeat(rescale, depth)
                    weight = exp(score - shift)
                    sums += weight
                    total += repeat(weight, depth) * load_token(key + size, heads, depth)
                if low + KEYS >= tokens:
                    sums = 1 / sums
                    total *= repeat(sums, depth)
                store(address_of(out, i), total)
                store(stats_at, shift)
                store(stats_at + 4 * len(heads), sums)


@no_alloc_kernel
def all_gradients(
    queries: NodeIds,
    lists: KeyLists,
    heads: Sizes,
    depth: Sizes,
    qkv: Rows,
    bias: Rows,
    distances: Array,
    queue: NodeIds,
    out: Rows,
    stats: Rows,
    d_out: Rows,
    d_qkv: Rows,
    d_kv: Rows,
    d_bias: Rows,
) -> None:
    """Add the queries' gradients to `d_qkv`, and their part of the others' to `d_kv` and `d_bias`.

    d_kv: (tokens, 2 * width). No other thread may write to it, or to `d_bias`.
    """
    size, scale, tokens = 4 * len(heads) * len(depth), len(depth) ** -0.5, len(qkv)
    for first in range(0, len(queries), QUERIES):
        some = queries[first : first + QUERIES]
        for at in range(len(some)):
            mark_distances(lists, some[at], distances[at], queue)
        for low in range(0, tokens, KEYS):
            for at in range(len(some)):
                i, distance_to = some[at], distances[at]
                query = load_token(address_of(qkv, i), heads, depth) * scale
                stats_at = address_of(stats, i)
                shift = load_heads(stats_at, heads)
                inverse = load_heads(stats_at + 4 * len(heads), heads)
                gradient = load_token(address_of(d_out, i), heads, depth)
                mean = sum_by_head(gradient * load_token(address_of(out, i), heads, depth), heads)
                total = repeat(splat_heads(0, heads), depth)
                for j in range(low, min(tokens, low + KEYS)):
                    other = address_of(qkv, j) + size
                    sums = address_of(d_kv, j)
                    distance = distance_to[np.uintp(j)]
                    key = load_token(other, heads, depth)
                    score = sum_by_head(query * key, heads)
                    score += load_heads(address_of(bias, distance), heads)
                    weight = exp(score - shift) * inverse
                    d_weight = sum_by_head(gradient * load_token(other + size, heads, depth), heads)
                    d_score = weight * (d_weight - mean)
                    total += repeat(d_score, depth) * key
                    store(sums, load_token(sums, heads, depth) + repeat(d_score, depth) * query)
                    value = load_token(sums + size, heads, depth) + repeat(weight, depth) * gradient
                    store(sums + size, value)
                    if distance != FAR:  # the caller derives FAR's, since all of them sum to zero
                        cell = address_of(d_bias, distance)
                        store(cell, load_heads(cell, heads) + d_score)
                target = address_of(d_qkv, i)
                store(target, load_token(target, heads, depth) + total * scale)
