"""Attention along a reformed pattern's whole tiles, on tensor cores. Arrays are as in `gpu_edges`.

A program takes one head of one run of nodes. runs: (N, 3): the run, and its range of `tiles`.
"""

import triton.language as tl

from graphmill.runtime.kernels.gpu_jit import LOG2_E, Pointer, Value, gpu_kernel


@gpu_kernel
def _run(runs: Pointer) -> Value:
    at = runs + tl.program_id(0).to(tl.int64) * 3
    return tl.load(at), tl.load(at + 1), tl.load(at + 2)


@gpu_kernel
def _head(
    tokens: Value, live: Value, step: tl.constexpr, depth: tl.constexpr, tile_depth: tl.constexpr
) -> Value:
    """Return this program's head's cells for some tokens, in rows of `step`, and which are real."""
    within = tl.arange(0, tile_depth)[None, :]
    cells = tokens.to(tl.int64)[:, None] * step + tl.program_id(1) * depth + within
    return cells, live[:, None] & (within < depth)


@gpu_kernel
def attend(
    runs: Pointer,
    tiles: Pointer,
    places: Pointer,
    nodes: Value,
    qkv: Pointer,
    out: Pointer,
    stats: Pointer,
    heads: tl.constexpr,
    depth: tl.constexpr,
    tile_depth: tl.constexpr,
    side: tl.constexpr,
) -> None:
    """Write the run's rows of `out` and `stats`, at their `places`."""
    width: tl.constexpr = heads * depth
    run, start, stop = _run(runs)
    tokens = run * side + tl.arange(0, side)
    cells, real = _head(tokens, tokens < nodes, 3 * width, depth, tile_depth)
    queries = tl.load(qkv + cells, real, 0.0)
    shift, sums = tl.full((side,), -1e30, tl.float32), tl.zeros((side,), tl.float32)
    total = tl.zeros((side, tile_depth), tl.float32)
    for number in range(start, stop):
        others = tl.load(tiles + number) * side + tl.arange(0, side)
        at, there = _head(others, others < nodes, 3 * width, depth, tile_depth)
        scores = tl.dot(queries, tl.trans(tl.load(qkv + width + at, there, 0.0)))
        scores = tl.where((others < nodes)[None, :], scores * (LOG2_E * depth**-0.5), -1e30)
        higher = tl.maximum(shift, tl.max(scores, 1))
        rescale, weights, shift = tl.exp2(shift - higher), tl.exp2(scores - higher[:, None]), higher
        values = tl.load(qkv + 2 * width + at, there, 0.0)
        sums = sums * rescale + tl.sum(weights, 1)
        total = tl.dot(weights.to(values.dtype), values, total * rescale[:, None])
    targets = tl.load(places + tokens, tokens < nodes, 0)
    cells, real = _head(targets, tokens < nodes, width, depth, tile_depth)
    tl.store(out + cells, total / sums[:, None], real)
    at_stats = stats + targets * (2 * heads) + tl.program_id(1)
    tl.store(at_stats, shift + tl.log2(sums), tokens < nodes)


@gpu_kernel
def gradients(
    runs: Pointer,
    tiles: Pointer,
    places: Pointer,
    nodes: Value,
    qkv: Pointer,
    stats: Pointer,
    d_out: Pointer,
    d_qkv: Pointer,
    of_keys: tl.constexpr,
    heads: tl.constexpr,
    depth: tl.constexpr,
    tile_depth: tl.constexpr,
    side: tl.constexpr,
) -> None:
    """Write to `d_qkv` the gradients of a run's queries or, on the transposed pattern, `of_keys` and values.

    `stats` must be complete.
    """
    width: tl.constexpr = heads * depth
    run, start, stop = _run(runs)
    tokens = run * side + tl.arange(0, side)
    total = tl.zeros((side, tile_depth), tl.float32)
    d_values = tl.zeros((side, tile_depth), tl.float32)
    for number in range(start, stop):
        others = (tl.load(tiles + number) * side + tl.arange(0, side)).to(tl.int64)
        query_ids, key_ids = (others, tokens) if of_keys else (tokens, others)
        at, there = _head(query_ids, query_ids < nodes, 3 * width, depth, tile_depth)
        queries = tl.load(qkv + at, there, 0.0)
        at, there = _head(query_ids, query_ids < nodes, width, depth, tile_depth)
        d_outs = tl.load(d_out + at, there, 0.0)
        at, there = _head(key_ids, key_ids < nodes, 3 * width, depth, tile_depth)
        keys = tl.load(qkv + width + at, there, 0.0)
        values = tl.load(qkv + 2 * width + at, there, 0.0)
        at_stats = stats + query_ids * (2 * heads) + tl.program_id(1)
        shifts = tl.load(at_stats, query_ids < nodes, 0.0)
        means = tl.load(at_stats + heads, query_ids < nodes, 0.0)
        scores = tl.dot(queries, tl.trans(keys)) * (LOG2_E * depth**-0.5)
        weights = tl.where((key_ids < nodes)[None, :], tl.exp2(scores - shifts[:, None]), 0.0)
        d_scores = (weights * (tl.dot(d_outs, tl.trans(values)) - means[:, None])).to(keys.dtype)
        if of_keys:
            total = tl.dot(tl.trans(d_scores), queries, total)
            d_values = tl.dot(tl.trans(weights.to(keys.dtype)), d_outs, d_values)
        else:
            total = tl.dot(d_scores, keys, total)
    targets = tl.load(places + tokens, tokens < nodes, 0)
    cells, real = _head(targets, tokens < nodes, 3 * width, depth, tile_depth)
    tl.store(d_qkv + (width if of_keys else 0) + cells, total * depth**-0.5, real)
    if of_keys:
        tl.store(d_qkv + 2 * width + cells, d_values, real)
