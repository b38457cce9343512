"""Ranks triples against all entities, in both directions, and computes filtered MRR and Hits@k."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from graphmill.engines.kge.kernels.known import known_answers
from graphmill.engines.kge.kernels.ranking import ranks_of
from graphmill.engines.kge.tables import EmbeddingTables
from graphmill.graph.row_file import RowFile
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.devices import Gpu
from graphmill.runtime.memory import MIB
from graphmill.runtime.progress import Bar

HITS = (1, 3, 10)
RELATIONS_SHOWN = 50
QUERY_BYTES = 4 * MIB
"""The queries that share a pass over the table take this much memory."""


Renumbering = tuple[NodeIds, NodeIds]
"""Each entity's and each relation's number in another model's tables, or -1."""


def queries_of(triples: NodeIds) -> tuple[Array, Array, Array]:
    """Return the sources, relations and answers of each triple's two queries. Inverses have odd numbers."""
    relations = (2 * triples[:, 1:2].astype(np.int64) + [0, 1]).reshape(-1)
    return triples[:, [0, 2]].reshape(-1), relations, triples[:, [2, 0]].reshape(-1)


def renumbered(triples: NodeIds, numbers: Renumbering) -> NodeIds:
    """Return triples in another model's numbers."""
    entities, relations = numbers
    ends = entities[triples[:, ::2]]
    return np.column_stack([ends[:, 0], relations[triples[:, 1]], ends[:, 1]])


def filtered_ranks(
    tables: EmbeddingTables,
    triples: NodeIds,
    known_files: Sequence[Path],
    memory: int,
    numbers: Renumbering | None = None,
    gpu: Gpu | None = None,
) -> Array:
    """Return the (N, 2) ranks of each triple's tail and head, leaving out the answers in `known_files`.

    `numbers` map the triples to the tables of another model, which must be merged.
    """
    rank: Callable[..., Array] = ranks_of
    if gpu:
        from graphmill.engines.kge.kernels import gpu_ranking

        rank = partial(gpu_ranking.ranks_of, gpu)
    locate = numbers[0].take if numbers else tables.positions

    def blocks(bar: Bar, queries: int) -> Iterator[tuple[int, Rows]]:
        for position, rows in tables.scan():
            yield position, rows
            bar.advance(queries * len(rows) / tables.layout.entities)

    def rank_chunk(chunk: NodeIds, out: Array) -> None:
        sources, relations, answers = queries_of(chunk)
        batches = known_answers(known_files, sources, relations, locate, memory // 2)
        if numbers:
            sources, relations, answers = queries_of(renumbered(chunk, numbers))
        with Bar("rank", len(sources)) as bar:
            for span, known in batches:
                queries, _ = tables.queries(sources[span], relations[span])
                answer_rows = tables.take(answers[span])
                out[span] = rank(queries, answer_rows, known, blocks(bar, len(queries)))

    step = max(1, QUERY_BYTES // (8 * tables.layout.width))
    ranks = np.empty((len(triples), 2))
    for at in range(0, len(triples), step):
        rank_chunk(triples[at : at + step], ranks[at : at + step].reshape(-1))
    return ranks


def rank_metrics(ranks: Array) -> dict[str, Any]:
    values = {"mrr": 1 / ranks} | {f"hits@{k}": ranks <= k for k in HITS}
    return {name: float(column.mean()) if len(ranks) else None for name, column in values.items()}


def by_relation(triples: NodeIds, ranks: Array) -> dict[int, dict[str, Any]]:
    """Return the metrics of the commonest relations among some ranked triples."""
    counts = np.bincount(triples[:, 1])
    return {
        relation: {"triples": int(counts[relation])}
        | rank_metrics(ranks[triples[:, 1] == relation])
        for relation in np.argsort(-counts, kind="stable")[:RELATIONS_SHOWN].tolist()
        if counts[relation]
    }


def evaluate(
    tables: EmbeddingTables,
    split: Path,
    most: int,
    known_files: Sequence[Path],
    memory: int,
    gpu: Gpu | None = None,
) -> tuple[Array, dict[int, dict[str, Any]]]:
    """Return the ranks of a split's first triples, a random sample, and its commonest relations' metrics.

    `known_files` include the split.
    """
    file = RowFile(split)
    triples = file.read(0, min(most, len(file)))
    ranks = filtered_ranks(tables, triples, known_files, memory, gpu=gpu)
    return ranks, by_relation(triples, ranks)
