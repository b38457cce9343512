"""Writes an inverted-file index in bounded memory, and chooses how many of its lists a query reads."""

import numpy as np

from graphmill.graph.row_writer import write_rows
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.search.facts import RECALL_TOP, SearchFacts
from graphmill.search.index import Blocks, Index, Known, TileLayout
from graphmill.search.scan import TILE
from graphmill.store.artifacts import Draft

SAMPLE_PER_LIST, ROUNDS = 48, 8


def row_lengths(rows: Rows) -> Array:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))  # type: ignore[no-any-return]


def unit_rows(rows: Array) -> Rows:
    """Return rows of length 1. A row of zeros stays as it is."""
    rows = np.asarray(rows, np.float32)
    return rows / np.maximum(row_lengths(rows), np.float32(1e-20))[:, None]  # type: ignore[return-value]


def _sample(blocks: Blocks, stride: int) -> Rows:
    """Return every `stride`-th vector."""
    kept, seen = [], 0
    for rows in blocks():
        kept.append(rows[-seen % stride :: stride].copy())
        seen += len(rows)
    return np.concatenate(kept)


def _centers(sample: Rows, count: int) -> Rows:
    """Run spherical k-means. A center that loses all its vectors starts again at a random one."""
    random = np.random.default_rng(0)
    centers = sample[random.choice(len(sample), count, replace=False)]
    for _ in range(ROUNDS):
        nearest = Index.of_rows(centers).search(sample, 1)[0][:, 0]
        sums = np.column_stack([np.bincount(nearest, column, count) for column in sample.T])
        empty = ~sums.any(axis=1)
        sums[empty] = sample[random.choice(len(sample), empty.sum())]
        centers = unit_rows(sums)
    return centers


def exact_best(
    blocks: Blocks, biases: Rows, queries: Rows, top: int, known: Known | None, ids: NodeIds
) -> NodeIds:
    """Return each query's best ids, from one pass over the vectors."""
    found, scores = np.empty((len(queries), 0), np.int32), np.empty((len(queries), 0), np.float32)
    done = 0
    for rows in blocks():
        some, done = slice(done, done + len(rows)), done + len(rows)
        index = Index.of_rows(rows, biases[some], ids[some])
        more, more_scores = index.search(queries, top, known)
        found, scores = np.hstack([found, more]), np.hstack([scores, more_scores])
        best = np.argsort(-scores, axis=1, kind="stable")[:, :top]
        found, scores = np.take_along_axis(found, best, 1), np.take_along_axis(scores, best, 1)
    return found


def _tuned(index: Index, best_lists: NodeIds, queries: Rows, recall: float) -> tuple[int, float]:
    """Choose how many lists a query probes on half of the queries, and measure the recall on the others.

    best_lists: (queries, top), the list that holds each of a query's exact best, or -1
    """
    assert index.centers
    lists = len(index.lists.starts) - 1
    probe_ranks = np.argsort(index.centers.search(queries, lists)[0], axis=1)
    needed = np.take_along_axis(probe_ranks, best_lists, 1) + 1
    first, second = (needed[half::2][best_lists[half::2] >= 0] for half in range(2))
    if not (len(first) and len(second)):
        return 0, 1.0
    probes = int(np.quantile(first, recall, method="higher"))
    return (probes, float(np.mean(second <= probes))) if 2 * probes < lists else (0, 1.0)


def write_index(
    draft: Draft,
    blocks: Blocks,
    ids: NodeIds,
    biases: Rows,
    tuning: tuple[Rows, Known | None],
    recall: float,
    memory: int,
) -> SearchFacts:
    """Write an index that finds the share `recall` of the best ids for queries like those of `tuning`.

    `ids` must rise. If half of the lists would have to be read, the index is searched exactly.
    """
    tuning_queries, known = tuning
    count = max(1, min(len(ids) // TILE, round(2 * len(ids) ** 0.5)))
    width = tuning_queries.shape[1]
    sampled = max(count, min(SAMPLE_PER_LIST * count, memory // (8 * width)))
    centers = _centers(_sample(blocks, max(1, len(ids) // sampled)), count)
    finder = Index.of_rows(centers)
    lists = np.concatenate([finder.search(rows, 1)[0][:, 0] for rows in blocks()])
    # A list is wanted for its best vectors, so its bias lies between their mean and their largest.
    sizes, largest = np.bincount(lists, minlength=count), np.full(count, biases.min())
    np.maximum.at(largest, lists, biases)
    usual = (largest + np.bincount(lists, biases, count) / np.maximum(1, sizes)) / 2
    np.save(draft / "index-centers.npy", np.column_stack([centers, usual]).astype(np.float32))

    layout = TileLayout.of(ids, biases, lists, count)
    shape = int(layout.starts[-1]), -(-width // 2), TILE
    write_rows(draft, "index-tiles.npy", np.int32, shape, layout.tiles(blocks, width, memory))
    for name in ("biases", "members", "starts"):
        np.save(draft / f"index-{name}.npy", getattr(layout, name))
    best = exact_best(blocks, biases, tuning_queries, RECALL_TOP, known, ids)
    best_lists = np.where(best >= 0, lists[np.searchsorted(ids, best)], -1)
    probes, found = _tuned(Index.open(draft.path, 0), best_lists, tuning_queries, recall)
    return {"vectors": len(ids), "lists": count, "probes": probes, "recall": found}
