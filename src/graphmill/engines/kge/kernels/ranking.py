"""Scores queries against candidates that stream by, to count ranks or to keep the best.

No matrix of scores is stored. TILE candidates meet a strip of queries, one in each vector lane.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from graphmill.engines.kge.kernels.known import KnownAnswers
from graphmill.runtime.arrays import Array, Rows
from graphmill.runtime.errors import InputError
from graphmill.runtime.kernels.jit import address_of, kernel
from graphmill.runtime.kernels.simd import STRIP, load, splat, store, total, where_less
from graphmill.runtime.kernels.strips import STRIP_BYTES, aligned_zeros, multiply, to_strips
from graphmill.runtime.threads import over_ranges

TILE = 64
DIVERGED = "Training diverged: some scores are not finite. Lower --learning-rate."

Blocks = Iterable[tuple[int, Rows]]
"""(first position, candidates), ascending."""


class Queries(NamedTuple):
    strips: Rows
    spans: Array
    """What is left of each query's known answers."""
    known: Array
    faults: Array
    """A strip's entry is NaN once any of its scores was not finite."""


@kernel
def _as_strips(rows: Rows) -> Rows:
    strips = aligned_zeros(-(-len(rows) // STRIP), (rows.shape[1] + 7) * STRIP)
    for s in range(len(strips)):
        at, count = address_of(rows, s * STRIP), len(rows) - s * STRIP
        to_strips(at, rows.strides[0], count, rows.shape[1], address_of(strips, s))
    return strips


@kernel
def _multiply_tile(rows: Rows, first: int, count: int, strip: int, scores: Rows) -> None:
    """Score a tile of rows. Every score is summed in the same order, so equal rows tie exactly."""
    width, step, whole = rows.shape[1], rows.strides[0], count // 4 * 4
    left, out = address_of(rows, first), address_of(scores, 0)
    multiply(left, step, 4, whole, strip, STRIP_BYTES, width, out, STRIP_BYTES, False)
    for k in range(whole, count):  # one row four times over, so that nothing past the end is read
        left, out = address_of(rows, first + k), address_of(scores, k)
        multiply(left, 0, 4, 1, strip, STRIP_BYTES, width, out, 0, False)


@kernel
def _score_tile(
    rows: Rows, first: int, position: int, queries: Queries, s: int, scores: Rows
) -> int:
    """Fill `scores` for strip s, with known answers at -inf, and update `queries`. Return the row count."""
    strips, spans, known, faults = queries
    count, fault = min(TILE, len(rows) - first), splat(0)
    _multiply_tile(rows, first, count, address_of(strips, s), scores)
    for k in range(count):
        fault += load(address_of(scores, k)) * 0
    faults[s] += total(fault)
    for i in range(s * STRIP, min(len(spans), (s + 1) * STRIP)):
        while spans[i, 0] < spans[i, 1] and known[spans[i, 0]] < position + first + count:
            scores[known[spans[i, 0]] - position - first, i - s * STRIP] = -np.inf
            spans[i, 0] += 1
    return count


@kernel
def _new_tile() -> Rows:
    return aligned_zeros(1, TILE * STRIP)[0, : TILE * STRIP].reshape(TILE, STRIP)


@kernel
def score_answers(strips: Rows, answers: Rows) -> Array:
    """Return each query's score for its answer, summed in the same order as a candidate's."""
    out, scores = np.zeros(len(strips) * STRIP, np.float32), _new_tile()
    for s in range(len(strips)):
        count = min(STRIP, len(answers) - s * STRIP)
        _multiply_tile(answers, s * STRIP, count, address_of(strips, s), scores)
        for lane in range(count):
            out[s * STRIP + lane] = scores[lane, lane]
    return out


@kernel
def count_rivals(
    start: int,
    stop: int,
    rows: Rows,
    position: int,
    queries: Queries,
    thresholds: Array,
    rivals: Array,
) -> None:
    """Add to each query's `rivals` 1 for each candidate above its answer, and a half for each tie."""
    scores, one, half, zero = _new_tile(), splat(1), splat(0.5), splat(0)
    for first in range(0, len(rows), TILE):
        for s in range(start, stop):
            threshold = load(address_of(thresholds, s * STRIP))
            sums = load(address_of(rivals, s * STRIP))
            for k in range(_score_tile(rows, first, position, queries, s, scores)):
                score = load(address_of(scores, k))
                sums += where_less(threshold, score, one, where_less(score, threshold, zero, half))
            store(address_of(rivals, s * STRIP), sums)


@kernel
def keep_best(
    start: int, stop: int, rows: Rows, position: int, queries: Queries, best: Rows, found: Array
) -> None:
    """Merge the rows into each query's `best` scores and `found` positions. Ties go to the first."""
    scores, highest = _new_tile(), np.empty(STRIP, np.float32)
    last = best.shape[1] - 1
    for first in range(0, len(rows), TILE):
        for s in range(start, stop):
            count, top = _score_tile(rows, first, position, queries, s, scores), splat(-np.inf)
            for k in range(count):
                score = load(address_of(scores, k))
                top = where_less(top, score, score, top)
            store(address_of(highest, 0), top)
            for i in range(s * STRIP, min(len(best), (s + 1) * STRIP)):
                for k in range(count if highest[i - s * STRIP] > best[i, last] else 0):
                    value, j = scores[k, i - s * STRIP], last
                    if value > best[i, last]:
                        while j and value > best[i, j - 1]:
                            best[i, j], found[i, j], j = best[i, j - 1], found[i, j - 1], j - 1
                        best[i, j], found[i, j] = value, position + first + k


def _prepare(rows: Rows, known: KnownAnswers) -> Queries:
    strips = _as_strips(rows)
    return Queries(strips, known.spans.copy(), known.positions, np.zeros(len(strips), np.float32))


def _require_finite(queries: Queries) -> None:
    if np.isnan(queries.faults).any():
        raise InputError(DIVERGED)


def ranks_of(rows: Rows, answers: Rows, known: KnownAnswers, blocks: Blocks) -> Array:
    """Return each answer's rank, the mean among ties. `known` is left out, and must hold the answer."""
    queries = _prepare(rows, known)
    thresholds, ranks = score_answers(queries.strips, answers), np.ones(len(rows))
    for position, block in blocks:
        rivals = np.zeros_like(thresholds)  # float32 counts one block exactly
        arguments = block, position, queries, thresholds, rivals
        over_ranges(count_rivals, len(queries.strips), block.size, *arguments)
        ranks += rivals[: len(rows)]
    _require_finite(queries)
    return ranks


def best_of(rows: Rows, known: KnownAnswers, blocks: Blocks, top: int) -> tuple[Rows, Array]:
    """Return each query's best scores and their positions, which are -1 where candidates ran out."""
    queries = _prepare(rows, known)
    best = np.full((len(rows), top), -np.inf, np.float32)
    found = np.full((len(rows), top), -1, np.int32)
    for position, block in blocks:
        arguments = block, position, queries, best, found
        over_ranges(keep_best, len(queries.strips), block.size, *arguments)
    _require_finite(queries)
    return best, found
