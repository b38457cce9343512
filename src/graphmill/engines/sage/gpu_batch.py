"""Pads a batch to fixed sizes in one buffer, so that one recorded CUDA graph serves every batch."""

from typing import Generic, NamedTuple, TypeVar

import numpy as np

from graphmill.runtime.arrays import Array, NodeIds
from graphmill.sampling.batch import Batch

A = TypeVar("A")  # a numpy array on the host, or a tensor on the GPU

NO_NEIGHBOR = 2**31 - 1
"""A padded edge's neighbor. It sorts last."""
SLACK = 1.04


class PaddedSizes(NamedTuple):
    """Holds each layer's number of output rows, and of edges that it averages over."""

    rows: tuple[int, ...]
    edges: tuple[int, ...]

    @staticmethod
    def of(batch: Batch) -> "PaddedSizes":
        rows = [len(batch.nodes), *(len(block.offsets) - 1 for block in batch.blocks)]
        if batch.blocks:
            rows[-2] = batch.last_layer_inputs
        edges = tuple(len(block.neighbors) for block in (batch.outer, *batch.blocks))
        return PaddedSizes(tuple(rows), edges)

    def holds(self, other: "PaddedSizes") -> bool:
        return all(map(int.__ge__, self.rows + self.edges, other.rows + other.edges))

    def grown(self, other: "PaddedSizes") -> "PaddedSizes":
        """Return sizes that hold both, with slack. No layer has more rows than the one that it reads."""
        rows, edges = (
            np.maximum(old, np.array(new) * SLACK // 32 * 32 + 32).astype(int)
            for old, new in zip(self, other, strict=True)
        )
        rows = np.maximum.accumulate(rows[::-1])[::-1]
        return PaddedSizes(tuple(rows.tolist()), tuple(edges.tolist()))

    @property
    def lengths(self) -> list[int]:
        """Return the lengths of `Padded`'s arrays, in turn. Each starts at a multiple of 32 numbers."""
        offsets = [count + 32 for count in self.rows]
        return [32, 32, self.rows[-1], self.rows[0], self.rows[-2:][0], *offsets, *self.edges]


class Padded(Generic[A]):
    """The arrays of a buffer that is split by `PaddedSizes.lengths`."""

    def __init__(self, arrays: list[A]) -> None:
        """Name the arrays.

        keys: each layer's 64-bit dropout key   counts: the seeds, and the last layer's computed inputs
        examples: the seeds' places in the labels   rows: the first layer's rows in the tables
        slots: where the last layer's inputs lie in the embedding cache
        """
        self.keys, self.counts, self.examples, self.rows, self.slots, *lists = arrays
        self.offsets, self.neighbors = lists[: len(lists) // 2], lists[len(lists) // 2 :]


def _put(target: Array, values: Array, padding: int) -> None:
    target[: len(values)], target[len(values) :] = values, padding


def pad(
    batch: Batch, rows: NodeIds, outer: NodeIds | None, keys: list[np.uint64], out: Padded[Array]
) -> None:
    """Copy a batch into `out`, with `rows` and `outer` for its nodes and their sampled neighbors."""
    computed = batch.last_layer_inputs - len(batch.read_slots)
    out.keys.view(np.uint64)[: len(keys)], out.counts[:2] = keys, (len(batch.examples), computed)
    _put(out.examples, batch.examples, 0)
    _put(out.rows, rows, -1)
    out.slots[:] = -1
    out.slots[batch.write_rows] = batch.write_slots
    out.slots[computed : computed + len(batch.read_slots)] = batch.read_slots
    lists = [(batch.outer.offsets, outer), *batch.blocks]
    for (offsets, neighbors), ends, ids in zip(lists, out.offsets, out.neighbors, strict=True):
        if neighbors is not None:
            _put(ends, offsets, len(neighbors))
            _put(ids, neighbors, NO_NEIGHBOR)
