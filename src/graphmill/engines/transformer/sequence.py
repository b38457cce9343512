"""Reads sequences from disk, one at a time. A sequence is a run of nodes in the partition's order."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle

import numpy as np
import torch

from graphmill.engines.transformer.exchange import shard_of
from graphmill.engines.transformer.kernels.pattern import Pattern, induced_lists
from graphmill.engines.transformer.kernels.structure import return_chances
from graphmill.engines.transformer.plan import TILE_TOKENS
from graphmill.engines.transformer.weights import degree_codes
from graphmill.graph.csr import Graph
from graphmill.graph.facts import Sequences
from graphmill.graph.features import Features, MemoryFeatures, ResidentFeatures, empty_rows
from graphmill.graph.layout import ORDER
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.threads import ahead
from graphmill.store.artifacts import Artifact
from graphmill.workers.rank import WorkerRank


def tiles_of(count: int) -> list[slice]:
    return [slice(at, min(at + TILE_TOKENS, count)) for at in range(0, count, TILE_TOKENS)]


@dataclass(frozen=True)
class Sequence:
    """A worker's shard of a sequence's tokens, with the pattern of the whole sequence."""

    pattern: Pattern
    nodes: range  # in the layout's numbers
    ids: NodeIds
    """Each node's input row, then -1, -2... for global tokens."""
    degrees: torch.Tensor
    features: Features
    first_row: int
    first_token: int = 0

    @property
    def global_tokens(self) -> torch.Tensor:
        """Return the numbers of the global tokens that this worker has."""
        return torch.from_numpy(-1 - self.ids[len(self.nodes) :])

    @cached_property
    def walks(self) -> torch.Tensor:
        """Return the random-walk encoding of this worker's nodes."""
        return torch.from_numpy(return_chances(self.pattern)[self.first_token :][: len(self.nodes)])

    def rows(self, tile: slice) -> Array:
        """Return the features of some of the sequence's nodes."""
        if isinstance(self.features, MemoryFeatures):
            return self.features.matrix[tile]
        out = np.empty((tile.stop - tile.start, self.features.width), np.float32)
        self.features.take(self.first_row + np.arange(tile.start, tile.stop), out)
        return out

    def among(self, nodes: Array) -> tuple[slice, Array]:
        """Return which of some sorted nodes are this worker's, and their rows."""
        span = slice(*np.searchsorted(nodes, [self.nodes.start, self.nodes.stop]))
        return span, nodes[span].astype(np.int64) - self.nodes.start


class SequenceReader:
    def __init__(
        self,
        sequences: Sequences,
        layout: Artifact,
        features: Features,
        global_tokens: int,
        worker: WorkerRank,
    ) -> None:
        self._graph, self._features, self._worker = Graph(layout.path), features, worker
        self.starts, self._symmetric = sequences.facts["starts"], not sequences.facts["directed"]
        self.order, self._global_tokens = np.load(layout / ORDER), global_tokens
        self.most_tokens = sequences.facts["longest"] + global_tokens
        rows = -(-self.most_tokens // worker.world_size)
        # The plan has room for one sequence's rows in float32, and so for two in float16.
        self._ahead = features.dtype == np.float16 and len(self) > 1
        copies = range(2 if self._ahead else 1)
        self._buffers = cycle([empty_rows(rows, features.width, features.dtype) for _ in copies])
        self._current: tuple[int, Sequence] | None = None

    def __len__(self) -> int:
        return len(self.starts) - 1

    def read(self, number: int) -> Sequence:
        """Return a sequence, which is valid until another is read."""
        if self._current is None or self._current[0] != number:
            self._current = None
            self._current = number, self._read(number)
        return self._current[1]

    def in_turn(self, numbers: Iterable[int]) -> Iterator[int]:
        """Yield the `numbers`. The caller may `read` only the latest, since the next may be under way."""
        if not self._ahead:
            yield from numbers
            return
        self._current = None
        for self._current in ahead((number, self._read(number)) for number in numbers):
            yield self._current[0]
            self._current = None

    def _read(self, number: int) -> Sequence:
        start, stop = self.starts[number : number + 2]
        lists = induced_lists(self._graph, start, stop)
        pattern = Pattern(lists, self._global_tokens, self._symmetric)
        shard = shard_of(self._worker.rank, self._worker.world_size, pattern.tokens)
        nodes = range(min(stop, start + shard.start), min(stop, start + shard.stop))
        numbers = np.arange(nodes.start, nodes.stop)
        global_tokens = np.arange(max(shard.start, pattern.nodes), shard.stop, dtype=np.int32)
        ids = np.concatenate([self.order[numbers], pattern.nodes - 1 - global_tokens])
        degrees = torch.from_numpy(degree_codes(self._graph.degrees(numbers)))
        if isinstance(self._features, ResidentFeatures):
            return Sequence(pattern, nodes, ids, degrees, self._features, nodes.start, shard.start)
        buffer = next(self._buffers)
        self._features.take(numbers, buffer)
        features = MemoryFeatures(buffer[: len(nodes)])
        return Sequence(pattern, nodes, ids, degrees, features, 0, shard.start)
