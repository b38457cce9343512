"""Computes the softmax loss of triples against shared negatives, and its gradients, on tensor cores.

No score is stored, so `by_query` and then `by_negative` each compute them. `gpu_losses` launches both.
queries: (count, width), `group` of them at a time   negatives: (groups, per_group, width)
ids: each query's source, so that ids[i ^ 1] is its answer   negative_ids: (groups, per_group)
"""

import triton.language as tl

from graphmill.runtime.kernels.gpu_jit import LOG2_E, Pointer, Value, gpu_kernel


@gpu_kernel
def _cells(rows: Value, live: Value, width: tl.constexpr, tile_width: tl.constexpr) -> Value:
    columns = tl.arange(0, tile_width)[None, :]
    return rows[:, None] * width + columns, live[:, None] & (columns < width)


@gpu_kernel
def by_query(
    queries: Pointer,
    negatives: Pointer,
    ids: Pointer,
    negative_ids: Pointer,
    shifts: Pointer,
    pair_scores: Pointer,
    d_pair_scores: Pointer,
    d_queries: Pointer,
    losses: Pointer,
    offset: Value,
    count: Value,
    group: Value,
    per_group: Value,
    width: tl.constexpr,
    tile_width: tl.constexpr,
    tile: tl.constexpr,
    step: tl.constexpr,
) -> None:
    """Write each query's row of `losses`, `d_queries`, `d_pair_scores` and `shifts`, by an online softmax.

    pair_scores: (count, 2), the scores of each query's answer and source, which is a candidate too
    shifts: (count,), such that a negative's probability is 2 ** (its score * LOG2_E - shift)
    """
    number = tl.program_id(1).to(tl.int64)
    within = tl.program_id(0) * tile + tl.arange(0, tile)
    i = number * group + within
    live = (within < group) & (i < count)
    cells, real = _cells(i, live, width, tile_width)
    query_rows = tl.load(queries + cells, real, 0.0)
    sources, answers = tl.load(ids + i, live, -1), tl.load(ids + (i ^ 1), live, -1)
    # `offset` is due on every negative's score. Taking it off these two scores is the same.
    of_answer = (tl.load(pair_scores + 2 * i, live, 0.0) - offset) * LOG2_E
    of_source = (tl.load(pair_scores + 2 * i + 1, live, 0.0) - offset) * LOG2_E
    of_source = tl.where(sources == answers, -float("inf"), of_source)
    top = tl.maximum(of_answer, of_source)
    sums = tl.exp2(of_answer - top) + tl.exp2(of_source - top)
    total = tl.zeros((tile, tile_width), tl.float32)
    for first in range(0, per_group, step):
        k = first + tl.arange(0, step)
        at, inside = _cells(k, k < per_group, width, tile_width)
        rows = tl.load(negatives + number * per_group * width + at, inside, 0.0)
        drawn = tl.load(negative_ids + number * per_group + k, k < per_group, -1)[None, :]
        is_excluded = (drawn == sources[:, None]) | (drawn == answers[:, None]) | (drawn < 0)
        scores = tl.where(is_excluded, -float("inf"), tl.dot(query_rows, tl.trans(rows)) * LOG2_E)
        higher = tl.maximum(top, tl.max(scores, 1))
        shrink, odds, top = tl.exp2(top - higher), tl.exp2(scores - higher[:, None]), higher
        sums = sums * shrink + tl.sum(odds, 1)
        total = tl.dot(odds.to(rows.dtype), rows, total * shrink[:, None])
    shift = top + tl.log2(sums)
    tl.store(d_queries + cells, total / sums[:, None], real)
    tl.store(shifts + i, shift, live)
    tl.store(d_pair_scores + 2 * i, tl.exp2(of_answer - shift) - 1, live)
    tl.store(d_pair_scores + 2 * i + 1, tl.exp2(of_source - shift), live)
    tl.store(losses + i, (shift - of_answer) / LOG2_E, live)


@gpu_kernel
def by_negative(
    queries: Pointer,
    negatives: Pointer,
    ids: Pointer,
    negative_ids: Pointer,
    shifts: Pointer,
    d_negatives: Pointer,
    count: Value,
    group: Value,
    per_group: Value,
    width: tl.constexpr,
    tile_width: tl.constexpr,
    tile: tl.constexpr,
    step: tl.constexpr,
) -> None:
    """Write each negative's gradient to `d_negatives`, from the `shifts` that `by_query` wrote."""
    number = tl.program_id(1).to(tl.int64)
    k, base = tl.program_id(0) * tile + tl.arange(0, tile), number * group
    cells, real = _cells(number * per_group + k, k < per_group, width, tile_width)
    rows = tl.load(negatives + cells, real, 0.0)
    drawn = tl.load(negative_ids + number * per_group + k, k < per_group, -1)[:, None]
    total = tl.zeros((tile, tile_width), tl.float32)
    in_group = tl.minimum(count - base, group).to(tl.int32)
    for first in range(0, in_group, step):
        i = first + tl.arange(0, step)
        at, inside = _cells(i, i < in_group, width, tile_width)
        query_rows = tl.load(queries + base * width + at, inside, 0.0)
        sources = tl.load(ids + base + i, i < in_group, -1)[None, :]
        answers = tl.load(ids + base + (i ^ 1), i < in_group, -1)[None, :]
        shift = tl.load(shifts + base + i, i < in_group, 0.0)[None, :]
        probabilities = tl.exp2(tl.dot(rows, tl.trans(query_rows)) * LOG2_E - shift)
        probabilities = tl.where((drawn == sources) | (drawn == answers), 0.0, probabilities)
        total = tl.dot(probabilities.to(rows.dtype), query_rows, total)
    tl.store(d_negatives + cells, total, real)
