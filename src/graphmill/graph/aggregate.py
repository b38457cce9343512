"""The mean of each node's neighbors' rows, for a matrix larger than memory.

A block of nodes keeps its sums in memory while the matrix streams past once. The block's edges
are sorted into buckets of source rows, so that a bucket's rows stay in the processor's cache. Each
sum is therefore taken in an order that depends on neither the block size nor the thread count.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from graphmill.graph.csr import Graph
from graphmill.graph.features import FEATURES, Features, chunk_rows, empty_rows
from graphmill.graph.layout import INDEX_BYTES, ORDER
from graphmill.graph.row_writer import write_rows
from graphmill.runtime.arrays import NodeIds, Offsets, Rows, cut_by_cost, cut_evenly, offsets_of
from graphmill.runtime.jit import for_kernel, kernel, prefetch_row, widen
from graphmill.runtime.memory import KIB
from graphmill.runtime.progress import Bar
from graphmill.runtime.threads import for_each, over_ranges, thread_count
from graphmill.store.artifacts import Artifact, Draft

BUCKET_BYTES = 256 * KIB
EDGE_BYTES = 12

Lane = tuple[int, int, Offsets, NodeIds]
"""One thread's first and last node, where its buckets start, and its edges."""


@kernel
def bucket_edges(
    offsets: Offsets, sources: NodeIds, first: int, shift: int, ends: Offsets, edges: NodeIds
) -> None:
    """Counting-sort the edges of the nodes from `first` by source row >> shift.

    offsets: (V + 1,) into sources   ends: (buckets + 1,) zeros, out: where each bucket starts
    edges: (E, 2) out, as (node, source row)
    """
    for edge in range(offsets[0], offsets[-1]):
        ends[sources[edge] >> shift] += 1
    for bucket in range(1, len(ends)):
        ends[bucket] += ends[bucket - 1]
    for node in range(len(offsets) - 2, -1, -1):  # backwards, which keeps the sort stable
        for edge in range(offsets[node + 1] - 1, offsets[node] - 1, -1):
            bucket = sources[edge] >> shift
            ends[bucket] -= 1
            edges[ends[bucket], 0], edges[ends[bucket], 1] = first + node, sources[edge]


@kernel
def add_rows(edges: NodeIds, first: int, chunk: Rows, sums: Rows) -> None:
    """sums[node] += chunk[source - first], for each (node, source) in edges."""
    for i in range(len(edges)):
        if i + 3 < len(edges):
            prefetch_row(sums, edges[i + 3, 0])
            prefetch_row(chunk, edges[i + 3, 1] - first)
        total, row = sums[edges[i, 0]], chunk[edges[i, 1] - first]
        for j in range(len(row)):
            total[j] += widen(row[j])


@kernel
def divide_by_degree(start: int, stop: int, offsets: Offsets, sums: Rows) -> None:
    for node in range(start, stop):
        scale, total = np.float32(1 / max(1, offsets[node + 1] - offsets[node])), sums[node]
        for j in range(len(total)):
            total[j] *= scale


@kernel
def renumber(start: int, stop: int, numbers: NodeIds, ids: NodeIds) -> None:
    for i in range(start, stop):
        ids[i] = numbers[ids[i]]


def _block_means(offsets: Offsets, sources: NodeIds, features: Features, sums: Rows) -> None:
    shift = max(1, BUCKET_BYTES // (4 * features.width)).bit_length() - 1
    buckets = (len(features) >> shift) + 1
    # Each thread owns a range of nodes, so that no two write one sum.
    lanes = [
        (
            start,
            stop,
            np.zeros(buckets + 1, np.int64),
            np.empty((offsets[stop] - offsets[start], 2), np.int32),
        )
        for start, stop in cut_evenly(offsets, thread_count())
    ]

    def prepare(lane: Lane) -> None:
        start, stop, starts, edges = lane
        sums[start:stop] = 0
        bucket_edges(offsets[start : stop + 1], sources, start, shift, starts, edges)

    def add(first: int, chunk: Rows, lane: Lane) -> None:
        _, _, starts, edges = lane
        last = (first + len(chunk) - 1) >> shift
        add_rows(edges[starts[first >> shift] : starts[last + 1]], first, chunk, sums)

    for_each(prepare, lanes)
    for first, chunk in features.scan(max(1, chunk_rows(features.width) >> shift) << shift):
        for_each(partial(add, first, for_kernel(chunk)), lanes)
    over_ranges(divide_by_degree, len(sums), features.width, offsets, sums)


def neighbor_means(
    graph: Graph, nodes: NodeIds, features: Features, row_of: NodeIds | None, memory: int
) -> Iterator[tuple[NodeIds, Rows]]:
    """(nodes, their means) in blocks, each valid until the next. A node without neighbors gets zeros.

    Node v's features are in row row_of[v], or in row v without `row_of`.
    """
    edges = offsets_of(graph.degrees(nodes))
    row_bytes = 4 * features.width + INDEX_BYTES
    passes = math.ceil((len(nodes) * row_bytes + 1.2 * EDGE_BYTES * edges[-1] + 1) / memory)
    sums = empty_rows(-(-len(nodes) // passes), features.width)
    blocks = cut_by_cost(edges, (memory - len(sums) * row_bytes) // EDGE_BYTES, len(sums))
    del edges
    for start, stop in blocks:
        offsets, sources = graph.lists(nodes[start:stop])
        if row_of is not None:
            over_ranges(renumber, len(sources), 1, row_of, sources)
        _block_means(offsets, sources, features, sums[: stop - start])
        del offsets, sources
        yield nodes[start:stop], sums[: stop - start]


def write_neighbor_means(
    features: Features, layout: Artifact, dtype: str, draft: Draft, memory: int
) -> None:
    """Write every node's mean in the layout's order, from `features` in the input's.

    Summing in the input's order makes the result the same to the bit under any layout.
    """
    graph, order = Graph(layout.path), np.load(layout / ORDER)
    nodes = np.arange(graph.nodes, dtype=np.int32)

    def blocks() -> Iterator[Rows]:
        with Bar("neighbor means", graph.nodes) as bar:
            for _, means in neighbor_means(graph, nodes, features, order, memory):
                yield means
                bar.advance(len(means))

    write_rows(draft, FEATURES, dtype, (graph.nodes, features.width), blocks())
