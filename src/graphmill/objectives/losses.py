"""Wraps a task's training loss in the form that the engines call."""

import torch

from graphmill.objectives.label_files import Labels
from graphmill.objectives.objective import Objective
from graphmill.objectives.task import task_of
from graphmill.runtime.arrays import Array


class Loss:
    """Takes all training nodes' labels. `each` gives a loss for each node, and a call gives their sum."""

    def __init__(self, objective: Objective, labels: Labels, smoothing: float) -> None:
        self._task, self._smoothing = task_of(objective), smoothing
        self._targets = self._task.targets(labels)
        self.to(torch.device("cpu"))

    def to(self, device: torch.device) -> "Loss":
        self.each = self._task.loss(self._targets, self._smoothing, device)
        return self

    def __call__(self, logits: torch.Tensor, examples: Array) -> torch.Tensor:
        return self.each(logits, examples).sum()
