"""Renumbering nodes so that each part lies together on disk."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from graphmill.graph.csr import NEIGHBORS, OFFSETS, Graph, renumber
from graphmill.graph.features import FEATURES, Features, empty_rows
from graphmill.graph.fennel import PART
from graphmill.graph.packing import write_pack
from graphmill.graph.row_writer import write_rows
from graphmill.runtime.arrays import NodeIds, Rows, cut_by_cost, inverse, offsets_of, sorting
from graphmill.runtime.disk import require_disk
from graphmill.runtime.progress import Bar
from graphmill.runtime.threads import over_ranges
from graphmill.store.artifacts import Artifact, Draft

ORDER = "order.npy"
"""order[v] is the input row of the node that the layout calls v."""

INDEX_BYTES = 64
"""What sorting and placing one requested row or list takes."""
MOST_PASSES = 2
"""A pack costs about as much as two more."""


def write_layout(edges: Artifact, partition: Artifact | None, draft: Draft, memory: int) -> None:
    """Write the graph numbered part by part or, without a partition, as it came.

    A list keeps its order, so the same random picks give the same neighbors under any layout.
    """
    graph = Graph(edges.path)
    part = np.load(partition / PART) if partition else np.zeros(graph.nodes, np.int32)
    order = sorting(part)[1].astype(np.int32)
    del part
    position, degrees = inverse(order), graph.degrees(order)

    def blocks() -> Iterator[NodeIds]:
        for start, stop in cut_by_cost(offsets_of(4 * degrees + INDEX_BYTES), memory):
            neighbors = graph.lists(order[start:stop])[1]
            over_ranges(renumber, len(neighbors), 1, position, neighbors)
            yield neighbors
            del neighbors

    write_rows(draft, NEIGHBORS, np.int32, (graph.entries,), blocks())
    np.save(draft / OFFSETS, offsets_of(degrees))
    np.save(draft / ORDER, order)


def reordered(
    features: Features, order: NodeIds, dtype: str, memory: int, scratch: Path, name: str
) -> Iterator[Rows]:
    """features[order], in blocks, each valid until the next.

    A block takes one ordered pass. Where there are many, one pass first packs the rows block by block.
    """
    row_bytes = np.dtype(dtype).itemsize * features.width
    passes = -(-len(order) * (row_bytes + INDEX_BYTES) // memory)
    step, pack = -(-len(order) // passes), None
    spans = [order[start : start + step] for start in range(0, len(order), step)]
    with Bar(name, len(order)) as bar:
        if passes > MOST_PASSES:
            require_disk(scratch, 2 * len(order) * row_bytes, "Reordering the rows")
            places = [np.sort(rows) for rows in spans]
            pack = write_pack(features, places, scratch / "pack.npy", dtype)
            pack.path.unlink()  # its space is freed once it has been read
        block = empty_rows(step, features.width, dtype)
        for i, rows in enumerate(spans):
            if pack:
                pack.take(places[i], block, sorting(rows)[1])
            else:
                features.take(rows, block)
            yield block[: len(rows)]
            bar.advance(len(rows))


def write_feature_layout(
    features: Features, layout: Artifact, dtype: str, draft: Draft, memory: int
) -> None:
    order = np.load(layout / ORDER)
    blocks = reordered(features, order, dtype, memory, draft.path, "lay out features")
    write_rows(draft, FEATURES, dtype, (len(features), features.width), blocks)
