"""Opens a graph's features, dense or quantized, for any engine. `encode_like` also stores new codes."""

import numpy as np

from graphmill.engines.quantize.code_features import CodeFeatures
from graphmill.engines.quantize.config import Scheme
from graphmill.engines.quantize.facts import Codes, is_codes
from graphmill.engines.quantize.stages import encode_stage, merge_stage
from graphmill.graph.features import Features, JoinedFeatures
from graphmill.graph.layout import ORDER
from graphmill.graph.patches import open_features
from graphmill.ingest.dataset import Dataset
from graphmill.store.artifacts import Artifact
from graphmill.store.store import Store


def open_rows(layout: Artifact, features: Artifact) -> Features:
    """Open the features or their codes in the layout's order."""
    if is_codes(features):
        return CodeFeatures(features, np.load(layout / ORDER))
    return open_features(features)


def width_of_rows(features: Artifact) -> int:
    if is_codes(features):
        return Scheme(**features.facts["scheme"]).width
    return open_features(features).width


def first_layer_rows(graph: dict[str, Artifact]) -> Features:
    """Return a prepared graph's features, with their neighbor means beside them if it has those."""
    layout = graph["layout"]
    parts = [open_rows(layout, graph[role]) for role in ("features", "means") if role in graph]
    return JoinedFeatures(parts) if len(parts) > 1 else parts[0]


def encode_like(store: Store, version: Artifact, scheme: Scheme, dataset: Dataset) -> Codes:
    """Store the codes of new features, made with a model's codebooks unless each chunk has its own."""
    codebooks = None if scheme.codebook == "chunk" else version
    parts = [
        store.run(encode_stage(dataset.rows, scheme, codebooks, rows))
        for rows in scheme.ranges(dataset.shape.nodes)
    ]
    return store.run(merge_stage(parts, codebooks))
