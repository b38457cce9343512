"""The baseline for triples: rank each entity by how often it has been the answer to that relation."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from graphmill.engines.kge.evaluation import Renumbering, queries_of, renumbered
from graphmill.engines.kge.kernels.known import KnownAnswers, known_answers
from graphmill.engines.kge.kernels.ranking import best_of
from graphmill.graph.row_file import RowFile
from graphmill.runtime.arrays import Array, NodeIds, Rows

COUNTED = 1 << 20
"""Of more training triples than this, a random sample is counted."""
BLOCK = 1 << 16


def _keys(groups: Array, values: Array) -> Array:
    """Pack each pair into one int64, which sorts by group and then by value."""
    return (groups.astype(np.int64) << 32) + values  # type: ignore[no-any-return]


def _above_and_tied(ordered: Array, groups: Array, counts: Array) -> tuple[Array, Array]:
    """Count the keys in each group whose value is above `counts`, and those where it is the same."""
    keys = _keys(groups, counts)
    low, high = np.searchsorted(ordered, keys, "left"), np.searchsorted(ordered, keys, "right")
    return np.searchsorted(ordered, _keys(groups + 1, np.zeros_like(counts))) - high, high - low


class FrequencyBaseline:
    """Counts the answers in a file of training triples, and scores and ranks entities by those counts."""

    def __init__(self, train: Path, entities: int) -> None:
        file, self._entities = RowFile(train), entities
        _, relations, answers = queries_of(file.read(0, min(COUNTED, len(file))))
        self._pairs, self._counts = np.unique(_keys(relations, answers), return_counts=True)
        self._by_relation = np.sort(_keys(self._pairs >> 32, self._counts))

    def _count(self, relations: Array, entities: Array) -> Array:
        wanted = _keys(relations, entities)
        at = np.searchsorted(self._pairs, wanted).clip(max=len(self._pairs) - 1)
        return self._counts[at] * (self._pairs[at] == wanted)  # type: ignore[no-any-return]

    def _ranks(self, relations: Array, answers: Array, known: KnownAnswers) -> Array:
        """Rank each answer among all entities, and then take its other known answers out of the count."""
        counts = self._count(relations, answers)
        above, tied = _above_and_tied(self._by_relation, relations, counts)
        tied = np.where(counts, tied, self._entities - above)
        starts, first, lists = np.unique(known.spans[:, 0], return_index=True, return_inverse=True)
        owners = np.repeat(np.arange(len(starts)), known.spans[first, 1] - starts)
        # A triple that is in two splits is known twice.
        distinct = np.unique(_keys(owners, known.positions))
        owners, others = distinct >> 32, distinct & 0xFFFFFFFF
        known_counts = np.sort(_keys(owners, self._count(relations[first][owners], others)))
        known_above, known_tied = _above_and_tied(known_counts, lists, counts)
        return 1 + above - known_above + (tied - known_tied) / 2  # type: ignore[no-any-return]

    def scores(self, relations: Array, entities: Array) -> Rows:
        """Return how often each entity was the answer. A relation is 2r for tails, and 2r + 1 for heads."""
        return self._count(relations, entities).astype(np.float32)

    def best(
        self, relations: Array, known: KnownAnswers, candidates: Array | None, top: int
    ) -> tuple[Rows, Array]:
        """Return each query's best scores and their positions, as `best_of` does for embeddings."""
        entities = np.arange(self._entities, dtype=np.int32) if candidates is None else candidates
        shape = len(relations), top
        scores, found = np.empty(shape, np.float32), np.empty(shape, np.int32)
        for relation in np.unique(relations)[:, None]:
            queries = np.flatnonzero(relations == relation)
            blocks = (
                (at, self.scores(relation, entities[at : at + BLOCK]).reshape(-1, 1))
                for at in range(0, len(entities), BLOCK)
            )
            answers = KnownAnswers(known.spans[queries], known.positions)
            ones = np.ones((len(queries), 1), np.float32)  # so that a product is just the count
            scores[queries], found[queries] = best_of(ones, answers, blocks, top)
        return scores, found

    def ranks(
        self,
        triples: NodeIds,
        known_files: Sequence[Path],
        memory: int,
        numbers: Renumbering | None = None,
    ) -> Array:
        """Return (N, 2) filtered ranks, with ties at their mean. `known_files` include these triples.

        `numbers` map their entities and relations to those that were counted, if the two differ.
        """
        sources, split_relations, _ = queries_of(triples)
        _, relations, answers = queries_of(renumbered(triples, numbers) if numbers else triples)
        locate: Callable[[Array], Array] = numbers[0].take if numbers else np.asarray
        ranks = np.empty(len(sources))
        batches = known_answers(known_files, sources, split_relations, locate, memory // 8)
        for span, known in batches:
            ranks[span] = self._ranks(relations[span], answers[span], known)
        return ranks.reshape(-1, 2)
