"""Graphormer and GT, as the parts between attentions. These see each token alone, so they run on tiles.

    Graphormer   x = r x + Drop(W_o Attn(Norm(x)));   x = x + Drop(W_2 GELU(W_1 Norm(x)))
    GT           x = Norm(r x + W_o Drop(Attn(x)));   x = Norm(x + W_2 Drop(ReLU(W_1 x)))

r is the residual's weight. Saved weights have the usual order, head by head.
"""

import math

import numpy as np
import torch
from torch.nn import functional

from graphmill.runtime.arrays import Array, NodeIds
from graphmill.training.adam import Tensors
from graphmill.transformer.dropout import dropout
from graphmill.transformer.plan import Architecture

DEGREES = 64


def degree_codes(degrees: Array) -> Array:
    """Each degree up to 15 has a code of its own. Above, there are three codes to a doubling."""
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
    for i in range(shape.layers):
        for name in ("query", "key", "value", "out"):
            linear(f"layers.{i}.{name}", hidden, hidden)
        for name in ("value", "out") if shape.residual < 1 else ():  # then the only way through
            weights[f"layers.{i}.{name}.weight"] = np.eye(hidden)
        linear(f"layers.{i}.widen", shape.feed_forward, hidden)
        linear(f"layers.{i}.narrow", hidden, shape.feed_forward)
        norm(f"layers.{i}.attention_norm")
        norm(f"layers.{i}.feed_forward_norm")
    if shape.model == "graphormer":
        norm("norm")
    linear("classes", shape.classes, hidden)
    return {name: torch.tensor(value, dtype=torch.float32) for name, value in weights.items()}


class Layers:
    """For one pass. `weights` has each layer's query, key and value as one map, in the kernels' order."""

    def __init__(self, shape: Architecture, saved: Tensors, workers: int, key: int | None) -> None:
        self._shape, self._key, self._saved = shape, key, saved
        self.weights = {
            name: value.detach().requires_grad_(key is not None)
            for name, value in self._arranged(saved, workers).items()
        }
        self._workers = workers

    def _arranged(self, saved: Tensors, workers: int) -> Tensors:
        shape, weights = self._shape, dict(saved)
        order = (
            torch.arange(shape.hidden)
            .view(workers, shape.heads // workers, -1)
            .mT.reshape(workers, -1)
        )
        for i in range(shape.layers):
            for kind in ("weight", "bias"):
                three = [
                    weights.pop(f"layers.{i}.{name}.{kind}")[order]
                    for name in ("query", "key", "value")
                ]
                weights[f"layers.{i}.qkv.{kind}"] = torch.cat(three, 1).flatten(0, 1)
            weights[f"layers.{i}.out.weight"] = saved[f"layers.{i}.out.weight"][:, order.flatten()]
        return weights

    def gradients(self) -> Tensors:
        """What the backward passes have gathered, in the saved order."""
        with torch.enable_grad():
            saved = {name: value.detach().requires_grad_() for name, value in self._saved.items()}
            arranged = self._arranged(saved, self._workers)
            found = [
                torch.zeros_like(each) if each.grad is None else each.grad
                for each in self.weights.values()
            ]
            return dict(
                zip(
                    saved,
                    torch.autograd.grad(list(arranged.values()), list(saved.values()), found),
                    strict=True,
                )
            )

    def _linear(self, name: str, x: torch.Tensor) -> torch.Tensor:
        return functional.linear(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def _norm(self, name: str, x: torch.Tensor) -> torch.Tensor:
        return functional.layer_norm(
            x, x.shape[1:], self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        )

    def embed(self, ids: NodeIds, features: torch.Tensor, degrees: torch.Tensor) -> torch.Tensor:
        """Tokens past the features are global; their ids count down from -1."""
        features = dropout(features, ids, self._shape.input_dropout, self._key, 0)
        x = self._linear("input", features) + self.weights["degrees"].index_select(0, degrees)
        if len(ids) > len(x):
            x = torch.cat([x, self.weights["global_tokens"][torch.from_numpy(-1 - ids[len(x) :])]])
        return dropout(x, ids, self._shape.dropout, self._key, 1)

    def before_attention(self, layer: int, x: torch.Tensor) -> torch.Tensor:
        if self._shape.model == "graphormer":
            x = self._norm(f"layers.{layer}.attention_norm", x)
        return self._linear(f"layers.{layer}.qkv", x)

    def after_attention(
        self, layer: int, ids: NodeIds, x: torch.Tensor, attended: torch.Tensor
    ) -> torch.Tensor:
        name, shape = f"layers.{layer}", self._shape

        def drop(rows: torch.Tensor, site: int) -> torch.Tensor:
            return dropout(rows, ids, shape.dropout, self._key, 2 + 2 * layer + site)

        if shape.model == "graphormer":
            x = torch.add(drop(self._linear(f"{name}.out", attended), 0), x, alpha=shape.residual)
            wide = functional.gelu(
                self._linear(f"{name}.widen", self._norm(f"{name}.feed_forward_norm", x))
            )
            return x + drop(self._linear(f"{name}.narrow", wide), 1)
        x = torch.add(self._linear(f"{name}.out", drop(attended, 0)), x, alpha=shape.residual)
        x = self._norm(f"{name}.attention_norm", x)
        wide = drop(self._linear(f"{name}.widen", x).relu_(), 1)
        return self._norm(f"{name}.feed_forward_norm", x + self._linear(f"{name}.narrow", wide))

    def embedding(self, x: torch.Tensor) -> torch.Tensor:
        return self._norm("norm", x) if self._shape.model == "graphormer" else x

    def logits(self, x: torch.Tensor) -> torch.Tensor:
        return self._linear("classes", self.embedding(x))
