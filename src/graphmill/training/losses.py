"""The training loss of each kind of task."""

import numpy as np
import torch
from torch.nn import functional

from graphmill.runtime.arrays import Array
from graphmill.training.objective import Objective

MOST_WEIGHT = 1000
"""Beyond this, a handful of nodes would decide every step."""


class Loss:
    def __init__(self, objective: Objective, labels: Array, smoothing: float) -> None:
        """`labels` are all the training nodes'."""
        self._task, self._smoothing, self._weights = objective.task, smoothing, None
        if objective.task == "regression":
            labels = ((labels - objective.mean) / objective.scale).astype(np.float32)
        self._labels = torch.from_numpy(labels)
        if objective.weighted:
            counts = np.bincount(labels, minlength=objective.outputs)
            weights = 1 / counts.clip(counts.max() / MOST_WEIGHT)
            self._weights = torch.tensor(weights / weights[labels].mean(), dtype=torch.float32)

    def to(self, device: torch.device) -> "Loss":
        self._labels = self._labels.to(device)
        self._weights = None if self._weights is None else self._weights.to(device)
        return self

    def each(self, logits: torch.Tensor, examples: Array | torch.Tensor) -> torch.Tensor:
        """Of some training nodes, given by their places in `labels`."""
        labels = self._labels[examples]
        if self._task == "regression":
            return (logits[:, 0] - labels).square() / 2
        if self._task == "multilabel":
            return functional.binary_cross_entropy_with_logits(
                logits, labels.float(), reduction="none"
            ).sum(1)
        losses = functional.cross_entropy(
            logits, labels.long(), reduction="none", label_smoothing=self._smoothing
        )
        return losses if self._weights is None else losses * self._weights[labels]

    def __call__(self, logits: torch.Tensor, examples: Array) -> torch.Tensor:
        return self.each(logits, examples).sum()
