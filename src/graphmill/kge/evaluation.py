"""Filtered link-prediction metrics, in both directions and against all entities."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphmill.graph.row_file import RowFile
from graphmill.kge.known import known_answers
from graphmill.kge.ranking import ranks_of
from graphmill.kge.tables import Tables
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.memory import MIB
from graphmill.runtime.progress import Bar

HITS = (1, 3, 10)
QUERY_BYTES = 4 * MIB
"""Of the queries that share a pass over the table."""


def filtered_ranks(
    tables: Tables, triples: NodeIds, known_files: Sequence[Path], memory: int
) -> Array:
    """(N, 2): the rank of each triple's tail, and of its head."""
    sources, answers = triples[:, [0, 2]].reshape(-1), triples[:, [2, 0]].reshape(-1)
    relations = (2 * triples[:, 1:2].astype(np.int64) + [0, 1]).reshape(-1)
    ranks = np.empty(len(sources))
    with Bar("rank", len(sources)) as bar:

        def blocks(count: int) -> Iterator[tuple[int, Rows]]:
            for position, rows in tables.scan():
                yield position, rows
                bar.advance(count * len(rows) / tables.layout.entities)

        for span, known in known_answers(
            known_files, sources, relations, tables.positions, memory // 2
        ):
            queries, _ = tables.queries(sources[span], relations[span])
            ranks[span] = ranks_of(queries, tables.take(answers[span]), known, blocks(len(queries)))
    return ranks.reshape(-1, 2)


def evaluate(
    tables: Tables, split: Path, most: int, known_files: Sequence[Path], memory: int
) -> dict[str, Any]:
    """The metrics of a split's first triples, which are a random sample. `known_files` include it."""
    file, step = RowFile(split), max(1, QUERY_BYTES // (8 * tables.layout.width))
    count, sums = min(most, len(file)), np.zeros(1 + len(HITS))
    for start in range(0, count, step):
        ranks = filtered_ranks(
            tables, file.read(start, min(start + step, count)), known_files, memory
        )
        sums += [(1 / ranks).sum(), *((ranks <= k).sum() for k in HITS)]
    names = ["mrr", *(f"hits@{k}" for k in HITS)]
    return {
        name: float(each) / (2 * count) if count else None
        for name, each in zip(names, sums, strict=True)
    }
