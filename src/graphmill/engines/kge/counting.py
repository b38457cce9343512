"""The baseline for triples: rank each entity by how often it has been the answer to that relation."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from graphmill.engines.kge.evaluation import Numbers, queries_of, renumbered
from graphmill.engines.kge.kernels.known import Known, known_answers
from graphmill.engines.kge.kernels.ranking import best_of
from graphmill.graph.row_file import RowFile
from graphmill.runtime.arrays import Array, NodeIds, Rows

COUNTED = 1 << 20
"""Of more training triples than this, a random sample is counted."""
BLOCK = 1 << 16


def _keys(groups: Array, values: Array) -> Array:
    return (groups.astype(np.int64) << 32) + values  # type: ignore[no-any-return]


def _above_and_level(ordered: Array, groups: Array, counts: Array) -> tuple[Array, Array]:
    """Count the keys in each group whose value is above `counts`, and those where it is the same."""
    low, high = (np.searchsorted(ordered, _keys(groups, counts), x) for x in ("left", "right"))
    return np.searchsorted(ordered, _keys(groups + 1, np.zeros_like(counts))) - high, high - low


class Counting:
    def __init__(self, train: Path, entities: int) -> None:
        file, self._entities = RowFile(train), entities
        _, relations, answers = queries_of(file.read(0, min(COUNTED, len(file))))
        self._pairs, self._counts = np.unique(_keys(relations, answers), return_counts=True)
        self._by_relation = np.sort(_keys(self._pairs >> 32, self._counts))

    def _count(self, relations: Array, entities: Array) -> Array:
        wanted = _keys(relations, entities)
        at = np.searchsorted(self._pairs, wanted).clip(max=len(self._pairs) - 1)
        return self._counts[at] * (self._pairs[at] == wanted)  # type: ignore[no-any-return]

    def _ranks(self, relations: Array, answers: Array, known: Known) -> Array:
        counts = self._count(relations, answers)
        above, level = _above_and_level(self._by_relation, relations, counts)
        level = np.where(counts, level, self._entities - above)
        starts, first, lists = np.unique(known.spans[:, 0], return_index=True, return_inverse=True)
        owners = np.repeat(np.arange(len(starts)), known.spans[first, 1] - starts)
        # A triple that is in two splits is known twice.
        distinct = np.unique(_keys(owners, known.positions))
        owners, others = distinct >> 32, distinct & 0xFFFFFFFF
        theirs = np.sort(_keys(owners, self._count(relations[first][owners], others)))
        known_above, known_level = _above_and_level(theirs, lists, counts)
        return 1 + above - known_above + (level - known_level) / 2  # type: ignore[no-any-return]

    def scores(self, relations: Array, entities: Array) -> Rows:
        """Return how often each entity was the answer. A relation is 2r for tails, and 2r + 1 for heads."""
        return self._count(relations, entities).astype(np.float32)

    def best(
        self, relations: Array, known: Known, candidates: Array | None, top: int
    ) -> tuple[Rows, Array]:
        """Do as `best_of`, for which an entity's count is a vector of one number."""
        entities = np.arange(self._entities, dtype=np.int32) if candidates is None else candidates
        shape = len(relations), top
        scores, found = np.empty(shape, np.float32), np.empty(shape, np.int32)
        for relation in np.unique(relations)[:, None]:
            own = np.flatnonzero(relations == relation)
            blocks = (
                (at, self.scores(relation, entities[at : at + BLOCK]).reshape(-1, 1))
                for at in range(0, len(entities), BLOCK)
            )
            theirs = Known(known.spans[own], known.positions)
            scores[own], found[own] = best_of(
                np.ones((len(own), 1), np.float32), theirs, blocks, top
            )
        return scores, found

    def ranks(
        self,
        triples: NodeIds,
        known_files: Sequence[Path],
        memory: int,
        numbers: Numbers | None = None,
    ) -> Array:
        """Return (N, 2) filtered ranks, with ties at their mean. `known_files` include these triples.

        `numbers` lead from their entities and relations to those that were counted, if they differ.
        """
        sources, asked, _ = queries_of(triples)
        _, relations, answers = queries_of(renumbered(triples, numbers) if numbers else triples)
        locate: Callable[[Array], Array] = numbers[0].take if numbers else np.asarray
        ranks = np.empty(len(sources))
        for span, known in known_answers(known_files, sources, asked, locate, memory // 8):
            ranks[span] = self._ranks(relations[span], answers[span], known)
        return ranks.reshape(-1, 2)
