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
from graphmill.models.sequence_outputs import cut_like, transformer_outputs
from graphmill.quantize.code_features import CodeFeatures
from graphmill.runtime.arrays import Rows, inverse
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import Budget
from graphmill.runtime.progress import note
from graphmill.sage.inference import Inference
from graphmill.sage.prepared import Prepared
from graphmill.store.artifacts import Artifact
from graphmill.store.registry import reference
from graphmill.store.store import Store
from graphmill.training.loop import WEIGHTS


def _training_graph(store: Store, version: Artifact) -> dict[str, Artifact]:
    found = {
        role: artifact for role, name in version["graph"].items() if (artifact := store.find(name))
    }
    if len(found) < len(version["graph"]):
        raise InputError(
            f"The graph that {reference(version)} was trained on is not whole in {store.root}. "
            "Pass its files with --data, or the right --store."
        )
    return found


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


def _in_chunks(blocks: Iterator[Rows]) -> Iterator[Rows]:
    for block in blocks:
        step = min(chunk_rows(block.shape[1]), 1 << 17)
        yield from (block[at : at + step] for at in range(0, len(block), step))


def _sage_outputs(
    store: Store,
    version: Artifact,
    graph: dict[str, Artifact],
    dataset: Dataset | None,
    memory: int,
    embeddings: bool,
) -> Features:
    rows: Features
    with ExitStack() as stack:
        if dataset is None:
            edges = graph["layout"]
            rows = first_layer_rows(
                Prepared(graph["layout"], graph["features"], graph.get("means"))
            )
        else:
            edges = dataset["edges"]
            rows = (
                CodeFeatures(graph["features"])
                if version["quantization"]
                else stack.enter_context(dataset.features())
            )
        scratch = stack.enter_context(store.scratch())
        return Inference(Graph(edges.path), rows, version / WEIGHTS, scratch, memory).run(
            embeddings=embeddings
        )


def node_outputs(
    store: Store, version: Artifact, source: NodeSource | None, budget: Budget, embeddings: bool
) -> tuple[Artifact, Iterator[Rows]]:
    """(ids, chunks of logits or embeddings) for the graph in `source`, or else the one trained on."""
    if source is None:
        dataset, graph = None, _training_graph(store, version)
    else:
        dataset = _new_graph(store, version, source, budget)
        codes = encode_like(store, version, dataset) if version["quantization"] else None
        graph = {"ids": dataset["ids"], "features": codes or dataset["features"]}
    shape = Shape(graph["ids"]["nodes"], version["dataset"]["features"])
    budget = budget.holding(graph["features"].facts.get("resident_bytes", 0))
    budget.require(shape.least_bytes, shape.describe())
    memory = shape.block_bytes(budget)
    if version["engine"] == "sage":
        outputs = _sage_outputs(store, version, graph, dataset, memory, embeddings)
    else:
        if dataset and source:
            graph |= cut_like(store, version, dataset, source.options.directed, budget)
        outputs = transformer_outputs(store, version, graph, budget, embeddings)
    if "layout" in graph:
        blocks = reordered(
            outputs, inverse(np.load(graph["layout"] / ORDER)), "float32", memory, "write"
        )
    else:
        blocks = (chunk for _, chunk in outputs.scan())
    return graph["ids"], _in_chunks(blocks)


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
