"""Decides which historical embeddings each batch reads and writes.

This needs only batch numbers, never the model's values, so it is decided while sampling and kept
in the trace. The cache starts empty each epoch, so epochs can be sampled and resumed on their own.
"""

import numpy as np

from graphmill.runtime.arrays import NodeIds

NEVER = -(2**30)


class HistorySchedule:
    def __init__(self, cached_nodes: NodeIds, staleness: int) -> None:
        """A node's slot is its place in `cached_nodes`, which is sorted."""
        self._cached, self._staleness = cached_nodes, staleness
        self._written = np.full(len(cached_nodes), NEVER, np.int32)

    def settle(
        self, nodes: NodeIds, seeds: int, step: int
    ) -> tuple[NodeIds, NodeIds, NodeIds, NodeIds]:
        """Split the last layer's `nodes` into those to compute and those to read, and note what is written.

        The first `seeds` are always computed. Reading does not make an embedding younger.
        Returns the new order of the nodes (computed first), the slots read, and the rows and slots written.
        """
        slots = np.searchsorted(self._cached, nodes).clip(max=len(self._cached) - 1)
        slots = slots.astype(np.int32)
        is_cached = self._cached[slots] == nodes
        read = is_cached & (step - self._written[slots] <= self._staleness)
        read[:seeds] = False
        write_rows = np.flatnonzero(is_cached[~read]).astype(np.int32)
        write_slots = slots[~read][write_rows]
        self._written[write_slots] = step
        order = np.argsort(read, kind="stable").astype(np.int32)
        return order, slots[read], write_rows, write_slots
