"""Node-wise neighbor sampling: uniform, without replacement, and a pure function of its key."""

from collections.abc import Generator, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from graphmill.runtime.arrays import NO_NODES, NodeIds, Offsets, inverse, offsets_of
from graphmill.runtime.errors import InputError
from graphmill.runtime.kernels.jit import address_of, kernel, mix, prefetch, random_key
from graphmill.runtime.threads import over_ranges
from graphmill.sampling.batch import Batch, Block
from graphmill.sampling.history import HistorySchedule
from graphmill.sampling.neighbor_cache import NeighborLists, Picks
from graphmill.sampling.plan import Sampling, SubgraphSampling

T = TypeVar("T")

PICK_BYTES = 48
"""A sampled edge, while it is sorted and read from disk. Each hop holds 16 more."""

Seeds = tuple[NodeIds, NodeIds, tuple[int, ...]]
"""A batch's examples, their distinct nodes, and the key of its random stream, which ends with its number."""


@kernel
def draw_places(
    start: int,
    stop: int,
    input_rows: NodeIds,
    degrees: Offsets,
    offsets: Offsets,
    key: int | np.uint64,
    out: NodeIds,
) -> None:
    """out[offsets[i]:offsets[i + 1]] = that many distinct places in a list of degrees[i] entries.

    These are the first steps of a Fisher-Yates shuffle that stores only its swaps. A node's stream
    depends on `key` and its input row alone, and a smaller sample is the start of a larger one.
    """
    moved_to, moved = np.empty(1000, np.int64), np.empty(1000, np.int64)
    for i in range(start, stop):
        picks = out[offsets[i] : offsets[i + 1]]
        if len(picks) == degrees[i]:
            for step in range(len(picks)):
                picks[step] = step
            continue
        stream = mix(np.uint64(key) ^ mix(input_rows[i]))
        for step in range(len(picks)):
            place = step + np.int64(mix(stream + np.uint64(step)) % np.uint64(degrees[i] - step))
            picked, displaced = place, np.int64(step)
            for earlier in range(step):
                if moved_to[earlier] == place:
                    picked = moved[earlier]
                if moved_to[earlier] == step:
                    displaced = moved[earlier]
            picks[step], moved_to[step], moved[step] = picked, place, displaced


@kernel
def number_locally(nodes: NodeIds, count: int, neighbors: NodeIds, local: NodeIds) -> int:
    """Turn `neighbors` into rows of `nodes`, appending new ones after its first `count`.

    local: (V,) all -1, and left so.   Returns the new count.
    """
    for row in range(count):
        local[nodes[row]] = row
    for edge in range(len(neighbors)):
        prefetch(address_of(local, neighbors[min(edge + 16, len(neighbors) - 1)]))
        node = neighbors[edge]
        if local[node] < 0:
            local[node], nodes[count] = count, node
            count += 1
        neighbors[edge] = local[node]
    for row in range(count):
        local[nodes[row]] = -1
    return count


def append_new_nodes(nodes: NodeIds, neighbors: NodeIds, local: NodeIds) -> NodeIds:
    """Return `nodes` plus the new ones in `neighbors`, which is overwritten with places in the result."""
    both = np.concatenate([nodes, neighbors])
    return both[: number_locally(both, len(nodes), neighbors, local)]


BatchSampling = Generator[Any, NodeIds, T]
"""This generator stops at each hop to ask for `Picks`, and at last yields its `Batch`."""
PendingBatch = tuple[BatchSampling[None], Any]


class Sampler:
    """Samples batches. A node's draws depend on its row in the user's file, and so not on the layout."""

    def __init__(
        self, lists: NeighborLists, input_rows: NodeIds, sampling: Sampling, window_bytes: int = 0
    ) -> None:
        self.lists, self._input_rows, self._sampling = lists, input_rows, sampling
        self._local = np.full(len(input_rows), -1, np.int32)
        self._window_picks = window_bytes // (PICK_BYTES + 16 * len(sampling.fanouts))

    def _draw(self, nodes: NodeIds, hop: int, stream: tuple[int, ...]) -> BatchSampling[Block]:
        fanout, degrees = self._sampling.fanouts[hop], self.lists.graph.degrees(nodes)
        counts = degrees if fanout < 0 else np.minimum(degrees, fanout)
        offsets = offsets_of(counts)
        if offsets[-1] >= 2**31:
            raise InputError("A batch has over 2^31 edges. Lower --batch-size or --fanouts.")
        picks = np.empty(offsets[-1], np.int32)
        key = random_key(*stream, 0 if self._sampling.reuse_neighbors else hop)
        over_ranges(
            draw_places, len(nodes), 100, self._input_rows[nodes], degrees, offsets, key, picks
        )
        return Block(offsets.astype(np.int32), (yield Picks(nodes, offsets, picks)))

    def _batch(self, seeds: Seeds, history: HistorySchedule | None) -> BatchSampling[None]:
        examples, nodes, stream = seeds
        blocks: list[Block] = []
        reads = write_rows = write_slots = NO_NODES
        for hop in range(self._sampling.layers - 1):
            offsets, neighbors = yield from self._draw(nodes, hop, stream)
            nodes = append_new_nodes(nodes, neighbors, self._local)
            if hop == 0 and history:
                schedule = history.settle(nodes, len(examples), stream[-1])
                order, reads, write_rows, write_slots = schedule
                neighbors = inverse(order)[neighbors]
                nodes = nodes[order[: len(order) - len(reads)]]  # what is read is not expanded
            blocks.insert(0, Block(offsets, neighbors))
        outer = Block(NO_NODES, NO_NODES)
        if not self._sampling.neighbor_means:
            outer = yield from self._draw(nodes, len(blocks), stream)
        yield Batch(examples, nodes, outer, blocks, reads, write_rows, write_slots)

    def _subgraph(self, seeds: Seeds) -> BatchSampling[None]:
        """Draw a batch whose block h lists the neighbors of the nodes that are h hops out."""
        examples, nodes, stream = seeds
        blocks, expanded = list[Block](), 0
        for hop in range(len(self._sampling.fanouts)):
            blocks.append((yield from self._draw(nodes[expanded:], hop, stream)))
            expanded, nodes = len(nodes), append_new_nodes(nodes, blocks[-1].neighbors, self._local)
        outer = Block(NO_NODES, NO_NODES)
        yield Batch(examples, nodes, outer, blocks, NO_NODES, NO_NODES, NO_NODES)

    def _advance(self, pending: Iterator[PendingBatch]) -> Iterator[PendingBatch]:
        """Take each batch a hop further. One pass over the disk serves a window of them."""
        while True:
            window, picks = [], 0
            for generator, request in pending:
                window.append((generator, request))
                picks += len(request.picks)
                if picks >= self._window_picks:
                    break
            if not window:
                return
            answers = self.lists.entries([request for _, request in window])[::-1]
            window.reverse()
            while window:
                generator = window.pop()[0]
                yield generator, generator.send(answers.pop())

    def sample_all(
        self, seeds: Iterable[Seeds], history: HistorySchedule | None
    ) -> Iterator[Batch]:
        """Lazily sample a batch for each of `seeds`, updating `history`. Batches share reads from disk."""
        subgraphs = isinstance(self._sampling, SubgraphSampling)
        generators = (
            self._subgraph(one) if subgraphs else self._batch(one, history) for one in seeds
        )
        pending: Iterator[PendingBatch] = ((each, next(each)) for each in generators)
        for _ in self._sampling.fanouts:
            pending = self._advance(pending)
        return (batch for _, batch in pending)
