"""The simple rules that a model of labels should beat. Each is calibrated on validation, as the model is."""

from dataclasses import replace

import numpy as np

from graphmill.blending.facts import FAR, FILES, NETWORK, TREES, Mix, sample_file
from graphmill.blending.fitting import Fitter, mixed
from graphmill.blending.plan import TreeWork
from graphmill.blending.propagation import KnownLabels, Propagation
from graphmill.blending.surroundings import Surroundings, spans
from graphmill.blending.trees import Trees, train_trees
from graphmill.graph.diffusion import rows_at
from graphmill.graph.features import Features
from graphmill.objectives.facts import Labelled
from graphmill.objectives.label_files import labelled, load_labels
from graphmill.objectives.samples import HELD_OUT, sample_of, some_labelled
from graphmill.objectives.task import BlendedTask
from graphmill.runtime.arrays import Rows
from graphmill.store.artifacts import Draft
from graphmill.store.durable import write_json

_BLIND_WEIGHT = 5.0
"""Propagated labels get this weight in the logits, unless validation finds that they deserve another."""


class Baselines:
    """Writes each baseline's logits on the samples of validation and of the test split."""

    def __init__(self, task: BlendedTask, dataset: Labelled, draft: Draft) -> None:
        self._task, self._dataset, self._draft = replace(task, weighted=False), dataset, draft
        self._valid, test = (sample_of(dataset, split) for split in HELD_OUT)
        self._nodes = np.concatenate([self._valid.nodes, test.nodes])
        self._usual = task.commonest(load_labels(dataset.labels, "train", task.outputs))
        self.mixes: dict[str, Mix] = {}

    def _save(self, name: str, mix: Mix, components: dict[str, Rows]) -> None:
        """Keep a baseline as a mix that a version can answer with. Any component `usual` joins the bias."""
        weights = {NETWORK: 0.0} | mix["weights"]
        bias = weights.pop("usual", 0) * self._usual + mix["bias"]
        self.mixes[name] = {"weights": weights, "bias": bias.tolist()}
        nothing = np.zeros((len(self._nodes), self._task.outputs), np.float32)
        logits = mixed(self.mixes[name], {NETWORK: nothing} | components)
        for split, rows in zip(HELD_OUT, np.split(logits, [len(self._valid.nodes)]), strict=True):
            np.save(self._draft / sample_file(name, split), rows)

    def _mix(self, components: dict[str, Rows]) -> Mix:
        kept = np.flatnonzero(self._valid.stopping)
        rows, shift = {x: y[kept] for x, y in components.items()}, np.zeros(self._task.outputs)
        return Fitter(self._task, rows, self._valid.labels[kept], shift).mix(list(components)[1:])

    def add_commonest(self) -> None:
        name = "commonest" if self._task.gives_probabilities else "average"
        self._save(name, {"weights": {"usual": 1.0}, "bias": [0.0]}, {})

    def add_trees(self, features: Features, work: TreeWork) -> None:
        """Add trees that see each node's own features, and nothing of the graph."""
        some = (
            some_labelled(self._dataset, split, most)
            for split, most in (("train", work.rows), ("valid", work.stopping_rows))
        )
        train, valid = ((rows_at(features, nodes), labels) for nodes, labels in some)
        boosters = train_trees(self._task, train, valid, work.rounds)
        trees, order = Trees(boosters, self._task.outputs), np.argsort(self._nodes)
        logits = np.empty((len(order), self._task.outputs), np.float32)
        for span in spans(len(order), features.width):
            logits[order[span]] = trees(rows_at(features, self._nodes[order[span]]))
        write_json(self._draft / FILES[TREES], trees.as_text())
        self._save("trees", self._mix({TREES: logits}), {TREES: logits})

    def add_propagation(self, around: Surroundings) -> None:
        """Add the training labels, spread along the edges. Where none arrives, the commonest stands."""
        nodes, labels = labelled(self._dataset, "train")
        known, order = (
            KnownLabels(nodes, np.zeros(len(nodes), bool), labels),
            np.argsort(self._nodes),
        )
        component = Propagation(self._task, known).component(
            around, self._nodes[order], around.hops
        )
        usual = np.tile(self._usual.astype(np.float32), (len(order), 1))
        components = {"usual": usual, FAR: component(slice(0, len(order)))[np.argsort(order)]}
        mix = self._mix(components)
        if FAR not in mix["weights"]:
            weight = _BLIND_WEIGHT if self._task.gives_probabilities else 1.0
            mix = {"weights": {"usual": 1.0, FAR: weight}, "bias": [0.0]}
        self._save("label_propagation", mix, components)
