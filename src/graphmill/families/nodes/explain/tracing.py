"""Explaining a model of nodes. Each component of its blend is traced back to columns and neighbors.

The network is traced by integrated gradients on a bounded neighborhood, and the trees by Shapley values.
The linear model and the labels are sums already. Parts are measured from nodes with mean features.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.sparse import csc_array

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
from graphmill.blending.graph_passes import DAMPING, STRUCTURE, GraphPasses, reach_of
from graphmill.blending.label_rows import LabelRows
from graphmill.blending.propagation import KnownLabels, Propagation
from graphmill.blending.trees import Trees
from graphmill.families.nodes.scoring.outputs import Scoring
from graphmill.graph.diffusion import rows_at
from graphmill.graph.neighborhood import Neighborhood, neighborhood_of
from graphmill.objectives.samples import sample_places
from graphmill.objectives.task import BlendedTask, blended_task, task_of
from graphmill.prediction.attribution import QUICK_STEPS, integrated, shared_out
from graphmill.prediction.explanation_facts import Importance, as_shares
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.progress import Bar

MOST_NODES, MOST_CELLS = 4096, 1 << 21
BATCH_NODES = 192
"""Where many predictions are explained, each is traced on at most this many nodes."""
LABELS = "neighbors' labels"


def most_nodes(width: int, outputs: int) -> int:
    return max(16, min(MOST_NODES, MOST_CELLS // max(width, outputs)))


def usual_rows(around: GraphPasses) -> Rows:
    """Return the features of a seeded sample of the nodes."""
    features = around.features
    count = min(len(features), most_nodes(features.width, 1))
    return rows_at(features, sample_places(len(features), count))


def _target_columns(around: Neighborhood, targets: int) -> Rows:
    """Return columns with a 1 at each target. Targets that share no node need only one between them."""
    if around.owners is None:
        return np.eye(len(around.nodes), targets, dtype=np.float32)  # the targets come first
    return np.asarray(around.hops == 0, np.float32)[:, None]


@dataclass(frozen=True)
class Attribution:
    around: Neighborhood
    cells: Rows
    """(nodes, features): the part of each feature of each node."""
    structure: Rows
    """(targets, STRUCTURE): the part of the graph's shape around each target."""
    labels: Array
    """(nodes,): the part of each node's training label."""

    def by_column(
        self, names: list[str], parts: Array, structure: Array, labels: float
    ) -> dict[str, float]:
        totals = defaultdict[str, float](float)
        named = [*names, *STRUCTURE, LABELS]
        for name, part in zip(named, [*parts.tolist(), *structure.tolist(), labels], strict=True):
            totals[name] += part
        return totals

    def importance(self, names: list[str]) -> Importance:
        sizes, shape, labels = np.abs(self.cells), np.abs(self.structure), np.abs(self.labels).sum()
        by_hop = np.bincount(self.around.hops.clip(max=2), sizes.sum(axis=1), 3).tolist()
        hops = "the node's own columns", "its neighbors' columns", "columns two or more hops away"
        links = dict(zip(hops, by_hop, strict=True))
        links |= {"the graph's structure": float(shape.sum()), LABELS: float(labels)}
        columns = self.by_column(names, sizes.sum(axis=0), shape.sum(axis=0), float(labels))
        return {"columns": as_shares(columns), "links": as_shares(links), "examples": len(shape)}


class Tracer:
    def __init__(
        self,
        scoring: Scoring,
        graph: GraphPasses,
        mix: Mix,
        folder: Path,
        known: KnownLabels | None,
    ) -> None:
        """`folder` has the files of the blend's components."""
        self._scoring, self._graph, self._folder, self._known = scoring, graph, folder, known
        self._weights, self._task = mix["weights"], task_of(scoring.objective)
        self.sample = usual_rows(graph)
        self._usual = self.sample.mean(axis=0)

    def _visible_labels(self, around: Neighborhood, direction: Rows) -> tuple[Array, Rows, Rows]:
        """Return the places of the labelled nodes, and for each target their labels' pulls and weights."""
        known, task = self._known, self._task
        assert known and isinstance(task, BlendedTask)
        _, here, places = np.intersect1d(around.nodes, known.nodes, return_indices=True)
        pulls = Propagation(task, known).centered_labels(places) @ direction.T
        # A labelled target sees only the other half of the labels, each with twice the weight.
        factors = np.ones_like(pulls)
        for at in np.flatnonzero(here < len(direction)):
            factors[:, here[at]] = 2 * (known.halves[places] != known.halves[places[at]])
        return here, pulls, factors

    def _of_labels(
        self, around: Neighborhood, own: Rows, direction: Rows, in_trees: Array
    ) -> Array:
        """Return each node's label's part. `in_trees` has each target's part of all labels in the trees."""
        parts, known = np.zeros(len(around.nodes)), self._known
        if not (known and isinstance(self._task, BlendedTask)):
            return parts
        here, pulls, factors = self._visible_labels(around, direction)
        spreading, degrees = Propagation(self._task, known), around.degrees[: len(direction)]
        for name, hops in ((NEAR, 1), (FAR, self._graph.hops)):
            if name in self._weights:
                reach = reach_of(around.offsets, around.sources, own, hops)[here] * factors
                prior = spreading.prior_weight(degrees, self._graph.graph.nodes, hops)
                reach /= reach.sum(axis=0) + prior[:, 0]
                parts[here] += self._weights[name] * (reach * pulls).sum(axis=1)
        if LABEL_TREES in self._weights:
            near, both = (reach_of(around.offsets, around.sources, own, x)[here] for x in (1, 2))
            reach = near * (1 - own[here]) + (both - near) * factors
            parts[here] += shared_out(in_trees, reach * pulls).sum(axis=1)
        return parts

    def _shapley_values(self, name: str, rows: Iterable[Rows], direction: Rows) -> Rows:
        trees = Trees.read(self._folder / FILES[name], self._task.outputs)
        return self._weights[name] * trees.contributions(np.concatenate(list(rows)), direction)

    def _of_trees(self, targets: NodeIds, direction: Rows) -> tuple[Array, Array, Rows, Array]:
        """Return each target's parts in the trees: of its columns, their means, structure and labels."""
        count, width, shape = len(targets), self._graph.features.width, len(STRUCTURE)
        structure, (own, means) = np.zeros((count, shape), np.float32), np.zeros((2, count, width))
        labels = np.zeros(count)
        if TREES in self._weights:
            parts = self._shapley_values(TREES, self._graph.tree_rows(targets), direction)
            own += parts[:, :width]
            structure += parts[:, width : width + shape]
            means[:, : parts.shape[1] - width - shape] += parts[:, width + shape :]
        if LABEL_TREES in self._weights:
            rows = LabelRows.read(blended_task(self._task), self._known, self._folder)
            parts = self._shapley_values(LABEL_TREES, rows.of(self._graph, targets), direction)
            of_own, of_means, of_labels, of_structure = rows.split(parts)
            own[:, rows.columns] += of_own
            means[:, rows.columns] += of_means
            structure += of_structure
            labels += of_labels.sum(axis=1)
        return own, means, structure, labels

    @property
    def _far(self) -> int:
        """Return how many hops the blend's components look out."""
        spreads = {SMOOTHED, LINEAR, FAR} & self._weights.keys()
        return self._graph.hops if spreads else 1 + (LABEL_TREES in self._weights)

    def _around(self, targets: NodeIds, limit: int, apart: bool) -> Neighborhood:
        layers = self._scoring.version.facts["settings"].get("layers", 0)
        return neighborhood_of(self._graph.graph, targets, layers, self._far, limit, apart)

    def _of_features(
        self, around: Neighborhood, direction: Rows, steps: int
    ) -> tuple[Rows, Rows] | None:
        """Return each cell's part in the network and the linear model, and how far it is from the usual."""
        graph, weights, scoring = self._graph, self._weights, self._scoring
        if not (gradients := scoring.engine.input_gradients(scoring, around)):
            return None
        own = _target_columns(around, len(direction))
        reach = reach_of(around.offsets, around.sources, own, self._far)
        smoothed = (own + DAMPING * reach) * graph.smoothing

        def weighted(shares: Rows, rows: Rows) -> Rows:
            return shares @ rows if around.owners is None else shares * rows[around.owners]

        wanted = weighted(weights[NETWORK] * own + weights.get(SMOOTHED, 0) * smoothed, direction)
        rows, usual = rows_at(graph.features, around.nodes), self._usual
        (cells,) = integrated(lambda x: [gradients(x[0], wanted)], [usual], [rows], steps)
        if LINEAR in weights:
            linear = np.load(self._folder / FILES[LINEAR])[:-1]
            cells += weights[LINEAR] * weighted(smoothed, direction @ linear.T) * (rows - usual)
        return cells, rows - usual

    def trace(self, targets: NodeIds, direction: Rows, steps: int) -> Attribution | None:
        """Explain the logits of sorted `targets`, or return None if the engine gives no gradients."""
        limit = most_nodes(self._graph.features.width, self._task.outputs)
        around = self._around(targets, limit, apart=False)
        if not (traced := self._of_features(around, direction, steps)):
            return None
        cells, gaps = traced
        own, means, structure, in_trees = self._of_trees(targets, direction)
        cells[: len(targets)] += own
        for at in np.flatnonzero(means.any(axis=1)):
            neighbors = around.sources[around.offsets[at] : around.offsets[at + 1]]
            np.add.at(cells, neighbors, shared_out(means[at], gaps[neighbors]))
        starts = _target_columns(around, len(targets))
        labels = self._of_labels(around, starts, direction, in_trees)
        return Attribution(around, cells, structure, labels)

    def totals(self, targets: NodeIds, direction: Rows, bar: Bar) -> Rows | None:
        """Return for each of sorted `targets` the parts of the features, of `STRUCTURE` and of the labels.

        Each is summed over all nodes, so only the network and the linear model need neighborhoods.
        """
        own, means, structure, labels = self._of_trees(targets, direction)
        for name, hops in ((NEAR, 1), (FAR, self._graph.hops)):
            if name in self._weights and self._known:
                spreading = Propagation(blended_task(self._task), self._known)
                logits = spreading.component(self._graph, targets, hops)(slice(0, len(targets)))
                labels += self._weights[name] * (logits * direction).sum(axis=1)
        room = 4 * most_nodes(self._graph.features.width, self._task.outputs)
        step = max(1, room // BATCH_NODES)
        for some in (slice(at, at + step) for at in range(0, len(targets), step)):
            around = self._around(targets[some], min(room, BATCH_NODES), apart=True)
            if not (traced := self._of_features(around, direction[some], QUICK_STEPS)):
                return None
            count = len(around.nodes)
            members = csc_array((np.ones(count, np.float32), around.owners, np.arange(count + 1)))
            own[some] += members @ traced[0]
            bar.advance(members.shape[0])
        return np.column_stack([own + means, structure, labels]).astype(np.float32)
