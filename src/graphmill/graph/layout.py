"""Renumbering nodes so that each part lies together on disk."""

from collections.abc import Iterator

import numpy as np

from graphmill.graph.csr import CHUNK_EDGES, NEIGHBORS, OFFSETS, Graph
from graphmill.graph.features import FEATURES, Features, empty_rows
from graphmill.graph.fennel import PART
from graphmill.graph.row_writer import write_rows
from graphmill.runtime.arrays import NodeIds, Rows, cut_by_cost, inverse, offsets_of
from graphmill.runtime.progress import Bar
from graphmill.store.artifacts import Artifact, Draft

ORDER = "order.npy"
"""order[v] is the input row of the node that the layout calls v."""

INDEX_BYTES = 64
"""What sorting and placing one requested row or list takes."""


def write_layout(edges: Artifact, partition: Artifact | None, draft: Draft, memory: int) -> None:
    """Write the graph numbered part by part or, without a partition, as it came.

    A list keeps its order, so the same random picks give the same neighbors under any layout.
    """
    graph = Graph(edges.path)
    part = np.load(partition / PART) if partition else np.zeros(graph.nodes, np.int32)
    order = np.argsort(part, kind="stable").astype(np.int32)
    del part
    position, degrees = inverse(order), graph.degrees(order)

    def blocks() -> Iterator[NodeIds]:
        for start, stop in cut_by_cost(offsets_of(4 * degrees + INDEX_BYTES), memory):
            neighbors = graph.lists(order[start:stop])[1]
            for at in range(0, len(neighbors), CHUNK_EDGES):
                yield position[neighbors[at : at + CHUNK_EDGES]]
            del neighbors

    write_rows(draft, NEIGHBORS, np.int32, (graph.entries,), blocks())
    np.save(draft / OFFSETS, offsets_of(degrees))
    np.save(draft / ORDER, order)


def reordered(
    features: Features, order: NodeIds, dtype: str, memory: int, name: str
) -> Iterator[Rows]:
    """features[order], in blocks. Each takes one ordered pass, and is valid until the next."""
    passes = -(-len(order) * (np.dtype(dtype).itemsize * features.width + INDEX_BYTES) // memory)
    step = -(-len(order) // passes)
    block = empty_rows(step, features.width, dtype)
    with Bar(name, len(order)) as bar:
        for start in range(0, len(order), step):
            rows = order[start : start + step]
            features.take(rows, block)
            yield block[: len(rows)]
            bar.advance(len(rows))


def write_feature_layout(
    features: Features, layout: Artifact, dtype: str, draft: Draft, memory: int
) -> None:
    blocks = reordered(features, np.load(layout / ORDER), dtype, memory, "lay out features")
    write_rows(draft, FEATURES, dtype, (len(features), features.width), blocks)
