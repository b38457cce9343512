"""Computes a blend's logits for a few nodes from their neighborhood alone, for live predictions."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from graphmill.blending.facts import (
    FAR,
    FILES,
    LABEL_TREES,
    LINEAR,
    NEAR,
    NETWORK,
    SMOOTHED,
    TREES,
    Mix,
)
from graphmill.blending.fitting import mixed
from graphmill.blending.graph_passes import DAMPING, degree_columns, smoothing_of
from graphmill.blending.label_rows import LabelRows
from graphmill.blending.plan import AVERAGED_WIDTH
from graphmill.blending.propagation import KnownLabels, Propagation
from graphmill.blending.trees import Trees
from graphmill.graph.neighborhood import Neighborhood
from graphmill.objectives.task import BlendedTask
from graphmill.runtime.arrays import NodeIds, Rows

RowsOf = Callable[[NodeIds], Rows]


def _spread(around: Neighborhood, start: Rows, hops: int, row_of: NodeIds | None = None) -> Rows:
    """Return the damped sum of `start`'s means over 1 to `hops` hops, as `GraphPasses.spread` does."""
    means = around.means(start, around.within(hops - 1), row_of)
    for left in reversed(range(hops - 1)):
        rows = start[: len(means)] if row_of is None else start[row_of[: len(means)]]
        means = around.means(rows + np.float32(DAMPING) * means, around.within(left))
    return means


def _structure(around: Neighborhood) -> Rows:
    """Return the targets' columns of `STRUCTURE`."""
    count, degrees = around.within(0), degree_columns(around.degrees[: around.within(2)])
    near = around.means(degrees, around.within(1))
    return np.hstack([degrees[:count, :1], near[:count], around.means(near, count)[:, :1]])


class LocalBlend:
    def __init__(
        self,
        task: BlendedTask,
        mix: Mix,
        hops: int,
        folder: Path,
        known: KnownLabels | None,
        nodes: int,
    ) -> None:
        """`folder` has the components' files, and the stored graph has this many `nodes`."""
        self._mix, self._hops, names = mix, hops, mix["weights"].keys()
        trees = names & {TREES, LABEL_TREES}
        self._trees = {name: Trees.read(folder / FILES[name], task.outputs) for name in trees}
        self._label_rows = LabelRows.read(task, known, folder) if LABEL_TREES in names else None
        self._linear = np.load(folder / FILES[LINEAR]) if LINEAR in names else None
        self._labels = Propagation(task, known) if known else None
        self._row_of = self._labels.rows_of(nodes + 1) if self._labels else None
        self.reach = max(
            {NETWORK: 0, NEAR: 1, TREES: 2, LABEL_TREES: 2}.get(name, hops) for name in names
        )
        """The components look this many hops out."""

    def _label_places(self, nodes: NodeIds) -> NodeIds:
        assert self._row_of is not None
        return self._row_of[np.minimum(nodes, len(self._row_of) - 1)]

    def _starts(self, label_rows: NodeIds, halved: bool) -> tuple[Rows, NodeIds]:
        """Return a row of zeros and the `starts` of some nodes' labels, and each node's row in them."""
        assert self._labels
        labelled = np.flatnonzero(label_rows)
        rows = self._labels.starts(label_rows[labelled] - 1, halved)
        start = np.concatenate([np.zeros((1, rows.shape[1]), np.float32), rows])
        row_of = np.zeros(len(label_rows), np.int32)
        row_of[labelled] = np.arange(1, len(start))
        return start, row_of

    def _of_labels(self, around: Neighborhood, hops: int, nodes: int) -> Rows:
        assert self._labels
        count, label_rows = (
            around.within(0),
            self._label_places(around.nodes[: around.within(hops)]),
        )
        by_half = bool(label_rows[:count].any())
        start, row_of = self._starts(label_rows, by_half)
        prior_weight = self._labels.prior_weight(around.degrees[:count], nodes, hops)
        received = _spread(around, start, hops, row_of)
        means = self._labels.means(received, label_rows[:count], by_half, prior_weight)
        return self._labels.by_output(means)

    def _tree_rows(self, around: Neighborhood, features: RowsOf) -> Rows:
        count = around.within(0)
        columns = [features(around.nodes[:count]), _structure(around)]
        if columns[0].shape[1] <= AVERAGED_WIDTH:
            columns.append(around.means(features(around.nodes[: around.within(1)]), count))
        return np.hstack(columns)

    def _label_tree_rows(self, around: Neighborhood, features: RowsOf) -> Rows:
        rows, count = self._label_rows, around.within(0)
        assert rows
        label_rows = self._label_places(around.nodes[: around.within(2)])
        start, row_of = self._starts(label_rows, True)
        near = around.means(start, around.within(1), row_of)
        chosen = features(around.nodes[: around.within(1)]).take(rows.columns, axis=1)
        receivers = np.repeat(np.arange(count), np.diff(around.offsets[: count + 1]))
        has_loop = np.isin(
            np.arange(count), receivers[receivers == around.sources[: len(receivers)]]
        )
        own = chosen[:count], around.means(chosen, count)
        about = label_rows[:count], has_loop, around.degrees[:count], _structure(around)
        return rows.joined(own, (near[:count], around.means(near, count)), *about)

    def _smoothed(self, around: Neighborhood, start: Rows) -> Rows:
        spread = _spread(around, np.ascontiguousarray(start), self._hops)
        return smoothing_of(self._hops) * (start[: len(spread)] + DAMPING * spread)

    def logits(self, around: Neighborhood, network: RowsOf, features: RowsOf, nodes: int) -> Rows:
        """Return the targets' logits. The whole graph has this many `nodes`."""
        names, count = self._mix["weights"].keys(), around.within(0)
        network_logits = network(around.nodes if SMOOTHED in names else around.nodes[:count])
        components = {NETWORK: network_logits[:count]}
        if SMOOTHED in names:
            components[SMOOTHED] = self._smoothed(around, network_logits)
        if self._linear is not None:
            fitted = features(around.nodes) @ self._linear[:-1] + self._linear[-1]
            components[LINEAR] = self._smoothed(around, fitted)
        for name, trees in self._trees.items():
            rows_of = self._tree_rows if name == TREES else self._label_tree_rows
            components[name] = trees(rows_of(around, features))
        for name in names & {NEAR, FAR}:
            components[name] = self._of_labels(around, 1 if name == NEAR else self._hops, nodes)
        return mixed(self._mix, components)
