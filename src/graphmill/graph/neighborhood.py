"""Extracts a size-limited subgraph around some nodes, and declares the networks that can run on one."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphmill.graph.csr import Graph
from graphmill.graph.features import gather_mean
from graphmill.runtime.arrays import Array, NodeIds, Offsets, Rows, offsets_of


@dataclass(frozen=True)
class Neighborhood:
    """Node i receives from sources[offsets[i]:offsets[i + 1]]. The targets come first."""

    nodes: NodeIds
    """These are the numbers in the whole graph."""
    hops: Array
    degrees: Array
    """These are the degrees in the whole graph."""
    offsets: Offsets
    sources: NodeIds
    is_sampled: bool
    """Whether some neighbors within the network's reach were left out."""
    is_whole: bool = False
    """Whether this is the whole graph, in which case every node has its list."""

    def within(self, hops: int) -> int:
        """Return how many nodes are at most so many hops out."""
        return int(self.hops.searchsorted(hops, "right"))

    def means(self, rows: Rows, count: int, row_of: NodeIds | None = None) -> Rows:
        """Return the neighbors' mean for each of the first `count` nodes. Node i has rows[row_of[i]]."""
        sources = self.sources[: self.offsets[count]]
        out = np.empty((count, rows.shape[1]), np.float32)
        sources = sources if row_of is None else row_of[sources]
        gather_mean(0, count, rows, self.offsets, sources, out, 0)
        return out

    @property
    def receivers(self) -> Array:
        return np.repeat(np.arange(len(self.nodes)), np.diff(self.offsets))

    @property
    def shares(self) -> Rows:
        """Return each edge's weight in its receiver's mean."""
        return (1 / np.diff(self.offsets)[self.receivers]).astype(np.float32)


InputGradients = Callable[[Rows, Rows], Rows]
"""Takes a neighborhood's features and a weight for each logit, and returns the features' gradients."""


class Fanout(NamedTuple):
    most: int
    keys: list[np.uint64]
    """Each hop draws its neighbors with one of these."""


@dataclass(frozen=True)
class LocalNetwork:
    """A trained network that gives the logits of a neighborhood's targets, from its nodes' features."""

    hops: int
    run: Callable[[Neighborhood, Rows], Rows]
    reads_all: bool = False
    """Whether a node's logits depend on the whole graph, and not only on so many `hops`."""
    fanout: Fanout | None = None
    is_local: bool = True
    """If not, they depend on other nodes than these, and cannot be those of a pass over the graph."""
    is_parallel: bool = False
    """Whether several threads may `run` it at once."""


def _some_neighbors(graph: Graph, nodes: NodeIds, most: int) -> list[NodeIds]:
    """Return at most `most` of each node's neighbors, spread evenly over its list."""
    degrees = graph.degrees(nodes)
    counts = np.minimum(degrees, most)
    ends = offsets_of(counts)
    owners = np.repeat(np.arange(len(nodes)), counts)
    steps = (np.arange(len(owners)) - ends[owners]) * degrees[owners] // counts[owners]
    found = np.empty((len(owners), 1), np.int32)
    graph.neighbors.take(graph.offsets[nodes][owners] + steps, found)
    return np.split(found[:, 0], ends[1:])[:-1]


def neighborhood_of(
    graph: Graph, targets: NodeIds, layers: int, hops: int, most_nodes: int
) -> Neighborhood:
    """Go out `layers` hops, with fewer neighbors where need be, and on to `hops` while there is room."""
    layered, lists, is_sampled = [targets], list[NodeIds](), False
    for hop in range(max(layers, hops)):
        seen, degrees = np.concatenate(layered), graph.degrees(layered[-1])
        room = (most_nodes - len(seen)) // max(1, layers - hop)
        widths = range(1, int(degrees.max(initial=0)) + 1)
        most = bisect_right(widths, room, key=lambda x: np.minimum(degrees, x).sum())
        if not most and hop >= layers:
            break
        is_sampled |= hop < layers and max(1, most) < len(widths)
        found = _some_neighbors(graph, layered[-1], max(1, most))
        lists += found
        layered.append(np.setdiff1d(np.concatenate([targets[:0], *found]), seen))
    nodes, lengths = np.concatenate(layered), [len(each) for each in lists]
    order, sources = np.argsort(nodes), np.concatenate([targets[:0], *lists])
    return Neighborhood(
        nodes,
        np.repeat(np.arange(len(layered)), [len(each) for each in layered]),
        graph.degrees(nodes),
        offsets_of(np.pad(np.array(lengths, np.int64), (0, len(nodes) - len(lengths)))),
        order[np.searchsorted(nodes, sources, sorter=order)].astype(np.int32),
        is_sampled,
    )
