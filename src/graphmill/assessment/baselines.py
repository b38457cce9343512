"""Writes to a draft the baselines for labels: a constant, and calibrated trees and label propagation."""

from dataclasses import replace

import numpy as np

from graphmill.blending.facts import FAR, FILES, NETWORK, TREES, Mix, sample_file
from graphmill.blending.fitting import Fitter, mixed
from graphmill.blending.graph_passes import GraphPasses, spans
from graphmill.blending.plan import TreeWork
from graphmill.blending.propagation import KnownLabels, Propagation
from graphmill.blending.trees import Examples, Trees, train_trees
from graphmill.graph.diffusion import rows_at
from graphmill.graph.features import Features
from graphmill.objectives.facts import Labelled
from graphmill.objectives.label_files import labelled, load_labels
from graphmill.objectives.samples import HELD_OUT, sample_of, some_labelled
from graphmill.objectives.task import BlendedTask
from graphmill.runtime.arrays import Rows
from graphmill.store.artifacts import Draft
from graphmill.store.durable import write_json

_DEFAULT_WEIGHT = 5.0
"""Propagated labels get this weight in the logits, unless validation finds that they deserve another."""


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

    def _examples(self, features: Features, split: str, most: int) -> Examples:
        nodes, labels = some_labelled(self._dataset, split, most)
        return rows_at(features, nodes), labels

    def add_commonest(self) -> None:
        name = "commonest" if self._task.gives_probabilities else "average"
        self._save(name, {"weights": {"prior": 1.0}, "bias": [0.0]}, {})

    def add_trees(self, features: Features, work: TreeWork) -> None:
        """Add trees that see each node's own features, and nothing of the graph."""
        train = self._examples(features, "train", work.rows)
        valid = self._examples(features, "valid", work.stopping_rows)
        boosters = train_trees(self._task, train, valid, work.rounds)
        trees, order = Trees(boosters, self._task.outputs), np.argsort(self._nodes)
        logits = np.empty((len(order), self._task.outputs), np.float32)
        for span in spans(len(order), features.width):
            logits[order[span]] = trees(rows_at(features, self._nodes[order[span]]))
        write_json(self._draft / FILES[TREES], trees.as_text())
        self._save("trees", self._mix({TREES: logits}), {TREES: logits})

    def add_propagation(self, around: GraphPasses) -> None:
        """Add label propagation. A node that no training label reaches gets the prior."""
        nodes, labels = labelled(self._dataset, "train")
        known = KnownLabels(nodes, np.zeros(len(nodes), bool), labels)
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
