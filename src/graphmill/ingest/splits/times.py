"""Keeps only the edges by which nothing reaches a node from its own time or later.

A node sees a neighbor only if that is known before it. The same holds for the neighbor, so it holds at
every hop, and no sampler, cache or mean has to know of time.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from graphmill.graph.resolution import known_from
from graphmill.graph.snapshot import DAY, Resolution
from graphmill.runtime.arrays import Array, NodeIds


def _known_from(times: Array, resolution: Resolution) -> Array:
    """Among times with a clock, midnight may be a date that has none, and so counts as a whole day."""
    known = known_from(times, resolution)
    return np.where(times % DAY == 0, known + DAY - 1, known) if resolution == "clock" else known


@dataclass(frozen=True)
class NodeTimes:
    times: Array
    """A node with ALWAYS is visible to all, and one with NEVER to none that has a time."""
    resolution: Resolution
    edge_resolution: Resolution = "clock"

    def visible(self, pairs: NodeIds, edge_times: Array | None) -> Array:
        """Return a mask of the (source, target) pairs that carry a message, given any `edge_times`.

        An edge may have the very time of its target, since it is then part of that node's own record.
        """
        source, target = self.times[pairs].T
        is_loop = pairs[:, 0] == pairs[:, 1]
        visible: Array = (_known_from(source, self.resolution) <= target) | is_loop
        if edge_times is not None:
            is_own_record = (edge_times == target) & (self.edge_resolution == self.resolution)
            visible &= (_known_from(edge_times, self.edge_resolution) <= target) | is_own_record
        return visible

    def as_seen(
        self, edges: Iterable[tuple[NodeIds, Array | None]], directed: bool
    ) -> Iterator[NodeIds]:
        """Yield the directed pairs that carry a message."""
        for pairs, edge_times in edges:
            for ends in (pairs, pairs[:, ::-1])[: 1 if directed else 2]:
                yield np.ascontiguousarray(ends[self.visible(ends, edge_times)])
