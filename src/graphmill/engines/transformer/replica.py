"""One worker's copy of the model, which trains for an epoch and validates when the trainer calls it."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from graphmill.engines.transformer.inference import attention_at_rest, network_for
from graphmill.engines.transformer.kernels.pattern import Pattern
from graphmill.engines.transformer.plan import TransformerPlan
from graphmill.engines.transformer.reformation import reform
from graphmill.engines.transformer.sequence import Sequence, SequenceReader
from graphmill.engines.transformer.weights import initial_weights
from graphmill.graph.facts import Sequences
from graphmill.graph.features import Features, chunk_rows
from graphmill.graph.layout import ORDER
from graphmill.objectives.collector import collector_for
from graphmill.objectives.facts import LabelFacts, ObjectiveFacts
from graphmill.objectives.label_files import load_labels
from graphmill.objectives.losses import Loss
from graphmill.objectives.objective import Objective
from graphmill.objectives.task import task_of
from graphmill.runtime.arrays import Array, inverse
from graphmill.runtime.gpu import device_of
from graphmill.runtime.kernels.jit import random_key
from graphmill.store.artifacts import Artifact
from graphmill.training.adam import Adam, Optimizer, Tensors
from graphmill.training.loop import Epoch
from graphmill.workers.rank import Advance, WorkerRank

ORDER_STREAM, DROPOUT_STREAM = range(2)
ROW_NORM = 5.0
DEGREE_RATE = 0.1
"""Many nodes share a degree's code, which at full speed would drown their features."""
DISTANCE_RATE = 10.0
"""The bias by distance must be able to move by several units in a hundred steps."""

State = dict[str, Array]
"""The weights and the optimizer's, as they pass between processes."""


@dataclass(frozen=True)
class TransformerInputs:
    sequences: Sequences
    layout: Artifact
    split: Artifact
    labels: Artifact[LabelFacts]
    open_features: Callable[[], Features]
    objective: Objective
    parent: Artifact[ObjectiveFacts] | None = None


def feature_scale(inputs: TransformerInputs) -> float:
    """Return the factor that brings a typical row to ROW_NORM, from rows spread evenly over the input."""
    position, features = inverse(np.load(inputs.layout / ORDER)), inputs.open_features()
    rows = position[:: -(-len(position) // min(1024, chunk_rows(features.width)))]
    sample = np.empty((len(rows), features.width), np.float32)
    features.take(rows, sample)
    typical_norm = float(np.sqrt(np.square(sample, dtype=float).sum(axis=1).mean()))
    return ROW_NORM / (typical_norm or ROW_NORM)


def start_optimizer(plan: TransformerPlan, scale: float) -> tuple[Tensors, Adam]:
    """Return the weights and Adam. Input weights start and move as if features were `scale` times larger."""
    weights, learning = initial_weights(plan.shape, plan.learning.seed), plan.learning
    matrices = {name for name, value in weights.items() if value.dim() > 1} - {"distances"}
    decay = {
        name: torch.tensor(learning.weight_decay if name in matrices else 0.0) for name in weights
    }
    weights["input.weight"] *= scale
    optimizer = Adam(weights, learning.learning_rate, decay, decoupled=True)
    optimizer.factors = {"input.weight": scale, "degrees": DEGREE_RATE, "walks": DEGREE_RATE}
    optimizer.factors["distances"] = DISTANCE_RATE
    return weights, optimizer


class Replica:
    """Reads the sequences and labels, and trains its own weights. It writes only to the worker's scratch."""

    def __init__(
        self, worker: WorkerRank, inputs: TransformerInputs, plan: TransformerPlan, scale: float
    ) -> None:
        self._worker, self._plan = worker, plan
        features, global_tokens = inputs.open_features(), plan.shape.global_tokens
        sequences, layout = inputs.sequences, inputs.layout
        self._reader = SequenceReader(sequences, layout, features, global_tokens, worker)
        self._device = device_of(worker.gpu)
        _, plain = start_optimizer(plan, scale)
        self._optimizer: Optimizer = plain
        if worker.gpu:
            from graphmill.training.gpu_adam import GpuAdam

            self._optimizer = GpuAdam(plain, self._device)
        self._weights = self._optimizer.parameters
        self._network = network_for(plan.shape, self._weights, worker, self._reader.most_tokens)
        position, self._labelled = inverse(self._reader.order), {}
        for split in ("train", "valid"):
            nodes = position[np.load(inputs.split / f"{split}_nodes.npy")]
            order = np.argsort(nodes)
            labels = load_labels(inputs.labels, split, inputs.objective.outputs)
            self._labelled[split] = nodes[order], labels[order]
        self._objective, self._scratch = inputs.objective, worker.scratch
        loss = Loss(inputs.objective, self._labelled["train"][1], plan.learning.label_smoothing)
        self._loss = loss.to(self._device)
        self._train_counts = self._counts_by_sequence("train")
        self._valid_counts = self._counts_by_sequence("valid")
        self._reformed: tuple[tuple[int, float], Pattern, int] | None = None

    def _counts_by_sequence(self, split: str) -> dict[int, int]:
        """Return how many of a split's nodes each sequence has, for those that have any."""
        counts = np.diff(np.searchsorted(self._labelled[split][0], self._reader.starts))
        return {number: count for number, count in enumerate(counts.tolist()) if count > 0}

    def _attention(
        self, number: int, step: int, beta: float | None, counts: Counter[str]
    ) -> Pattern | str:
        shape, pattern = self._plan.shape, self._reader.read(number).pattern
        attention = attention_at_rest(shape, pattern)
        if shape.attention == "hybrid" and (step + 1) % self._plan.learning.switch_freq == 0:
            attention = "flash"
        if isinstance(attention, str):
            counts.update(dense_steps=1, pairs=pattern.nodes**2)
            return attention
        kept = edges = pattern.pairs - pattern.nodes
        if beta:
            if not self._reformed or self._reformed[0] != (number, beta):
                self._reformed = (number, beta), *reform(pattern, beta)
            _, attention, kept = self._reformed
        counts.update(pairs=attention.pairs, edges=edges, edges_kept=kept)
        return attention

    def _pseudo_labels(self, sequence: Sequence, attention: Pattern | str) -> torch.Tensor:
        """Return the model's predictions without dropout, sharpened."""
        tiles = self._network.outputs(sequence, attention, np.arange(len(sequence.nodes)))
        no_rows = torch.empty(0, self._plan.shape.classes, device=self._device)
        return torch.cat([no_rows, *tiles]).mul_(2).softmax(1)

    def differentiate(
        self, number: int, attention: Pattern | str, key: int, consistency: float
    ) -> tuple[float, Tensors]:
        """Differentiate the labelled nodes' mean loss, plus `consistency` times the pseudo-labels'."""
        sequence = self._reader.read(number)
        span, labelled = sequence.among(self._labelled["train"][0])
        pseudo_labels = None
        if consistency and task_of(self._objective).exclusive_classes:
            pseudo_labels = self._pseudo_labels(sequence, attention)
        rows = labelled if pseudo_labels is None else np.arange(len(pseudo_labels))
        places = np.searchsorted(rows, labelled)

        def loss_of(tile: slice, logits: torch.Tensor) -> torch.Tensor:
            first, last = np.searchsorted(places, [tile.start, tile.stop])
            chosen = logits if pseudo_labels is None else logits[places[first:last] - tile.start]
            examples = span.start + np.arange(first, last)
            loss = self._loss(chosen, examples) / self._train_counts[number]
            if pseudo_labels is None:
                return loss
            agreement = (logits.log_softmax(1) * pseudo_labels[tile]).sum()
            return loss - consistency / sequence.pattern.nodes * agreement

        return self._network.differentiate(sequence, attention, rows, loss_of, key)

    def _validate(self) -> tuple[float | None, float | None]:
        nodes, labels = self._labelled["valid"]
        if not len(nodes):
            return None, None
        collector = collector_for(self._objective, labels, self._scratch)
        for number in self._reader.in_turn(self._valid_counts):
            sequence = self._reader.read(number)
            span, rows = sequence.among(nodes)
            done = span.start
            attention = attention_at_rest(self._plan.shape, sequence.pattern)
            for logits in self._network.outputs(sequence, attention, rows):
                collector.add(np.arange(done, done + len(logits)), logits.cpu().numpy())
                done += len(logits)
            del sequence, attention
        return collector.validation(self._worker.sum)

    def run_epoch(
        self, advance: Advance, epoch: int, beta: float | None, state: State
    ) -> tuple[Epoch, State]:
        """Train on from `state`, skipping sequences without training labels. Only rank 0 returns a state."""
        learning, tensors = self._plan.learning, self._weights | self._optimizer.state
        for name, value in tensors.items():
            value.copy_(torch.from_numpy(state[name]))
        sizes, loss, counts = self._train_counts, 0.0, Counter[str]()
        order = np.random.default_rng((learning.seed, ORDER_STREAM, epoch)).permutation(list(sizes))
        for step, number in enumerate(self._reader.in_turn(order.tolist()), epoch * len(sizes)):
            key = int(random_key(learning.seed, DROPOUT_STREAM, step))
            attention = self._attention(number, step, beta, counts)
            steps = learning.epochs * len(sizes)
            # Early pseudo-labels are poor, so their weight rises over the first half.
            consistency = learning.consistency * min(1, 2 * step / steps)
            mean, gradients = self.differentiate(number, attention, key, consistency)
            self._optimizer.step(gradients, learning.rate(step, steps))
            loss += mean * sizes[number] / sum(sizes.values())
            del attention
            advance(1 / len(sizes))
        start, valid = time.perf_counter(), self._validate()
        record = Epoch(loss, *valid, time.perf_counter() - start, dict(counts, steps=len(sizes)))
        if self._worker.rank:
            return record, {}
        return record, {name: value.cpu().numpy() for name, value in tensors.items()}
