"""Writes to drafts the graph, renumbered so that each part lies together, and its features in that order."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from graphmill.graph.csr import NEIGHBORS, OFFSETS, Graph, renumber
from graphmill.graph.facts import FEATURES
from graphmill.graph.features import Features, empty_rows
from graphmill.graph.fennel import PART
from graphmill.graph.packing import write_pack
from graphmill.graph.row_copy import copy_rows
from graphmill.graph.row_writer import write_rows
from graphmill.runtime.arrays import NodeIds, Rows, cut_by_cost, inverse, offsets_of
from graphmill.runtime.disk import require_disk
from graphmill.runtime.kernels.radix import sorting
from graphmill.runtime.progress import Bar
from graphmill.runtime.threads import over_ranges
from graphmill.store.artifacts import Artifact, Draft

ORDER = "order.npy"
"""order[v] is the input row of the node that the layout calls v."""

INDEX_BYTES = 64
"""What sorting and placing one requested row or list takes."""
MOST_PASSES = 2
"""Beyond this many passes over the features, it is cheaper to pack them first."""


def write_layout(
    edges: Artifact,
    partition: Artifact | None,
    draft: Draft,
    memory: int,
    settled: int | None = None,
) -> None:
    """Write the graph numbered part by part or, without a partition, as it came.

    Nodes after the first `settled` stay last, so that growth moves no row.
    A list keeps its order, so the same random picks give the same neighbors under any layout.
    """
    graph = Graph(edges.path)
    if not partition:
        draft.adopt(edges, NEIGHBORS)
        draft.adopt(edges, OFFSETS)
        np.save(draft / ORDER, np.arange(graph.nodes, dtype=np.int32))
        return
    order = np.arange(graph.nodes, dtype=np.int32)
    order[:settled] = sorting(np.load(partition / PART)[:settled])[1]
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


def _scatter(features: Features, position: NodeIds, start: int, block: Rows) -> None:
    """Fill `block` with the rows whose positions follow `start`, from one pass over all."""

    def copy(low: int, high: int, chunk: Rows, at: NodeIds) -> None:
        rows = low + np.flatnonzero((at[low:high] >= 0) & (at[low:high] < len(block)))
        copy_rows(chunk, rows, block, at[rows])

    for first, chunk in features.scan():
        at = position[first : first + len(chunk)] - start
        over_ranges(copy, len(chunk), features.width / 8, chunk, at)


def _through_pack(
    features: Features, position: NodeIds, dtype: str, memory: int, scratch: Path
) -> Iterator[Rows]:
    row_bytes = np.dtype(dtype).itemsize * features.width
    require_disk(scratch, 2 * len(position) * row_bytes, "Reordering the rows")
    step = max(1, memory // (row_bytes + INDEX_BYTES))
    spans = np.split(inverse(position), range(step, len(position), step))
    targets = []
    for rows in spans:
        rows[:], at = sorting(rows)
        targets.append(at.astype(np.int32))
    pack = write_pack(features, spans, scratch / "pack.npy", dtype)
    pack.path.unlink()  # its space is freed once it has been read
    block = empty_rows(step, features.width, dtype)
    for places, at_rows in zip(spans, targets, strict=True):
        pack.take(places, block, at_rows)
        yield block[: len(places)]


def reordered(
    features: Features, position: NodeIds, dtype: str, memory: int, scratch: Path
) -> Iterator[Rows]:
    """Yield the rows with row i at position[i], in blocks, each valid until the next.

    Rows that have to move become `dtype`. A block takes one pass. Where there are many, one pass first
    packs the rows block by block, into a temporary file in `scratch`.
    """
    if (position[1:] > position[:-1]).all():
        yield from (chunk for _, chunk in features.scan())
        return
    passes = -(-len(position) * np.dtype(dtype).itemsize * features.width // memory)
    if passes > MOST_PASSES:
        yield from _through_pack(features, position, dtype, memory, scratch)
        return
    block = empty_rows(-(-len(position) // passes), features.width, dtype)
    for start in range(0, len(position), len(block)):
        _scatter(features, position, start, block)
        yield block[: len(position) - start]


def write_feature_layout(
    features: Features, layout: Artifact, dtype: str, draft: Draft, memory: int
) -> None:
    blocks = reordered(features, inverse(np.load(layout / ORDER)), dtype, memory, draft.path)
    with Bar("lay out features", len(features)) as bar:
        write_rows(draft, FEATURES, dtype, (len(features), features.width), bar.counting(blocks))
