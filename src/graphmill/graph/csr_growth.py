"""Writes a copy of a graph on disk with more edges, and finds the lists in which two graphs differ."""

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from graphmill.graph.csr import CHUNK_EDGES, NEIGHBORS, OFFSETS, Graph
from graphmill.graph.csr_build import EdgeCounts
from graphmill.graph.row_writer import RowWriter
from graphmill.runtime.arrays import Array, NodeIds, Offsets, cut_by_cost
from graphmill.runtime.disk import require_disk
from graphmill.runtime.kernels.jit import address_of, kernel, prefetch
from graphmill.runtime.threads import over_ranges

ENTRY_BYTES = 24
"""A new entry is held as a key, as that key's sorted copy, and in its list."""


@kernel
def _copy(source: NodeIds, out: NodeIds) -> None:
    for i in range(len(source)):
        out[i] = source[i]


@kernel
def merge_lists(
    first: int, offsets: Offsets, old: NodeIds, keys: Offsets, out: NodeIds, added: NodeIds
) -> tuple[int, int]:
    """Copy a run of sorted lists to `out`, with the sorted `keys`, each node << 32 | neighbor, among them.

    added: (V,) counts the entries that each node gains. Returns the entries written, and the new self-loops.
    """
    read, written, loops = 0, 0, 0
    for k in range(len(keys)):
        node, other = keys[k] >> 32, keys[k] & 0xFFFFFFFF
        at, end = max(read, offsets[node - first]), offsets[node - first + 1]
        while at < end and old[at] < other:
            at += 1
        _copy(old[read:at], out[written:])
        read, written = at, written + at - read
        if not (at < end and old[at] == other) and not (k and keys[k] == keys[k - 1]):
            out[written] = other
            written += 1
            added[node] += 1
            loops += node == other
    _copy(old[read:], out[written:])
    return written + len(old) - read, loops


@kernel
def _shift_offsets(added: NodeIds, offsets: Offsets) -> None:
    total = 0
    for node in range(len(added)):
        total += added[node]
        offsets[node + 1] += total


def _merge(earlier: Path, keys: Offsets, nodes: int, folder: Path) -> tuple[int, int]:
    """Write the earlier graph with more entries and nodes. Returns its entries, and the new self-loops."""
    graph, added, loops = Graph(earlier), np.zeros(nodes, np.int32), 0
    size = 4 * (graph.entries + len(keys)) + 8 * nodes
    require_disk(folder / NEIGHBORS, size, "Growing the graph")
    graph.offsets = np.pad(graph.offsets, (0, nodes - graph.nodes), "edge")
    out = np.empty(0, np.int32)
    with RowWriter(folder / NEIGHBORS, np.int32) as writer:
        for first, offsets, old in graph.scan():
            low, high = np.searchsorted(keys, [first << 32, (first + len(offsets) - 1) << 32])
            if len(old) + high - low > len(out):
                out = np.empty(2 * (len(old) + high - low), np.int32)
            count, new_loops = merge_lists(first, offsets, old, keys[low:high], out, added)
            writer.append(out[:count])
            loops += new_loops
    _shift_offsets(added, graph.offsets)
    np.save(folder / OFFSETS, graph.offsets)
    return writer.rows, loops


def _rounds(edges: Iterable[NodeIds], directed: bool, most: int) -> Iterator[tuple[Offsets, bool]]:
    """Yield the entries as sorted keys, about `most` at a time, and whether they are the last."""
    held, count = [np.empty(0, np.int64)], 0

    def drained() -> Offsets:
        keys = np.concatenate(held)
        del held[1:]
        keys.sort()
        return keys

    for pairs in edges:
        if count >= most:
            yield drained(), False
            count = 0
        sources, targets = pairs.astype(np.int64).T
        held += [targets << 32 | sources] + ([] if directed else [sources << 32 | targets])
        count += len(pairs) * (1 if directed else 2)
    yield drained(), True


def add_edges(
    earlier: Path,
    before: EdgeCounts,
    edges: Iterable[NodeIds],
    nodes: int,
    directed: bool,
    folder: Path,
    scratch: Path,
    memory: int,
) -> EdgeCounts:
    """Write to `folder` the `earlier` graph plus `edges`. Rounds that fit `memory` go through `scratch`."""
    rows, loops, source = before.rows, before.self_loops, earlier
    for number, (keys, last) in enumerate(_rounds(edges, directed, memory // ENTRY_BYTES)):
        target = folder if last else scratch / f"round-{number}"
        target.mkdir(exist_ok=True)
        entries, new_loops = _merge(source, keys, nodes, target)
        if source != earlier:
            shutil.rmtree(source)
        rows += len(keys) // (1 if directed else 2)
        loops += new_loops
        source = target
    return EdgeCounts(rows, entries if directed else (entries + loops) // 2, loops, entries)


@kernel
def mark_changed(
    start: int,
    stop: int,
    old_offsets: Offsets,
    old: NodeIds,
    offsets: Offsets,
    new: NodeIds,
    changed: Array,
) -> None:
    for i in range(start, stop):
        a, b = old[old_offsets[i] : old_offsets[i + 1]], new[offsets[i] : offsets[i + 1]]
        difference = np.int32(len(a) != len(b))
        for j in range(min(len(a), len(b))):
            difference |= a[j] ^ b[j]
        changed[i] = difference != 0


@kernel
def mark_receivers(
    start: int, stop: int, offsets: Offsets, neighbors: NodeIds, senders: Array, changed: Array
) -> None:
    for i in range(start, stop):
        for edge in range(offsets[i], offsets[i + 1]):
            prefetch(address_of(senders, neighbors[min(edge + 32, len(neighbors) - 1)]))
            changed[i] |= senders[neighbors[edge]]


def changed_lists(earlier: Graph, graph: Graph, senders: Array | None = None) -> Array:
    """Mark the nodes that are new, whose list differs, or that have a neighbor in the mask `senders`."""
    shared, changed = min(earlier.nodes, graph.nodes), np.ones(graph.nodes, bool)
    ends = [each.offsets[: shared + 1] for each in (earlier, graph)]
    runs = cut_by_cost(ends[0] + ends[1], 2 * CHUNK_EDGES, longest=CHUNK_EDGES // 4)
    old, new = (
        each.neighbors.read_ranges([(int(each.offsets[a]), int(each.offsets[b])) for a, b in runs])
        for each in (earlier, graph)
    )
    for (a, b), (old_first, old_neighbors), (first, neighbors) in zip(runs, old, new, strict=True):
        lists = ends[1][a : b + 1] - first, neighbors
        old_lists = ends[0][a : b + 1] - old_first, old_neighbors
        over_ranges(mark_changed, b - a, 16, *old_lists, *lists, changed[a:b])
        if senders is not None:
            over_ranges(mark_receivers, b - a, 16, *lists, senders, changed[a:b])
    return changed
