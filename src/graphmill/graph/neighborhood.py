"""Extracts a size-limited subgraph around some nodes, and declares the networks that can run on one."""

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
    owners: Array | None = None
    """If each target has its own copy of the nodes around it, this says whose each node is."""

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


def _some_neighbors(graph: Graph, nodes: NodeIds, counts: Offsets) -> NodeIds:
    """Return `counts` of each node's neighbors, spread evenly over its list."""
    ends, owners = offsets_of(counts), np.repeat(np.arange(len(nodes)), counts)
    steps = (np.arange(len(owners)) - ends[owners]) * graph.degrees(nodes)[owners] // counts[owners]
    found = np.empty((len(owners), 1), np.int32)
    graph.neighbors.take(graph.offsets[nodes][owners] + steps, found)
    return found[:, 0]


def _longest_lists(degrees: Offsets, owners: Array, rooms: Array) -> Array:
    """Return for each owner the length to which its lists must be cut to fit its room, by bisection."""
    most = np.zeros_like(rooms)
    for bit in reversed(range(int(degrees.max(initial=0)).bit_length())):
        tried = most + (1 << bit)
        sizes = np.bincount(owners, np.minimum(degrees, tried[owners]), len(rooms))
        most = np.where(sizes <= rooms, tried, most)
    return most


def neighborhood_of(
    graph: Graph, targets: NodeIds, layers: int, hops: int, most_nodes: int, apart: bool = False
) -> Neighborhood:
    """Go out `layers` hops, with fewer neighbors where need be, and on to `hops` while there is room.

    Targets that are kept `apart` share no node, and each has room for `most_nodes`.
    """
    count = len(targets) if apart else 1
    seen = frontier = np.arange(len(targets)) % count << 32 | targets  # an owner, and a node
    sizes, lengths, lists, is_sampled = [len(targets)], [seen[:0]], [seen[:0]], False
    is_open = np.ones(count, bool)
    for hop in range(max(layers, hops)):
        owners, nodes = frontier >> 32, frontier.astype(np.int32)
        degrees, held = graph.degrees(nodes), np.bincount(seen >> 32, minlength=count)
        most = _longest_lists(degrees, owners, (most_nodes - held) // max(1, layers - hop))
        is_open &= (most > 0) | (hop < layers)
        if not is_open.any():
            break
        lengths.append(np.minimum(degrees, most.clip(1)[owners]) * is_open[owners])
        is_sampled |= hop < layers and bool((lengths[-1] < degrees).any())
        lists.append(owners.repeat(lengths[-1]) << 32 | _some_neighbors(graph, nodes, lengths[-1]))
        found = np.sort(lists[-1])
        found = found[np.diff(found, prepend=-1) > 0]
        frontier = np.setdiff1d(found, seen, assume_unique=True)
        seen, sizes = np.concatenate([seen, frontier]), [*sizes, len(frontier)]
    order, nodes = np.argsort(seen), seen.astype(np.int32)
    return Neighborhood(
        nodes,
        np.repeat(np.arange(len(sizes)), sizes),
        graph.degrees(nodes),
        offsets_of(np.concatenate([*lengths, np.zeros(sizes[-1], np.int64)])),
        order[np.searchsorted(seen[order], np.concatenate(lists))].astype(np.int32),
        is_sampled,
        owners=seen >> 32 if apart else None,
    )
