"""Label propagation, in which no node sees its own label.

The labelled nodes are dealt into two halves, whose labels spread apart. A labelled node hears only the
other half, twice as loudly, and any other node hears both.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from graphmill.blending.surroundings import DAMPING, Surroundings, rows_in, spans
from graphmill.objectives.label_files import Labels
from graphmill.objectives.task import BlendedTask
from graphmill.runtime.arrays import Array, NodeIds, Rows

SKETCH = 64
"""More classes or tags than this are spread as this many sums with random signs."""

Member = Callable[[slice], Rows]
"""Returns a member's outputs for a range of the targets that it was prepared for."""


@dataclass(frozen=True)
class KnownLabels:
    nodes: NodeIds
    """A node that the graph lacks is -1."""
    halves: Array
    labels: Labels


class Propagation:
    def __init__(self, task: BlendedTask, known: KnownLabels, around: Surroundings) -> None:
        self._task, self._known, self._around = task, known, around
        self._usual = task.estimates(task.commonest(known.labels)[None].astype(np.float32))
        self._signs: Rows | None = None
        if task.outputs > SKETCH:
            bits = np.random.default_rng(0).integers(2, size=(task.outputs, SKETCH), dtype=np.int8)
            self._signs = ((2 * bits - 1) / SKETCH**0.5).astype(np.float32)

    def surprises(self, places: Array | slice) -> Rows:
        """Return how some known labels differ from the usual, with zero for what is unknown."""
        return np.nan_to_num(self._task.as_rows(self._known.labels[places]) - self._usual)

    def _starts(self, width: int, halved: bool) -> Iterator[Rows]:
        """Yield a row of zeros, and then each known node's label beside a 1 that counts it."""
        yield np.zeros((1, width * (1 + halved)), np.float32)
        for span in spans(len(self._known.nodes), max(self._task.outputs, 4 * width)):
            rows = self.surprises(span)
            rows = rows if self._signs is None else rows @ self._signs
            rows = np.column_stack([rows, np.ones(len(rows), np.float32)])
            second = self._known.halves[span, None]
            yield np.hstack([rows * ~second, rows * second]) if halved else rows

    def doubt(self, nodes: NodeIds, hops: int) -> Array:
        """Return the weight of the usual answer: that of one neighbor, or a trace of all labels'."""
        graph = self._around.graph
        if hops == 1:
            return 1 / np.maximum(graph.degrees(nodes), 1).astype(np.float32)[:, None]
        trace = 0.01 * len(self._known.nodes) / graph.nodes / (1 - DAMPING)
        return np.full((len(nodes), 1), trace, np.float32)

    def member(self, targets: NodeIds, hops: int) -> Member:
        """Spread the labels to sorted `targets`. The result is the weighted mean of their surprises."""
        known, around, signs = self._known, self._around, self._signs
        width, row_of = min(self._task.outputs, SKETCH) + 1, np.zeros(around.graph.nodes, np.int32)
        present = np.flatnonzero(known.nodes >= 0)
        row_of[known.nodes[present]] = present + 1
        halved = bool(row_of[targets].any())
        starts = self._starts(width, halved)
        start = around.keep(starts, len(known.nodes) + 1, width * (1 + halved))
        heard = around.spread(start, targets, hops, row_of)

        def means(span: slice) -> Rows:
            rows, own = rows_in(heard, span), row_of[targets[span]]
            if halved:
                first = np.where(own > 0, 2 * known.halves[own - 1], 1).astype(np.float32)[:, None]
                rows = first * rows[:, :width] + (2 - first) * rows[:, width:]
            return rows[:, :-1] / (rows[:, -1:] + self.doubt(targets[span], hops))

        kept = around.keep(map(means, spans(len(targets), 4 * width)), len(targets), width - 1)
        return lambda span: rows_in(kept, span) if signs is None else rows_in(kept, span) @ signs.T
