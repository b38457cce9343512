"""Starts a model from its parent's weights, matching the parent's outputs to today's labels by name."""

import unicodedata

import numpy as np
import safetensors.numpy
import torch

from graphmill.objectives.facts import ObjectiveFacts
from graphmill.objectives.label_files import CLASSES
from graphmill.objectives.objective import Objective
from graphmill.objectives.task import task_of
from graphmill.runtime.arrays import Array, Rows
from graphmill.store.artifacts import Artifact
from graphmill.store.durable import read_json
from graphmill.training.adam import Tensors
from graphmill.training.loop import WEIGHTS

ABSENT_LOGIT = -30.0
"""The logit of a class that a model does not have."""


def _composed(name: str) -> str:
    """Spell accents in one way, so that a class matches however each file wrote it."""
    return unicodedata.normalize("NFC", name)


class OutputMap:
    """Today's output i is a version's output `places[i]`, times `factor`, plus `shift`. -1 is none."""

    def __init__(
        self, version: Artifact[ObjectiveFacts], labels: Artifact, objective: Objective
    ) -> None:
        old, before = Objective(**version.facts["objective"]), read_json(version / CLASSES)
        exact = {str(name): i for i, name in enumerate(before)}
        composed = {_composed(name): i for name, i in exact.items()}
        today = map(str, read_json(labels / CLASSES))
        places = [exact.get(name, composed.get(_composed(name), -1)) for name in today]
        self.places: Array = np.array(places or [0])
        self.factor, self.shift = task_of(objective).rescaling(old)

    def __call__(self, logits: Rows) -> Rows:
        mapped = logits[:, self.places] * self.factor + self.shift
        return np.where(self.places < 0, ABSENT_LOGIT, mapped)


def carry_over(weights: Tensors, head: str, parent: Artifact, outputs: OutputMap) -> None:
    """Overwrite `weights` with the parent's. In the layer `head`, a new class keeps its fresh row."""
    known = outputs.places >= 0
    for name, old in safetensors.numpy.load_file(parent / WEIGHTS).items():
        if name.startswith(f"{head}."):
            shift = outputs.shift if old.ndim == 1 else 0.0  # only the bias is shifted
            rows = old[outputs.places[known]] * outputs.factor + shift
            weights[name][torch.from_numpy(known)] = torch.from_numpy(rows)
        elif name in weights:  # a transformer has some only under dense attention
            weights[name].copy_(torch.from_numpy(old))
