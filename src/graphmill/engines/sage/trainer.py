"""Trains GraphSAGE by Adam on sampled traces, with checkpoints in `work` and temporary files in `scratch`.

It writes the best epoch's weights to `draft`, or the head start's if they beat every epoch's.
"""

import time
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from graphmill.engines.sage.centering import center_first_layer, center_of
from graphmill.engines.sage.learner import CpuLearner, Learner
from graphmill.engines.sage.network import initial_weights, layers_of
from graphmill.engines.sage.plan import SageLearning, SagePlan
from graphmill.engines.sage.prepared import SageInputs
from graphmill.graph.defaults import LARGE_GRAPH
from graphmill.graph.features import Features
from graphmill.objectives.collector import collector_for
from graphmill.objectives.label_files import load_labels
from graphmill.objectives.losses import Loss
from graphmill.runtime.arrays import NO_NODES
from graphmill.sampling.epochs import DROPOUT_STREAM
from graphmill.sampling.feed import open_feed
from graphmill.sampling.loader import Loaded, Loader
from graphmill.sampling.plan import SampledBatches
from graphmill.sampling.profile import EMBEDDING_NODES, HOTTEST
from graphmill.store.artifacts import Draft
from graphmill.store.version_facts import TrainingFacts
from graphmill.training.adam import Adam, Tensors, with_optimizer
from graphmill.training.checkpoint import TensorCheckpoints
from graphmill.training.data_parallel import Team, run_by
from graphmill.training.loop import (
    WEIGHTS,
    Epoch,
    add_sampling_time,
    best_epoch,
    epochs_of,
    fit,
    history,
)
from graphmill.training.warm_start import OutputMap, carry_over
from graphmill.workers.rank import ALONE, Advance, WorkerRank

WARMUP = 100
"""Adam's first steps are full ones, which would undo a head start or a large graph's parent.

So its step size then rises over this many.
"""


def _decay(weights: Tensors, learning: SageLearning) -> Tensors:
    """Return each weight's decay. A node's own features overfit first, so theirs can be larger."""
    decay = {
        name: torch.full(value.shape[-1:], float(learning.weight_decay))
        for name, value in weights.items()
    }
    for weight, _ in layers_of(decay):
        weight[: len(weight) // 2] *= learning.own_decay
    return decay


def start_optimizer(inputs: SageInputs, nodes: int, center: torch.Tensor, plan: SagePlan) -> Adam:
    sampling, learning, width = plan.sampling, plan.learning, len(center) // 2
    widths = [width, *[learning.hidden] * (sampling.layers - 1), inputs.labels.facts["classes"]]
    weights = initial_weights(widths, sampling.seed)
    center_first_layer(weights, center)
    if inputs.head_start:
        saved = safetensors.torch.load((inputs.head_start / WEIGHTS).read_bytes())
        weights = {name: saved[name].clone() for name in weights}
    if inputs.parent:
        outputs = OutputMap(inputs.parent, inputs.labels, inputs.objective)
        carry_over(weights, f"layers.{sampling.layers - 1}", inputs.parent, outputs)
    warmup = WARMUP if inputs.head_start or (inputs.parent and nodes >= LARGE_GRAPH) else 1
    return Adam(weights, learning.learning_rate, _decay(weights, learning), warmup=warmup)


class SageTrainer:
    def __init__(
        self,
        inputs: SageInputs,
        features: Features,
        plan: SagePlan,
        scratch: Path,
        worker: WorkerRank = ALONE,
    ) -> None:
        self._worker = worker
        self._inputs, self._features, self._plan, self._scratch = inputs, features, plan, scratch
        history_slots = len(np.load(inputs.profile / EMBEDDING_NODES))
        labels = load_labels(inputs.labels, "train", inputs.objective.outputs)
        self._examples, self._steps = len(labels), inputs.sampler.steps(len(labels))
        loss = Loss(inputs.objective, labels, plan.learning.label_smoothing)
        center = center_of(features, inputs.sampler)
        optimizer = start_optimizer(inputs, len(features), center, plan)
        start = optimizer, center, loss, plan, history_slots
        self._learner: Learner
        if worker.gpu:
            from graphmill.engines.sage.gpu_learner import GpuLearner

            profile = inputs.profile
            hottest = np.load(profile / HOTTEST) if (profile / HOTTEST).exists() else NO_NODES
            self._learner = GpuLearner(*start, hottest, worker.gpu, worker)
        else:
            self._learner = CpuLearner(*start, len(features), worker)

    @property
    def state(self) -> Tensors:
        return with_optimizer(self._learner.optimizer.parameters, self._learner.optimizer)

    def _validate(
        self, batches: Iterator[Loaded], loader: Loader
    ) -> tuple[float | None, float | None, float]:
        """Return the score, the loss, and the seconds spent computing them."""
        objective, seconds = self._inputs.objective, 0.0
        labels = load_labels(self._inputs.labels, "valid", objective.outputs)
        collector = collector_for(objective, labels, self._scratch)
        for loaded in batches:
            with loader.paused():
                start = time.perf_counter()
                collector.add(loaded.batch.examples, self._learner.logits(loaded))
                seconds += time.perf_counter() - start
        return *collector.validation(self._worker.sum), seconds

    def epochs(self, done: list[Epoch], advance: Advance) -> Generator[Epoch]:
        inputs, config, limit = self._inputs, self._plan.config, self._plan.learning.epochs
        samples = SampledBatches(inputs.sampler, inputs.profile, inputs.traces)
        switches = (config.packing, config.overlap)
        source, loader = open_feed(
            samples, self._features, self._learner.gatherer, limit, self._scratch, *switches
        )
        epochs, read_before = range(len(done), limit), 0
        with closing(loader.load(source.training(epochs))) as batches:
            for epoch in epochs:
                counts = Counter[str]()
                for step, loaded in enumerate(islice(batches, self._steps)):
                    stream = (
                        self._plan.sampling.seed,
                        DROPOUT_STREAM,
                        epoch,
                        step,
                        *self._worker.stream,
                    )
                    self._learner.step(loaded, stream)
                    batch = loaded.batch
                    counts.update(
                        examples=len(batch.examples),
                        first_layer_rows=len(batch.nodes),
                        feature_hits=loaded.hits,
                        feature_requests=loaded.hits + loaded.misses,
                        embedding_hits=len(batch.read_slots),
                        embedding_requests=batch.last_layer_inputs,
                    )
                    advance(1 / self._steps)
                loss = self._worker.total(self._learner.take_loss()) / self._examples
                valid_batches = islice(batches, inputs.traces.facts["valid_batches"])
                valid = self._validate(valid_batches, loader)
                read = loader.bytes_read
                counts["bytes_read"], read_before = read - read_before, read
                yield Epoch(loss, *valid, dict(counts))

    def train(self, work: Path, draft: Draft, team: Team | None = None) -> TrainingFacts:
        learning, optimizer = self._plan.learning, self._learner.optimizer
        checkpoints = TensorCheckpoints(work, optimizer.parameters, optimizer.state)
        limits = learning.epochs, learning.patience, learning.stop_at
        epochs = fit(run_by(team, self), checkpoints, *limits)
        add_sampling_time(epochs, self._inputs.traces.facts["epoch_seconds"])
        start, facts = self._inputs.head_start, history(epochs, team.place if team else None)
        if start and best_epoch(epochs_of(start.facts) + epochs) == 0:
            draft.copy(start, WEIGHTS)
            return facts | {"best_epoch": 0}
        checkpoints.write_best(draft)
        return facts
