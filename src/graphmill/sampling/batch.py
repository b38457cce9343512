"""A sampled batch, and how it is serialized in a trace file."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphmill.runtime.arrays import Array, NodeIds, offsets_of


class Block(NamedTuple):
    """One layer's edges: output row i averages the input rows neighbors[offsets[i]:offsets[i + 1]]."""

    offsets: NodeIds
    neighbors: NodeIds


class Inputs(NamedTuple):
    """The first layer's input is table[rows], which is never made whole for a large batch."""

    table: Array
    rows: NodeIds


@dataclass(frozen=True)
class Batch:
    """A sampled batch. A layer's output nodes are the first of its inputs, so node i is row i of both."""

    examples: NodeIds
    """The seeds, as places in the list of training or validation nodes."""
    nodes: NodeIds
    """The nodes that the first layer computes."""
    outer: Block
    """These are the nodes' sampled neighbors, as node ids. It is empty with precomputed means."""
    blocks: list[Block]
    """There is a block for each layer from the second onward."""
    read_slots: NodeIds
    """Historical embeddings that follow the computed rows in the last layer's input."""
    write_rows: NodeIds
    write_slots: NodeIds

    def load(self) -> "Batch":
        """Let a batch that is still in memory serve as its own trace."""
        return self

    @property
    def last_layer_inputs(self) -> int:
        """Count the nodes that the last layer reads. Those that are computed are the first of `nodes`."""
        computed = len(self.blocks[-2].offsets) - 1 if len(self.blocks) > 1 else len(self.nodes)
        return computed + len(self.read_slots)

    def flatten(self) -> NodeIds:
        """Serialize the batch as the number of its arrays, their lengths, and then the arrays."""
        arrays = [self.examples, self.nodes, self.read_slots, self.write_rows, self.write_slots]
        arrays += [array for block in (self.outer, *self.blocks) for array in block]
        return np.concatenate([[len(arrays), *map(len, arrays)], *arrays], dtype=np.int32)

    @staticmethod
    def unflatten(flat: NodeIds) -> "Batch":
        start = 1 + int(flat[0])
        ends = offsets_of(flat[1:start])[1:-1]
        examples, nodes, reads, rows, slots, *rest = np.split(flat[start:], ends)
        outer, *blocks = map(Block, rest[::2], rest[1::2])
        return Batch(examples, nodes, outer, blocks, reads, rows, slots)
