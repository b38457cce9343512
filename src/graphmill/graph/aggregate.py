"""Averages some nodes' neighbors' rows, for a feature matrix that is larger than memory.

A block of nodes keeps its sums in memory while the rows that it wants stream past once. The block's edges
are sorted into buckets of source rows, so that a bucket's rows stay in the processor's cache. Each
sum is therefore taken in an order that depends on neither the block size nor the thread count.
"""

import math
from collections.abc import Callable, Iterator
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

from graphmill.graph.csr import Graph, renumber
from graphmill.graph.features import Features, chunk_rows, empty_rows
from graphmill.graph.layout import INDEX_BYTES
from graphmill.runtime.arrays import NodeIds, Offsets, Rows, cut_by_cost, offsets_of
from graphmill.runtime.kernels.jit import for_kernel, kernel, no_alloc_kernel, prefetch_row, widen
from graphmill.runtime.memory import KIB
from graphmill.runtime.threads import ahead, for_each, over_ranges, thread_count

BUCKET_BYTES = 256 * KIB
EDGE_BYTES = 12
LONGEST_STRETCH = 1 << 19

RUN = 64
"""Nodes are dealt among threads in runs this long, so that each has its share of every bucket."""

Lane = tuple[Offsets, NodeIds]
"""A lane holds where one thread's buckets start, and its edges as (node, source row)."""


class RowTransform(NamedTuple):
    """A function of rows, whose results are averaged in their place and never stored."""

    width: int
    dtype: np.dtype[Any]
    apply: Callable[[Rows], Rows]


@kernel
def bucket_edges(
    lane: int, lanes: int, offsets: Offsets, sources: NodeIds, shift: int, ends: Offsets
) -> NodeIds:
    """Return a lane's edges, counting-sorted by source row >> shift.

    offsets: (V + 1,) into sources   ends: (buckets + 1,) zeros, out: where each bucket starts
    """
    nodes = len(offsets) - 1
    for first in range(lane * RUN, nodes, lanes * RUN):
        for edge in range(offsets[first], offsets[min(first + RUN, nodes)]):
            ends[sources[edge] >> shift] += 1
    for bucket in range(1, len(ends)):
        ends[bucket] += ends[bucket - 1]
    edges = np.empty((ends[-1], 2), np.int32)
    for node in range(nodes - 1, -1, -1):  # backwards, which keeps the sort stable
        if node // RUN % lanes == lane:
            for edge in range(offsets[node + 1] - 1, offsets[node] - 1, -1):
                bucket = sources[edge] >> shift
                ends[bucket] -= 1
                edges[ends[bucket], 0], edges[ends[bucket], 1] = node, sources[edge]
    return edges


@kernel
def mark_sources(edges: NodeIds, first: int, slots: NodeIds) -> None:
    for i in range(len(edges)):
        slots[edges[i, 1] - first] = 1


@no_alloc_kernel
def add_rows(edges: NodeIds, first: int, slots: NodeIds, rows: Rows, sums: Rows) -> None:
    """sums[node] += rows[slots[source - first]], for each (node, source) in edges."""
    for i in range(len(edges)):
        if i + 6 < len(edges):
            prefetch_row(sums, edges[i + 6, 0])
            prefetch_row(rows, slots[edges[i + 6, 1] - first])
        total, row = sums[edges[i, 0]], rows[slots[edges[i, 1] - first]]
        for j in range(len(row)):
            total[j] += widen(row[j])


@kernel
def divide_by_degree(start: int, stop: int, offsets: Offsets, sums: Rows) -> None:
    for node in range(start, stop):
        scale, total = np.float32(1 / max(1, offsets[node + 1] - offsets[node])), sums[node]
        for j in range(len(total)):
            total[j] *= scale


def _wanted_rows(
    features: Features, lanes: list[Lane], shift: int, width: int
) -> Iterator[tuple[int, list[NodeIds], NodeIds, Rows]]:
    """For each stretch (a run of buckets), yield its first row, lanes' edges, rows' places, and rows."""
    counts = np.minimum(np.diff(sum(starts for starts, _ in lanes)), 1 << shift)
    most = max(chunk_rows(width), 1 << shift)
    stretches = cut_by_cost(offsets_of(counts), most, LONGEST_STRETCH >> shift)
    buffers = cycle([empty_rows(most, features.width, features.dtype) for _ in range(2)])
    for low, high in stretches:
        first, slots = low << shift, np.zeros((high - low) << shift, np.int32)
        edges = [lane_edges[starts[low] : starts[high]] for starts, lane_edges in lanes]
        for lane_edges in edges:
            mark_sources(lane_edges, first, slots)
        rows = np.flatnonzero(slots > 0)
        if len(rows):
            slots[rows] = np.arange(len(rows))
            buffer = next(buffers)
            features.take(first + rows, buffer)
            yield first, edges, slots, buffer[: len(rows)]


def _block_means(
    offsets: Offsets, sources: NodeIds, features: Features, mapping: RowTransform | None, sums: Rows
) -> None:
    """Overwrite `sums` with each node's mean of the rows sources[offsets[i]:offsets[i + 1]]."""
    shift = max(1, BUCKET_BYTES // (4 * sums.shape[1])).bit_length() - 1
    count, lanes = thread_count(), list[Lane]()

    def prepare(lane: int) -> None:
        sums[lane * len(sums) // count : (lane + 1) * len(sums) // count] = 0
        starts = np.zeros((len(features) >> shift) + 2, np.int64)
        lanes.append((starts, bucket_edges(lane, count, offsets, sources, shift, starts)))

    for_each(prepare, range(count))  # no two write one sum
    width = max(features.width, sums.shape[1] // 2)
    for first, edges, slots, rows in ahead(_wanted_rows(features, lanes, shift, width)):
        rows = for_kernel(mapping.apply(rows) if mapping else rows)
        for_each(lambda lane_edges: add_rows(lane_edges, first, slots, rows, sums), edges)  # noqa: B023
    over_ranges(divide_by_degree, len(sums), sums.shape[1], offsets, sums)


def neighbor_means(
    graph: Graph,
    nodes: NodeIds,
    features: Features,
    row_of: NodeIds | None,
    memory: int,
    mapping: RowTransform | None = None,
) -> Iterator[tuple[NodeIds, Rows]]:
    """Yield (nodes, their means) in blocks, each valid until the next. No neighbors gives zeros.

    Node v's features are in row row_of[v], or in row v without `row_of`.
    """
    edges, width = offsets_of(graph.degrees(nodes)), (mapping or features).width
    row_bytes = 4 * width + INDEX_BYTES
    passes = math.ceil((len(nodes) * row_bytes + 1.2 * EDGE_BYTES * edges[-1] + 1) / memory)
    sums = empty_rows(-(-len(nodes) // passes), width)
    blocks = cut_by_cost(edges, (memory - len(sums) * row_bytes) // EDGE_BYTES, len(sums))
    del edges
    for start, stop in blocks:
        offsets, sources = graph.lists(nodes[start:stop])
        if row_of is not None:
            over_ranges(renumber, len(sources), 1, row_of, sources)
        _block_means(offsets, sources, features, mapping, sums[: stop - start])
        del offsets, sources
        yield nodes[start:stop], sums[: stop - start]
