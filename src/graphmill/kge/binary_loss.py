"""Binary cross-entropy with each triple's own negatives, fused with its gradient.

A coin picks whether a triple's tail is predicted or, through the inverse relation, its head. Negatives
are not screened for true triples.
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
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.jit import address_of, lean, mix, prefetch_bytes
from graphmill.runtime.simd import LANES, exp, load_some, splat_lanes, store_some, where_less
from graphmill.runtime.strips import aligned_zeros

AHEAD = 8


def score_numbers(group_size: int, negatives: int) -> int:
    """That a group writes to `Gradients.scores`."""
    return group_size * (negatives + 1)


def make_room(width: int, group_size: int, negatives: int) -> tuple[Array, ...]:
    """One thread's scratch space."""
    return (
        aligned_zeros(group_size + 1, width),
        np.empty(score_numbers(group_size, negatives), np.float32),
        np.empty(group_size, np.int32),
        np.empty(RECENT + 1, np.int32),
        np.empty(2 * LANES, np.float32),
    )


@lean
def softplus(values: Array, scratch: Array) -> float:
    """The sum of log(1 + e^value). Each value becomes that term's slope."""
    zero, one = splat_lanes(0), splat_lanes(1)
    loss, product = 0.0, 1.0
    for j in range(0, len(values), LANES):
        some = min(LANES, len(values) - j)
        x = load_some(address_of(values, j), some)
        above = where_less(x, zero, zero, x)
        small = exp(x - above - above)
        store_some(address_of(values, j), some, where_less(x, zero, small, one) / (one + small))
        store_some(address_of(scratch, 0), LANES, above)
        store_some(address_of(scratch, LANES), LANES, one + small)
        for lane in range(some):
            loss, product = loss + scratch[lane], product * scratch[LANES + lane]
        if product > 1e200:
            loss, product = loss + np.log(product), 1.0
    return loss + np.log(product)  # type: ignore[no-any-return]


@lean
def binary_groups(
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
    """As `softmax_groups`. A triple's rows are its source, its answer and its negatives."""
    entities, relations, algebra, first_copy, slots, _ = weights
    ids, d_entities, relation_ids, d_relations, d_gates, losses, shared_scores = out
    (components, copies, width) = sizes_of(weights)
    size = recipe.group_size
    each = recipe.negatives + 1
    queries, own_scores, numbers, recent, scratch = room
    d_query = address_of(queries, size)
    for group in range(start, stop):
        first, base, stream = group * size, group * ids.shape[1], mix(key + np.uint64(group))
        members = min(size, len(triples) - first)
        gates = address_of(d_gates, group) * recipe.learn_gates
        ids[group], relation_ids[group], d_gates[group], recent[:] = -1, -1, 0, 0
        scores = (own_scores if halves == SCORES | GRADIENTS else shared_scores[group])[
            : members * each
        ]
        for i in range(members):
            at = i * (each + 1)
            inverse = np.int64(mix(stream + np.uint64(at)) & np.uint64(1))
            numbers[i] = 2 * triples[first + i, 1] + inverse
            ids[group, at] = triples[first + i, 2 * inverse]
            ids[group, at + 1] = triples[first + i, 2 - 2 * inverse]
            for k in range(at + 2, at + each + 1):
                ids[group, k] = draw_entity(slots, stream, k)

        last = members * (each + 1) - 1
        for k in range(min(AHEAD, last)):
            prefetch_bytes(address_of(entities, ids[group, k]), 4 * width)
        for i in range(members):
            at, query = i * (each + 1), address_of(queries, i)
            prefetch_bytes(address_of(entities, ids[group, min(at + AHEAD, last)]), 4 * width)
            source = address_of(entities, ids[group, at])
            bias = make_query(
                source, address_of(relations, numbers[i]), algebra, components, copies, query
            )
            if recipe.dropout:
                drop(
                    queries[i], components, copies, first_copy, recipe.dropout, mix(stream ^ mix(i))
                )
            for k in range(each):
                prefetch_bytes(
                    address_of(entities, ids[group, min(at + 1 + k + AHEAD, last)]), 4 * width
                )
                if halves & SCORES:
                    score = dot(query, address_of(entities, ids[group, at + 1 + k]), width) + bias
                    scores[i * each + k] = score if k else -score
        if not halves & GRADIENTS:
            continue

        losses[group] = softplus(scores, scratch)
        for i in range(members):
            at, query, d_bias = i * (each + 1), address_of(queries, i), 0.0
            source = address_of(entities, ids[group, at])
            d_source = address_of(d_entities, base + at)
            clear(d_query, width)
            clear(d_source, width)
            for k in range(each):
                slope = scores[i * each + k] if k else -scores[i * each]
                add_multiple(d_query, address_of(entities, ids[group, at + 1 + k]), slope, width)
                set_multiple(address_of(d_entities, base + at + 1 + k), query, slope, width)
                d_bias += slope
            if recipe.dropout:
                drop(
                    queries[size],
                    components,
                    copies,
                    first_copy,
                    recipe.dropout,
                    mix(stream ^ mix(i)),
                )
            relation = address_of(relations, numbers[i])
            d_relation = relation_gradient(
                numbers[i], relation_ids, d_relations, group, recent, width
            )
            add_query_gradient(
                source,
                relation,
                algebra,
                components,
                copies,
                d_query,
                d_bias,
                d_source,
                d_relation,
                gates,
            )
            add_n3_gradient(relation, components, copies, recipe.n3, d_relation)
            for k in range(at, at + 2):
                row = address_of(entities, ids[group, k])
                add_n3_gradient(
                    row, components, copies, recipe.n3, address_of(d_entities, base + k)
                )
