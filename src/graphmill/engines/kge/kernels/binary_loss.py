"""Computes binary cross-entropy with each triple's own negatives, fused with its gradient.

A coin picks whether a triple's tail is predicted or, through the inverse relation, its head. Negatives
are not screened for true triples.
"""

import numpy as np

from graphmill.engines.kge.kernels import groups
from graphmill.engines.kge.kernels.batch import GRADIENTS, SCORES, LossSettings, clear, draw_entity
from graphmill.engines.kge.kernels.clifford import add_multiple, add_n3_gradient, dot, set_multiple
from graphmill.engines.kge.kernels.early_updates import prefetch_rest, prefetch_starts, update_early
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.kernels.jit import address_of, inline, mix, no_alloc_kernel
from graphmill.runtime.kernels.simd import (
    LANES,
    exp,
    load_some,
    splat_lanes,
    store_some,
    where_less,
)
from graphmill.runtime.kernels.strips import aligned_zeros

BLOCK = 16
"""This many triples are taken at a time, so that their rows stay in the first-level cache."""


def score_count(group_size: int, negatives: int) -> int:
    """Return how many numbers a group writes to `Gradients.scores`."""
    return group_size * (negatives + 1)


def make_scratch(width: int, group_size: int, negatives: int) -> tuple[Array, ...]:
    return (
        aligned_zeros(BLOCK + 1, width),
        aligned_zeros(BLOCK * (negatives + 2), width),
        np.empty(score_count(BLOCK, negatives), np.float32),
        np.empty(BLOCK, np.int32),
        groups.make_recent(group_size),
        np.empty(2 * LANES, np.float32),
    )


@no_alloc_kernel
def softplus(values: Array, scratch: Array) -> float:
    """Return the sum of log(1 + e^value), and replace each value by that term's derivative."""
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


@no_alloc_kernel
def list_rows(
    triples: NodeIds, key: np.uint64, slots: Array, settings: LossSettings, ids: NodeIds
) -> None:
    """Fill `Gradients.entity_ids` for a batch: each triple's source, its answer and its negatives."""
    size, stride = settings.group_size, settings.negatives + 2
    for group in range(len(ids)):
        batch, stream = triples[group * size :][:size], mix(key + np.uint64(group))
        ids[group, len(batch) * stride :] = -1
        for i in range(len(batch)):
            at, inverse = i * stride, _is_inverse(stream, i * stride)
            ids[group, at], ids[group, at + 1] = batch[i, 2 * inverse], batch[i, 2 - 2 * inverse]
            for k in range(at + 2, at + stride):
                ids[group, k] = draw_entity(slots, stream, k)


@inline
def _is_inverse(stream: np.uint64, place: int) -> int:
    return np.int64(mix(stream + np.uint64(place)) & np.uint64(1))  # type: ignore[return-value]


@no_alloc_kernel
def binary_groups(
    start: int, stop: int, phases: int, batch: groups.LossBatch, scratch: tuple[Array, ...]
) -> None:
    """Fill `batch.out` for the groups from `start` to `stop`, and update the rows that `early` marks."""
    triples, _, weights, settings, early, out = batch
    entities = weights.entities
    size, candidates = settings.group_size, settings.negatives + 1
    stride = candidates + 1  # a triple's rows are its source and its candidates, the answer first
    queries, local_gradients, local_scores, relation_rows, recent, lanes = scratch
    d_query = address_of(queries, BLOCK)
    ids, group_rows = out.entity_ids.reshape(-1), out.entity_ids.shape[1]
    ahead, last = BLOCK * stride, stop * group_rows - 1
    for number in range(start, stop):
        group = groups.begin_group(batch, number, recent)
        components, copies = group.components, group.copies
        width = components * copies
        in_group = triples[number * size :][:size]
        for first in range(0, len(in_group), BLOCK):
            block, base = in_group[first:][:BLOCK], number * group_rows + first * stride
            rows = ids[base:][: len(block) * stride]
            prefetch_starts(ids[base + ahead :][:ahead], entities, early.state)
            is_alone = phases == SCORES | GRADIENTS
            scores = local_scores if is_alone else out.scores[number, first * candidates :]
            for i in range(len(block)):
                at, query = i * stride, address_of(queries, i)
                prefetch_rest(ids[min(base + ahead + at, last)], entities, width)
                relation_rows[i] = 2 * block[i, 1] + _is_inverse(group.stream, (first + i) * stride)
                source = address_of(entities, rows[at])
                bias = groups.write_query(group, first + i, source, relation_rows[i], queries[i])
                for k in range(candidates if phases & SCORES else 0):
                    score = dot(query, address_of(entities, rows[at + 1 + k]), width) + bias
                    scores[i * candidates + k] = score if k else -score
            if not phases & GRADIENTS:
                continue

            out.losses[number] += softplus(scores[: len(block) * candidates], lanes)
            d_entities = local_gradients if len(early.marks) else out.entities[base:]
            for i in range(len(block)):
                at, query, d_bias = i * stride, address_of(queries, i), 0.0
                source, d_source = address_of(entities, rows[at]), address_of(d_entities, at)
                clear(d_query, width)
                clear(d_source, width)
                for k in range(candidates):
                    prefetch_rest(ids[min(base + ahead + at + 1 + k, last)], entities, width)
                    d_score = scores[i * candidates + k] if k else -scores[i * candidates]
                    add_multiple(d_query, address_of(entities, rows[at + 1 + k]), d_score, width)
                    set_multiple(address_of(d_entities, at + 1 + k), query, d_score, width)
                    d_bias += d_score
                groups.apply_dropout(group, first + i, queries[BLOCK])
                groups.backpropagate_query(
                    group, source, relation_rows[i], d_query, d_bias, d_source
                )
                for k in range(at, at + 2):
                    row = address_of(entities, rows[k])
                    add_n3_gradient(row, components, copies, settings.n3, address_of(d_entities, k))
            if len(early.marks):
                marks = early.marks[number, first * stride :]
                update_early(rows, marks, d_entities, weights, early, out.entities[base:])
        if phases & GRADIENTS:
            groups.penalize_relations(group)
