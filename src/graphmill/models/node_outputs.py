"""A node model's output for every node of a graph, in the order of the user's file."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pyarrow as pa

from graphmill.graph.csr import Graph
from graphmill.graph.features import Features, chunk_rows
from graphmill.graph.layout import ORDER, reordered
from graphmill.ingest.dataset import Dataset, Shape, ingest, survey
from graphmill.ingest.source import NodeSource
from graphmill.models.prepared_rows import encode_like, first_layer_rows
from graphmill.models.result_file import Columns
from graphmill.quantize.code_features import CodeFeatures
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


def _new_graph(store: Store, version: Artifact, source: NodeSource, budget: Budget) -> Dataset:
    columns, expected = version["read"]["feature_columns"], version["dataset"]["features"]
    source = replace(source, feature_columns=columns and tuple(columns))
    shape = survey(store, source, budget)
    if shape.width != expected:
        raise InputError(
            f"{source.files.get('nodes') or source.files['x']} has {shape.width:,} features, but "
            f"{reference(version)} was trained on {expected:,}. Give it the same features."
        )
    budget.require(shape.least_bytes, shape.describe())
    dataset = ingest(store, source, budget)
    for text in dataset.record["notes"]:
        note(text)
    return dataset


def _block_bytes(shape: Shape, features: Artifact, budget: Budget) -> int:
    budget = budget.holding(features.facts.get("resident_bytes", 0))
    budget.require(shape.least_bytes, shape.describe())
    return shape.block_bytes(budget)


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
            memory = _block_bytes(shape, prepared.features, budget)
            graph, rows = Graph(prepared.layout.path), first_layer_rows(prepared)
        else:
            dataset = _new_graph(store, version, source, budget)
            codes = encode_like(store, version, dataset) if version["quantization"] else None
            memory = _block_bytes(dataset.shape, codes or dataset["features"], budget)
            ids, graph = dataset["ids"], Graph(dataset["edges"].path)
            rows = CodeFeatures(codes) if codes else stack.enter_context(dataset.features())
        inference = Inference(
            graph, rows, version / WEIGHTS, stack.enter_context(store.scratch()), memory
        )
        outputs = inference.run(embeddings=embeddings)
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
