"""Computes `clifford`'s queries and gradients on a GPU, a tile of queries at a time, and draws negatives.

Query i's source is row i * `stride` of `rows`. Under softmax the stride is 1, and its answer is the
source of query i ^ 1. The scalar part counts as a generator whose gate and square are 1.
"""

import triton.language as tl

from graphmill.runtime.kernels.gpu_jit import Pointer, Value, dropout_factor, gpu_kernel, mix


@gpu_kernel
def _tile(
    count: Value,
    components: tl.constexpr,
    copies: tl.constexpr,
    tile: tl.constexpr,
    tile_parts: tl.constexpr,
    tile_copies: tl.constexpr,
) -> Value:
    """Return this program's queries, components and copies, each on its axis, and the real cells."""
    i = tl.program_id(0).to(tl.int64) * tile + tl.arange(0, tile)[:, None, None]
    part, copy = tl.arange(0, tile_parts)[None, :, None], tl.arange(0, tile_copies)[None, None, :]
    return i, part, copy, (i < count) & (part < components) & (copy < copies)


@gpu_kernel
def _algebra(algebra: Pointer, part: Value, components: tl.constexpr) -> Value:
    real = (part > 0) & (part < components)
    gate = tl.load(algebra + part - 1, real, 1.0)
    return gate, tl.load(algebra + components + part - 2, real, 1.0)


@gpu_kernel
def _scalar(x: Value, part: Value) -> Value:
    return tl.sum(tl.where(part == 0, x, 0.0), 1, keep_dims=True)


@gpu_kernel
def _skew(x: Value, part: Value) -> Value:
    """Return, for each generator, the sum over the later ones less the sum over the earlier ones."""
    x = tl.where(part > 0, x, 0.0)
    return tl.where(part > 0, tl.sum(x, 1, keep_dims=True) - 2 * tl.cumsum(x, 1) + x, 0.0)


@gpu_kernel
def _total(x: Value) -> Value:
    return tl.sum(tl.sum(x, 2, keep_dims=True), 1, keep_dims=True)


@gpu_kernel
def _mask(
    key: Pointer, i: Value, part: Value, copy: Value, group: tl.constexpr, rate: tl.constexpr
) -> Value:
    stream = mix(mix(tl.load(key) + i // group) ^ mix(i % group))
    return dropout_factor(mix(stream + part.to(tl.uint64)), copy, rate)


@gpu_kernel
def _n3_gradient(x: Value) -> Value:
    return 3 * x * tl.sqrt(tl.sum(x * x, 1, keep_dims=True))


@gpu_kernel
def make_queries(
    rows: Pointer,
    relations: Pointer,
    relation_rows: Pointer,
    algebra: Pointer,
    key: Pointer,
    queries: Pointer,
    pair_scores: Pointer,
    count: Value,
    stride: tl.constexpr,
    group: tl.constexpr,
    dropout: tl.constexpr,
    first_copy: tl.constexpr,
    components: tl.constexpr,
    copies: tl.constexpr,
    tile: tl.constexpr,
    tile_parts: tl.constexpr,
    tile_copies: tl.constexpr,
) -> None:
    """Write `queries`, and `pair_scores`: (count, 2), the scores of each query's answer and source.

    At a stride above 1, the first column of `pair_scores` gets the bias instead.
    """
    width: tl.constexpr = components * copies
    i, part, copy, real = _tile(count, components, copies, tile, tile_parts, tile_copies)
    cells, number = part * copies + copy, tl.load(relation_rows + i, i < count, 0).to(tl.int64)
    gate, square = _algebra(algebra, part, components)
    source = tl.load(rows + i * (stride * width) + cells, real, 0.0)
    h, r = source * gate, tl.load(relations + number * width + cells, real, 0.0) * gate
    vectors = _scalar(h, part) * r + h * _scalar(r, part)
    query = tl.where(part == 0, tl.sum(square * h * r, 1, keep_dims=True), vectors)
    if dropout > 0:
        query *= _mask(key, i, part, first_copy + copy, group, dropout)
    tl.store(queries + i * width + cells, query, real)
    if stride == 1:
        answer = tl.load(rows + (i ^ 1) * width + cells, real, 0.0)
        tl.store(pair_scores + 2 * i, _total(query * answer), i < count)
        tl.store(pair_scores + 2 * i + 1, _total(query * source), i < count)
    else:
        tl.store(pair_scores + 2 * i, _total(h * _skew(r, part)), i < count)


@gpu_kernel
def query_gradients(
    rows: Pointer,
    relations: Pointer,
    relation_rows: Pointer,
    algebra: Pointer,
    key: Pointer,
    queries: Pointer,
    d_queries: Pointer,
    d_pair_scores: Pointer,
    d_rows: Pointer,
    d_relations: Pointer,
    d_gates: Pointer,
    n3: Value,
    count: Value,
    stride: tl.constexpr,
    group: tl.constexpr,
    dropout: tl.constexpr,
    first_copy: tl.constexpr,
    components: tl.constexpr,
    copies: tl.constexpr,
    tile: tl.constexpr,
    tile_parts: tl.constexpr,
    tile_copies: tl.constexpr,
) -> None:
    """Backpropagate `make_queries` and N3 into the sources' `d_rows`, `d_relations` and any `d_gates`."""
    width: tl.constexpr = components * copies
    i, part, copy, real = _tile(count, components, copies, tile, tile_parts, tile_copies)
    cells, number = part * copies + copy, tl.load(relation_rows + i, i < count, 0).to(tl.int64)
    gate, square = _algebra(algebra, part, components)
    source = tl.load(rows + i * (stride * width) + cells, real, 0.0)
    relation = tl.load(relations + number * width + cells, real, 0.0)
    g = tl.load(d_queries + i * width + cells, real, 0.0)
    d_first = tl.load(d_pair_scores + 2 * i, i < count, 0.0)
    d_source = n3 * _n3_gradient(source)
    if stride == 1:
        d_source_score = tl.load(d_pair_scores + 2 * i + 1, i < count, 0.0)
        g += d_first * tl.load(rows + (i ^ 1) * width + cells, real, 0.0) + d_source_score * source
        other = tl.load(queries + (i ^ 1) * width + cells, real, 0.0)
        d_source = 2 * d_source + tl.load(d_pair_scores + 2 * (i ^ 1), i < count, 0.0) * other
        d_source += d_source_score * tl.load(queries + i * width + cells, real, 0.0)
    if dropout > 0:
        g *= _mask(key, i, part, first_copy + copy, group, dropout)
    h, r, signed = source * gate, relation * gate, _scalar(g, part) * square
    d_h = tl.where(part == 0, tl.sum(g * r, 1, keep_dims=True), signed * r + g * _scalar(r, part))
    d_r = tl.where(part == 0, tl.sum(g * h, 1, keep_dims=True), signed * h + g * _scalar(h, part))
    if stride > 1:
        d_h, d_r = d_h + d_first * _skew(r, part), d_r - d_first * _skew(h, part)
    tl.store(d_rows + i * (stride * width) + cells, d_source + d_h * gate, real)
    tl.store(d_relations + i * width + cells, d_r * gate + n3 * _n3_gradient(relation), real)
    if d_gates is not None:
        d_gate = tl.sum(d_h * source + d_r * relation, 2, keep_dims=True)
        tl.store(d_gates + i * components + part, d_gate, (i < count) & (part < components))


@gpu_kernel
def draw_entities(
    key: Pointer,
    slots: Pointer,
    out: Pointer,
    resident: tl.constexpr,
    count: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """out[group, number] = twice the row that `batch.draw_entity` gives, plus a random bit."""
    group, numbers = tl.program_id(0).to(tl.int64), tl.program_id(1) * tile + tl.arange(0, tile)
    bits = mix(mix(tl.load(key) + group) + numbers.to(tl.uint64))
    at = slots + 2 * (((bits >> 32) * resident) >> 32).to(tl.int64)
    rows = tl.load(at) + (((bits & 0xFFFFFFFF) * tl.load(at + 1).to(tl.uint64)) >> 32).to(tl.int64)
    tl.store(out + group * count + numbers, 2 * rows + (bits & 1).to(tl.int64), numbers < count)
