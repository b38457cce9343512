"""The nodes, entities or items whose embeddings point most nearly the same way as one's, in any model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypedDict

import numpy as np
import polars as pl

from graphmill.graph.pair_facts import KINDS, SIDES
from graphmill.graph.row_file import RowFile
from graphmill.graph.row_writer import RowWriter
from graphmill.ingest.ids.node_ids import IDS, NameWriter
from graphmill.ingest.sources.table_file import quoted
from graphmill.model_facts import as_kge, is_kge, is_link_model
from graphmill.prediction.data.scored import Scored
from graphmill.prediction.result_file import Columns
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

VECTORS = "vectors.npy"
RECALL, TUNING_QUERIES = 0.98, 1000
INDEX_ROW_BYTES = 64
Embed = Callable[[], Iterator[Columns]]


class _EmbeddingFacts(TypedDict):
    rows: int


@dataclass(frozen=True)
class _Space:
    """Some of a model's embeddings, of length 1, and the one that others are compared with."""

    vectors: Artifact[_EmbeddingFacts]
    row: int
    allowed: Array | None
    """If only some rows may be answers, these are they, in ascending order."""
    describe: Callable[[Array], Columns]


def _embeddings(scored: Scored, side: str | None, embed: Embed) -> Artifact[_EmbeddingFacts]:
    def build(draft: Draft) -> _EmbeddingFacts:
        chunk, names = next(chunks := embed()), NameWriter(draft / IDS)
        width = chunk["embedding"].type.list_size
        with RowWriter(draft / VECTORS, np.float32, (width,)) as writer:
            while chunk:
                writer.append(unit_rows(chunk["embedding"].flatten().to_numpy().reshape(-1, width)))
                names.append(pl.Series(chunk["id"]).cast(pl.String))
                chunk = next(chunks, {})
        names.close()
        return {"rows": writer.rows}

    inputs = [scored.version, *([] if scored.is_own else scored.artifacts)]
    return scored.store.run(Stage("embeddings", 1, inputs, side, build))


def _of_entities(scored: Scored, name: str, kind: str | None) -> _Space:
    from graphmill.prediction.links import Links

    links = Links(as_kge(scored.version), scored.budget)
    first = kind in links.kinds[:1]
    names = links.ends(first)[1]
    allowed = names.all_numbers() if links.kinds else None
    allowed = allowed if kind is None or kind in links.kinds else links.of_kind(kind, first)
    row = links.number(names, name)

    def describe(rows: Array) -> Columns:
        return {"id": links.entities.take(rows), **links.details.columns(rows)}

    return _Space(_embeddings(scored, None, links.entity_rows), row, allowed, describe)


def _space(scored: Scored, name: str, kind: str | None) -> _Space:
    if is_kge(version := scored.version):
        return _of_entities(scored, name, kind)
    side, what, remedy, embed = None, "id", "", scored.embeddings
    if is_link_model(version) and not version.facts["shape"]["shared"]:
        if (what := kind or KINDS[1]) not in KINDS:
            raise InputError(f"--kind is {quoted(kind)}, but must be user or item.")
        side, remedy = SIDES[KINDS.index(what)], "" if kind else " For a user, pass --kind user."
        embed = partial(scored.opened.embeddings, (side,))
    elif kind is not None:
        raise InputError(f"{reference(version)} has only one kind of id. Leave out --kind.")
    vectors = _embeddings(scored, side, embed)
    names = StoredNames(vectors / IDS, False)
    if (row := int(names.numbers(pl.Series([name]))[0])) < 0:
        raise InputError(
            f"{reference(version)} has no {what} {quoted(name, 200)}.{names.hint(name)}{remedy}"
        )
    return _Space(vectors, row, None, lambda rows: {"id": names.take(rows)})


def _index(
    store: Store, vectors: Artifact[_EmbeddingFacts], budget: Budget
) -> Artifact[SearchFacts]:
    def build(draft: Draft) -> SearchFacts:
        file = RowFile(vectors / VECTORS)
        budget.require(
            INDEX_ROW_BYTES * len(file) + 128 * MIB, f"an index of {len(file):,} embeddings"
        )
        chosen = np.sort(
            np.random.default_rng(0).choice(len(file), min(len(file), TUNING_QUERIES), False)
        )
        file.take(chosen, queries := np.empty((len(chosen), file.shape[1]), np.float32))
        asked = queries, (np.arange(len(chosen) + 1), chosen.astype(np.int32))
        ids, biases = np.arange(len(file), dtype=np.int32), np.zeros(len(file), np.float32)
        memory = (budget.working - INDEX_ROW_BYTES * len(file)) // 3
        return write_index(
            draft, lambda: (x for _, x in file.scan()), ids, biases, asked, RECALL, memory
        )

    return store.run(Stage("search-index", 1, [vectors], RECALL, build))


def _scanned(file: RowFile, query: Rows, count: int, allowed: Array | None) -> Array:
    """Return the `count` best rows, from one pass over all."""
    best, scores = np.empty(0, np.int64), np.empty(0, np.float32)
    for first, rows in file.scan():
        own = np.arange(first, first + len(rows))
        own = (
            own
            if allowed is None
            else allowed[slice(*np.searchsorted(allowed, [first, first + len(rows)]))]
        )
        best, scores = np.append(best, own), np.append(scores, (rows @ query)[own - first])
        kept = np.argsort(-scores, kind="stable")[:count]
        best, scores = best[kept], scores[kept]
    return best


def most_similar(scored: Scored, name: str, top: int, kind: str | None) -> list[dict[str, Any]]:
    """Return the others with the largest cosines, each with a text `id` and its `score`."""
    store, version, budget = scored.store, scored.version, scored.budget
    space = _space(scored, name.strip(), kind)
    file, count = RowFile(space.vectors / VECTORS), min(top + 1, space.vectors.facts["rows"])
    query = file.read(space.row, space.row + 1)[0].copy()
    if not query.any():
        raise InputError(
            f"{reference(version)} has learned nothing of {quoted(name)}, so nothing is like it."
        )
    index = (
        _index(store, space.vectors, budget)
        if space.allowed is None and len(file) >= ALONE_INDEXED_FROM
        else None
    )
    if index and index.facts["probes"]:
        note(f"In the index, {describe_search(index.facts)}.")
        found = Index.open(index.path, index.facts["probes"]).search(query[None], count)[0][0]
    else:
        found = _scanned(file, query, count, space.allowed)
    found = found[(found >= 0) & (found != space.row)]
    file.take(found, rows := np.empty((len(found), len(query)), np.float32))
    order = np.argsort(-(scores := rows @ query), kind="stable")[:top]
    columns = {name: column.to_pylist() for name, column in space.describe(found[order]).items()}
    columns |= {"id": list(map(str, columns["id"])), "score": scores[order].tolist()}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
