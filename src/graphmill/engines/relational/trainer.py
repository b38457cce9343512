"""Trains the relational GNN by Adam, and validates the moving average of its weights after each epoch.

It writes checkpoints to `work` and the best average to `draft`, and may keep sampled batches in `spill`.
"""

import copy
import time
from collections.abc import Generator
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
from graphmill.runtime.arrays import NodeIds
from graphmill.runtime.devices import Gpu
from graphmill.runtime.gpu import device_of, repeatable, using
from graphmill.runtime.progress import Bar
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.version_facts import TrainingFacts
from graphmill.training.adam import Adam
from graphmill.training.checkpoint import TensorCheckpoints
from graphmill.training.loop import WEIGHTS, Epoch, fit, history
from graphmill.training.warm_start import OutputMap, carry_over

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
        gpu: Gpu | None,
        spill: IO[bytes],
        closed: tuple[NodeIds, Labels] | None = None,
    ) -> None:
        """It learns from the training split, or else from the `closed` examples, without validation."""
        self._problem, self._plan, self._parent, self._gpu = problem, plan, parent, gpu
        feed = Feed(problem.snapshot, problem.view, memory)
        self._blocks = feed.sampler.blocks
        numbers, self._valid_labels = numbers_in(problem, "valid", 0 if closed else VALID_EXAMPLES)
        rows, times = examples_of(problem, numbers)
        largest_batch = fitting_batch(problem.view, 1024)
        self._valid = CachedBatches(feed, rows, times, largest_batch, memory.kept, spill)
        self._valid.cache_first(len(self._valid))  # before training takes the room
        numbers, labels = closed or labelled(problem.labelled, "train")
        rows, times = examples_of(problem, numbers)
        self._order = order = np.random.default_rng(plan.seed).permutation(len(rows))
        room = self._valid.room
        self._batches = CachedBatches(feed, rows[order], times[order], plan.batch_size, room, spill)
        self._loss = Loss(problem.objective, labels, 0.0).to(device_of(gpu))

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
        count = len(self._batches)
        shares = min(count, -(-len(self._order) // EPOCH_EXAMPLES))
        random = np.random.default_rng([self._plan.seed, epoch // shares])
        order = random.permutation(count) if epoch >= shares else np.arange(count)
        return list(np.array_split(order, shares)[epoch % shares].tolist())

    @torch.no_grad()
    def _validate(
        self, network: RelationalNetwork, work: Path
    ) -> tuple[float | None, float | None]:
        collector, done = collector_for(self._problem.objective, self._valid_labels, work), 0
        for number in range(len(self._valid)):
            logits = network(self._valid[number]).cpu().numpy()
            collector.add(np.arange(done, done + len(logits)), logits)
            done += len(logits)
        return collector.validation()

    def train(self, work: Path, draft: Draft, rival: float | None = None) -> TrainingFacts:
        """Train, and give up once the validation score looks unable to come near the `rival`'s."""
        device = device_of(self._gpu)
        seeded = torch.random.fork_rng([device] if device.type == "cuda" else [])
        with using(self._gpu), repeatable(bool(self._gpu)), seeded:
            return self._train(work, draft, rival)

    def _train(self, work: Path, draft: Draft, rival: float | None) -> TrainingFacts:
        plan, network = self._plan, self._new_network()
        averaged, parameters = copy.deepcopy(network).eval(), list(network.parameters())
        flat, mean, size = _flattened(network), _flattened(averaged), plan.batch_size
        decay = torch.cat(
            [torch.full((p.numel(),), plan.weight_decay if p.ndim > 1 else 0.0) for p in parameters]
        )
        adam = Adam({"all": flat}, plan.learning_rate, {"all": decay.to(flat)})
        checkpoints = TensorCheckpoints(work, {"mean": mean}, adam.state | {"latest": flat})

        def run_epochs(done: list[Epoch], bar: Bar) -> Generator[Epoch]:
            while True:
                numbers, total, seen = self._batches_of(len(done)), flat.new_zeros(()), 0
                torch.manual_seed(plan.seed << 20 | len(done))
                for number in numbers:
                    examples = self._order[number * size : (number + 1) * size]
                    loss = self._loss(network(self._batches[number]), examples)
                    gradients = torch.autograd.grad(loss / size, parameters)
                    adam.step({"all": torch.cat([each.reshape(-1) for each in gradients])})
                    mean.lerp_(flat, 1 / min(AVERAGED_STEPS, 1 + int(adam.state["steps"]) / 4))
                    total, seen = total + loss.detach(), seen + len(examples)
                    bar.advance(1 / len(numbers))
                # Decay leaves unused weights so small that a processor takes long over each.
                for each in (flat, mean, adam.state["mean.all"], adam.state["square.all"]):
                    each.masked_fill_(each.abs() < 1e-25, 0)
                start = time.perf_counter()
                score, valid_loss = self._validate(averaged, work)
                yield Epoch(float(total) / seen, score, valid_loss, time.perf_counter() - start)

        epochs = fit(
            run_epochs,
            checkpoints,
            plan.epochs,
            plan.patience,
            gives_up=partial(_is_hopeless, rival),
        )
        mean.copy_(checkpoints.best["mean"])
        weights = {name: each.cpu().clone() for name, each in averaged.state_dict().items()}
        safetensors.torch.save_file(weights, draft / WEIGHTS)
        return history(epochs)
