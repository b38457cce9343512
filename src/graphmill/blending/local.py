"""Computes a blend's logits for a few nodes from their neighborhood alone, for live predictions."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from graphmill.blending.facts import FAR, FILES, LINEAR, NEAR, NETWORK, SMOOTHED, TREES, Mix
from graphmill.blending.fitting import mixed
from graphmill.blending.graph_passes import DAMPING, degree_columns, smoothing_of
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
        self._trees = Trees.read(folder / FILES[TREES], task.outputs) if TREES in names else None
        self._linear = np.load(folder / FILES[LINEAR]) if LINEAR in names else None
        self._labels = Propagation(task, known) if known else None
        self._row_of = self._labels.rows_of(nodes + 1) if self._labels else None
        self.reach = max({NETWORK: 0, NEAR: 1, TREES: 2}.get(name, hops) for name in names)
        """The components look this many hops out."""

    def _of_labels(self, around: Neighborhood, hops: int, nodes: int) -> Rows:
        assert self._labels and self._row_of is not None
        reached, count = around.nodes[: around.within(hops)], around.within(0)
        label_rows = self._row_of[np.minimum(reached, len(self._row_of) - 1)]
        labelled, by_half = np.flatnonzero(label_rows), bool(label_rows[:count].any())
        rows = self._labels.starts(label_rows[labelled] - 1, by_half)
        start = np.concatenate([np.zeros((1, rows.shape[1]), np.float32), rows])
        row_of = np.zeros(len(label_rows), np.int32)
        row_of[labelled] = np.arange(1, len(start))
        prior_weight = self._labels.prior_weight(around.degrees[:count], nodes, hops)
        received = _spread(around, start, hops, row_of)
        means = self._labels.means(received, label_rows[:count], by_half, prior_weight)
        return self._labels.by_output(means)

    def _tree_rows(self, around: Neighborhood, features: RowsOf) -> Rows:
        count, degrees = around.within(0), degree_columns(around.degrees[: around.within(2)])
        target_rows, near = features(around.nodes[:count]), around.means(degrees, around.within(1))
        columns = [target_rows, degrees[:count, :1], near[:count], around.means(near, count)[:, :1]]
        if target_rows.shape[1] <= AVERAGED_WIDTH:
            columns.append(around.means(features(around.nodes[: around.within(1)]), count))
        return np.hstack(columns)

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
        if self._trees:
            components[TREES] = self._trees(self._tree_rows(around, features))
        for name in names & {NEAR, FAR}:
            components[name] = self._of_labels(around, 1 if name == NEAR else self._hops, nodes)
        return mixed(self._mix, components)
