"""Trains a built-in network or the user's by Adam, from fresh weights or a parent's, and stops early.

It writes checkpoints to `work`, temporary files to `scratch`, and the best weights to `draft`.
"""

from collections.abc import Generator
from contextlib import closing
from pathlib import Path

import torch

from graphmill.engines.gnn.passes import Passes, SampledPasses, WholePasses
from graphmill.engines.gnn.plan import GnnInputs, GnnPlan
from graphmill.engines.gnn.runner import Runner, seeded
from graphmill.engines.gnn.weights import continue_from
from graphmill.graph.features import Features
from graphmill.objectives.collector import collector_for
from graphmill.objectives.label_files import load_labels
from graphmill.objectives.losses import Loss
from graphmill.runtime.gpu import device_of, repeatable, using
from graphmill.runtime.memory import keeping_freed_memory
from graphmill.sampling.epochs import DROPOUT_STREAM
from graphmill.store.artifacts import Draft
from graphmill.store.version_facts import TrainingFacts
from graphmill.training.adam import Adam, Averaged, Tensors, with_optimizer
from graphmill.training.checkpoint import TensorCheckpoints
from graphmill.training.data_parallel import Team, run_by
from graphmill.training.loop import WEIGHTS, Epoch, add_sampling_time, fit, history
from graphmill.training.warm_start import OutputMap
from graphmill.workers.rank import Advance, WorkerRank


class GnnTrainer:
    def __init__(
        self,
        inputs: GnnInputs,
        features: Features,
        plan: GnnPlan,
        scratch: Path,
        worker: WorkerRank,
    ) -> None:
        self._worker, gpu = worker, worker.gpu
        self._inputs, self._features, self._plan = inputs, features, plan
        self._scratch, self._gpu, learning = scratch, gpu, plan.learning
        self._runner = runner = Runner(plan.blueprint, plan.sampling.seed, device_of(gpu))
        runner.trimming = plan.trimming
        if parent := inputs.parent:
            outputs = OutputMap(parent, inputs.labels, inputs.objective)
            continue_from(runner, parent / WEIGHTS, outputs)
        labels = load_labels(inputs.labels, "train", inputs.objective.outputs)
        self._examples = len(labels)
        self._loss = Loss(inputs.objective, labels, learning.label_smoothing).to(runner.device)
        self._parameters = {
            name: tensor
            for name, tensor in runner.module.named_parameters()
            if tensor.requires_grad
        }
        decay = torch.tensor(float(learning.weight_decay), device=runner.device)
        adam = Adam(
            {name: tensor.detach() for name, tensor in self._parameters.items()},
            learning.learning_rate,
            dict.fromkeys(self._parameters, decay),
        )
        self._optimizer = Averaged(adam, worker)
        # Checkpoints get a copy, since a network may replace its buffers and not update them in place.
        self._state = {
            name: tensor.clone(memory_format=torch.contiguous_format)
            for name, tensor in runner.module.state_dict().items()
        }

    @property
    def state(self) -> Tensors:
        return with_optimizer(self._state, self._optimizer)

    def _update(self) -> None:
        """Take a step with the gradients so far. A parameter that has none only decays."""
        gradients = {
            name: torch.zeros_like(value) if value.grad is None else value.grad.to_dense()
            for name, value in self._parameters.items()
        }
        self._optimizer.step(gradients)
        self._runner.module.zero_grad()

    def _learn(self, passes: Passes, epoch: int, advance: Advance) -> float:
        """Train for an epoch, and return its mean loss."""
        total, worker, module = 0.0, self._worker, self._runner.module
        module.train()
        stream = self._plan.sampling.seed, DROPOUT_STREAM, epoch, *worker.stream
        with seeded(self._runner.device, *stream):
            for forward in passes.run("train"):
                loss = self._loss(forward.logits, forward.examples)
                torch.autograd.backward(loss / forward.batch_seeds)
                total += float(loss.detach())
                advance(len(forward.examples) * worker.world_size / self._examples)
                if forward.last:
                    self._update()
        for buffer in module.buffers() if worker.world_size > 1 else ():
            if buffer.is_floating_point():  # such as the running means of batch normalization
                worker.sum(summed := buffer.detach().double().contiguous())
                buffer.detach().copy_(summed / worker.world_size)
        return worker.total(total) / self._examples

    def _validate(self, passes: Passes) -> tuple[float | None, float | None, float]:
        """Return the score, the loss, and the seconds that they took."""
        objective, seconds = self._inputs.objective, 0.0
        labels = load_labels(self._inputs.labels, "valid", objective.outputs)
        collector = collector_for(objective, labels, self._scratch)
        self._runner.module.eval()
        with torch.no_grad(), seeded(self._runner.device, self._plan.sampling.seed):
            for forward in passes.run("valid") if len(labels) else ():
                collector.add(forward.examples, forward.logits.cpu().numpy())
                seconds += forward.seconds
        return *collector.validation(self._worker.sum), seconds

    def epochs(self, done: list[Epoch], advance: Advance) -> Generator[Epoch]:
        module, epochs = self._runner.module, range(len(done), self._plan.learning.epochs)
        module.load_state_dict(self._state)
        given = self._runner, self._inputs, self._features
        passes: Passes = (
            SampledPasses(*given, self._plan, epochs, self._scratch)
            if self._inputs.samples
            else WholePasses(*given, self._worker)
        )
        with closing(passes), using(self._gpu), repeatable(strictly=False), keeping_freed_memory():
            for epoch in epochs:
                loss, valid = self._learn(passes, epoch, advance), self._validate(passes)
                for name, value in module.state_dict().items():
                    self._state[name].copy_(value)
                yield Epoch(loss, *valid, passes.take_counts())

    def train(self, work: Path, draft: Draft, team: Team | None = None) -> TrainingFacts:
        learning = self._plan.learning
        checkpoints = TensorCheckpoints(work, self._state, self._optimizer.state)
        epochs = fit(run_by(team, self), checkpoints, learning.epochs, learning.patience)
        if samples := self._inputs.samples:
            add_sampling_time(epochs, samples.traces.facts["epoch_seconds"])
        checkpoints.write_best(draft)
        return history(epochs, team.place if team else None)
