"""Makes the passes over a graph that a blend's components share. Large results go to scratch files."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.sparse import csc_array

from graphmill.blending.plan import AVERAGED_WIDTH
from graphmill.graph.csr import Graph
from graphmill.graph.diffusion import diffused, needed_by, nodes_in, rows_at, spilled
from graphmill.graph.features import Features, chunk_rows
from graphmill.runtime.arrays import NodeIds, Offsets, Rows, inverse

DAMPING = 0.9
STRUCTURE = "degree", "neighbors' degrees", "neighbors' inverse degrees", "degrees two hops away"
"""The trees get these columns after the features, and then perhaps the neighbors' mean features."""


def spans(count: int, width: int) -> Iterator[slice]:
    """Cut `count` rows of this width into pieces that are small in memory."""
    step = chunk_rows(width)
    return (slice(at, min(count, at + step)) for at in range(0, count, step))


def rows_in(features: Features, span: slice) -> Rows:
    return rows_at(features, np.arange(span.start, span.stop))


def reach_of(offsets: Offsets, sources: NodeIds, start: Rows, hops: int) -> Rows:
    """Return how much of each node's row `GraphPasses.spread` brings to each of some targets.

    start: (nodes, targets), with a 1 at each target's own node
    """
    degrees, total = np.diff(offsets), np.zeros_like(start)
    shares = np.repeat(1 / degrees.clip(1).astype(np.float32), degrees)
    back = csc_array((shares, sources, offsets), shape=(len(start), len(start)))
    for hop in range(hops):
        start = back @ start
        total += np.float32(DAMPING**hop) * start
    return total


def smoothing_of(hops: int) -> np.float32:
    """Return the factor that makes the weights of a node and of its hops sum to 1."""
    return np.float32((1 - DAMPING) / (1 - DAMPING ** (hops + 1)))


def degree_columns(degrees: Offsets) -> Rows:
    values = degrees.astype(np.float32)
    return np.column_stack([np.log1p(values), 1 / np.maximum(values, 1)])


@dataclass(frozen=True)
class GraphPasses:
    """Spreads rows over a graph's edges within `memory` bytes. Large results are kept in `scratch`."""

    graph: Graph
    features: Features
    hops: int
    scratch: Path
    memory: int

    def keep(self, blocks: Iterable[Rows], count: int, width: int) -> Features:
        return spilled(blocks, count, width, self.scratch)

    def spread(
        self, start: Features, targets: NodeIds, hops: int, row_of: NodeIds | None = None
    ) -> Features:
        """Return the damped sum of `start`'s means over 1 to `hops` hops, for sorted `targets`."""
        graph = self.graph
        return diffused(graph, start, row_of, targets, hops, DAMPING, self.scratch, self.memory)

    @property
    def smoothing(self) -> np.float32:
        return smoothing_of(self.hops)

    def smoothed(self, start: Features, targets: NodeIds) -> Iterator[Rows]:
        """Yield each target's own row of `start` plus those spread to it, scaled to a weighted mean."""
        around, scale = self.spread(start, targets, self.hops), self.smoothing
        for span in spans(len(targets), start.width):
            yield scale * (rows_at(start, targets[span]) + DAMPING * rows_in(around, span))

    def two_hops(
        self, start: Features, targets: NodeIds, row_of: NodeIds | None = None
    ) -> Callable[[slice], tuple[Rows, Rows]]:
        """Return a look-up of `start`'s means over one hop and over two, for ranges of sorted `targets`."""
        reached = nodes_in(needed_by(self.graph, targets, 2)[0])
        near, places = self.spread(start, reached, 1, row_of), inverse(reached, self.graph.nodes)
        far, own = self.spread(near, targets, 1, places), places[targets]
        return lambda span: (rows_at(near, own[span]), rows_in(far, span))

    def structure(self, targets: NodeIds, only_degree: bool = False) -> Callable[[slice], Rows]:
        """Return a look-up of the columns of `STRUCTURE`, for ranges of sorted `targets`."""
        graph = self.graph

        def degree(span: slice) -> Rows:
            return degree_columns(graph.degrees(targets[span]))[:, :1]

        def of_degrees(span: slice) -> Rows:
            return degree_columns(np.diff(graph.offsets[span.start : span.stop + 1]))

        if only_degree:
            return degree
        degrees = self.keep(map(of_degrees, spans(graph.nodes, 8)), graph.nodes, 2)
        means = self.two_hops(degrees, targets)
        return lambda span: np.hstack([degree(span), *means(span)])[:, : len(STRUCTURE)]

    def tree_rows(self, targets: NodeIds) -> Iterator[Rows]:
        """Yield the features of sorted `targets`, with the structure of the graph around each."""
        features, structure = self.features, self.structure(targets)
        means = [self.spread(features, targets, 1)] if features.width <= AVERAGED_WIDTH else []
        for span in spans(len(targets), 4 * features.width + 16):
            own = rows_at(features, targets[span])
            yield np.hstack([own, structure(span), *(rows_in(each, span) for each in means)])
