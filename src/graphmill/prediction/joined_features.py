"""`--features-from`: another model's embeddings beside each node's own features, matched by id."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from graphmill.graph.facts import FeatureFacts, JoinFacts
from graphmill.graph.pair_facts import KINDS
from graphmill.ingest.dataset import Dataset
from graphmill.model_facts import is_kge, is_link_model
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import Budget
from graphmill.runtime.progress import note
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.registry import reference
from graphmill.store.store import Stage, Store
from graphmill.store.version_facts import Version

Embed = Callable[[Store, Version, Budget], Iterator[dict[str, Any]]]


def _write_joined(
    store: Store,
    dataset: Dataset,
    other: Version,
    budget: Budget,
    embeddings_of: Embed,
    draft: Draft,
) -> JoinFacts:
    import numpy as np
    import polars as pl

    from graphmill.graph.facts import FEATURES
    from graphmill.graph.features import DiskFeatures, empty_rows
    from graphmill.graph.row_writer import RowWriter, write_rows
    from graphmill.ingest.ids.node_ids import index_of
    from graphmill.runtime.arrays import Rows

    nodes, own_width = dataset.shape.nodes, dataset.shape.width
    index = index_of(dataset.ids)
    places, scale, largest = np.full(nodes, -1, np.int32), 0.0, dataset.features.facts["largest"]
    chunks = embeddings_of(store, other, budget.holding(24 * nodes))
    first, kinds = next(chunks), other.facts.get("kinds") if is_kge(other) else None
    kinds = KINDS if is_link_model(other) and not other.facts["shape"]["shared"] else kinds
    width = first["embedding"].type.list_size
    with store.scratch() as scratch:
        with RowWriter(scratch / "matched.npy", np.float32, (width,)) as writer:
            for chunk in chain([first], chunks):
                values = chunk["embedding"].flatten().to_numpy().reshape(-1, width)
                # From the other model alone, so that every graph gets the same numbers.
                scale = scale or 1 / (float(np.sqrt(np.square(values[:4096]).mean())) or 1)
                rows = index.rows(ids := pl.Series(chunk["id"]).cast(pl.String))
                if kinds:
                    kind = pl.Series(chunk["kind"])
                    plain = np.where(kind == kinds[0], rows, -1)
                    rows = np.maximum(plain, index.rows(kind + ":" + ids))
                matched = values[rows >= 0] * np.float32(scale)
                places[rows[rows >= 0]] = writer.rows + np.arange(len(matched))
                writer.append(matched)
                largest = max(largest, float(np.abs(matched).max(initial=0)))
        if not writer.rows:
            raise InputError(
                f"--features-from: no node's id is among those of {reference(other)}, "
                f"such as {first['id'][0].as_py()!r}. The two must name things alike."
            )
        if kinds:
            note(
                f"A node with the id 7 gets the embedding of {kinds[0]} 7. For {kinds[1]} 7, write "
                f"its id as {kinds[1]}:7."
            )
        del index
        step = max(1, dataset.shape.block_bytes(budget) // (4 * (own_width + width) + 64))
        found = DiskFeatures(scratch / "matched.npy")
        block = empty_rows(min(step, nodes), own_width + width)

        def blocks(own: DiskFeatures) -> Iterator[Rows]:
            for start in range(0, nodes, step):
                some = places[start : start + step]
                own.take(np.arange(start, start + len(some)), block[:, :own_width])
                block[: len(some), own_width:] = 0
                found.take(some[some >= 0], block[:, own_width:], np.flatnonzero(some >= 0))
                yield block[: len(some)]

        with dataset.open_features() as own:
            write_rows(draft, FEATURES, np.float32, (nodes, own_width + width), blocks(own))
    return {
        "nodes": nodes,
        "width": own_width + width,
        "largest": largest,
        "matched": writer.rows,
    }


def join_stage(
    store: Store, dataset: Dataset, other: Version, budget: Budget, embeddings_of: Embed
) -> Stage[JoinFacts]:
    inputs = [dataset.ids, dataset.features, other]
    return Stage(
        "join",
        1,
        inputs,
        None,
        lambda draft: _write_joined(store, dataset, other, budget, embeddings_of, draft),
    )


def with_features(dataset: Dataset, joined: Artifact[FeatureFacts]) -> Dataset:
    return replace(dataset, parts=dataset.parts | {"features": joined}, matrix=None)
