"""Triton kernels for attention along neighbor lists. The equations are those of `edges.py`.

A program takes one segment of one token's list, and writes to that segment's place. qkv is (tokens, 3,
heads, depth). stats is (places, 2, heads): the base-2 logarithm of the softmax's divisor, and out . d_out.
"""

import triton.language as tl

from graphmill.runtime.kernels.gpu_jit import LOG2_E, Pointer, Value, gpu_kernel


@gpu_kernel
def _cells(
    heads: tl.constexpr, depth: tl.constexpr, tile_heads: tl.constexpr, tile_depth: tl.constexpr
) -> Value:
    """Return a token's cells as (1, heads, depth) and which are real, then the same for its heads."""
    head, within = tl.arange(0, tile_heads)[None, :, None], tl.arange(0, tile_depth)[None, None, :]
    return head * depth + within, (head < heads) & (within < depth), head, head < heads


@gpu_kernel
def _segment(segments: Pointer) -> Value:
    at = segments + tl.program_id(0).to(tl.int64) * 6
    listed, base, count = tl.load(at + 3), tl.load(at + 4), tl.load(at + 5)
    return (
        tl.load(at), tl.load(at + 1), tl.load(at + 2),
        listed.to(tl.int32), base.to(tl.int32), count.to(tl.int32),
    )  # fmt: skip


@gpu_kernel
def _tokens_of(ids: Pointer, first: Value, listed: Value, base: Value, tile: tl.constexpr) -> Value:
    """Return some of a segment's tokens: those that are listed, then those that count up from `base`."""
    places = first + tl.arange(0, tile)[:, None, None]
    return tl.load(ids + places, places < listed, base + places - listed)


@gpu_kernel
def attend(
    segments: Pointer,
    ids: Pointer,
    qkv: Pointer,
    out: Pointer,
    stats: Pointer,
    heads: tl.constexpr,
    depth: tl.constexpr,
    tile_heads: tl.constexpr,
    tile_depth: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """Write the segment's row of `out`, and its softmax's divisor to `stats`."""
    width: tl.constexpr = heads * depth
    cells, real, head, real_head = _cells(heads, depth, tile_heads, tile_depth)
    token, place, start, listed, base, count = _segment(segments)
    query = tl.load(qkv + token * (3 * width) + cells, real, 0.0).to(tl.float32)
    query *= LOG2_E * depth**-0.5
    shift = tl.full((1, tile_heads, 1), -1e30, tl.float32)
    sums = tl.zeros((tile, tile_heads, 1), tl.float32)
    total = tl.zeros((tile, tile_heads, tile_depth), tl.float32)
    upcoming = _tokens_of(ids + start, 0, listed, base, tile)
    for first in range(0, count, tile):
        live = first + tl.arange(0, tile)[:, None, None] < count
        at = qkv + upcoming.to(tl.int64) * (3 * width) + cells
        keys = tl.load(at + width, live & real, 0.0).to(tl.float32)
        values = tl.load(at + 2 * width, live & real, 0.0).to(tl.float32)
        upcoming = _tokens_of(ids + start, first + tile, listed, base, tile)
        scores = tl.where(live, tl.sum(query * keys, 2, keep_dims=True), -1e30)
        higher = tl.maximum(shift, tl.max(scores, 0, keep_dims=True))
        rescale, weights, shift = tl.exp2(shift - higher), tl.exp2(scores - higher), higher
        sums, total = sums * rescale + weights, total * rescale + weights * values
    divisor = tl.sum(sums, 0, keep_dims=True)
    tl.store(out + place * width + cells, tl.sum(total, 0, keep_dims=True) / divisor, real)
    tl.store(stats + place * (2 * heads) + head, shift + tl.log2(divisor), real_head)


@gpu_kernel
def query_gradients(
    segments: Pointer,
    ids: Pointer,
    qkv: Pointer,
    out: Pointer,
    stats: Pointer,
    d_out: Pointer,
    d_qkv: Pointer,
    heads: tl.constexpr,
    depth: tl.constexpr,
    tile_heads: tl.constexpr,
    tile_depth: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """Write the queries' columns of `d_qkv`, and each query's out . d_out to `stats`."""
    width: tl.constexpr = heads * depth
    cells, real, head, real_head = _cells(heads, depth, tile_heads, tile_depth)
    token, place, start, listed, base, count = _segment(segments)
    query = tl.load(qkv + token * (3 * width) + cells, real, 0.0).to(tl.float32)
    query *= LOG2_E * depth**-0.5
    gradient = tl.load(d_out + token * width + cells, real, 0.0).to(tl.float32)
    mean = tl.sum(gradient * tl.load(out + token * width + cells, real, 0.0), 2, keep_dims=True)
    shift = tl.load(stats + token * (2 * heads) + head, real_head, 0.0)
    tl.store(stats + token * (2 * heads) + heads + head, mean, real_head)
    total = tl.zeros((tile, tile_heads, tile_depth), tl.float32)
    upcoming = _tokens_of(ids + start, 0, listed, base, tile)
    for first in range(0, count, tile):
        live = first + tl.arange(0, tile)[:, None, None] < count
        at = qkv + upcoming.to(tl.int64) * (3 * width) + cells
        keys = tl.load(at + width, live & real, 0.0).to(tl.float32)
        values = tl.load(at + 2 * width, live & real, 0.0).to(tl.float32)
        upcoming = _tokens_of(ids + start, first + tile, listed, base, tile)
        weights = tl.where(live, tl.exp2(tl.sum(query * keys, 2, keep_dims=True) - shift), 0.0)
        total += weights * (tl.sum(gradient * values, 2, keep_dims=True) - mean) * keys
    found = tl.sum(total, 0, keep_dims=True) * depth**-0.5
    tl.store(d_qkv + place * (3 * width) + cells, found, real)


@gpu_kernel
def key_gradients(
    segments: Pointer,
    ids: Pointer,
    qkv: Pointer,
    stats: Pointer,
    d_out: Pointer,
    d_qkv: Pointer,
    heads: tl.constexpr,
    depth: tl.constexpr,
    tile_heads: tl.constexpr,
    tile_depth: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """Write the keys' and values' columns of `d_qkv`, on the transposed pattern, after `query_gradients`."""
    width: tl.constexpr = heads * depth
    cells, real, head, real_head = _cells(heads, depth, tile_heads, tile_depth)
    token, place, start, listed, base, count = _segment(segments)
    key = tl.load(qkv + token * (3 * width) + width + cells, real, 0.0).to(tl.float32)
    key *= LOG2_E * depth**-0.5
    value = tl.load(qkv + token * (3 * width) + 2 * width + cells, real, 0.0).to(tl.float32)
    d_key = tl.zeros((tile, tile_heads, tile_depth), tl.float32)
    d_value = tl.zeros((tile, tile_heads, tile_depth), tl.float32)
    upcoming = _tokens_of(ids + start, 0, listed, base, tile)
    for first in range(0, count, tile):
        live, others = first + tl.arange(0, tile)[:, None, None] < count, upcoming.to(tl.int64)
        queries = tl.load(qkv + others * (3 * width) + cells, live & real, 0.0).to(tl.float32)
        gradients = tl.load(d_out + others * width + cells, live & real, 0.0).to(tl.float32)
        shifts = tl.load(stats + others * (2 * heads) + head, live & real_head, 0.0)
        means = tl.load(stats + others * (2 * heads) + heads + head, live & real_head, 0.0)
        upcoming = _tokens_of(ids + start, first + tile, listed, base, tile)
        weights = tl.exp2(tl.sum(queries * key, 2, keep_dims=True) - shifts)
        d_value += weights * gradients
        d_key += weights * (tl.sum(gradients * value, 2, keep_dims=True) - means) * queries
    at = d_qkv + place * (3 * width) + cells
    tl.store(at + width, tl.sum(d_key, 0, keep_dims=True) * depth**-0.5, real)
    tl.store(at + 2 * width, tl.sum(d_value, 0, keep_dims=True), real)


@gpu_kernel
def merge_places(
    splits: Pointer,
    rows: Pointer,
    stats: Pointer,
    step: tl.constexpr,
    heads: tl.constexpr,
    depth: tl.constexpr,
    tile_heads: tl.constexpr,
    tile_depth: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """Write to each split token's row the sum of its places' `rows` or, with `stats`, their joint softmax.

    splits: (N, 3): the token, its first place, and the one after its last
    """
    cells, real, head, real_head = _cells(heads, depth, tile_heads, tile_depth)
    at = splits + tl.program_id(0).to(tl.int64) * 3
    token, start, stop = tl.load(at), tl.load(at + 1), tl.load(at + 2)
    rows += tl.program_id(1) * (heads * depth)
    shift = tl.full((1, tile_heads, 1), -1e30, tl.float32)
    sums = tl.zeros((tile, tile_heads, 1), tl.float32)
    total = tl.zeros((tile, tile_heads, tile_depth), tl.float32)
    for first in range(start, stop, tile):
        places = first + tl.arange(0, tile)[:, None, None].to(tl.int64)
        parts = tl.load(rows + places * step + cells, (places < stop) & real, 0.0).to(tl.float32)
        if stats is None:
            total += parts
        else:
            logs = tl.load(stats + places * (2 * heads) + head, (places < stop) & real_head, -1e30)
            higher = tl.maximum(shift, tl.max(logs, 0, keep_dims=True))
            rescale, weights, shift = tl.exp2(shift - higher), tl.exp2(logs - higher), higher
            sums, total = sums * rescale + weights, total * rescale + weights * parts
    merged = tl.sum(total, 0, keep_dims=True)
    if stats is not None:
        divisor = tl.sum(sums, 0, keep_dims=True)
        merged /= divisor
        tl.store(stats + token * (2 * heads) + head, shift + tl.log2(divisor), real_head)
    tl.store(rows + token * step + cells, merged, real)
