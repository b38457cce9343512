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
from graphmill.runtime.devices import Gpu
from graphmill.runtime.gpu import device_of, repeatable, using
from graphmill.runtime.memory import keeping_freed_memory
from graphmill.runtime.progress import Bar
from graphmill.sampling.epochs import DROPOUT_STREAM
from graphmill.store.artifacts import Draft
from graphmill.store.version_facts import TrainingFacts
from graphmill.training.adam import Adam
from graphmill.training.checkpoint import TensorCheckpoints
from graphmill.training.loop import WEIGHTS, Epoch, add_sampling_time, fit, history
from graphmill.training.warm_start import OutputMap


class GnnTrainer:
    def __init__(
        self, inputs: GnnInputs, features: Features, plan: GnnPlan, scratch: Path, gpu: Gpu | None
    ) -> None:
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
        self._optimizer = Adam(
            {name: tensor.detach() for name, tensor in self._parameters.items()},
            learning.learning_rate,
            dict.fromkeys(self._parameters, decay),
        )
        # Checkpoints get a copy, since a network may replace its buffers and not update them in place.
        self._state = {
            name: tensor.clone(memory_format=torch.contiguous_format)
            for name, tensor in runner.module.state_dict().items()
        }

    def _update(self) -> None:
        """Take a step with the gradients so far. A parameter that has none only decays."""
        gradients = {
            name: torch.zeros_like(value) if value.grad is None else value.grad.to_dense()
            for name, value in self._parameters.items()
        }
        self._optimizer.step(gradients)
        self._runner.module.zero_grad()

    def _learn(self, passes: Passes, epoch: int, bar: Bar) -> float:
        """Train for an epoch, and return its mean loss."""
        total = 0.0
        self._runner.module.train()
        with seeded(self._runner.device, self._plan.sampling.seed, DROPOUT_STREAM, epoch):
            for forward in passes.run("train"):
                loss = self._loss(forward.logits, forward.examples)
                torch.autograd.backward(loss / forward.batch_seeds)
                total += float(loss.detach())
                bar.advance(len(forward.examples) / self._examples)
                if forward.last:
                    self._update()
        return total / self._examples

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
        return *collector.validation(), seconds

    def _epochs(self, done: list[Epoch], bar: Bar) -> Generator[Epoch]:
        module, epochs = self._runner.module, range(len(done), self._plan.learning.epochs)
        module.load_state_dict(self._state)
        given = self._runner, self._inputs, self._features
        passes: Passes = (
            SampledPasses(*given, self._plan, epochs, self._scratch)
            if self._inputs.samples
            else WholePasses(*given)
        )
        with closing(passes):
            for epoch in epochs:
                loss, valid = self._learn(passes, epoch, bar), self._validate(passes)
                for name, value in module.state_dict().items():
                    self._state[name].copy_(value)
                yield Epoch(loss, *valid, passes.take_counts())

    def train(self, work: Path, draft: Draft) -> TrainingFacts:
        learning = self._plan.learning
        checkpoints = TensorCheckpoints(work, self._state, self._optimizer.state)
        with using(self._gpu), repeatable(strictly=False), keeping_freed_memory():
            epochs = fit(self._epochs, checkpoints, learning.epochs, learning.patience)
        if samples := self._inputs.samples:
            add_sampling_time(epochs, samples.traces.facts["epoch_seconds"])
        checkpoints.write_best(draft)
        return history(epochs)
