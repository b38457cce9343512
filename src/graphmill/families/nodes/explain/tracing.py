"""Explaining a model of nodes. Each component of its blend is traced back to columns and neighbors.

The network is traced by integrated gradients on a bounded neighborhood, and the trees by Shapley values.
The linear model and the labels are sums already. Parts are measured from nodes with mean features.
"""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphmill.blending.facts import FAR, FILES, LINEAR, NEAR, NETWORK, SMOOTHED, TREES, Mix
from graphmill.blending.graph_passes import DAMPING, STRUCTURE, GraphPasses, reach_of
from graphmill.blending.propagation import KnownLabels, Propagation
from graphmill.blending.trees import Trees
from graphmill.families.nodes.scoring.outputs import Scoring
from graphmill.graph.diffusion import rows_at
from graphmill.graph.neighborhood import Neighborhood, neighborhood_of
from graphmill.objectives.samples import sample_places
from graphmill.objectives.task import BlendedTask, task_of
from graphmill.prediction.attribution import integrated, shared_out
from graphmill.prediction.explanation_facts import Importance, as_shares
from graphmill.runtime.arrays import Array, NodeIds, Rows

MOST_NODES, MOST_CELLS = 4096, 1 << 21
LABELS = "neighbors' labels"


def most_nodes(width: int, outputs: int) -> int:
    return max(16, min(MOST_NODES, MOST_CELLS // max(width, outputs)))


def usual_rows(around: GraphPasses) -> Rows:
    """Return the features of a seeded sample of the nodes."""
    features = around.features
    count = min(len(features), most_nodes(features.width, 1))
    return rows_at(features, sample_places(len(features), count))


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

    def _of_labels(self, around: Neighborhood, own: Rows, direction: Rows) -> Array:
        parts, known = np.zeros(len(around.nodes)), self._known
        if not (known and isinstance(self._task, BlendedTask)):
            return parts
        _, here, places = np.intersect1d(around.nodes, known.nodes, return_indices=True)
        spreading, targets = Propagation(self._task, known), around.nodes[: own.shape[1]]
        label_parts = spreading.centered_labels(places) @ direction.T
        # A labelled target sees only the other half of the labels, each with twice the weight.
        factors = np.ones_like(label_parts)
        for at in np.flatnonzero(here < len(targets)):
            factors[:, here[at]] = 2 * (known.halves[places] != known.halves[places[at]])
        for name, hops in ((NEAR, 1), (FAR, self._graph.hops)):
            if name in self._weights:
                reach = reach_of(around.offsets, around.sources, own, hops)[here] * factors
                degrees, nodes = around.degrees[: len(targets)], self._graph.graph.nodes
                reach /= reach.sum(axis=0) + spreading.prior_weight(degrees, nodes, hops)[:, 0]
                parts[here] += self._weights[name] * (reach * label_parts).sum(axis=1)
        return parts

    def _of_trees(self, around: Neighborhood, direction: Rows, gaps: Rows, cells: Rows) -> Rows:
        """Add the trees' parts to `cells`, and return those of the structure."""
        targets, width = around.nodes[: len(direction)], cells.shape[1]
        trees = Trees.read(self._folder / FILES[TREES], self._task.outputs)
        structure = np.zeros((len(targets), len(STRUCTURE)), np.float32)
        rows = np.concatenate(list(self._graph.tree_rows(targets)))
        for at, parts in enumerate(self._weights[TREES] * trees.contributions(rows, direction)):
            own, structure[at], of_means = np.split(parts, [width, width + len(STRUCTURE)])
            cells[at] += own
            if len(of_means):
                neighbors = around.sources[around.offsets[at] : around.offsets[at + 1]]
                np.add.at(cells, neighbors, shared_out(of_means, gaps[neighbors]))
        return structure

    def trace(self, targets: NodeIds, direction: Rows, steps: int) -> Attribution | None:
        """Explain the logits of sorted `targets`, or return None if the engine gives no gradients."""
        graph, weights, scoring = self._graph, self._weights, self._scoring
        layers = scoring.version.facts["settings"].get("layers", 0)
        far = graph.hops if {SMOOTHED, LINEAR, FAR} & weights.keys() else 1
        limit = most_nodes(graph.features.width, self._task.outputs)
        around = neighborhood_of(graph.graph, targets, layers, far, limit)
        if not (gradients := scoring.engine.input_gradients(scoring, around)):
            return None
        own = np.eye(len(around.nodes), len(targets), dtype=np.float32)  # the targets come first
        reach = reach_of(around.offsets, around.sources, own, far)
        smoothed = (own + DAMPING * reach) * graph.smoothing
        wanted = (weights[NETWORK] * own + weights.get(SMOOTHED, 0) * smoothed) @ direction
        rows, usual = rows_at(graph.features, around.nodes), self.sample.mean(axis=0)
        (cells,) = integrated(lambda x: [gradients(x[0], wanted)], [usual], [rows], steps)
        if LINEAR in weights:
            linear = np.load(self._folder / FILES[LINEAR])[:-1]
            cells += weights[LINEAR] * smoothed @ (direction @ linear.T) * (rows - usual)
        structure = np.zeros((len(targets), len(STRUCTURE)), np.float32)
        if TREES in weights:
            structure = self._of_trees(around, direction, rows - usual, cells)
        return Attribution(around, cells, structure, self._of_labels(around, own, direction))
