"""Scans files of triples for the answers that some queries already have, which a ranking leaves out."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from graphmill.graph.row_file import RowFile
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.kernels.jit import kernel
from graphmill.runtime.kernels.searching import first_from

PAIR_BYTES = 24
FILTER_SLOTS = 1 << 20


class KnownAnswers(NamedTuple):
    """Query i's answers are positions[spans[i, 0]:spans[i, 1]], ascending."""

    spans: Array
    positions: Array


def nothing_known(count: int) -> KnownAnswers:
    return KnownAnswers(np.zeros((count, 2), np.int64), np.empty(0, np.int64))


@kernel
def match(triples: NodeIds, keys: Array, source_filter: Array, out: Array) -> int:
    """Write (index in `keys`, answer) to `out` for each query of `triples` in `keys`. Return how many."""
    count = 0
    for i in range(len(triples)):
        for inverse in range(2):
            source = triples[i, 2 * inverse]
            if source_filter[source & (FILTER_SLOTS - 1)]:
                key = (np.int64(source) << 32) + 2 * triples[i, 1] + inverse
                index = first_from(keys, 0, len(keys), key)
                if index < len(keys) and keys[index] == key:
                    out[count, 0] = index
                    out[count, 1] = triples[i, 2 - 2 * inverse]
                    count = count + 1
    return count


def _find(
    files: Sequence[Path],
    sources: Array,
    relations: Array,
    locate: Callable[[Array], Array],
    memory: int,
) -> KnownAnswers | None:
    """Return the queries' answers, or None if they need more than `memory` and could be split."""
    keys, lists = np.unique((sources.astype(np.int64) << 32) + relations, return_inverse=True)
    source_filter, pairs, held = np.zeros(FILTER_SLOTS, np.bool_), [np.empty(0, np.int64)], 0
    source_filter[sources & (FILTER_SLOTS - 1)] = True
    for file in files:
        for _, triples in RowFile(file).scan(1 << 18):
            found = np.empty((2 * len(triples), 2), np.int32)
            found = found[: match(triples, keys, source_filter, found)]
            positions = locate(found[:, 1])
            pairs.append(((found[:, 0].astype(np.int64) << 32) + positions)[positions >= 0])
            held += len(pairs[-1])
            if held * PAIR_BYTES > memory and len(keys) > 1:
                return None
    joined = np.concatenate(pairs)
    joined.sort()
    spans = np.searchsorted(joined, np.column_stack([lists, lists + 1]).astype(np.int64) << 32)
    joined &= 0xFFFFFFFF
    return KnownAnswers(spans, joined)


def known_answers(
    files: Sequence[Path],
    sources: Array,
    relations: Array,
    locate: Callable[[Array], Array],
    memory: int,
) -> Iterator[tuple[slice, KnownAnswers]]:
    """Yield ranges of the queries with their answers, in order, each short enough to fit `memory`.

    locate: from entities to their positions among the candidates, or -1
    """
    waiting = [slice(0, len(sources))]
    while waiting:
        span = waiting.pop()
        if known := _find(files, sources[span], relations[span], locate, memory):
            yield span, known
        else:
            middle = (span.start + span.stop) // 2
            waiting += [slice(middle, span.stop), slice(span.start, middle)]
