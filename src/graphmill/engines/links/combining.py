"""Combines what several workers have learned, each on its own copy of the items' vectors.

A step changes few rows, but exchanging those after each step would take longer than the step. So workers
take many steps, and then add up their changes. Changes to a row that agree are the same lesson learned
several times, and their sum would overshoot. So each row's sum is cut to the length that it would have
if the changes were unrelated.
"""

from collections.abc import Sequence
from typing import Any

import torch

from graphmill.workers.rank import WorkerRank

CELLS = 1 << 22
"""This many numbers are exchanged at a time."""


class Combiner:
    """Each of the `tables` is some rows of weights and their state of Adagrad, as arrays or tensors."""

    def __init__(self, tables: Sequence[tuple[Any, Any]], worker: WorkerRank) -> None:
        self._worker, self._pieces = worker, []
        for table in tables:
            weights, state = (torch.as_tensor(each).view(len(each), -1) for each in table)
            rows = max(1, CELLS // weights.shape[1])
            for now in zip(weights.split(rows), state.split(rows), strict=True):  # type: ignore[no-untyped-call]
                self._pieces.append((*now, *(each.clone() for each in now)))

    def combine(self) -> None:
        for weights, state, last_weights, last_state in self._pieces:
            change = weights.sub_(last_weights)
            sums = torch.cat([change.square().sum(1, keepdim=True), state - last_state], 1)
            self._worker.sum(change)
            self._worker.sum(sums)
            share = sums[:, :1] / change.square().sum(1, keepdim=True).clamp_(min=1e-30)
            weights.copy_(last_weights.addcmul_(change, share.clamp_(max=1).sqrt_()))
            state.copy_(last_state.add_(sums[:, 1:]))
