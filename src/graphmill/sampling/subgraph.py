"""Joins a batch into one subgraph for PyG's networks, gathers its rows, and cuts it to fit in memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from graphmill.graph.csr import Graph
from graphmill.graph.features import Features
from graphmill.graph.row_copy import copy_lists, copy_rows
from graphmill.runtime.arrays import NO_NODES, Array, NodeIds, Offsets, Rows, offsets_of
from graphmill.runtime.threads import over_ranges
from graphmill.sampling.batch import Batch, Block, Inputs
from graphmill.sampling.gather import MeansGatherer
from graphmill.sampling.plan import SubgraphCost, SubgraphSampling
from graphmill.sampling.sampler import append_new_nodes
from graphmill.sampling.traces import Trace


@dataclass(frozen=True)
class Subgraph:
    """Node i receives from sources[offsets[i]:offsets[i + 1]]. Nodes are in order of their hop."""

    offsets: Offsets
    sources: NodeIds
    nodes_per_hop: list[int]
    """The first number counts the seeds."""

    @staticmethod
    def of(batch: Batch) -> "Subgraph":
        """Join the blocks of a batch that `SubgraphSampling` drew."""
        degrees = [np.diff(block.offsets) for block in batch.blocks]
        degrees.append(np.zeros(len(batch.nodes) - sum(map(len, degrees)), np.int32))
        sources = np.concatenate([block.neighbors for block in batch.blocks])
        return Subgraph(offsets_of(np.concatenate(degrees)), sources, list(map(len, degrees)))

    @staticmethod
    def whole(graph: Graph, hops: int) -> "Subgraph":
        """Return a whole graph, in which every node is a seed."""
        return Subgraph(graph.offsets, graph.neighbors.read(), [graph.nodes] + [0] * hops)

    @property
    def edges_per_hop(self) -> list[int]:
        ends = self.offsets[np.cumsum([0, *self.nodes_per_hop[:-1]])]
        return list(np.diff(ends).tolist())

    def edge_index(self) -> Array:
        """Return the sources and the targets, sorted by target, as a (2, E) matrix."""
        edges = np.empty((2, len(self.sources)), np.int64)
        edges[0] = self.sources
        edges[1] = np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))
        return edges


def subgraph_gatherer(
    sampling: SubgraphSampling, features: Features, hot: NodeIds
) -> tuple[MeansGatherer, bool]:
    """Cache the `hot` rows, and say whether those are all. Room for others is taken as it is used."""
    most_rows = sampling.most_rows(len(features))[-1]
    return MeansGatherer(features, hot, most_rows), len(hot) == len(features)


def as_matrix(inputs: Inputs) -> Rows:
    """Copy a batch's rows into a new float32 matrix, which the caller may keep or change."""
    out = np.empty((len(inputs.rows), inputs.table.shape[1]), np.float32)

    def copy(start: int, stop: int) -> None:
        copy_rows(inputs.table, inputs.rows[start:stop], out[start:stop])

    over_ranges(copy, len(inputs.rows), out.shape[1])
    return out


@dataclass(frozen=True)
class BatchPiece(Batch):
    """Some of a batch's seeds, with all of its subgraph that they can reach."""

    batch_seeds: int
    last: bool
    """Whether this piece completes its batch."""


def _piece(batch: Batch, start: int, stop: int) -> BatchPiece:
    nodes, blocks, seeds = batch.nodes, batch.blocks, len(batch.examples)
    if stop - start < seeds:
        whole, local = Subgraph.of(batch), np.full(len(nodes), -1, np.int32)
        rows, blocks, expanded = np.arange(start, stop, dtype=np.int32), [], 0
        for _ in batch.blocks:
            starts = whole.offsets[rows[expanded:]]
            lengths = whole.offsets[rows[expanded:] + 1] - starts
            offsets = offsets_of(lengths)
            neighbors = np.empty(offsets[-1], np.int32)
            copy_lists(whole.sources, starts, lengths, neighbors, offsets)
            expanded, rows = len(rows), append_new_nodes(rows, neighbors, local)
            blocks.append(Block(offsets.astype(np.int32), neighbors))
        nodes = nodes[rows]
    examples, unused = batch.examples[start:stop], (NO_NODES, NO_NODES, NO_NODES)
    return BatchPiece(examples, nodes, batch.outer, blocks, *unused, seeds, stop == seeds)


@dataclass(frozen=True)
class _PieceTrace:
    trace: Trace
    start: int
    stop: int

    def load(self) -> BatchPiece:
        return _piece(self.trace.load(), self.start, self.stop)


def _spans(
    batch: Batch, start: int, stop: int, cost: SubgraphCost, limit: int
) -> Iterator[tuple[int, int]]:
    graph = Subgraph.of(_piece(batch, start, stop))
    count = min(stop - start, -(-cost.of(graph.nodes_per_hop, graph.edges_per_hop) // limit))
    if count <= 1:
        yield start, stop
        return
    for span in pairwise(start + (stop - start) * i // count for i in range(count + 1)):
        yield from _spans(batch, *span, cost, limit)


def in_pieces(traces: Iterable[Trace], cost: SubgraphCost, limit: int) -> Iterator[Trace]:
    """Cut batches into pieces that cost at most `limit` bytes, or have only one seed."""
    for trace in traces:
        batch = trace.load()
        for span in _spans(batch, 0, len(batch.examples), cost, limit):
            yield _PieceTrace(trace, *span)
