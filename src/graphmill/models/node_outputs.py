"""A node model's output for every node of a graph, in the order of the user's file."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pyarrow as pa

from graphmill.graph.csr import Graph
from graphmill.graph.features import Features, chunk_rows
from graphmill.graph.layout import ORDER, reordered
from graphmill.ingest.dataset import Shape, ingest, survey
from graphmill.ingest.source import NodeSource
from graphmill.models.result_file import Columns
from graphmill.runtime.arrays import Rows, inverse
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import Budget
from graphmill.runtime.progress import note
from graphmill.sage.inference import Inference
from graphmill.sage.prepared import WEIGHTS, Prepared
from graphmill.store.artifacts import Artifact
from graphmill.store.registry import reference
from graphmill.store.store import Store


def _training_graph(store: Store, version: Artifact) -> tuple[Artifact, Prepared]:
    found = {
        role: artifact for role, name in version["graph"].items() if (artifact := store.find(name))
    }
    if len(found) < len(version["graph"]):
        raise InputError(
            f"The graph that {reference(version)} was trained on is not whole in {store.root}. "
            "Pass its files with --data, or the right --store."
        )
    return found["ids"], Prepared(found["layout"], found["features"], found.get("means"))


def _check_new_data(version: Artifact, source: NodeSource, shape: Shape, budget: Budget) -> None:
    expected = version["dataset"]["features"]
    if shape.width != expected:
        raise InputError(
            f"{source.files.get('nodes') or source.files['x']} has {shape.width:,} features, but "
            f"{reference(version)} was trained on {expected:,}. Give it the same features."
        )
    budget.require(shape.least_bytes, shape.describe())


def _in_chunks(blocks: Iterator[Rows]) -> Iterator[Rows]:
    for block in blocks:
        step = min(chunk_rows(block.shape[1]), 1 << 17)
        yield from (block[at : at + step] for at in range(0, len(block), step))


def node_outputs(
    store: Store, version: Artifact, source: NodeSource | None, budget: Budget, embeddings: bool
) -> tuple[Artifact, Iterator[Rows]]:
    """(ids, chunks of logits or embeddings) for the graph in `source`, or else the one trained on."""
    rows: Features
    with ExitStack() as stack:
        if source is None:
            ids, prepared = _training_graph(store, version)
            shape = Shape(ids["nodes"], version["dataset"]["features"])
            budget.require(shape.least_bytes, shape.describe())
            graph, rows = Graph(prepared.layout.path), prepared.first_layer_rows()
        else:
            columns = version["read"]["feature_columns"]
            source = replace(source, feature_columns=columns and tuple(columns))
            _check_new_data(version, source, survey(store, source, budget), budget)
            dataset = ingest(store, source, budget)
            for text in dataset.record["notes"]:
                note(text)
            ids, shape, graph = dataset["ids"], dataset.shape, Graph(dataset["edges"].path)
            rows = stack.enter_context(dataset.features())
        memory = shape.block_bytes(budget)
        with store.scratch() as scratch:
            outputs = Inference(graph, rows, version / WEIGHTS, scratch, memory).run(
                None, embeddings
            )
    if source is None:
        blocks = reordered(
            outputs, inverse(np.load(prepared.layout / ORDER)), "float32", memory, "write"
        )
    else:
        blocks = (chunk for _, chunk in outputs.scan())
    return ids, _in_chunks(blocks)


def prediction_columns(
    logits: Rows, classes: list[int] | list[str], probabilities: bool
) -> Columns:
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    odds /= odds.sum(axis=1, keepdims=True)
    columns = {
        "prediction": pa.array(classes).take(logits.argmax(axis=1)),
        "confidence": pa.array(odds.max(axis=1)),
    }
    if probabilities:
        columns |= {
            f"probability_{name}": pa.array(each)
            for name, each in zip(classes, odds.T, strict=True)
        }
    return columns


def embedding_columns(rows: Rows) -> Columns:
    return {"embedding": pa.FixedSizeListArray.from_arrays(rows.flatten(), rows.shape[1])}
