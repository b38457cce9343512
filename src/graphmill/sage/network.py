"""GraphSAGE with the mean aggregator, on a sampled batch.

    h'[v] = W [h[v], mean of h over v's neighbors] + b,    then ReLU and dropout, except at the end

W is (out, 2 in): PyG's `lin_r.weight` beside its `lin_l.weight`. The backward pass is written out,
so that every large tensor lives in a buffer that is reused, and gradients overwrite activations.
"""

import math
from itertools import pairwise

import numpy as np
import torch

from graphmill.graph.features import empty_rows
from graphmill.runtime.arrays import Rows
from graphmill.runtime.jit import random_key
from graphmill.runtime.threads import over_ranges
from graphmill.sage.batch import Batch
from graphmill.sage.layer_kernels import activate, join_mean, spread_gradient, transpose
from graphmill.training.adam import Tensors


def initial_weights(widths: list[int], seed: int) -> Tensors:
    """`widths` runs from the features to the classes."""
    rng, weights = np.random.default_rng(seed), {}
    for layer, (inputs, outputs) in enumerate(pairwise(widths)):
        bound = 1 / math.sqrt(inputs)
        matrix = rng.uniform(-bound, bound, (outputs, 2 * inputs)).astype(np.float32)
        weights[f"layers.{layer}.weight"] = torch.from_numpy(matrix).clone()
        weights[f"layers.{layer}.bias"] = torch.zeros(outputs)
    return weights


def layers_of(weights: Tensors) -> list[tuple[torch.Tensor, torch.Tensor]]:
    count = len(weights) // 2
    return [(weights[f"layers.{i}.weight"], weights[f"layers.{i}.bias"]) for i in range(count)]


def _buffer(rows: int, width: int) -> torch.Tensor:
    return torch.from_numpy(empty_rows(rows, width))


class Network:
    def __init__(self, weights: Tensors, most_rows: list[int], history_slots: int) -> None:
        """`most_rows` bounds the rows that each layer computes, last layer first."""
        self._layers = layers_of(weights)
        self.gradients = {name: torch.empty_like(value) for name, value in weights.items()}
        shapes = [
            (rows, *weight.shape)
            for rows, (weight, _) in zip(most_rows[::-1], self._layers, strict=True)
        ]
        self._output_room = [_buffer(rows, outputs) for rows, outputs, _ in shapes]
        self._input_room = [_buffer(rows, inputs) for rows, _, inputs in shapes[1:]]
        self._history = _buffer(history_slots, shapes[-1][2] // 2)
        self._inputs: list[torch.Tensor] = []
        self._hidden: list[torch.Tensor] = []

    def _swap_history(self, batch: Batch, room: torch.Tensor, computed: int) -> int:
        """Store computed rows, and append the stored ones that the batch reads. Returns the row count.

        Rows are stored before the bias, ReLU and dropout, so a reader applies its own.
        """
        history, rows, end = self._history.numpy(), room.numpy(), computed + len(batch.read_slots)
        rows[computed:end] = history[batch.read_slots]
        history[batch.write_slots] = rows[batch.write_rows]
        return end

    def forward(
        self, inputs: Rows, batch: Batch, dropout: float = 0.0, stream: tuple[int, ...] = ()
    ) -> torch.Tensor:
        """The seeds' logits, valid until the next call. `stream` names the dropout masks."""
        self._inputs, self._hidden = [torch.from_numpy(inputs)], []
        for layer, block in enumerate(batch.blocks):
            (weight, bias), room = self._layers[layer], self._output_room[layer]
            count = len(self._inputs[-1])
            torch.mm(self._inputs[-1], weight.T, out=room[:count])
            if layer == len(batch.blocks) - 1:
                count = self._swap_history(batch, room, count)
            hidden, joined = room[:count], self._input_room[layer][: len(block.offsets) - 1]
            key = random_key(*stream, layer)
            over_ranges(activate, count, len(bias), hidden.numpy(), bias.numpy(), dropout, key)
            over_ranges(
                join_mean, len(joined), 8 * len(bias), hidden.numpy(), *block, joined.numpy()
            )
            self._hidden.append(hidden)
            self._inputs.append(joined)
        weight, bias = self._layers[-1]
        return torch.addmm(
            bias, self._inputs[-1], weight.T, out=self._output_room[-1][: len(batch.examples)]
        )

    def backward(self, gradient: torch.Tensor, batch: Batch, dropout: float) -> None:
        """Fill `gradients` from the gradient of the last `forward`'s logits."""
        for layer in reversed(range(len(self._layers))):
            inputs = self._inputs[layer]
            torch.sum(gradient, 0, out=self.gradients[f"layers.{layer}.bias"])
            gradient = gradient[: len(inputs)]  # nothing lies behind a historical embedding
            torch.mm(gradient.T, inputs, out=self.gradients[f"layers.{layer}.weight"])
            if layer:
                joined = torch.mm(gradient, self._layers[layer][0], out=inputs).numpy()
                gradient, block = self._hidden[layer - 1], batch.blocks[layer - 1]
                readers = transpose(*block, len(gradient))
                rows = gradient.numpy()
                over_ranges(
                    spread_gradient,
                    len(rows),
                    2 * rows.shape[1],
                    joined,
                    block.offsets,
                    *readers,
                    dropout,
                    rows,
                )
