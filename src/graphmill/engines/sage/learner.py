"""The interface through which the trainer takes steps on a device, and its version for the CPU."""

from typing import Protocol

import torch

from graphmill.engines.sage.centering import Centered
from graphmill.engines.sage.network import SageNetwork
from graphmill.engines.sage.plan import SagePlan
from graphmill.graph.features import Features, MemoryFeatures, ResidentFeatures
from graphmill.objectives.losses import Loss
from graphmill.runtime.arrays import NodeIds, Rows
from graphmill.sampling.gather import (
    FeatureCache,
    Gatherer,
    MeansGatherer,
    ResidentGatherer,
    SampledGatherer,
)
from graphmill.sampling.loader import Loaded
from graphmill.training.adam import Adam, Averaged, Optimizer
from graphmill.workers.rank import ALONE, WorkerRank


class Learner(Protocol):
    """Owns the network and the optimizer on one device."""

    @property
    def optimizer(self) -> Optimizer: ...

    def gatherer(self, features: Features, hot: NodeIds) -> tuple[Gatherer, bool]:
        """Return what collects each batch's input rows, and whether its cache holds every row.

        The feature rows of the `hot` nodes are read into that cache now.
        """

    def step(self, loaded: Loaded, stream: tuple[int, ...]) -> None:
        """Take one optimizer step. `stream` names its dropout masks."""

    def take_loss(self) -> float:
        """Return the loss, summed over the training nodes since the last call."""

    def logits(self, loaded: Loaded) -> Rows:
        """Return the seeds' logits, without dropout. The next batch may overwrite them."""


class CpuLearner:
    """A `Learner` that updates `optimizer.parameters` in place, and reuses its buffers for every batch.

    `history_slots` is the size of the cache of historical embeddings, and `nodes` that of the graph.
    """

    def __init__(
        self,
        optimizer: Adam,
        center: torch.Tensor,
        loss: Loss,
        plan: SagePlan,
        history_slots: int,
        nodes: int,
        worker: WorkerRank = ALONE,
    ) -> None:
        self.optimizer = Centered(Averaged(optimizer, worker), center)
        self._loss, self._plan, self._total = loss, plan, 0.0
        self._most_rows = rows = plan.sampling.most_rows(nodes)
        self._network = SageNetwork(optimizer.parameters, rows, history_slots, plan.shared_masks)

    def gatherer(self, features: Features, hot: NodeIds) -> tuple[Gatherer, bool]:
        """Choose by how the first layer gets its neighbors' means: stored beside each row, sampled from
        features in memory, or sampled from features on disk."""
        sampling = self._plan.sampling
        most_rows = self._most_rows[-1]
        complete = len(hot) == len(features)
        if sampling.neighbor_means:
            return MeansGatherer(features, hot, most_rows), complete
        if complete and not isinstance(features, ResidentFeatures):
            features = MemoryFeatures(FeatureCache(features, hot, 0).rows)
        if isinstance(features, ResidentFeatures):
            return ResidentGatherer(features, most_rows), True
        return SampledGatherer(features, hot, most_rows, sampling.fanouts[-1]), False

    def step(self, loaded: Loaded, stream: tuple[int, ...]) -> None:
        batch, dropout = loaded.batch, self._plan.learning.dropout
        logits = self._network.forward(loaded.inputs, batch, dropout, stream)
        # Autograd covers only the loss. The network's backward pass is written by hand.
        leaf = logits.detach().requires_grad_()
        loss = self._loss(leaf, batch.examples)
        (gradient,) = torch.autograd.grad(loss / len(logits), leaf)
        self._network.backward(gradient, batch, dropout)
        self.optimizer.step(self._network.gradients)
        self._total += float(loss.detach())

    def take_loss(self) -> float:
        total, self._total = self._total, 0.0
        return total

    def logits(self, loaded: Loaded) -> Rows:
        return self._network.forward(loaded.inputs, loaded.batch).numpy()
