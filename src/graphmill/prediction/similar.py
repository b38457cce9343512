"""Finds the nearest embeddings by cosine. It stores them at length 1, with an index if they are many."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
import polars as pl
import pyarrow as pa

from graphmill.graph.row_file import RowFile
from graphmill.graph.row_writer import RowWriter
from graphmill.ingest.ids.node_ids import IDS, NameWriter
from graphmill.prediction.family import OpenModel
from graphmill.prediction.stored_names import StoredNames
from graphmill.runtime.arrays import Array, Rows
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import MIB, Budget
from graphmill.runtime.progress import note
from graphmill.search.building import unit_rows, write_index
from graphmill.search.facts import ALONE_INDEXED_FROM, SearchFacts, describe_search
from graphmill.search.index import Index
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.registry import reference
from graphmill.store.store import Stage, Store
from graphmill.tables.table_file import quoted
from graphmill.tables.writing.result_file import Columns

VECTORS = "vectors.npy"
RECALL, TUNING_QUERIES = 0.98, 1000
INDEX_ROW_BYTES = 64
Embed = Callable[[], Iterator[Columns]]


class _EmbeddingFacts(TypedDict):
    rows: int


@dataclass(frozen=True)
class Space:
    """Some of a model's embeddings, of length 1, and the one that others are compared with."""

    vectors: Artifact[_EmbeddingFacts]
    row: int
    allowed: Array | None
    """If only some rows may be answers, these are they, in ascending order."""
    describe: Callable[[Array], Columns]


def stored_embeddings(
    opened: OpenModel[Any], side: str | None, embed: Embed
) -> Artifact[_EmbeddingFacts]:
    """Store what `embed` yields at length 1, once for each version, dataset and `side`."""

    def build(draft: Draft) -> _EmbeddingFacts:
        chunks = embed()
        chunk, names = next(chunks), NameWriter(draft / IDS)
        width = chunk["embedding"].type.list_size
        with RowWriter(draft / VECTORS, np.float32, (width,)) as writer:
            while chunk:
                writer.append(unit_rows(chunk["embedding"].flatten().to_numpy().reshape(-1, width)))
                names.append(pl.Series(chunk["id"]).cast(pl.String))
                chunk = next(chunks, {})
        names.close()
        return {"rows": writer.rows}

    inputs = [opened.model.version, *([] if opened.has_own_data else opened.artifacts)]
    return opened.workspace.store.run(Stage("embeddings", 1, inputs, side, build))


def space_of(
    opened: OpenModel[Any],
    vectors: Artifact[_EmbeddingFacts],
    name: str,
    what: str = "id",
    remedy: str = "",
) -> Space:
    """Find `name` among stored embeddings. If it is not there, the error calls it a `what`."""
    names = StoredNames(vectors / IDS, False)
    row = int(names.numbers(pl.Series([name]))[0])
    if row < 0:
        missing = f"{opened.model.name} has no {what} {quoted(name, 200)}."
        raise InputError(missing + names.hint(name) + remedy)
    return Space(vectors, row, None, lambda rows: {"id": names.take(rows)})


def _index(
    store: Store, vectors: Artifact[_EmbeddingFacts], budget: Budget
) -> Artifact[SearchFacts]:
    def build(draft: Draft) -> SearchFacts:
        def blocks() -> Iterator[Rows]:
            return (rows for _, rows in file.scan())

        file = RowFile(vectors / VECTORS)
        held = INDEX_ROW_BYTES * len(file)
        budget.require(held + 128 * MIB, f"an index of {len(file):,} embeddings")
        count = min(len(file), TUNING_QUERIES)
        chosen = np.sort(np.random.default_rng(0).choice(len(file), count, replace=False))
        queries = np.empty((count, file.shape[1]), np.float32)
        file.take(chosen, queries)
        tuning_queries = queries, (np.arange(len(chosen) + 1), chosen.astype(np.int32))
        ids, biases = np.arange(len(file), dtype=np.int32), np.zeros(len(file), np.float32)
        memory = (budget.working - held) // 3
        return write_index(draft, blocks, ids, biases, tuning_queries, RECALL, memory)

    return store.run(Stage("search-index", 1, [vectors], RECALL, build))


def _scanned(file: RowFile, query: Rows, count: int, allowed: Array | None) -> Array:
    """Return the `count` best rows, from one pass over all."""
    best, scores = np.empty(0, np.int64), np.empty(0, np.float32)
    for first, rows in file.scan():
        end = first + len(rows)
        if allowed is None:
            numbers = np.arange(first, end)
        else:
            numbers = allowed[slice(*np.searchsorted(allowed, [first, end]))]
        best, scores = np.append(best, numbers), np.append(scores, (rows @ query)[numbers - first])
        kept = np.argsort(-scores, kind="stable")[:count]
        best, scores = best[kept], scores[kept]
    return best


def most_similar(opened: OpenModel[Any], space: Space, name: str, top: int) -> Columns:
    """Return the `id` and `score` of the nearest others. A large space first gets an index in the store."""
    store, version, budget = opened.workspace.store, opened.model.version, opened.workspace.budget
    file, count = RowFile(space.vectors / VECTORS), min(top + 1, space.vectors.facts["rows"])
    query = file.read(space.row, space.row + 1)[0].copy()
    if not query.any():
        raise InputError(
            f"{reference(version)} has learned nothing of {quoted(name)}, so nothing is like it."
        )
    is_large = space.allowed is None and len(file) >= ALONE_INDEXED_FROM
    index = _index(store, space.vectors, budget) if is_large else None
    if index and index.facts["probes"]:
        note(f"In the index, {describe_search(index.facts)}.")
        found = Index.open(index.path, index.facts["probes"]).search(query[None], count)[0][0]
    else:
        found = _scanned(file, query, count, space.allowed)
    found = found[(found >= 0) & (found != space.row)]
    rows = np.empty((len(found), len(query)), np.float32)
    file.take(found, rows)
    scores = rows @ query
    order = np.argsort(-scores, kind="stable")[:top]
    return space.describe(found[order]) | {"score": pa.array(scores[order])}


def similar_among_all(opened: OpenModel[Any], name: str, top: int) -> Columns:
    """Find the most similar others in a model that has one kind of id."""
    vectors = stored_embeddings(opened, None, opened.embeddings)
    return most_similar(opened, space_of(opened, vectors, name), name, top)
