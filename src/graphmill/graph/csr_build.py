"""Builds a graph on disk, in CSR form, from a stream of edges in bounded memory."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from graphmill.graph.csr import NEIGHBORS, OFFSETS
from graphmill.graph.row_file import RowFile
from graphmill.graph.row_writer import RowWriter
from graphmill.runtime.arrays import NodeIds, Offsets, cut_by_cost, cut_evenly, offsets_of
from graphmill.runtime.disk import require_disk
from graphmill.runtime.kernels.jit import address_of, kernel, prefetch
from graphmill.runtime.threads import for_each, over_ranges, thread_count

PLACED = 1 << 13


@dataclass(frozen=True)
class EdgeCounts:
    rows: int
    distinct: int
    self_loops: int
    entries: int
    """This counts the entries of all lists together, where an undirected edge has two."""


@kernel
def count_ends(pairs: NodeIds, directed: bool, degrees: Offsets) -> None:
    """Add each (source, target) pair to its target's degree and, unless directed, its source's."""
    for i in range(len(pairs)):
        later = min(i + 16, len(pairs) - 1)
        prefetch(address_of(degrees, pairs[later, 0]))
        prefetch(address_of(degrees, pairs[later, 1]))
        degrees[pairs[i, 1]] += 1
        if not directed:
            degrees[pairs[i, 0]] += 1


@kernel
def place_ends(pairs: NodeIds, directed: bool, first: int, ends: Offsets, out: NodeIds) -> None:
    """Append the pairs to the lists in `out` of len(ends) nodes from `first`, and advance their `ends`."""
    owners, others = np.empty(PLACED + 1, np.int32), np.empty(PLACED + 1, np.int32)
    for start in range(0, len(pairs), PLACED // 2):
        count = 0
        for i in range(start, min(start + PLACED // 2, len(pairs))):
            for side in range(1 if directed else 2):  # no branch: it would be a coin toss
                owners[count], others[count] = pairs[i, 1 - side] - first, pairs[i, side]
                count += (owners[count] >= 0) & (owners[count] < len(ends))
        for i in range(count):
            prefetch(address_of(ends, owners[min(i + 32, count - 1)]))
            prefetch(address_of(out, ends[owners[min(i + 16, count - 1)]]))
            out[ends[owners[i]]] = others[i]
            ends[owners[i]] += 1


@kernel
def sort_lists(start: int, stop: int, offsets: Offsets, entries: NodeIds) -> None:
    """Sort each list in place: a Shell sort, which suits lists that are mostly short."""
    for node in range(start, stop):
        items = entries[offsets[node] : offsets[node + 1]]
        gap = 1
        while gap < len(items) // 9:
            gap = 3 * gap + 1
        while gap:
            for i in range(gap, len(items)):
                item, j = items[i], i
                while j >= gap and items[j - gap] > item:
                    items[j] = items[j - gap]
                    j -= gap
                items[j] = item
            gap //= 3


@kernel
def drop_repeats(first: int, offsets: Offsets, entries: NodeIds, degrees: Offsets) -> int:
    """Remove repeats from sorted `entries` in place, set `degrees`, and return the count of self-loops."""
    kept, loops = 0, 0
    for node in range(len(offsets) - 1):
        before, previous = kept, -1
        for i in range(offsets[node], offsets[node + 1]):
            if entries[i] != previous:
                previous = entries[kept] = entries[i]
                kept += 1
                loops += previous == first + node
        degrees[node] = kept - before
    return loops


def _block_lists(pairs: RowFile, directed: bool, first: int, offsets: Offsets) -> NodeIds:
    entries, ends = np.empty(offsets[-1], np.int32), offsets[:-1].copy()
    # Each thread reads every pair and owns a range of nodes, so that no two write one list.
    lanes = cut_evenly(offsets, thread_count())

    def place(chunk: NodeIds, lane: tuple[int, int]) -> None:
        place_ends(chunk, directed, first + lane[0], ends[lane[0] : lane[1]], entries)

    for _, chunk in pairs.scan():
        for_each(partial(place, chunk), lanes)
    over_ranges(sort_lists, len(ends), 64, offsets, entries)
    return entries


def build_graph(
    edges: Iterable[NodeIds], nodes: int, directed: bool, folder: Path, scratch: Path, memory: int
) -> EdgeCounts:
    """Write sorted lists without repeats, from chunks of (source, target) pairs.

    The pairs are spilled to `scratch`, then read once for each block of lists that fits `memory`.
    """
    degrees = np.zeros(nodes, np.int64)
    with RowWriter(scratch / "pairs.npy", np.int32, (2,)) as spill:
        for chunk in edges:
            count_ends(chunk, directed, degrees)
            spill.append(chunk)
    pairs, loops = RowFile(scratch / "pairs.npy"), 0
    require_disk(folder / NEIGHBORS, 4 * int(degrees.sum()) + 8 * nodes, "Building the graph")
    with RowWriter(folder / NEIGHBORS, np.int32) as writer:
        for start, stop in cut_by_cost(offsets_of(4 * degrees + 16), memory):
            offsets = offsets_of(degrees[start:stop])
            entries = _block_lists(pairs, directed, start, offsets)
            loops += drop_repeats(start, offsets, entries, degrees[start:stop])
            writer.append(entries[: degrees[start:stop].sum()])
            del entries
    np.save(folder / OFFSETS, offsets_of(degrees))
    distinct = writer.rows if directed else (writer.rows + loops) // 2
    return EdgeCounts(len(pairs), distinct, loops, writer.rows)
