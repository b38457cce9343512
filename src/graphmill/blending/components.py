"""Trains a blend's trees and linear model into files, and computes and mixes the components' outputs."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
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
from graphmill.blending.graph_passes import DAMPING, GraphPasses, reach_of, rows_in, spans
from graphmill.blending.label_rows import LabelRows
from graphmill.blending.plan import BlendSizes
from graphmill.blending.propagation import (
    Component,
    KnownLabels,
    Positions,
    Propagation,
    training_labels,
)
from graphmill.blending.trees import Trees, train_trees
from graphmill.graph.diffusion import rows_at
from graphmill.graph.features import Features
from graphmill.objectives.facts import Labelled
from graphmill.objectives.label_files import Labels
from graphmill.objectives.samples import some_labelled
from graphmill.objectives.task import BlendedTask
from graphmill.runtime.arrays import NodeIds, Rows
from graphmill.store.artifacts import Facts
from graphmill.store.durable import write_json

RIDGE = 1.5
"""The linear model's penalty, as a multiple of a training row's mean square."""
_TREE_SETTINGS: dict[str, Facts] = {
    TREES: {},
    LABEL_TREES: {"lambda_l2": 5.0, "early_stopping_round": 20},
}

_Nodes = tuple[NodeIds, Labels]


def _write_trees(
    task: BlendedTask,
    name: str,
    rows_of: Callable[[NodeIds], Iterator[Rows]],
    train: _Nodes,
    valid: _Nodes,
    rounds: int,
    folder: Path,
) -> None:
    nodes, count = np.concatenate([train[0], valid[0]]), len(train[0])
    ranks = np.argsort(np.argsort(nodes))  # rows come sorted by node, and go back in this order
    rows = np.concatenate(list(rows_of(np.sort(nodes))))[ranks]
    examples = (rows[:count], train[1]), (rows[count:], valid[1])
    trees = train_trees(replace(task, weighted=False), *examples, rounds, _TREE_SETTINGS[name])
    write_json(folder / FILES[name], trees.texts)


def _write_linear(task: BlendedTask, around: GraphPasses, train: _Nodes, path: Path) -> None:
    """Fit a ridge regression to features that are centered and then smoothed over the graph.

    The file holds its weights, and in a last row the bias that stands for the centering.
    """
    features, (nodes, labels) = around.features, train
    center = rows_at(features, nodes).mean(axis=0)
    graph, reach = around.graph, np.zeros((len(features), len(nodes)), np.float32)
    reach[nodes, np.arange(len(nodes))] = 1
    reach += DAMPING * reach_of(graph.offsets, graph.neighbors.read(), reach, around.hops)
    rows = np.zeros((len(nodes), features.width), np.float32)
    for first, block in features.scan():
        rows += around.smoothing * reach[first : first + len(block)].T @ (block - center)
    targets = task.as_rows(labels)
    known = np.maximum(1, (~np.isnan(targets)).sum(axis=0))
    targets = np.nan_to_num(targets - np.nansum(targets, axis=0) / known)
    products = (rows @ rows.T).astype(float)
    products += np.eye(len(rows)) * (RIDGE * products.diagonal().mean() or 1)
    weights = rows.T @ np.linalg.solve(products, targets).astype(np.float32)
    np.save(path, np.vstack([weights, -center @ weights]))


def write_components(
    task: BlendedTask,
    around: GraphPasses,
    dataset: Labelled,
    positions: Positions,
    sizes: BlendSizes,
    offered: list[str],
    folder: Path,
) -> None:
    """Train the trees and the linear model, if they are `offered`, and write their files to `folder`."""

    def sample(split: str, most: int) -> _Nodes:
        nodes, labels = some_labelled(dataset, split, most)
        return positions(nodes), labels

    def write_trees(name: str, rows_of: Callable[[NodeIds], Iterator[Rows]]) -> None:
        work = sizes.component_trees(name)
        examples = sample("train", work.rows), sample("valid", work.stopping_rows)
        _write_trees(task, name, rows_of, *examples, work.rounds, folder)

    if TREES in offered:
        write_trees(TREES, around.tree_rows)
    if LABEL_TREES in offered:
        rows = LabelRows.choose(task, training_labels(dataset, positions), around.features)
        rows.write(folder)
        write_trees(LABEL_TREES, partial(rows.of, around))
    if LINEAR in offered:
        _write_linear(task, around, sample("train", sizes.train), folder / FILES[LINEAR])


@dataclass(frozen=True)
class ComponentSource:
    """Computes the trained components' outputs on one graph. Large ones go to `around`'s scratch files."""

    task: BlendedTask
    around: GraphPasses
    folder: Path
    """This holds the trees and the linear model."""
    known: KnownLabels | None
    network: Features | None
    """These are the network's logits for every node, if they are to be smoothed."""

    def _tiles(self, name: str, targets: NodeIds) -> Iterable[Rows]:
        around, outputs = self.around, self.task.outputs
        if name == TREES:
            return map(Trees.read(self.folder / FILES[TREES], outputs), around.tree_rows(targets))
        if name == LABEL_TREES:
            rows_of = LabelRows.read(self.task, self.known, self.folder).of
            return map(Trees.read(self.folder / FILES[name], outputs), rows_of(around, targets))
        if name == LINEAR:
            weights = np.load(self.folder / FILES[LINEAR])
            fitted = (rows @ weights[:-1] + weights[-1] for _, rows in around.features.scan())
            return around.smoothed(around.keep(fitted, around.graph.nodes, outputs), targets)
        assert name == SMOOTHED and self.network is not None
        return around.smoothed(self.network, targets)

    def component(self, name: str, targets: NodeIds) -> Component:
        """Compute a component for sorted `targets`. The result holds neither the graph nor its features."""
        if name in (NEAR, FAR):
            assert self.known
            hops = 1 if name == NEAR else self.around.hops
            return Propagation(self.task, self.known).component(self.around, targets, hops)
        outputs = self.around.keep(self._tiles(name, targets), len(targets), self.task.outputs)
        return lambda span: rows_in(outputs, span)


def blended(mix: Mix, network: Iterable[Rows], others: dict[str, Component]) -> Iterator[Rows]:
    """Yield the mix's logits, given the network's in tiles, and the other components for the same nodes."""
    done = 0
    for tile in network:
        for span in spans(len(tile), tile.shape[1]):
            targets = slice(done + span.start, done + span.stop)
            outputs = ((name, component(targets)) for name, component in others.items())
            yield mixed(mix, {NETWORK: tile[span]} | dict(outputs))
        done += len(tile)
