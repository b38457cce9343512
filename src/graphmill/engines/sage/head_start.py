"""Learns GraphSAGE's first weights without sampling, and writes them. This is the "head start".

If each node is its own only neighbor, a layer multiplies its row by the sum of its two matrices. So
the network is a multilayer perceptron on [x, mean of x], and a step needs one row for each training
node and not a hundred. This is MLPInit (Han et al., 2023). Any way of dividing each learned matrix
between a node and its neighbors fits equally well. One batch of validation chooses among them, and
between a weak and a strong weight decay.
"""

import time
from collections.abc import Iterable
from contextlib import closing
from itertools import chain, count, islice, product
from pathlib import Path
from statistics import fmean

import numpy as np
import safetensors.torch
import torch
from torch.nn import functional

from graphmill.engines.sage.centering import Centered, center_first_layer, center_of
from graphmill.engines.sage.network import SageNetwork, initial_weights, layers_of
from graphmill.engines.sage.plan import HeadStart, SagePlan
from graphmill.engines.sage.prepared import SageInputs
from graphmill.graph.diffusion import nodes_in, rows_at
from graphmill.graph.features import Features, MemoryFeatures
from graphmill.objectives.collector import collector_for
from graphmill.objectives.label_files import load_labels
from graphmill.objectives.losses import Loss
from graphmill.runtime.arrays import NO_NODES, NodeIds
from graphmill.runtime.kernels.vector_ir import FEATURES
from graphmill.runtime.progress import Bar
from graphmill.sampling.batch import Batch, Block
from graphmill.sampling.epochs import HEAD_START_STREAM, nodes_of_split
from graphmill.sampling.feed import loader_for
from graphmill.sampling.gather import MeansGatherer
from graphmill.sampling.loader import Loaded
from graphmill.sampling.seeds import cut_batches, random_order
from graphmill.sampling.traces import Trace, TraceSource
from graphmill.store.artifacts import Draft
from graphmill.store.version_facts import TrainingFacts
from graphmill.training.adam import Adam, Tensors
from graphmill.training.loop import WEIGHTS, Epoch, check_finite, history

RATE = 0.01
"""The step size falls evenly from this to zero. So few steps need no dropout, and would be slowed by it."""
RISING_SHARE = 1 / 8
"""The step size first rises, over this share of the steps. Full ones at once leave many units dead."""
DECAYS = 3e-4, 3e-3
"""The weight decays to try. Noisy features need the stronger, or the perceptron learns their noise."""
SELF_SHARES = (0.5, 0.15, 0.85)
"""The shares of a matrix to try for a node itself. The first is taken if there is no validation."""
HAS_BFLOAT16 = "+avx512bf16" in FEATURES
"""Such a processor multiplies bfloat16 about four times as fast as torch does float32."""


def _lone_nodes(inputs: SageInputs, steps: int) -> list[Batch]:
    """Return batches of training nodes without their neighbors."""
    sampling, nothing = inputs.sampler.sampling, (NO_NODES, NO_NODES, NO_NODES)
    rng = np.random.default_rng((sampling.seed, HEAD_START_STREAM))
    train = nodes_of_split(inputs.sampler, "train")
    passes = (cut_batches(random_order(len(train), rng), sampling.batch_size) for _ in count())
    return [
        Batch(examples, train[examples], Block(NO_NODES, NO_NODES), [], *nothing)
        for examples in islice(chain.from_iterable(passes), steps)
    ]


def _is_divided(name: str) -> bool:
    return name.endswith("weight") and name != "layers.0.weight"


def divided(perceptron: Tensors, self_share: float) -> Tensors:
    """Return GraphSAGE's weights, which equal the perceptron's if a node's neighbors are like it."""
    shares = self_share, 1 - self_share
    return {
        name: torch.cat([share * value for share in shares], 1) if _is_divided(name) else value
        for name, value in perceptron.items()
    }


class Perceptron:
    """Trains a copy of GraphSAGE's weights `start`, with each node as its own only neighbor."""

    def __init__(self, start: Tensors, center: torch.Tensor, decay: float) -> None:
        self.weights = {
            name: torch.add(*value.chunk(2, 1)) if _is_divided(name) else value.clone()
            for name, value in start.items()
        }
        center_first_layer(self.weights, center)
        adam = Adam(self.weights, RATE, dict.fromkeys(start, torch.tensor(decay)))
        self._optimizer, self.losses = Centered(adam, center), list[float]()

    def step(self, rows: torch.Tensor, examples: NodeIds, loss: Loss, rate: float) -> None:
        leaves = {name: value.detach().requires_grad_() for name, value in self.weights.items()}
        *hidden, last = layers_of(leaves)
        with torch.autocast("cpu", enabled=rows.dtype == torch.bfloat16):
            for weight, bias in hidden:
                rows = functional.linear(rows, weight, bias).relu_()
        mean = loss(functional.linear(rows.float(), *last), examples) / len(rows)
        gradients = torch.autograd.grad(mean, [*leaves.values()])
        self._optimizer.step(dict(zip(leaves, gradients, strict=True)), rate)
        self.losses.append(float(mean.detach()))


def _most_used(batches: Iterable[Trace], nodes: int, most: int) -> NodeIds:
    """Return the sorted nodes that the batches use most often, to be read in one pass and kept."""
    uses = np.zeros(nodes, np.int16)
    for trace in batches:
        uses[trace.load().nodes] += 1
    used = nodes_in(uses)
    return np.sort(used[np.argsort(-uses[used], kind="stable")[:most]])


def write_head_start(
    inputs: SageInputs,
    features: Features,
    plan: SagePlan,
    settings: HeadStart,
    memory: int,
    scratch: Path,
    draft: Draft,
) -> TrainingFacts:
    """Write the weights to `draft`, and report them as one validated epoch.

    Rows are kept in `memory` bytes, and loading the others may use `scratch`.
    """
    began, objective, sampling = time.perf_counter(), inputs.objective, plan.sampling
    train, valid = (load_labels(inputs.labels, x, objective.outputs) for x in ("train", "valid"))
    validation = TraceSource(inputs.traces, None, NO_NODES, None).validation()
    traces = [*_lone_nodes(inputs, settings.steps), *validation]
    most_rows = sampling.most_rows(len(features))
    hot = _most_used(traces, len(features), memory // (features.dtype.itemsize * features.width))
    gatherer = MeansGatherer(features, hot, most_rows[-1])
    loader = loader_for(features, gatherer, scratch, plan.config.packing, plan.config.overlap)
    widths = [features.width // 2, *[settings.hidden] * (sampling.layers - 1), objective.outputs]
    weights, center = initial_weights(widths, sampling.seed), center_of(features, inputs.sampler)
    decays = dict.fromkeys(max(each, settings.weight_decay) for each in DECAYS)
    perceptrons = [Perceptron(weights, center, decay) for decay in decays]
    loss = Loss(objective, train, settings.label_smoothing)
    kind = torch.bfloat16 if HAS_BFLOAT16 and features.dtype == np.float16 else torch.float32
    network = SageNetwork(weights, most_rows, 0, plan.shared_masks)

    def scored(
        choice: tuple[Perceptron, float], some: Iterable[Loaded]
    ) -> tuple[float | None, float | None]:
        """Put a perceptron's weights into the network, divided by a share, and validate it."""
        for name, value in divided(choice[0].weights, choice[1]).items():
            weights[name].copy_(value)
        collector = collector_for(objective, valid, scratch)
        for loaded in some:
            logits = network.forward(loaded.inputs, loaded.batch)
            collector.add(loaded.batch.examples, logits.numpy())
        return collector.validation()

    with closing(loader.load(iter(traces))) as batches, Bar("head start", settings.steps) as bar:
        for step, loaded in enumerate(islice(batches, settings.steps)):
            rows = rows_at(MemoryFeatures(loaded.inputs.table), loaded.inputs.rows)
            given = torch.from_numpy(rows).to(kind), loaded.batch.examples
            rate = RATE * min((step + 1) / RISING_SHARE, settings.steps - step) / settings.steps
            for each in perceptrons:
                each.step(*given, loss, rate)
            bar.advance()
        fitted, first = time.perf_counter(), list(islice(batches, 1))
        # Averaging makes the outputs less confident, so the loss would favor the node's own row.
        best = max(product(perceptrons, SELF_SHARES), key=lambda x: scored(x, first)[0] or 0)
        epoch = Epoch(fmean(best[0].losses), *scored(best, chain(first, batches)))
    check_finite(epoch, "the head start")
    epoch.seconds, epoch.valid_seconds = fitted - began, time.perf_counter() - fitted
    epoch.counts["bytes_read"] = loader.bytes_read
    (draft / WEIGHTS).write_bytes(safetensors.torch.save(weights))
    return history([epoch])
