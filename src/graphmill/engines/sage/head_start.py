"""Learns GraphSAGE's first weights without sampling, and writes them. This is the "head start".

If each node is its own only neighbor, a layer multiplies its row by the sum of its two matrices. So
the network is a multilayer perceptron on [x, mean of x], and a step needs one row for each training
node and not a hundred. This is MLPInit (Han et al., 2023). Any way of dividing each learned matrix
between a node and its neighbors fits equally well, and one batch of validation chooses among them.
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, count, islice
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch.nn import functional

from graphmill.engines.sage.network import SageNetwork, initial_weights, layers_of
from graphmill.engines.sage.plan import HeadStart, SagePlan
from graphmill.engines.sage.prepared import SageInputs
from graphmill.graph.diffusion import rows_at
from graphmill.graph.features import Features, MemoryFeatures
from graphmill.graph.layout import ORDER
from graphmill.objectives.collector import collector_for
from graphmill.objectives.label_files import load_labels
from graphmill.objectives.losses import Loss
from graphmill.runtime.arrays import NO_NODES, inverse
from graphmill.runtime.progress import Bar
from graphmill.sampling.batch import Batch, Block
from graphmill.sampling.epochs import HEAD_START_STREAM
from graphmill.sampling.feed import loader_for
from graphmill.sampling.gather import MeansGatherer
from graphmill.sampling.loader import Loaded
from graphmill.sampling.seeds import cut_batches, random_order
from graphmill.sampling.traces import TraceSource
from graphmill.store.artifacts import Draft
from graphmill.store.version_facts import TrainingFacts
from graphmill.training.adam import Adam, Tensors
from graphmill.training.loop import WEIGHTS, Epoch, check_finite, history

RATE, LEAST_DECAY = 0.01, 3e-4
"""The step size falls evenly from RATE to zero. So few steps need no dropout, and would be slowed by it."""
SELF_SHARES = (0.5, 0.15, 0.85)
"""The shares of a matrix to try for a node itself. The first is taken if there is no validation."""


def _lone_nodes(inputs: SageInputs, steps: int) -> Iterator[Batch]:
    """Yield batches of training nodes without their neighbors."""
    sampler, nothing = inputs.sampler, (NO_NODES, NO_NODES, NO_NODES)
    rng = np.random.default_rng((sampler.sampling.seed, HEAD_START_STREAM))
    train = inverse(np.load(sampler.layout / ORDER))[np.load(sampler.split / "train_nodes.npy")]
    size = sampler.sampling.batch_size
    passes = (cut_batches(random_order(len(train), rng), size) for _ in count())
    for examples in islice(chain.from_iterable(passes), steps):
        yield Batch(examples, train[examples], Block(NO_NODES, NO_NODES), [], *nothing)


def _is_divided(name: str) -> bool:
    return name.endswith("weight") and name != "layers.0.weight"


def divided(perceptron: Tensors, self_share: float) -> Tensors:
    """Return GraphSAGE's weights, which equal the perceptron's if a node's neighbors are like it."""
    shares = self_share, 1 - self_share
    return {
        name: torch.cat([share * value for share in shares], 1) if _is_divided(name) else value
        for name, value in perceptron.items()
    }


def fit_perceptron(
    start: Tensors, batches: Iterable[Loaded], loss: Loss, settings: HeadStart
) -> tuple[Tensors, float]:
    """Return the perceptron and its mean loss. The biases and first matrix of `start` change in place."""
    weights = {
        name: torch.add(*value.chunk(2, 1)) if _is_divided(name) else value
        for name, value in start.items()
    }
    decay = torch.tensor(max(LEAST_DECAY, settings.weight_decay))
    optimizer, total = Adam(weights, RATE, dict.fromkeys(weights, decay)), 0.0
    for step, loaded in enumerate(batches):
        leaves = {name: value.detach().requires_grad_() for name, value in weights.items()}
        rows = torch.from_numpy(rows_at(MemoryFeatures(loaded.inputs.table), loaded.inputs.rows))
        for layer, (weight, bias) in enumerate(layers_of(leaves)):
            rows = functional.linear(rows.relu_() if layer else rows, weight, bias)
        mean = loss(rows, loaded.batch.examples) / len(rows)
        gradients = torch.autograd.grad(mean, [*leaves.values()])
        rate = RATE * (1 - step / settings.steps)
        optimizer.step(dict(zip(leaves, gradients, strict=True)), rate)
        total += float(mean.detach())
    return weights, total / settings.steps


def write_head_start(
    inputs: SageInputs,
    features: Features,
    plan: SagePlan,
    settings: HeadStart,
    scratch: Path,
    draft: Draft,
) -> TrainingFacts:
    """Write the weights to `draft`, and report them as one validated epoch. Loading may use `scratch`."""
    began, objective, sampling = time.perf_counter(), inputs.objective, plan.sampling
    train, valid = (load_labels(inputs.labels, x, objective.outputs) for x in ("train", "valid"))
    most_rows = sampling.most_rows(len(features))
    gatherer = MeansGatherer(features, NO_NODES, most_rows[-1])
    loader = loader_for(features, gatherer, scratch, plan.config.packing, plan.config.overlap)
    validation = TraceSource(inputs.traces, None, NO_NODES, scratch).validation()
    widths = [features.width // 2, *[settings.hidden] * (sampling.layers - 1), objective.outputs]

    def scored(weights: Tensors, some: Iterable[Loaded]) -> tuple[float | None, float | None]:
        network = SageNetwork(weights, most_rows, 0, plan.shared_masks)
        collector = collector_for(objective, valid, scratch)
        for loaded in some:
            logits = network.forward(loaded.inputs, loaded.batch)
            collector.add(loaded.batch.examples, logits.numpy())
        return collector.validation()

    with (
        closing(loader.load(chain(_lone_nodes(inputs, settings.steps), validation))) as batches,
        Bar("head start", settings.steps) as bar,
    ):
        perceptron, loss = fit_perceptron(
            initial_weights(widths, sampling.seed),
            bar.counting(islice(batches, settings.steps), lambda _: 1),
            Loss(objective, train, settings.label_smoothing),
            settings,
        )
        fitted, first = time.perf_counter(), list(islice(batches, 1))
        # Averaging makes the outputs less confident, so the loss would favor the node's own row.
        share = max(SELF_SHARES, key=lambda each: scored(divided(perceptron, each), first)[0] or 0)
        weights = divided(perceptron, share)
        epoch = Epoch(loss, *scored(weights, chain(first, batches)))
    check_finite(epoch, "the head start")
    epoch.seconds, epoch.valid_seconds = fitted - began, time.perf_counter() - fitted
    epoch.counts["bytes_read"] = loader.bytes_read
    (draft / WEIGHTS).write_bytes(safetensors.torch.save(weights))
    return history([epoch])
