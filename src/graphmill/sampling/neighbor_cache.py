"""Writes the cache of the most requested neighbor lists, and serves lists from it and from the disk."""

from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from graphmill.graph.csr import NEIGHBORS, Graph
from graphmill.graph.cutting import crossings_of
from graphmill.graph.facts import Partition
from graphmill.graph.fennel import PART
from graphmill.graph.layout import ORDER
from graphmill.graph.row_file import RowFile
from graphmill.graph.row_writer import write_rows
from graphmill.runtime.arrays import NodeIds, Offsets, offsets_of
from graphmill.runtime.kernels.jit import address_of, kernel, prefetch
from graphmill.runtime.kernels.radix import sorting
from graphmill.sampling.facts import NeighborCacheFacts
from graphmill.store.artifacts import Artifact, Draft

CACHED_NODES = "members.npy"
NODE_BYTES = 12


class Picks(NamedTuple):
    """Node i wants the entries at picks[offsets[i]:offsets[i + 1]] of its own list."""

    nodes: NodeIds
    offsets: Offsets
    picks: NodeIds


@kernel
def pick_cached(
    cache_starts: Offsets,
    disk_starts: Offsets,
    offsets: Offsets,
    picks: NodeIds,
    cached: NodeIds,
    first: int,
    out: NodeIds,
    on_disk: Offsets,
    places: Offsets,
) -> int:
    """Put cached picks in out[first:]. List the others in `on_disk` and `places`, and return how many."""
    missed = 0
    for i in range(len(cache_starts)):
        prefetch(address_of(cached, cache_starts[min(i + 8, len(cache_starts) - 1)]))
        for edge in range(offsets[i], offsets[i + 1]):
            if cache_starts[i] + picks[edge] < len(cached):
                out[first + edge] = cached[cache_starts[i] + picks[edge]]
            else:
                on_disk[missed], places[missed] = disk_starts[i] + picks[edge], first + edge
                missed += 1
    return missed


def list_bytes(entries: int, room: int) -> int:
    """Return the lists' share of a sampler's `room`. Unless all fit, half is for a window of batches."""
    return room if room >= 4 * entries else room // 2


def write_neighbor_cache(
    partition: Partition, layout: Artifact, room: int, draft: Draft
) -> NeighborCacheFacts:
    """Write to `draft` the lists of the nodes with the most neighbors in other parts.

    If a quarter of the graph fits, or it is not cut, nothing is written, and its start is cached instead.
    That needs no copy, and shortens each pass.
    """
    graph = Graph(layout.path)
    facts: NeighborCacheFacts = {"bytes": min(room, 4 * graph.entries)}
    capacity = list_bytes(graph.entries, room)
    if capacity == 0 or capacity >= graph.entries or not partition.facts["cut"]:
        return facts
    part = np.load(partition / PART)[np.load(layout / ORDER)]
    crossings = crossings_of(graph, part)
    ranked = sorting(crossings.max() - crossings)[1].astype(np.int32)
    sizes = 4 * graph.degrees(ranked) + NODE_BYTES
    sizes[sizes > capacity] = 0  # so that one hub does not keep all others out
    cached_nodes = np.sort(ranked[(np.cumsum(sizes) <= capacity) & (sizes > NODE_BYTES)])
    del part, crossings, ranked, sizes
    neighbors = graph.lists(cached_nodes)[1]
    np.save(draft / CACHED_NODES, cached_nodes)
    write_rows(draft, NEIGHBORS, np.int32, neighbors.shape, [neighbors])
    return facts


class NeighborLists:
    """Reads single entries of lists, so sampling a hub costs its fan-out and not its degree."""

    def __init__(self, graph: Graph, cache: Path | None, capacity: int) -> None:
        """Load as much of a cache artifact as fits `capacity` bytes, or the whole graph if that fits."""
        self.graph, self.hits, self.requests = graph, 0, 0
        self._nodes: NodeIds | None = None
        if cache and (cache / CACHED_NODES).exists() and capacity < 4 * graph.entries:
            self._nodes = np.load(cache / CACHED_NODES)
            self._starts = offsets_of(graph.degrees(self._nodes))
            file = RowFile(cache / NEIGHBORS)
            room = max(0, capacity - NODE_BYTES * len(self._nodes)) // 4
            self._cached = file.read(0, min(len(file), room))
        else:
            self._cached = graph.neighbors.read(0, min(graph.entries, capacity // 4))

    def _cache_starts(self, nodes: NodeIds) -> Offsets:
        """Return where each node's list starts in the cache, or a place past its end."""
        if self._nodes is None:
            return self.graph.offsets[nodes]
        slots = np.searchsorted(self._nodes, nodes)
        found = slots < len(self._nodes)
        found[found] = self._nodes[slots[found]] == nodes[found]
        return np.where(found, self._starts[slots], len(self._cached))

    def entries(self, requests: list[Picks]) -> list[NodeIds]:
        """Return the neighbors that each request picks. Those not cached come from one ordered pass."""
        ends = offsets_of(np.array([len(each.picks) for each in requests], np.int64))
        out, missed = np.empty(ends[-1], np.int32), 0
        on_disk, places = np.empty(ends[-1], np.int64), np.empty(ends[-1], np.int64)
        for first, (nodes, offsets, picks) in zip(ends, requests, strict=False):
            starts = self._cache_starts(nodes), self.graph.offsets[nodes]
            missed += pick_cached(
                *starts, offsets, picks, self._cached, first, out, on_disk[missed:], places[missed:]
            )
        self.graph.neighbors.take(on_disk[:missed], out, places[:missed])
        self.requests += len(out)
        self.hits += len(out) - missed
        return [out[start:stop] for start, stop in pairwise(ends)]
