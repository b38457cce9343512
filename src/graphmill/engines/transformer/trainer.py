"""Starts the workers and runs their epochs. Checkpoints go to `work`, and the best weights to `draft`."""

from collections.abc import Generator
from pathlib import Path

import torch

from graphmill.engines.transformer.plan import TransformerPlan
from graphmill.engines.transformer.reformation import tuned_beta
from graphmill.engines.transformer.replica import (
    Replica,
    TransformerInputs,
    feature_scale,
    start_optimizer,
)
from graphmill.runtime.progress import Bar
from graphmill.store.artifacts import Draft
from graphmill.store.version_facts import TrainingFacts
from graphmill.training.checkpoint import TensorCheckpoints
from graphmill.training.loop import Epoch, fit, history
from graphmill.training.warm_start import OutputMap, carry_over
from graphmill.workers.group import start_workers
from graphmill.workers.placement import WorkerPlacement


def train(
    inputs: TransformerInputs,
    plan: TransformerPlan,
    work: Path,
    place: WorkerPlacement,
    draft: Draft,
) -> TrainingFacts:
    learning, scale = plan.learning, feature_scale(inputs)
    weights, optimizer = start_optimizer(plan, scale)
    if inputs.parent:
        outputs = OutputMap(inputs.parent, inputs.labels, inputs.objective)
        carry_over(weights, "classes", inputs.parent, outputs)
    state = weights | optimizer.state

    def run_epochs(done: list[Epoch], bar: Bar) -> Generator[Epoch]:
        with start_workers(place, Replica, inputs, plan, scale) as workers:
            while True:
                beta = learning.beta
                if learning.reform and beta is None:
                    pairs = [epoch.counts["pairs"] for epoch in done]
                    beta = tuned_beta([epoch.loss for epoch in done], pairs)
                arrays = {name: value.numpy() for name, value in state.items()}
                epoch, arrays = workers.call("run_epoch", bar.advance, len(done), beta, arrays)[0]
                for name, value in state.items():
                    value.copy_(torch.from_numpy(arrays[name]))
                yield epoch

    checkpoints = TensorCheckpoints(work, weights, optimizer.state)
    epochs = fit(run_epochs, checkpoints, learning.epochs, learning.patience)
    checkpoints.write_best(draft)
    return history(epochs, place)
