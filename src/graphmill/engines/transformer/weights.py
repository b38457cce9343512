"""Initializes the weights, and rearranges them from their saved order, head by head, for the kernels."""

import math

import numpy as np
import torch

from graphmill.engines.transformer.kernels.structure import WALK_STEPS
from graphmill.engines.transformer.plan import Architecture
from graphmill.runtime.arrays import Array
from graphmill.training.adam import Tensors

DEGREES = 64
NEAR_BIAS = 12.0
"""At first, a node attends almost only along its edges, and each head falls off at its own rate."""


def degree_codes(degrees: Array) -> Array:
    """Return each degree's code. Up to 15 each has its own; above, there are three to a doubling."""
    above = np.minimum(DEGREES - 1, 4 + 3 * np.log2(np.maximum(degrees, 16)))
    return np.where(degrees < 16, degrees, above).astype(np.int64)


def initial_weights(shape: Architecture, seed: int) -> Tensors:
    rng, hidden, weights = np.random.default_rng(seed), shape.hidden, {}

    def linear(name: str, outputs: int, inputs: int) -> None:
        weights[f"{name}.weight"] = rng.uniform(-1, 1, (outputs, inputs)) / math.sqrt(inputs)
        weights[f"{name}.bias"] = np.zeros(outputs)

    def norm(name: str) -> None:
        weights[f"{name}.weight"], weights[f"{name}.bias"] = np.ones(hidden), np.zeros(hidden)

    linear("input", hidden, shape.features)
    weights["degrees"] = np.zeros((DEGREES, hidden))
    weights["global_tokens"] = 0.02 * rng.standard_normal((shape.global_tokens, hidden))
    if shape.structural:
        weights["walks"] = np.zeros((WALK_STEPS, hidden))
        beyond = np.array([0, 0, 1, 2, np.inf, 0])[:, None] * np.linspace(2, 5, shape.heads)
        weights["distances"] = np.maximum(0, NEAR_BIAS - beyond)
    for i in range(shape.layers):
        for name in ("query", "key", "value", "out"):
            linear(f"layers.{i}.{name}", hidden, hidden)
        linear(f"layers.{i}.widen", shape.feed_forward, hidden)
        linear(f"layers.{i}.narrow", hidden, shape.feed_forward)
        if shape.residual < 1:  # attention is then the way through, so a layer starts as a mean
            weights[f"layers.{i}.narrow.weight"] *= 0
            for name in ("value", "out"):
                weights[f"layers.{i}.{name}.weight"] = np.eye(hidden)
        norm(f"layers.{i}.attention_norm")
        norm(f"layers.{i}.feed_forward_norm")
    if shape.model == "graphormer":
        norm("norm")
    elif shape.residual < 1:  # no norm lifts GT's first tokens above the biases
        weights["input.weight"] *= math.sqrt(shape.features) / 8
    linear("classes", shape.classes, hidden)
    return {name: torch.tensor(value, dtype=torch.float32) for name, value in weights.items()}


def arranged(shape: Architecture, saved: Tensors, workers: int, by_head: bool = False) -> Tensors:
    """Return the weights with each layer's query, key and value as one map, worker by worker.

    Within a worker they lie `by_head` for a GPU, or with the heads side by side for the CPU's vectors.
    """
    weights, places = dict(saved), torch.arange(shape.hidden, device=saved["degrees"].device)
    places = places.view(workers, shape.heads // workers, -1)
    order = (places if by_head else places.mT).reshape(workers, -1)
    for i in range(shape.layers):
        for kind in ("weight", "bias"):
            names = (f"layers.{i}.{name}.{kind}" for name in ("query", "key", "value"))
            three = [weights.pop(name)[order] for name in names]
            weights[f"layers.{i}.qkv.{kind}"] = torch.cat(three, 1).flatten(0, 1)
        weights[f"layers.{i}.out.weight"] = saved[f"layers.{i}.out.weight"][:, order.flatten()]
    return weights


def in_saved_order(
    shape: Architecture, saved: Tensors, workers: int, gradients: Tensors
) -> Tensors:
    """Return the saved weights' gradients, given those of the `arranged` weights."""
    with torch.enable_grad():
        leaves = {name: value.detach().requires_grad_() for name, value in saved.items()}
        weights = arranged(shape, leaves, workers)
    given = [gradients[name] for name in weights]
    found = torch.autograd.grad(list(weights.values()), list(leaves.values()), given)
    return dict(zip(leaves, found, strict=True))
