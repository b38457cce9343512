"""Opening a graph's features, dense or quantized, for an engine that need not know which."""

import numpy as np

from graphmill.graph.features import FEATURES, DiskFeatures, Features, JoinedFeatures
from graphmill.graph.layout import ORDER
from graphmill.ingest.dataset import Dataset
from graphmill.quantize.code_features import CodeFeatures
from graphmill.quantize.config import Scheme
from graphmill.quantize.stages import Matrix, encode_stage, merge_stage
from graphmill.sage.prepared import Prepared
from graphmill.store.artifacts import Artifact
from graphmill.store.store import Store


def first_layer_rows(prepared: Prepared) -> Features:
    """In the layout's order: [features, means] where there are means, else the features."""
    if prepared.features.stage == "codes":
        return CodeFeatures(prepared.features, np.load(prepared.layout / ORDER))
    parts = [DiskFeatures(each / FEATURES) for each in prepared.artifacts[1:]]
    return JoinedFeatures(parts) if prepared.means else parts[0]


def encode_like(store: Store, version: Artifact, dataset: Dataset) -> Artifact:
    """New features' codes under a model's codebooks or, where chunks have their own, its scheme."""
    scheme = Scheme(**version["quantization"])
    matrix = Matrix(dataset["features"], dataset.features)
    books = None if scheme.codebook == "chunk" else version
    parts = [
        store.run(encode_stage(matrix, scheme, books, rows))
        for rows in scheme.ranges(dataset.shape.nodes)
    ]
    return store.run(merge_stage(parts, books))
