"""Reads a graph on disk in CSR form: each node's list of the neighbors that send to it, end to end."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from graphmill.graph.row_copy import copy_lists
from graphmill.graph.row_file import CHUNK_BYTES, RowFile
from graphmill.runtime.arrays import Array, NodeIds, Offsets, cut_by_cost, offsets_of
from graphmill.runtime.kernels.jit import address_of, kernel, prefetch
from graphmill.runtime.kernels.radix import sorting

OFFSETS, NEIGHBORS = "offsets.npy", "neighbors.npy"
CHUNK_EDGES = CHUNK_BYTES // 4


@kernel
def renumber(start: int, stop: int, numbers: NodeIds, ids: NodeIds) -> None:
    """Replace each of ids[start:stop] by numbers[id], in place."""
    for i in range(start, stop):
        prefetch(address_of(numbers, ids[min(i + 32, stop - 1)]))
        ids[i] = numbers[ids[i]]


class Graph:
    """The offsets are in memory, 8 bytes a node. The neighbors stay on disk."""

    def __init__(self, folder: Path) -> None:
        self.offsets: Offsets = RowFile(folder / OFFSETS).read()
        self.neighbors = RowFile(folder / NEIGHBORS)
        self.nodes, self.entries = len(self.offsets) - 1, len(self.neighbors)

    def degrees(self, nodes: Array) -> Offsets:
        degrees: Offsets = self.offsets[1:][nodes] - self.offsets[nodes]
        return degrees

    def scan(self, start: int = 0) -> Iterator[tuple[int, Offsets, NodeIds]]:
        """Yield (first node, offsets from zero, neighbors) for consecutive runs of nodes from `start`."""
        cuts = cut_by_cost(self.offsets[start:], CHUNK_EDGES, longest=CHUNK_EDGES // 4)
        runs = [(start + a, start + b) for a, b in cuts]
        spans = [(int(self.offsets[a]), int(self.offsets[b])) for a, b in runs]
        for (a, b), (first, neighbors) in zip(runs, self.neighbors.read_ranges(spans), strict=True):
            yield a, self.offsets[a : b + 1] - first, neighbors

    def lists(self, nodes: NodeIds) -> tuple[Offsets, NodeIds]:
        """Return the offsets and neighbors of some nodes, in the order given, from one ordered pass."""
        lengths = self.degrees(nodes)
        offsets = offsets_of(lengths)
        out = np.empty(offsets[-1], np.int32)
        starts, order = sorting(nodes)
        starts, lengths, places = self.offsets[starts], lengths[order], offsets[order]
        # Lists that start in the same chunk of the file come from one read.
        cuts = [0, *(np.flatnonzero(np.diff(starts // CHUNK_EDGES)) + 1).tolist(), len(nodes)]
        groups = [slice(a, b) for a, b in pairwise(cuts) if b > a]
        spans = [(int(starts[g][0]), int(starts[g][-1] + lengths[g][-1])) for g in groups]
        for group, (first, chunk) in zip(groups, self.neighbors.read_ranges(spans), strict=True):
            copy_lists(chunk, starts[group] - first, lengths[group], out, places[group])
        return offsets, out
