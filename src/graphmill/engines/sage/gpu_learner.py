"""Takes training steps on a GPU. While one batch is computed, another stream gathers the next."""

from functools import partial
from itertools import cycle

import numpy as np
import torch

from graphmill.engines.sage.centering import Centered
from graphmill.engines.sage.gpu_batch import Padded, PaddedSizes, pad
from graphmill.engines.sage.gpu_cache import GpuCache
from graphmill.engines.sage.gpu_network import GpuSageNetwork
from graphmill.engines.sage.plan import SagePlan
from graphmill.graph.features import Features
from graphmill.objectives.losses import Loss
from graphmill.runtime.arrays import NodeIds, Rows
from graphmill.runtime.devices import Gpu
from graphmill.runtime.direct_io import page_buffer
from graphmill.runtime.gpu import CudaEvent, ReplayedStep, device_of, dtype_of, pinned, side_stream
from graphmill.runtime.kernels.jit import random_key
from graphmill.sampling.gather import Gatherer
from graphmill.sampling.loader import Loaded
from graphmill.training.adam import Adam, Averaged
from graphmill.training.gpu_adam import GpuAdam
from graphmill.workers.rank import ALONE, WorkerRank

LANES = 3


class _Lane:
    """The buffers and events of one batch in flight."""

    def __init__(self, sizes: PaddedSizes, width: int, gpu: Gpu) -> None:
        device, lengths = device_of(gpu), sizes.lengths
        self._pages = page_buffer(4 * sum(lengths))
        self.sent = pinned(self._pages).view(torch.int32)[: sum(lengths)]
        self.received = torch.zeros_like(self.sent, device=device)
        self.on_host = Padded(np.split(self.sent.numpy(), np.cumsum(lengths)[:-1]))
        self.batch = Padded(list(self.received.split(lengths)))  # type: ignore[no-untyped-call]
        self.first = torch.zeros(sizes.rows[0], width, dtype=dtype_of(gpu), device=device)
        self.ready, self.done = CudaEvent(device), CudaEvent(device)
        self.replayed = ReplayedStep(device)
        self.done.set()


class GpuLearner:
    """The `Learner` for a GPU, which trains a copy of the weights there. Batches take the lanes in turn."""

    def __init__(
        self,
        optimizer: Adam,
        center: torch.Tensor,
        loss: Loss,
        plan: SagePlan,
        history_slots: int,
        hottest: NodeIds,
        gpu: Gpu,
        worker: WorkerRank = ALONE,
    ) -> None:
        self._is_alone = worker.world_size == 1
        self._plan, self._gpu, self._hottest, device = plan, gpu, hottest, device_of(gpu)
        adam, self._loss = GpuAdam(optimizer, device), loss.to(device)
        self.optimizer, self._gradients = Centered(Averaged(adam, worker), center), adam.gradients
        weights = adam.parameters
        self._network = GpuSageNetwork(weights, adam.gradients)
        self._history_slots = history_slots
        self._width, self._side_stream = weights["layers.0.weight"].shape[1], side_stream(device)
        self._total = torch.zeros((), dtype=torch.float64, device=device)
        self._sizes = PaddedSizes((0,) * plan.sampling.layers, (0,) * plan.sampling.layers)
        self._lanes = cycle(list[_Lane]())

    def gatherer(self, features: Features, hot: NodeIds) -> tuple[Gatherer, bool]:
        self._cache = GpuCache(features, self._hottest, hot, self._plan.sampling, self._gpu)
        self._network.keep_history(self._history_slots, self._cache.spare_bytes)
        return self._cache.gatherer, self._cache.complete

    def _feed(self, loaded: Loaded, keys: list[np.uint64]) -> _Lane:
        batch, (table, rows), sizes = loaded.batch, loaded.inputs, PaddedSizes.of(loaded.batch)
        if not self._sizes.holds(sizes):
            self._total.item()  # the old lanes must be idle before their memory is used again
            self._sizes, self._lanes = self._sizes.grown(sizes), cycle([])
            self._lanes = cycle([_Lane(self._sizes, self._width, self._gpu) for _ in range(LANES)])
        lane, count = next(self._lanes), len(batch.nodes)
        lane.ready.hold_host()
        pad(batch, rows[:count], rows[count:] if self._cache.averages else None, keys, lane.on_host)
        with self._side_stream():
            lane.done.hold_stream()
            lane.received.copy_(lane.sent, non_blocking=True)
            self._cache.fill(table, lane.batch, lane.first)
            lane.ready.set()
        lane.ready.hold_stream()
        return lane

    def _learn(self, lane: _Lane) -> None:
        batch, dropout = lane.batch, self._plan.learning.dropout
        logits, saved = self._network.forward(lane.first, batch, dropout)
        real = torch.arange(len(logits), device=logits.device) < batch.counts[0]
        loss = (self._loss.each(logits.requires_grad_(), batch.examples) * real).sum()
        (gradient,) = torch.autograd.grad(loss / batch.counts[0], logits)
        self._network.backward(gradient, saved, batch, dropout)
        self.optimizer.step(self._gradients)
        self._total += loss.detach()

    def step(self, loaded: Loaded, stream: tuple[int, ...]) -> None:
        keys = [random_key(*stream, layer) for layer in range(len(loaded.batch.blocks))]
        lane = self._feed(loaded, keys)
        if self._is_alone:
            lane.replayed.run(partial(self._learn, lane))
        else:  # An exchange through Gloo cannot be captured in a CUDA graph.
            self._learn(lane)
        lane.done.set()
        if not self._cache.complete:  # the loader is about to reuse the rows that it read from disk
            lane.ready.hold_host()

    def take_loss(self) -> float:
        total = float(self._total)
        self._total.zero_()
        return total

    def logits(self, loaded: Loaded) -> Rows:
        lane = self._feed(loaded, [])
        logits, _ = self._network.forward(lane.first, lane.batch, 0.0)
        return logits[: len(loaded.batch.examples)].cpu().numpy()
