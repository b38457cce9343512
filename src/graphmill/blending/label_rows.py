"""Builds the rows from which trees learn a node's label, given the training labels around it.

A row has some of the node's features, their means over its neighbors, the labels one and two hops away,
and the columns of `STRUCTURE`. No row depends on its own node's label. Two hops lead back to the node, so
there it sees only the other half of the labels. At one hop it sees all, unless it is its own neighbor.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphmill.blending.facts import LABEL_COLUMNS
from graphmill.blending.graph_passes import STRUCTURE, GraphPasses, rows_in, spans
from graphmill.blending.plan import CHOSEN_WIDTH, label_row_width
from graphmill.blending.propagation import KnownLabels, Propagation
from graphmill.graph.aggregate import RowTransform
from graphmill.graph.csr import Graph
from graphmill.graph.diffusion import means_of, rows_at
from graphmill.graph.features import Features
from graphmill.objectives.samples import sample_places
from graphmill.objectives.task import BlendedTask
from graphmill.runtime.arrays import Array, NodeIds, Rows

CHOOSING_CELLS = 1 << 25
_TINY = 1e-6


def _telling_columns(features: Features, nodes: NodeIds, labels: Propagation) -> Array:
    """Return the CHOSEN_WIDTH columns whose values, or their squares, correlate most with the labels."""
    if features.width <= CHOSEN_WIDTH:
        return np.arange(features.width)
    some = sample_places(len(nodes), max(1000, CHOOSING_CELLS // features.width))
    nodes, targets = nodes[some], labels.centered_labels(some)
    targets -= targets.mean(axis=0)
    sums, squares = np.zeros((2, 2, features.width))
    products = np.zeros((2, features.width, targets.shape[1]))
    for span in spans(len(nodes), 8 * features.width):
        rows = rows_at(features, nodes[span]).astype(float)
        for at, values in enumerate((rows, rows * rows)):
            sums[at] += values.sum(axis=0)
            squares[at] += np.einsum("ij,ij->j", values, values)
            products[at] += values.T @ targets[span]
    spreads = np.maximum(squares - sums**2 / len(nodes), _TINY * squares + 1e-30)
    scores = (np.square(products).sum(axis=2) / spreads).max(axis=0)
    return np.sort(np.argsort(-scores, kind="stable")[:CHOSEN_WIDTH])


def _own_neighbors(graph: Graph) -> Array:
    """Return a mask of the nodes that have an edge to themselves."""
    mask = np.zeros(graph.nodes, bool)
    for first, offsets, neighbors in graph.scan():
        receivers = np.arange(first, first + len(offsets) - 1, dtype=np.int32)
        mask[neighbors[neighbors == np.repeat(receivers, np.diff(offsets))]] = True
    return mask


def _rounded(sums: Rows) -> Rows:
    """Keep 12 bits, so that no tree splits sums that differ only by the order of their terms."""
    exponents = np.frexp(sums)[1].clip(-4) - 12
    return np.ldexp(np.round(np.ldexp(sums, -exponents)), exponents)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class LabelRows:
    labels: Propagation
    columns: Array
    """These of the features are used."""

    @staticmethod
    def choose(task: BlendedTask, known: KnownLabels, features: Features) -> "LabelRows":
        labels = Propagation(task, known)
        return LabelRows(labels, _telling_columns(features, known.nodes, labels))

    @staticmethod
    def read(task: BlendedTask, known: KnownLabels | None, folder: Path) -> "LabelRows":
        assert known
        return LabelRows(Propagation(task, known), np.load(folder / LABEL_COLUMNS))

    def write(self, folder: Path) -> None:
        np.save(folder / LABEL_COLUMNS, self.columns)

    def joined(
        self,
        features: tuple[Rows, Rows],
        received: tuple[Rows, Rows],
        label_rows: NodeIds,
        has_loop: Array,
        degrees: Array,
        structure: Rows,
    ) -> Rows:
        """Return some nodes' rows.

        features: their own, and their neighbors' means   label_rows: their part of `rows_of`
        received: the means of the labels' halved `starts`, over one hop and over two
        """
        near = self.labels.visible(received[0], label_rows * has_loop)
        far = self.labels.visible(received[1], label_rows)
        counts = near * degrees.astype(np.float32)[:, None]
        shares = counts[:, :-1] / (counts[:, -1:] + 1), far[:, :-1] / (far[:, -1:] + _TINY)
        sums = np.hstack([features[1], counts, *shares, far[:, -1:], structure])
        return np.hstack([features[0], _rounded(sums)])

    def split(self, rows: Rows) -> list[Rows]:
        """Cut rows into the own features, the neighbors' means, the labels and the structure."""
        width = len(self.columns)
        return np.split(rows, [width, 2 * width, rows.shape[1] - len(STRUCTURE)], axis=1)

    def of(self, around: GraphPasses, targets: NodeIds, plain: bool = False) -> Iterator[Rows]:
        """Yield the rows of sorted `targets`. A `plain` row ends with the degree, as the baseline's do."""
        graph, features, width = around.graph, around.features, len(self.columns)
        row_of, has_loop = self.labels.rows_of(graph.nodes), _own_neighbors(graph)[targets]
        starts = self.labels.kept_starts(around, halved=True)
        received = around.two_hops(starts, targets, row_of)
        structure = around.structure(targets, plain)

        def chosen(rows: Rows) -> Rows:
            return rows.take(self.columns, axis=1).astype(np.float32, copy=False)

        mapping = RowTransform(width, np.dtype(np.float32), chosen)
        blocks = means_of(graph, targets, features, None, around.memory, around.scratch, mapping)
        means = around.keep((rows for _, rows in blocks), len(targets), width)
        row_width = label_row_width(features.width, starts.width // 2)
        for span in spans(len(targets), features.width + 4 * row_width):
            nodes = targets[span]
            own = chosen(rows_at(features, nodes)), rows_in(means, span)
            about = row_of[nodes], has_loop[span], graph.degrees(nodes), structure(span)
            yield self.joined(own, received(span), *about)
