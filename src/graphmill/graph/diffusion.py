"""Spreads rows along a graph's edges by damped neighbor means. Large results go to files in `scratch`."""

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from graphmill.graph.aggregate import RowTransform, neighbor_means
from graphmill.graph.column_means import column_means
from graphmill.graph.csr import Graph
from graphmill.graph.features import Features, MemoryFeatures, chunk_rows, gather_mean
from graphmill.graph.spill import spill_columns
from graphmill.runtime.arrays import Array, NodeIds, Offsets, Rows, inverse
from graphmill.runtime.kernels.jit import kernel
from graphmill.runtime.threads import over_ranges

IN_MEMORY = 1 << 21
"""With no more edges or cells than this, streaming would cost more than the arithmetic."""


@kernel
def mark_neighbors(
    first: int, offsets: Offsets, neighbors: NodeIds, wanted: Array, out: Array
) -> None:
    """Set out[u] for each neighbor u of a wanted node, in a run of nodes from `first`."""
    for i in range(len(offsets) - 1):
        if wanted[first + i]:
            for edge in range(offsets[i], offsets[i + 1]):
                out[neighbors[edge]] = True


def needed_by(graph: Graph, targets: NodeIds | None, steps: int) -> list[Array]:
    """Return, for each step, a mask of the nodes that it must compute for the last to give `targets`."""
    if targets is None:
        return [np.ones(graph.nodes, bool)] * steps
    masks = [np.zeros(graph.nodes, bool)]
    masks[0][targets] = True
    while len(masks) < steps:
        masks.insert(0, masks[0].copy())
        for run in graph.scan():
            mark_neighbors(*run, masks[1], masks[0])
    return masks


def nodes_in(mask: Array) -> NodeIds:
    return np.flatnonzero(mask).astype(np.int32)


def rows_at(features: Features, rows: Array) -> Rows:
    """Copy some rows into a new float32 matrix."""
    out = np.empty((len(rows), features.width), np.float32)
    features.take(rows, out)
    return out


def spilled(blocks: Iterable[Rows], count: int, width: int, scratch: Path) -> Features:
    """Keep `count` rows: a few in memory, or else in a file that goes when nothing holds it any more."""
    if count <= chunk_rows(width):
        copies = [np.array(block, np.float32) for block in blocks]
        return MemoryFeatures(np.concatenate([np.empty((0, width), np.float32), *copies]))
    return spill_columns(blocks, count, [0, width], np.float32, scratch)[0]


def means_of(
    graph: Graph,
    nodes: NodeIds,
    rows: Features,
    row_of: NodeIds | None,
    memory: int,
    scratch: Path,
    mapping: RowTransform | None = None,
) -> Iterator[tuple[NodeIds, Rows]]:
    """Yield blocks of sorted `nodes` with their neighbors' means, by the method that suits their number.

    Slices of columns are quicker for many nodes, but may need the disk for a copy of the rows.
    """
    shape = mapping or rows
    size = len(rows) * shape.width * shape.dtype.itemsize
    has_room = size <= memory or 1.5 * size <= shutil.disk_usage(scratch).free
    if 2 * len(nodes) >= graph.nodes and has_room:
        return column_means(graph, nodes, rows, row_of, memory, scratch, mapping)
    return neighbor_means(graph, nodes, rows, row_of, memory, mapping)


def _in_memory(graph: Graph, start: Rows, hops: int, damping: float) -> Rows:
    neighbors, means = graph.neighbors.read(), np.zeros_like(start)
    for _ in range(hops):
        rows = start + np.float32(damping) * means
        cost = (1 + graph.entries / graph.nodes) * start.shape[1]
        over_ranges(gather_mean, graph.nodes, cost, rows, graph.offsets, neighbors, means, 0)
    return means


def diffused(
    graph: Graph,
    start: Features,
    row_of: NodeIds | None,
    targets: NodeIds,
    hops: int,
    damping: float,
    scratch: Path,
    memory: int,
) -> Features:
    """Return the rows of (P + damping P² + damping² P³ + ...) start, for sorted `targets`.

    P takes the mean over a node's neighbors, and the sum has `hops` terms. Node v's row of `start` is
    row_of[v], or else v.
    """
    if max(graph.entries, graph.nodes * start.width) <= IN_MEMORY:
        first = rows_at(start, np.arange(graph.nodes) if row_of is None else row_of.clip(0))
        return MemoryFeatures(_in_memory(graph, first, hops, damping)[targets])
    masks, step = needed_by(graph, targets, hops), chunk_rows(start.width)

    def blocks(nodes: NodeIds, rows: Features, places: NodeIds | None) -> Iterator[Rows]:
        for block, means in means_of(graph, nodes, rows, places, memory, scratch):
            for at in range(0, len(block), step):
                some, tile = block[at : at + step], np.asarray(means[at : at + step], np.float32)
                if masks:  # by Horner's rule, each hop but the last adds the start again
                    tile = damping * tile + rows_at(start, some if row_of is None else row_of[some])
                yield tile

    rows, places = start, row_of
    while masks:
        nodes = nodes_in(masks.pop(0))
        rows = spilled(blocks(nodes, rows, places), len(nodes), start.width, scratch)
        places = inverse(nodes, graph.nodes) if masks and len(nodes) < graph.nodes else None
    return rows
