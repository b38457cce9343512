"""Computes softmax cross-entropy in both directions against shared negatives, fused with its gradient.

A query is scored against its answer, its own source and the negatives, which leave those two out. So
with all entities as negatives this is the full softmax. The source is always a candidate because it
tends to score high, and a sample would seldom hold it. The bias cancels, and is not computed.

A strip is STRIP numbers in vector registers. Each lane is one query, so no sum crosses lanes.
"""

import numpy as np

from graphmill.engines.kge.kernels import groups
from graphmill.engines.kge.kernels.batch import GRADIENTS, SCORES, LossSettings, draw_entity
from graphmill.engines.kge.kernels.clifford import add_multiple, add_n3_gradient, dot, set_multiple
from graphmill.engines.kge.kernels.early_updates import prefetch_rest, prefetch_starts, update_early
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.kernels.jit import address_of, inline, mix, no_alloc_kernel, prefetch_row
from graphmill.runtime.kernels.simd import STRIP, exp, load, splat, store, where_id, where_less
from graphmill.runtime.kernels.strips import STRIP_BYTES, aligned_zeros, multiply, to_strips

ANSWER, SOURCE, NEGATIVES = range(3)
"""Rows of a strip's scores."""
BLOCK = 64
"""Negatives whose rows and scores share the first-level cache."""
Upcoming = tuple[NodeIds, Rows, Rows]
"""Some of the next group's ids, the entities, and their state."""


def score_count(group_size: int, negatives: int) -> int:
    """Return how many numbers a group writes to `Gradients.scores`."""
    return -(-2 * group_size // STRIP) * (NEGATIVES + -(-negatives // 4) * 4) * STRIP


def make_scratch(width: int, group_size: int, negatives: int) -> tuple[Array, ...]:
    padded, lines = -(-width // STRIP) * STRIP, NEGATIVES + -(-negatives // 4) * 4
    return (
        aligned_zeros(lines, padded),  # the negatives' rows
        aligned_zeros(STRIP, padded),  # a strip's queries
        aligned_zeros(STRIP, padded),  # their gradients
        aligned_zeros(1, (width + 7) * STRIP),  # the queries, transposed
        aligned_zeros(1, lines * STRIP),  # their scores
        aligned_zeros(2 * group_size + lines, padded),  # the entities' gradients
        np.zeros((2, STRIP), np.int32),  # each query's answer and source
        np.empty((3, STRIP), np.float32),  # for `softmax_strip`
        groups.make_recent(group_size),
    )


@no_alloc_kernel
def softmax_strip(
    scores: Rows, ends: NodeIds, negatives: NodeIds, offset: float, used: int, scratch: Rows
) -> float:
    """Replace scores in place by the loss's gradient, and return the loss of the first `used` lanes.

    ends: (2, STRIP) each lane's answer and source   scratch: (3, STRIP)
    """
    masked = splat(-np.inf)
    answers, sources = load(address_of(ends, ANSWER)), load(address_of(ends, SOURCE))
    for lane in range(STRIP):
        scratch[2, lane] = lane < used
        if ends[ANSWER, lane] == ends[SOURCE, lane]:
            scores[SOURCE, lane] = -np.inf
    right, itself = load(address_of(scores, ANSWER)), load(address_of(scores, SOURCE))
    top = where_less(right, itself, itself, right)
    for k in range(len(negatives)):
        at = address_of(scores, NEGATIVES + k)
        score = where_id(answers, negatives[k], masked, load(at) + offset)
        score = where_id(sources, negatives[k], masked, score)
        top = where_less(top, score, score, top)
        store(at, score)
    sums = splat(0)
    for k in range(NEGATIVES + len(negatives)):
        odds = exp(load(address_of(scores, k)) - top)
        sums += odds
        store(address_of(scores, k), odds)
    live = load(address_of(scratch, 2))
    scale = live / sums
    for k in range(NEGATIVES + len(negatives)):
        store(address_of(scores, k), load(address_of(scores, k)) * scale)
    store(address_of(scores, ANSWER), load(address_of(scores, ANSWER)) - live)
    store(address_of(scratch, 0), top - right)
    store(address_of(scratch, 1), sums)
    loss, product = 0.0, 1.0
    for lane in range(used):
        loss, product = loss + scratch[0, lane], product * scratch[1, lane]
        if lane % 16 == 15:
            loss, product = loss + np.log(product), 1.0
    return loss + np.log(product)  # type: ignore[no-any-return]


@no_alloc_kernel
def list_rows(
    triples: NodeIds, key: np.uint64, slots: Array, settings: LossSettings, ids: NodeIds
) -> None:
    """Fill `Gradients.entity_ids` for a batch: each group's heads and tails, then its negatives."""
    size = settings.group_size
    for group in range(len(ids)):
        batch, stream, k = triples[group * size :][:size], mix(key + np.uint64(group)), 2 * size
        ids[group] = -1
        for i in range(len(batch)):
            ids[group, 2 * i], ids[group, 2 * i + 1] = batch[i, 0], batch[i, 2]
        if settings.against_all:
            for start, rows in slots:
                for row in range(start, start + rows):
                    ids[group, k], k = row, k + 1
        else:
            for j in range(settings.negatives):
                ids[group, k + j] = draw_entity(slots, stream, j)


@inline
def _prefetch_share(upcoming: Upcoming, done: int, more: int, whole: int) -> None:
    """Prefetch a part of the next group's rows, in step with the work done. All at once would stall."""
    ids, entities, state = upcoming
    for k in range(done * len(ids) // whole, min((done + more) * len(ids) // whole, len(ids))):
        if k % 8 == 0:
            prefetch_starts(ids[k : k + 8], entities, state)
        prefetch_rest(ids[k], entities, entities.shape[1])


@no_alloc_kernel
def _score_negatives(
    rows: Rows, count: int, columns: Rows, width: int, scores: Rows, upcoming: Upcoming
) -> None:
    """Score `count` negatives' rows against a strip of queries, which `columns` has transposed."""
    for k in range(0, count, 4):
        _prefetch_share(upcoming, k, 4, 2 * count)
        left, right = address_of(rows, k), address_of(columns, 0)
        to = address_of(scores, NEGATIVES + k)
        multiply(left, rows.strides[0], 4, 4, right, STRIP_BYTES, width, to, STRIP_BYTES, False)


@no_alloc_kernel
def _backpropagate_scores(
    scores: Rows,
    rows: Rows,
    count: int,
    queries: Rows,
    width: int,
    d_rows: Rows,
    d_queries: Rows,
    add: bool,
    upcoming: Upcoming,
) -> None:
    """d_rows (+)= scores x queries, and d_queries = scores' x rows, for `count` negatives."""
    step, query_step = rows.strides[0], queries.strides[0]
    for k in range(0, count, BLOCK):
        some = min(BLOCK, count - k)
        for at in range(0, 4 * width, STRIP_BYTES):
            right = address_of(queries, 0) + at
            for j in range(k, k + some, 4):
                if at == 0:
                    _prefetch_share(upcoming, count + j, 4, 2 * count)
                left, out = address_of(scores, NEGATIVES + j), address_of(d_rows, j) + at
                multiply(
                    left, STRIP_BYTES, 4, 4, right, query_step, STRIP, out, d_rows.strides[0], add
                )
            left = address_of(scores, NEGATIVES + k)
            right, out = address_of(rows, k) + at, address_of(d_queries, 0) + at
            multiply(left, 4, STRIP_BYTES, STRIP, right, step, some, out, query_step, k > 0)


@no_alloc_kernel
def softmax_groups(
    start: int, stop: int, phases: int, batch: groups.LossBatch, scratch: tuple[Array, ...]
) -> None:
    """Fill `batch.out` for the groups from `start` to `stop`, and update the rows that `early` marks."""
    triples, _, weights, settings, early, out = batch
    entities = weights.entities
    size, count, group_rows = settings.group_size, settings.negatives, out.entity_ids.shape[1]
    lines = NEGATIVES + -(-count // 4) * 4
    share = -(-group_rows // -(-2 * size // STRIP))  # of the next group's rows, for each strip
    rows, queries, d_queries, columns, local_scores, local_gradients, ends, lanes, recent = scratch
    for number in range(start, stop):
        group = groups.begin_group(batch, number, recent)
        width = group.components * group.copies
        in_group, ids = triples[number * size :][:size], out.entity_ids[number]
        negatives, waiting = ids[2 * size : 2 * size + count], out.entities[number * group_rows :]
        d_entities = local_gradients if len(early.marks) else waiting
        for k in range(count if number == start or not settings.against_all else 0):
            prefetch_row(entities, negatives[min(k + 8, count - 1)])
            set_multiple(address_of(rows, k), address_of(entities, negatives[k]), 1.0, width)

        for at in range(0, 2 * len(in_group), STRIP):
            used = min(STRIP, 2 * len(in_group) - at)
            later = out.entity_ids[min(number + 1, stop - 1), at // STRIP * share :]
            upcoming = later[: 0 if settings.against_all else share], entities, early.state
            is_alone = phases == SCORES | GRADIENTS
            flat = local_scores[0] if is_alone else out.scores[number, at * lines :]
            scores = flat[: lines * STRIP].reshape(lines, STRIP)
            for lane in range(used):
                i = at + lane
                if number == start:
                    prefetch_row(entities, ids[min(i + 8, 2 * len(in_group) - 1)])
                ends[SOURCE, lane], ends[ANSWER, lane] = ids[i], ids[i ^ 1]
                source, query = address_of(entities, ids[i]), address_of(queries, lane)
                groups.write_query(group, i, source, 2 * in_group[i // 2, 1] + i % 2, queries[lane])
                if phases & SCORES:
                    scores[ANSWER, lane] = dot(query, address_of(entities, ids[i ^ 1]), width)
                    scores[SOURCE, lane] = dot(query, source, width)
            if phases & SCORES:
                scores[:NEGATIVES, used:] = 0
                to = address_of(columns, 0)
                to_strips(address_of(queries, 0), queries.strides[0], used, width, to)
                _score_negatives(rows, count, columns, width, scores, upcoming)
            if not phases & GRADIENTS:
                continue

            offset, d_rows = settings.negative_offset, d_entities[2 * size :]
            out.losses[number] += softmax_strip(scores, ends, negatives, offset, used, lanes)
            _backpropagate_scores(
                scores, rows, count, queries, width, d_rows, d_queries, at > 0, upcoming
            )
            for lane in range(used):
                i = at + lane
                query, d_query = address_of(queries, lane), address_of(d_queries, lane)
                source, d_source = address_of(entities, ids[i]), address_of(d_entities, i)
                answer, d_answer = address_of(entities, ids[i ^ 1]), address_of(d_entities, i ^ 1)
                add_multiple(d_query, answer, scores[ANSWER, lane], width)
                add_multiple(d_query, source, scores[SOURCE, lane], width)
                if i % 2:  # an entity is the source of one query and the answer to the other
                    add_multiple(d_answer, query, scores[ANSWER, lane], width)
                    add_multiple(d_source, query, scores[SOURCE, lane], width)
                else:
                    set_multiple(d_answer, query, scores[ANSWER, lane], width)
                    set_multiple(d_source, query, scores[SOURCE, lane], width)
                groups.apply_dropout(group, i, d_queries[lane])
                relation_row = 2 * in_group[i // 2, 1] + i % 2
                groups.backpropagate_query(group, source, relation_row, d_query, 0.0, d_source)
                add_n3_gradient(source, group.components, group.copies, 2 * settings.n3, d_source)
        if phases & GRADIENTS:
            groups.penalize_relations(group)
        if len(early.marks):
            update_early(ids, early.marks[number], d_entities, weights, early, waiting)
