"""Trains the relational GNN by Adam, and validates the moving average of its weights after each epoch.

It writes checkpoints to `work` and the best average to `draft`, and may keep sampled batches in `spill`.
"""

import copy
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import IO

import numpy as np
import safetensors.torch
import torch

from graphmill.engines.relational.feed import CachedBatches, Feed, examples_of, numbers_in
from graphmill.engines.relational.network import RelationalNetwork
from graphmill.engines.relational.plan import (
    EPOCH_EXAMPLES,
    VALID_EXAMPLES,
    Memory,
    RelationalLearning,
    RelationalProblem,
    fitting_batch,
)
from graphmill.objectives.collector import collector_for
from graphmill.objectives.facts import ObjectiveFacts
from graphmill.objectives.label_files import Labels, labelled
from graphmill.objectives.losses import Loss
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.gpu import device_of, repeatable, using
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.version_facts import TrainingFacts
from graphmill.training.adam import Adam, Averaged, Tensors, with_optimizer
from graphmill.training.checkpoint import TensorCheckpoints
from graphmill.training.data_parallel import Team, run_by
from graphmill.training.loop import WEIGHTS, Epoch, fit, history
from graphmill.training.warm_start import OutputMap, carry_over
from graphmill.workers.rank import Advance, WorkerRank, shared_steps

AVERAGED_STEPS = 100
"""The average follows about this many of the latest steps, or a quarter of all so far."""
LEAST_EPOCHS, USEFUL_ERROR = 6, 1.15
"""A GNN whose error is more than this multiple of the trees' seldom helps them in a blend."""


def _is_hopeless(rival: float | None, epochs: list[Epoch]) -> bool:
    """Return whether the error would stay too far above a rival's, even if it went on falling as of late."""
    if rival is None or len(epochs) < LEAST_EPOCHS:
        return False
    bests = list(accumulate((each.valid_score or 0 for each in epochs), max))
    hoped = bests[-1] + 4 * (bests[-1] - bests[len(bests) // 2 - 1])
    return 1 - hoped > USEFUL_ERROR * (1 - rival)


def _flattened(network: RelationalNetwork) -> torch.Tensor:
    """Move all parameters into one tensor, so that a step of Adam is a few operations."""
    parameters = list(network.parameters())
    flat = torch.nn.utils.parameters_to_vector(parameters).detach()
    torch.nn.utils.vector_to_parameters(flat, parameters)
    return flat


class RelationalTrainer:
    def __init__(
        self,
        problem: RelationalProblem,
        plan: RelationalLearning,
        memory: Memory,
        parent: Artifact[ObjectiveFacts] | Path | None,
        worker: WorkerRank,
        spill: IO[bytes],
        closed: tuple[NodeIds, Labels] | None = None,
    ) -> None:
        """It learns from the training split, or else from the `closed` examples, without validation.

        Each worker has the examples of a range of the entities.
        """
        self._problem, self._plan, self._parent, self._worker = problem, plan, parent, worker
        self._gpu, feed = worker.gpu, Feed(problem.snapshot, problem.view, memory)
        self._blocks, workers = feed.sampler.blocks, worker.world_size
        numbers, self._valid_labels = numbers_in(problem, "valid", 0 if closed else VALID_EXAMPLES)
        rows, times = examples_of(problem, numbers)
        self._own_valid = own = self._own(rows)
        largest_batch = fitting_batch(problem.view, 1024)
        self._valid = CachedBatches(feed, rows[own], times[own], largest_batch, memory.kept, spill)
        self._valid.cache_first(len(self._valid))  # before training takes the room
        numbers, labels = closed or labelled(problem.labelled, "train")
        rows, times = examples_of(problem, numbers)
        self._order = order = np.random.default_rng(plan.seed).permutation(self._own(rows))
        steps = -(-min(len(rows), EPOCH_EXAMPLES) // plan.batch_size)
        self._size = -(-plan.batch_size * steps // (workers * shared_steps(steps, workers)))
        self._steps = -(-len(rows) // (workers * self._size))
        self._shares = min(self._steps, -(-len(rows) // EPOCH_EXAMPLES))
        room = self._valid.room
        self._batches = CachedBatches(feed, rows[order], times[order], self._size, room, spill)
        self._loss = Loss(problem.objective, labels, 0.0).to(device_of(self._gpu))
        with self._seeded():
            self._network = self._new_network()
        self._averaged = copy.deepcopy(self._network).eval()
        self._flat, self._mean = _flattened(self._network), _flattened(self._averaged)
        parameters = self._network.parameters()
        decay = torch.cat(
            [torch.full((p.numel(),), plan.weight_decay if p.ndim > 1 else 0.0) for p in parameters]
        )
        adam = Adam({"all": self._flat}, plan.learning_rate, {"all": decay.to(self._flat)})
        self._adam = Averaged(adam, worker)

    def _own(self, rows: NodeIds) -> Array:
        """Return the ascending places of the worker's share of some examples."""
        return np.sort(self._worker.own(np.argsort(rows, kind="stable")))

    @contextmanager
    def _seeded(self) -> Iterator[None]:
        device = device_of(self._gpu)
        seeded = torch.random.fork_rng([device] if device.type == "cuda" else [])
        with using(self._gpu), repeatable(bool(self._gpu)), seeded:
            yield

    @property
    def state(self) -> Tensors:
        scales = {f"scale/{name}": each for name, each in self._network.named_buffers()}
        scales |= {f"mean scale/{name}": each for name, each in self._averaged.named_buffers()}
        return with_optimizer({"latest": self._flat, "mean": self._mean} | scales, self._adam)

    def _new_network(self) -> RelationalNetwork:
        problem, plan = self._problem, self._plan
        torch.manual_seed(plan.seed)
        network = RelationalNetwork(self._blocks, plan.hidden, problem.objective.outputs)
        network.dropout, network.input_dropout = plan.dropout, plan.input_dropout
        if isinstance(self._parent, Path):
            network.load_state_dict(safetensors.torch.load_file(self._parent))
        elif self._parent:
            outputs = OutputMap(self._parent, problem.labelled.labels, problem.objective)
            carry_over(network.state_dict(), "head", self._parent, outputs)
        else:
            wanted = 2 * fitting_batch(problem.view, 1024)
            count = min(len(self._batches), -(-wanted // plan.batch_size))
            pieces = zip(*(self._batches[i].blocks for i in range(count)), strict=True)
            network.standardize([np.concatenate(each) for each in pieces])
        return network.to(device_of(self._gpu))

    def _batches_of(self, epoch: int) -> list[int]:
        """Return an epoch's batches. With many examples, several epochs share one pass over them."""
        count, shares = self._steps, self._shares
        random = np.random.default_rng([self._plan.seed, epoch // shares])
        order = random.permutation(count) if epoch >= shares else np.arange(count)
        return list(np.array_split(order, shares)[epoch % shares].tolist())

    @torch.no_grad()
    def _validate(self) -> tuple[float | None, float | None]:
        scratch, done = self._worker.scratch, 0
        collector = collector_for(self._problem.objective, self._valid_labels, scratch)
        for number in range(len(self._valid)):
            logits = self._averaged(self._valid[number]).cpu().numpy()
            collector.add(self._own_valid[done : done + len(logits)], logits)
            done += len(logits)
        return collector.validation(self._worker.sum)

    def _step(self, number: int) -> tuple[torch.Tensor, int]:
        """Learn from a batch, and return its loss and size. A worker's last batch may be empty."""
        examples = self._order[number * self._size : (number + 1) * self._size]
        if len(examples):
            loss = self._loss(self._network(self._batches[number]), examples)
            parts = torch.autograd.grad(loss / self._size, list(self._network.parameters()))
            gradient = torch.cat([each.reshape(-1) for each in parts])
        else:
            loss, gradient = self._flat.new_zeros(()), torch.zeros_like(self._flat)
        self._adam.step({"all": gradient})
        steps = int(self._adam.state["steps"])
        self._mean.lerp_(self._flat, 1 / min(AVERAGED_STEPS, 1 + steps / 4))
        return loss.detach(), len(examples)

    def epochs(self, done: list[Epoch], advance: Advance) -> Generator[Epoch]:
        worker, moments = self._worker, self._adam.state
        with self._seeded():
            while True:
                numbers, total, seen = self._batches_of(len(done)), self._flat.new_zeros(()), 0
                torch.manual_seed((self._plan.seed << 20 | len(done)) ^ worker.rank << 48)
                for number in numbers:
                    loss, count = self._step(number)
                    total, seen = total + loss, seen + count
                    advance(1 / len(numbers))
                # Decay leaves unused weights so small that a processor takes long over each.
                for each in (self._flat, self._mean, moments["mean.all"], moments["square.all"]):
                    each.masked_fill_(each.abs() < 1e-25, 0)
                mean_loss, start = (
                    worker.total(float(total)) / worker.total(seen),
                    time.perf_counter(),
                )
                valid = self._validate()
                yield Epoch(mean_loss, *valid, time.perf_counter() - start, {"examples": seen})

    def train(
        self, work: Path, draft: Draft, rival: float | None = None, team: Team | None = None
    ) -> TrainingFacts:
        """Train, and give up once the validation score looks unable to come near the `rival`'s."""
        plan, latest = self._plan, self._adam.state | {"latest": self._flat}
        checkpoints = TensorCheckpoints(work, {"mean": self._mean}, latest)
        gives_up = partial(_is_hopeless, rival)
        epochs = fit(run_by(team, self), checkpoints, plan.epochs, plan.patience, gives_up=gives_up)
        self._mean.copy_(checkpoints.best["mean"])
        weights = {name: each.cpu().clone() for name, each in self._averaged.state_dict().items()}
        safetensors.torch.save_file(weights, draft / WEIGHTS)
        return history(epochs, team.place if team else None)
