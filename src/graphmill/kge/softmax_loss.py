"""Softmax cross-entropy in both directions, against a group's shared negatives, fused with its gradient.

A query is scored against its answer, its own source and the negatives, which leave those two out. So
with all entities as negatives this is the full softmax. The source is always a candidate because it
tends to score high, and a sample would seldom hold it. The bias cancels, and is not computed.

Each lane of a strip is one query, so the softmax needs no sum across lanes.
"""

import numpy as np

from graphmill.kge.batch import (
    GRADIENTS,
    RECENT,
    SCORES,
    Gradients,
    Recipe,
    Weights,
    clear,
    draw_entity,
    relation_gradient,
    sizes_of,
)
from graphmill.kge.clifford import (
    add_multiple,
    add_n3_gradient,
    add_query_gradient,
    dot,
    drop,
    make_query,
    set_multiple,
)
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.jit import address_of, lean, mix, prefetch_bytes
from graphmill.runtime.simd import STRIP, exp, load, splat, store, where_id, where_less
from graphmill.runtime.strips import STRIP_BYTES, aligned_zeros, multiply, to_strips

ANSWER, SOURCE, NEGATIVES = range(3)
"""Rows of a strip's scores."""
BLOCK = 64
"""Negatives whose rows and scores share the first-level cache."""


def score_numbers(group_size: int, negatives: int) -> int:
    """That a group writes to `Gradients.scores`."""
    return -(-2 * group_size // STRIP) * (NEGATIVES + -(-negatives // 4) * 4) * STRIP


def make_room(width: int, group_size: int, negatives: int) -> tuple[Array, ...]:
    """One thread's scratch space."""
    padded, lines = -(-width // STRIP) * STRIP, NEGATIVES + -(-negatives // 4) * 4
    shapes = [
        (lines, padded),
        (STRIP, padded),
        (STRIP, padded),
        (1, (width + 7) * STRIP),
        (1, lines * STRIP),
    ]
    small = (
        np.zeros((2, STRIP), np.int32),
        np.empty((3, STRIP), np.float32),
        np.empty(RECENT + 1, np.int32),
    )
    return *(aligned_zeros(*shape) for shape in shapes), *small


@lean
def softmax_strip(
    scores: Rows, ends: NodeIds, negatives: NodeIds, offset: float, used: int, kept: Rows
) -> float:
    """Turn scores into the loss's gradient by them, and return the loss of the first `used` lanes.

    ends: (2, STRIP) each lane's answer and source   kept: (3, STRIP) scratch
    """
    never = splat(-np.inf)
    answers, sources = load(address_of(ends, ANSWER)), load(address_of(ends, SOURCE))
    for lane in range(STRIP):
        kept[2, lane] = lane < used
        if ends[ANSWER, lane] == ends[SOURCE, lane]:
            scores[SOURCE, lane] = -np.inf
    right, own = load(address_of(scores, ANSWER)), load(address_of(scores, SOURCE))
    top = where_less(right, own, own, right)
    for k in range(len(negatives)):
        at = address_of(scores, NEGATIVES + k)
        score = where_id(answers, negatives[k], never, load(at) + offset)
        score = where_id(sources, negatives[k], never, score)
        top = where_less(top, score, score, top)
        store(at, score)
    sums = splat(0)
    for k in range(NEGATIVES + len(negatives)):
        odds = exp(load(address_of(scores, k)) - top)
        sums += odds
        store(address_of(scores, k), odds)
    live = load(address_of(kept, 2))
    scale = live / sums
    for k in range(NEGATIVES + len(negatives)):
        store(address_of(scores, k), load(address_of(scores, k)) * scale)
    store(address_of(scores, ANSWER), load(address_of(scores, ANSWER)) - live)
    store(address_of(kept, 0), top - right)
    store(address_of(kept, 1), sums)
    loss, product = 0.0, 1.0
    for lane in range(used):
        loss, product = loss + kept[0, lane], product * kept[1, lane]
        if lane % 16 == 15:
            loss, product = loss + np.log(product), 1.0
    return loss + np.log(product)  # type: ignore[no-any-return]


@lean
def _list_negatives(slots: Array, against_all: bool, key: np.uint64, out: NodeIds) -> None:
    if against_all:
        k = 0
        for start, rows in slots:
            for row in range(start, start + rows):
                out[k], k = row, k + 1
    else:
        for k in range(len(out)):
            out[k] = draw_entity(slots, key, k)


@lean
def _back_through_products(
    scores: Rows,
    rows: Rows,
    count: int,
    queries: Rows,
    width: int,
    d_rows: Rows,
    d_queries: Rows,
    add: bool,
) -> None:
    """d_rows (+)= scores x queries, and d_queries = scores' x rows, for `count` negatives."""
    step, query_step = rows.strides[0], queries.strides[0]
    for k in range(0, count, BLOCK):
        some, left = min(BLOCK, count - k), address_of(scores, NEGATIVES + k)
        for at in range(0, 4 * width, STRIP_BYTES):
            right, out = address_of(queries, 0) + at, address_of(d_rows, k) + at
            multiply(
                left, STRIP_BYTES, 4, some, right, query_step, STRIP, out, d_rows.strides[0], add
            )
            right, out = address_of(rows, k) + at, address_of(d_queries, 0) + at
            multiply(left, 4, STRIP_BYTES, STRIP, right, step, some, out, query_step, k > 0)


@lean
def softmax_groups(
    start: int,
    stop: int,
    halves: int,
    triples: NodeIds,
    key: np.uint64,
    weights: Weights,
    recipe: Recipe,
    out: Gradients,
    room: tuple[Array, ...],
) -> None:
    """Fill `out` for some groups of a batch. triples: (N, 3), with entities as rows in memory."""
    entities, relations, algebra, first_copy, slots, _ = weights
    ids, d_entities, relation_ids, d_relations, d_gates, losses, shared_scores = out
    (components, copies, width) = sizes_of(weights)
    size = recipe.group_size
    count = recipe.negatives
    lines = NEGATIVES + -(-count // 4) * 4
    rows, queries, d_queries, columns, own_scores, ends, kept, recent = room
    for group in range(start, stop):
        first, base, stream = group * size, group * ids.shape[1], mix(key + np.uint64(group))
        members = min(size, len(triples) - first)
        ids[group], relation_ids[group], d_gates[group], losses[group], recent[:] = -1, -1, 0, 0, 0
        negatives = ids[group, 2 * size : 2 * size + count]
        gates = address_of(d_gates, group) * recipe.learn_gates
        _list_negatives(slots, recipe.against_all, stream, negatives)
        for i in range(2 * members):
            ids[group, i] = triples[first + i // 2, 2 * (i % 2)]
        for k in range(count if group == start or not recipe.against_all else 0):
            prefetch_bytes(address_of(entities, negatives[min(k + 8, count - 1)]), 4 * width)
            set_multiple(address_of(rows, k), address_of(entities, negatives[k]), 1.0, width)

        for at in range(0, 2 * members, STRIP):
            used = min(STRIP, 2 * members - at)
            flat = (
                own_scores[0]
                if halves == SCORES | GRADIENTS
                else shared_scores[group, at * lines :]
            )
            scores = flat[: lines * STRIP].reshape(lines, STRIP)
            for lane in range(used):
                i = at + lane
                prefetch_bytes(
                    address_of(entities, ids[group, min(i + 8, 2 * members - 1)]), 4 * width
                )
                ends[SOURCE, lane], ends[ANSWER, lane] = ids[group, i], ids[group, i ^ 1]
                source, query = address_of(entities, ids[group, i]), address_of(queries, lane)
                relation = address_of(relations, 2 * triples[first + i // 2, 1] + i % 2)
                make_query(source, relation, algebra, components, copies, query)
                if recipe.dropout:
                    drop(
                        queries[lane],
                        components,
                        copies,
                        first_copy,
                        recipe.dropout,
                        mix(stream ^ mix(i)),
                    )
                if halves & SCORES:
                    scores[ANSWER, lane] = dot(
                        query, address_of(entities, ids[group, i ^ 1]), width
                    )
                    scores[SOURCE, lane] = dot(query, source, width)
            if halves & SCORES:
                right, to = address_of(columns, 0), address_of(scores, NEGATIVES)
                scores[:NEGATIVES, used:] = 0
                to_strips(address_of(queries, 0), queries.strides[0], used, width, right)
                multiply(
                    address_of(rows, 0),
                    rows.strides[0],
                    4,
                    count,
                    right,
                    STRIP_BYTES,
                    width,
                    to,
                    STRIP_BYTES,
                    False,
                )
            if not halves & GRADIENTS:
                continue

            losses[group] += softmax_strip(
                scores, ends, negatives, recipe.negative_offset, used, kept
            )
            _back_through_products(
                scores,
                rows,
                count,
                queries,
                width,
                d_entities[base + 2 * size :],
                d_queries,
                at > 0,
            )
            for lane in range(used):
                clear(address_of(d_entities, base + at + lane), width)
            for lane in range(used):
                i = at + lane
                query = address_of(queries, lane)
                d_query = address_of(d_queries, lane)
                for end in (ANSWER, SOURCE):
                    add_multiple(
                        d_query, address_of(entities, ends[end, lane]), scores[end, lane], width
                    )
                    add_multiple(
                        address_of(d_entities, base + (i ^ (end == ANSWER))),
                        query,
                        scores[end, lane],
                        width,
                    )
                if recipe.dropout:
                    drop(
                        d_queries[lane],
                        components,
                        copies,
                        first_copy,
                        recipe.dropout,
                        mix(stream ^ mix(i)),
                    )
                number = 2 * triples[first + i // 2, 1] + i % 2
                source = address_of(entities, ids[group, i])
                relation = address_of(relations, number)
                d_source = address_of(d_entities, base + i)
                d_relation = relation_gradient(
                    number, relation_ids, d_relations, group, recent, width
                )
                add_query_gradient(
                    source,
                    relation,
                    algebra,
                    components,
                    copies,
                    d_query,
                    0.0,
                    d_source,
                    d_relation,
                    gates,
                )
                # An entity is the source of one query and the answer to the other.
                add_n3_gradient(source, components, copies, 2 * recipe.n3, d_source)
                add_n3_gradient(relation, components, copies, recipe.n3, d_relation)
