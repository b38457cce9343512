"""Averages each node's neighbors' rows, by the method that is quickest if most nodes need a mean.

A slice of the matrix's columns is held in memory for all rows, while the edges stream past once. So
the matrix is moved a fixed number of times, however many slices the budget makes of it. Each sum
is taken in the order of the node's list, which depends on neither the budget, the threads nor the layout.
Slices may spill to files in `scratch`, and `write_neighbor_means` writes all the means to a draft.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from graphmill.graph.aggregate import RowTransform
from graphmill.graph.csr import CHUNK_EDGES, Graph, renumber
from graphmill.graph.facts import FEATURES
from graphmill.graph.features import Features, chunk_rows, empty_rows
from graphmill.graph.row_copy import copy_all
from graphmill.graph.row_writer import write_rows
from graphmill.graph.spill import spill_columns
from graphmill.runtime.arrays import Array, NodeIds, Offsets, Rows, cut_by_cost
from graphmill.runtime.kernels.jit import address_of, for_kernel, kernel, prefetch
from graphmill.runtime.kernels.moves import move, store_span
from graphmill.runtime.kernels.simd import SPAN, load_span, splat_span, store
from graphmill.runtime.progress import Bar
from graphmill.runtime.threads import over_ranges
from graphmill.store.artifacts import Artifact, Draft

EDGES_AHEAD = 32
MOST_SCANS = 3
"""With more slices than this, a copy of each on disk is cheaper than a scan of the matrix for each."""


@kernel
def mean_lists(
    start: int,
    stop: int,
    starts: Offsets,
    stops: Offsets,
    neighbors: NodeIds,
    table: Array,
    out: Array,
    column: int,
) -> None:
    """out[i, column:column + F] = mean of table[neighbors[starts[i]:stops[i]]], or zero.

    table: (U, F) float32 or float16, followed by SPAN more numbers that may be read
    """
    width, means, last = table.shape[1], np.empty(SPAN, np.float32), len(neighbors) - 1
    for i in range(start, stop):
        scale = np.float32(1 / max(1, stops[i] - starts[i]))
        for j in range(0, width, SPAN):
            total, offset, count = splat_span(0), j * table.itemsize, min(SPAN, width - j)
            for edge in range(starts[i], stops[i]):
                later = address_of(table, neighbors[min(edge + EDGES_AHEAD, last)]) + offset
                prefetch(later)
                prefetch(later + count * table.itemsize - 1)
                total += load_span(table, address_of(table, neighbors[edge]) + offset)
            place = address_of(out, i) + (column + j) * out.itemsize
            if count == SPAN:
                store_span(out, place, total * scale)
            else:
                store(address_of(means, 0), total * scale)
                move(means, address_of(means, 0), out, place, count)


def _slice_ends(width: int, most: int) -> list[int]:
    """Cut columns into even slices of at most `most`, in whole spans where there is room for one."""
    unit = SPAN if SPAN <= most < width else 1
    units = -(-width // unit)
    count = -(-units // max(1, most // unit))
    return [min(width, unit * -(-units * i // count)) for i in range(count + 1)]


def _sources(
    features: Features, mapping: RowTransform | None, ends: list[int], scratch: Path
) -> Iterator[Iterable[Rows]]:
    """Yield the tiles of each slice of columns. Many slices are first copied to files in `scratch`."""
    shape = mapping or features

    def tiles() -> Iterator[Rows]:
        for _, tile in features.scan(chunk_rows(max(features.width, shape.width) // 2 + 1)):
            yield mapping.apply(tile) if mapping else tile

    if len(ends) - 1 <= (1 if mapping else MOST_SCANS):
        for low, high in pairwise(ends):
            yield (tile[:, low:high] for tile in tiles())
        return
    files = spill_columns(tiles(), len(features), ends, shape.dtype, scratch)
    while files:  # each one's disk is freed once it has been read
        yield (tile for _, tile in files.pop(0).scan())


def _loaded(tiles: Iterable[Rows], buffer: Array, rows: int, width: int) -> Array:
    table, done = buffer[: rows * width].reshape(rows, width), 0
    for tile in tiles:
        copy_all(tile, table[done:])
        done += len(tile)
    return table


def _blocks(graph: Graph, nodes: NodeIds, width: int) -> list[tuple[int, int]]:
    """Cut the nodes so that a block's means, and the edges from its first to its last, are small."""
    runs = cut_by_cost(graph.offsets, CHUNK_EDGES, chunk_rows(width))
    ends = np.searchsorted(nodes, np.array([stop for _, stop in runs], nodes.dtype))
    return list(pairwise(np.union1d(0, ends).tolist()))


def _means(
    graph: Graph, nodes: NodeIds, table: Array, row_of: NodeIds | None, width: int
) -> Iterator[Rows]:
    """Yield blocks of `width` columns, of which the last hold the means of `table`."""
    blocks, offsets = _blocks(graph, nodes, width), graph.offsets
    spans = [(int(offsets[nodes[a]]), int(offsets[nodes[b - 1] + 1])) for a, b in blocks]
    out = empty_rows(chunk_rows(width), width, table.dtype)
    chunks = graph.neighbors.read_ranges(spans)
    for (start, stop), (first, neighbors) in zip(blocks, chunks, strict=True):
        if row_of is not None:
            over_ranges(renumber, len(neighbors), 1, row_of, neighbors)
        block = nodes[start:stop]
        lists = offsets[block] - first, offsets[1:][block] - first, neighbors
        cost = (1 + len(neighbors) / (stop - start)) * table.shape[1]
        rest = for_kernel(table), for_kernel(out), width - table.shape[1]
        over_ranges(mean_lists, stop - start, cost, *lists, *rest)
        yield out[: stop - start]


def column_means(
    graph: Graph,
    nodes: NodeIds,
    features: Features,
    row_of: NodeIds | None,
    memory: int,
    scratch: Path,
    mapping: RowTransform | None = None,
) -> Iterator[tuple[NodeIds, Rows]]:
    """Yield blocks of sorted `nodes` with their means, in the rows' type, each valid until the next."""
    shape, rows = mapping or features, len(features)
    ends = _slice_ends(shape.width, memory // (rows * shape.dtype.itemsize))
    buffer = empty_rows(rows * ends[1] + SPAN, 1, shape.dtype)[:, 0]
    sources, earlier = _sources(features, mapping, ends, scratch), []
    for width in np.diff(ends[:-1]).tolist():
        means = _means(graph, nodes, _loaded(next(sources), buffer, rows, width), row_of, width)
        earlier += spill_columns(means, len(nodes), [0, width], shape.dtype, scratch)
    table = _loaded(next(sources), buffer, rows, ends[-1] - ends[-2])
    blocks = _blocks(graph, nodes, shape.width)
    pieces = [each.read_ranges(blocks) for each in earlier]
    last_slice = _means(graph, nodes, table, row_of, shape.width)
    for (start, stop), out in zip(blocks, last_slice, strict=True):
        for (low, high), piece in zip(pairwise(ends), pieces, strict=False):
            copy_all(next(piece)[1], out[:, low:high])
        yield nodes[start:stop], out


def write_neighbor_means(
    features: Features, layout: Artifact, draft: Draft, memory: int, scratch: Path
) -> None:
    """Write every node's mean of `features`, which are in the layout's order."""
    graph = Graph(layout.path)
    nodes = np.arange(graph.nodes, dtype=np.int32)
    means = (each for _, each in column_means(graph, nodes, features, None, memory, scratch))
    with Bar("neighbor means", graph.nodes) as bar:
        shape = graph.nodes, features.width
        write_rows(draft, FEATURES, features.dtype, shape, bar.counting(means))
