"""Writes to a draft the baselines for labels: a constant, and calibrated trees and label propagation."""

from dataclasses import replace
from itertools import chain

import numpy as np

from graphmill.blending.facts import FAR, FILES, LABEL_TREES, NETWORK, Mix, sample_file
from graphmill.blending.fitting import Fitter, mixed
from graphmill.blending.graph_passes import GraphPasses, spans
from graphmill.blending.label_rows import LabelRows
from graphmill.blending.plan import TreeWork
from graphmill.blending.propagation import KnownLabels, Propagation
from graphmill.blending.trees import train_trees
from graphmill.graph.diffusion import rows_at
from graphmill.objectives.facts import Labelled
from graphmill.objectives.label_files import load_labels
from graphmill.objectives.samples import HELD_OUT, sample_of, some_labelled
from graphmill.objectives.task import BlendedTask
from graphmill.runtime.arrays import NodeIds, Rows
from graphmill.store.artifacts import Draft
from graphmill.store.durable import write_json

_DEFAULT_WEIGHT = 5.0
"""Propagated labels get this weight in the logits, unless validation finds that they deserve another."""
_TREE_SETTINGS = {"early_stopping_round": 20}


class Baselines:
    """Writes into a draft each baseline's logits on the held-out samples, and the trees' own file."""

    def __init__(self, task: BlendedTask, dataset: Labelled, draft: Draft) -> None:
        self._task, self._dataset, self._draft = replace(task, weighted=False), dataset, draft
        self._valid, test = (sample_of(dataset, split) for split in HELD_OUT)
        self._nodes = np.concatenate([self._valid.nodes, test.nodes])
        self._prior = task.commonest(load_labels(dataset.labels, "train", task.outputs))
        self.mixes: dict[str, Mix] = {}

    def _save(self, name: str, mix: Mix, components: dict[str, Rows]) -> None:
        """Record a baseline's mix (its components' weights), and save its logits. `prior` joins the bias."""
        weights = {NETWORK: 0.0} | mix["weights"]
        bias = weights.pop("prior", 0) * self._prior + mix["bias"]
        self.mixes[name] = {"weights": weights, "bias": bias.tolist()}
        zeros = np.zeros((len(self._nodes), self._task.outputs), np.float32)
        logits = mixed(self.mixes[name], {NETWORK: zeros} | components)
        for split, rows in zip(HELD_OUT, np.split(logits, [len(self._valid.nodes)]), strict=True):
            np.save(self._draft / sample_file(name, split), rows)

    def _mix(self, components: dict[str, Rows]) -> Mix:
        stopping = np.flatnonzero(self._valid.stopping)
        rows = {name: logits[stopping] for name, logits in components.items()}
        labels, shift = self._valid.labels[stopping], np.zeros(self._task.outputs)
        return Fitter(self._task, rows, labels, shift).mix(list(components)[1:])

    def add_commonest(self) -> None:
        name = "commonest" if self._task.gives_probabilities else "average"
        self._save(name, {"weights": {"prior": 1.0}, "bias": [0.0]}, {})

    def add_trees(self, around: GraphPasses, known: KnownLabels, work: TreeWork) -> None:
        """Add trees on a node's features and degree, and its neighbors' features and training labels."""
        train = some_labelled(self._dataset, "train", work.rows)
        valid = some_labelled(self._dataset, "valid", work.stopping_rows)
        nodes = np.unique(np.concatenate([train[0], valid[0], self._nodes]))
        source = LabelRows.choose(self._task, known, around.features)
        tiles = source.of(around, nodes, plain=True)
        first = next(tiles)
        kept = around.keep(chain([first], tiles), len(nodes), first.shape[1])

        def rows_of(some: NodeIds) -> Rows:
            return rows_at(kept, np.searchsorted(nodes, some))

        examples = (rows_of(train[0]), train[1]), (rows_of(valid[0]), valid[1])
        trees = train_trees(self._task, *examples, work.rounds, _TREE_SETTINGS)
        order = np.argsort(self._nodes)
        logits = np.empty((len(order), self._task.outputs), np.float32)
        for span in spans(len(order), kept.width):
            logits[order[span]] = trees(rows_of(self._nodes[order[span]]))
        write_json(self._draft / FILES[LABEL_TREES], trees.texts)
        source.write(self._draft.path)
        self._save("trees", self._mix({LABEL_TREES: logits}), {LABEL_TREES: logits})

    def add_propagation(self, around: GraphPasses, known: KnownLabels) -> None:
        """Add label propagation. A node that no training label reaches gets the prior."""
        order = np.argsort(self._nodes)
        propagation = Propagation(self._task, known)
        component = propagation.component(around, self._nodes[order], around.hops)
        prior = np.tile(self._prior.astype(np.float32), (len(order), 1))
        components = {"prior": prior, FAR: component(slice(0, len(order)))[np.argsort(order)]}
        mix = self._mix(components)
        if FAR not in mix["weights"]:
            weight = _DEFAULT_WEIGHT if self._task.gives_probabilities else 1.0
            mix = {"weights": {"prior": 1.0, FAR: weight}, "bias": [0.0]}
        self._save("label_propagation", mix, components)
