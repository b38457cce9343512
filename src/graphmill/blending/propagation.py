"""Propagates the training labels along the edges, so that no node sees its own label.

The labelled nodes are split into two halves, whose labels spread separately. A labelled node receives
only the other half's, at twice the weight, and any other node receives both.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain

import numpy as np

from graphmill.blending.graph_passes import DAMPING, GraphPasses, rows_in, spans
from graphmill.graph.features import Features
from graphmill.objectives.facts import Labelled
from graphmill.objectives.label_files import Labels, labelled
from graphmill.objectives.task import BlendedTask
from graphmill.runtime.arrays import Array, NodeIds, Rows

SKETCH = 64
"""More classes or tags than this are spread as this many sums with random signs."""

Component = Callable[[slice], Rows]
"""Returns a component's outputs for a range of the targets that it was prepared for."""
Positions = Callable[[NodeIds], NodeIds]
"""Returns the graph's numbers for some input rows."""


@dataclass(frozen=True)
class KnownLabels:
    nodes: NodeIds
    """A node that the graph lacks is -1."""
    halves: Array
    labels: Labels


def halves_of(hashes: Array) -> Array:
    """Return which of the nodes with these hashes of their ids are in the second half."""
    return hashes >> np.uint64(8) & np.uint64(1) > 0


def training_labels(dataset: Labelled, positions: Positions) -> KnownLabels:
    rows, labels = labelled(dataset, "train")
    halves = halves_of(np.load(dataset.split / "train_hashes.npy"))
    return KnownLabels(positions(rows), halves, labels)


class Propagation:
    def __init__(self, task: BlendedTask, known: KnownLabels) -> None:
        self._task, self._known = task, known
        self._prior = task.estimates(task.commonest(known.labels)[None].astype(np.float32))
        self._signs: Rows | None = None
        if task.outputs > SKETCH:
            bits = np.random.default_rng(0).integers(2, size=(task.outputs, SKETCH), dtype=np.int8)
            self._signs = ((2 * bits - 1) / SKETCH**0.5).astype(np.float32)

    def centered_labels(self, places: Array | slice) -> Rows:
        """Return some known labels minus the prior, with zero for what is unknown."""
        return np.nan_to_num(self._task.as_rows(self._known.labels[places]) - self._prior)

    def starts(self, places: Array | slice, halved: bool) -> Rows:
        """Return each node's centered label and a 1 that counts it. If `halved`, each half has columns."""
        rows = self.centered_labels(places)
        rows = rows if self._signs is None else rows @ self._signs
        rows = np.column_stack([rows, np.ones(len(rows), np.float32)])
        second = self._known.halves[places, None]
        return np.hstack([rows * ~second, rows * second]) if halved else rows

    def rows_of(self, nodes: int) -> NodeIds:
        """Return each node's place among the known ones, counted from 1, or else 0."""
        present, row_of = np.flatnonzero(self._known.nodes >= 0), np.zeros(nodes, np.int32)
        row_of[self._known.nodes[present]] = present + 1
        return row_of

    def prior_weight(self, degrees: Array, nodes: int, hops: int) -> Array:
        """Return the prior's weight in a mean: that of one neighbor, or a small share of all labels'."""
        if hops == 1:
            return 1 / np.maximum(degrees, 1).astype(np.float32)[:, None]
        trace = 0.01 * len(self._known.nodes) / nodes / (1 - DAMPING)
        return np.full((len(degrees), 1), trace, np.float32)

    def visible(self, received: Rows, label_rows: NodeIds) -> Rows:
        """Add up the halves' sums, of which a target with a label sees only the other half's."""
        weights = np.where(label_rows > 0, 2 * self._known.halves[label_rows - 1], 1)
        first, width = weights.astype(np.float32)[:, None], received.shape[1] // 2
        return first * received[:, :width] + (2 - first) * received[:, width:]

    def means(self, received: Rows, label_rows: NodeIds, halved: bool, prior: Array) -> Rows:
        """Turn the sums that some targets received into means. `label_rows` is their part of `rows_of`."""
        received = self.visible(received, label_rows) if halved else received
        return received[:, :-1] / (received[:, -1:] + prior)

    def by_output(self, means: Rows) -> Rows:
        return means if self._signs is None else means @ self._signs.T

    def kept_starts(self, around: GraphPasses, halved: bool) -> Features:
        """Return a row of zeros and then all `starts`, in the order that `rows_of` gives."""
        count, width = len(self._known.nodes), min(self._task.outputs, SKETCH) + 1
        zeros = np.zeros((1, 2 * width if halved else width), np.float32)
        starts = (self.starts(x, halved) for x in spans(count, max(self._task.outputs, 4 * width)))
        return around.keep(chain([zeros], starts), count + 1, zeros.shape[1])

    def component(self, around: GraphPasses, targets: NodeIds, hops: int) -> Component:
        """Give sorted `targets` a weighted mean of labels minus the prior, through scratch files if large."""
        graph = around.graph
        width, row_of = min(self._task.outputs, SKETCH) + 1, self.rows_of(graph.nodes)
        halved = bool(row_of[targets].any())
        received = around.spread(self.kept_starts(around, halved), targets, hops, row_of)

        def means(span: slice) -> Rows:
            prior = self.prior_weight(graph.degrees(targets[span]), graph.nodes, hops)
            return self.means(rows_in(received, span), row_of[targets[span]], halved, prior)

        target_means = around.keep(
            map(means, spans(len(targets), 4 * width)), len(targets), width - 1
        )
        return lambda span: self.by_output(rows_in(target_means, span))
