"""GraphSAGE with the mean aggregator, on a sampled batch.

    h'[v] = W [h[v], mean of h over v's neighbors] + b,    then ReLU and dropout, except at the end

W is (out, 2 in): PyG's `lin_r.weight` beside its `lin_l.weight`. The backward pass is written out,
so that every large tensor lives in a buffer that is reused, and gradients overwrite activations.
"""

import math
from itertools import pairwise

import numpy as np
import torch

from graphmill.engines.sage.kernels.exact import ExactLayer
from graphmill.engines.sage.kernels.layers import activate, join_mean, spread_gradient, transpose
from graphmill.engines.sage.masked_layer import LANE_ROWS, MaskedLayer
from graphmill.engines.sage.plan import LEAST_MASKED_ROWS
from graphmill.graph.features import empty_rows
from graphmill.graph.row_copy import copy_rows
from graphmill.runtime.kernels.jit import random_key
from graphmill.runtime.threads import over_ranges
from graphmill.sampling.batch import Batch, Inputs
from graphmill.training.adam import Tensors


def initial_weights(widths: list[int], seed: int) -> Tensors:
    """Return seeded initial weights. `widths` runs from the features to the classes."""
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


class SageNetwork:
    """Reads the weights, and writes only to its own buffers, its embedding cache and `gradients`."""

    def __init__(
        self, weights: Tensors, most_rows: list[int], history_slots: int, shared_masks: bool
    ) -> None:
        """`most_rows` bounds the rows that each layer computes, last layer first."""
        self._layers = layers_of(weights)
        self.gradients = {name: torch.empty_like(value) for name, value in weights.items()}
        layers = zip(most_rows[::-1], self._layers, strict=True)
        shapes = [(rows, *weight.shape) for rows, (weight, _) in layers]
        self._output_buffers = [_buffer(rows, outputs) for rows, outputs, _ in shapes]
        self._input_buffers = [_buffer(rows, inputs) for rows, _, inputs in shapes]
        self._history = _buffer(history_slots, shapes[-1][2] // 2)
        self._shared_masks = shared_masks
        self._first: MaskedLayer | ExactLayer | None = None
        """If the first layer has many rows, this multiplies them where they lie. Otherwise torch does."""
        self._inputs: list[torch.Tensor] = []
        self._hidden: list[torch.Tensor] = []

    def _update_history(self, batch: Batch, buffer: torch.Tensor, computed: int) -> int:
        """Save computed rows to the embedding cache, add cached ones to `buffer`, and return its row count.

        Rows are stored before the bias, ReLU and dropout, so a reader applies its own.
        """
        history, rows, end = self._history.numpy(), buffer.numpy(), computed + len(batch.read_slots)
        rows[computed:end] = history[batch.read_slots]
        history[batch.write_slots] = rows[batch.write_rows]
        return end

    def _later_layer(self, rows: torch.Tensor, units: int) -> MaskedLayer | ExactLayer | None:
        """Return what multiplies a later layer's rows as the first's are, if it has many too."""
        if not self._first or len(rows) < 2 * LANE_ROWS:
            return None
        if self._shared_masks:
            return MaskedLayer.whole(rows.numpy(), units)
        return ExactLayer(Inputs(rows.numpy(), np.arange(len(rows), dtype=np.int32)))

    def _multiply(self, rows: torch.Tensor, weight: torch.Tensor, out: torch.Tensor) -> None:
        if products := self._later_layer(rows, len(weight)):
            products.forward(weight.contiguous().numpy(), None, out.numpy())
        else:
            torch.mm(rows, weight.T, out=out)

    def _hidden_layer(
        self, layer: int, batch: Batch, dropout: float, key: np.uint64
    ) -> torch.Tensor:
        (weight, bias), buffer = self._layers[layer], self._output_buffers[layer]
        inputs, count = self._inputs[layer], len(self._inputs[layer])
        if layer == 0 and isinstance(self._first, MaskedLayer):
            self._first.forward(weight.numpy(), bias.numpy(), buffer.numpy(), relu=True)
            return buffer[:count]
        if layer == 0 and self._first:
            self._first.forward(weight.numpy(), None, buffer.numpy())
        else:
            self._multiply(inputs, weight, buffer[:count])
        if layer == len(batch.blocks) - 1:
            count = self._update_history(batch, buffer, count)
        over_ranges(activate, count, len(bias), buffer.numpy(), bias.numpy(), dropout, key)
        return buffer[:count]

    def forward(
        self, inputs: Inputs, batch: Batch, dropout: float = 0.0, stream: tuple[int, ...] = ()
    ) -> torch.Tensor:
        """Return the seeds' logits, valid until the next call. `stream` names the dropout masks."""
        first, self._first = self._input_buffers[0][: len(inputs.rows)], None
        many = len(first) >= LEAST_MASKED_ROWS
        if many and self._shared_masks:
            units, key = len(self._layers[0][1]), int(random_key(*stream))
            self._first = MaskedLayer.drawn(inputs, units, dropout, key)
        elif many and batch.blocks:
            self._first = ExactLayer(inputs)
        else:
            copy_rows(*inputs, first.numpy())
        self._inputs, self._hidden = [first], []
        for layer, block in enumerate(batch.blocks):
            hidden = self._hidden_layer(layer, batch, dropout, random_key(*stream, layer))
            joined = self._input_buffers[layer + 1][: len(block.offsets) - 1]
            cost = 8 * hidden.shape[1]
            over_ranges(join_mean, len(joined), cost, hidden.numpy(), *block, joined.numpy())
            self._hidden.append(hidden)
            self._inputs.append(joined)
        weight, bias = self._layers[-1]
        out = self._output_buffers[-1][: len(batch.examples)]
        return torch.addmm(bias, self._inputs[-1], weight.T, out=out)

    def backward(self, gradient: torch.Tensor, batch: Batch, dropout: float) -> None:
        """Fill `gradients` from the gradient of the last `forward`'s logits."""
        for layer in reversed(range(len(self._layers))):
            inputs, (weight_out, bias_out) = self._inputs[layer], layers_of(self.gradients)[layer]
            # A cached embedding was not computed here, so only the bias gets its gradient.
            gradient, historical = gradient[: len(inputs)], gradient[len(inputs) :]
            if products := self._later_layer(inputs, len(bias_out)) if layer else self._first:
                products.backward(gradient.numpy(), weight_out.numpy(), bias_out.numpy())
            else:
                torch.sum(gradient, 0, out=bias_out)
                torch.mm(gradient.T, inputs, out=weight_out)
            bias_out += historical.sum(0)
            if layer:
                self._multiply(gradient, self._layers[layer][0].T, inputs)
                gradient, block = self._hidden[layer - 1], batch.blocks[layer - 1]
                edges = block.offsets, *transpose(*block, len(gradient))
                rows, cost = gradient.numpy(), 2 * gradient.shape[1]
                over_ranges(spread_gradient, len(rows), cost, inputs.numpy(), *edges, dropout, rows)
