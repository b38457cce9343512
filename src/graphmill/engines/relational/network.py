"""The typed GNN. Each block (the rows along one path of links) passes a weighted mean to its owner block."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from graphmill.engines.relational.pooling import pool
from graphmill.runtime.arrays import Rows
from graphmill.sampling.temporal.facts import OUTLYING, ViewBlock, width_of, with_columns
from graphmill.sampling.temporal.sampler import TemporalSample

FIRST_SCALE, MESSAGE_SCALE = 0.3, 2.0
"""Against torch's usual first weights: wide inputs start quietly, and messages pass on undiminished."""


def _standardizing(block: ViewBlock, rows: Rows) -> tuple[Rows, Rows]:
    """Return each column's center and gain. No gain is above 1, so a mean of many rows weighs little."""
    if not len(rows):
        rows = np.zeros((1, rows.shape[1]), np.float32)
    spreads = rows.std(axis=0)
    gains = 1 / np.maximum(spreads, 1)
    for span, columns in with_columns(block.spans):
        varied = spreads[columns][spreads[columns] > 0]
        if span.kind == "vector" and varied.size:
            outlying = OUTLYING * np.quantile(varied, 0.9)
            gains[columns] = 1 / np.maximum(1, spreads[columns] / outlying)
    return rows.mean(axis=0), gains


class _Layer(nn.Module):
    """A linear layer on standardized columns. It scales the weights and not the rows, which costs less."""

    center: Tensor
    gain: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs)
        self.linear.weight.data *= FIRST_SCALE
        self.register_buffer("center", torch.zeros(inputs))
        self.register_buffer("gain", torch.ones(inputs))

    def forward(self, rows: Tensor, dropout: float) -> Tensor:
        """Apply the layer. Dropout takes out a column for all rows at once, which costs nothing."""
        weight = self.linear.weight * functional.dropout(self.gain, dropout)
        return functional.linear(rows, weight, self.linear.bias - weight @ self.center)


class RelationalNetwork(nn.Module):
    def __init__(self, blocks: list[ViewBlock], hidden: int, outputs: int) -> None:
        super().__init__()
        self._blocks, self.dropout, self.input_dropout = blocks, 0.0, 0.0
        # A branch's last output is the logarithm of its row's weight in the mean.
        widths = [2 * hidden, *[hidden + 1] * (len(blocks) - 1)]
        self.layers = nn.ModuleList(
            _Layer(width_of(block.spans), width)
            for block, width in zip(blocks, widths, strict=True)
        )
        self.messages = nn.ModuleList(
            nn.Linear(hidden, widths[block.owner], bias=False) for block in blocks[1:]
        )
        for weight in self.messages.parameters():
            weight.data *= MESSAGE_SCALE
        self.mix = nn.Linear(widths[0], widths[0])
        self.head = nn.Linear(widths[0], outputs)

    def standardize(self, blocks: list[Rows]) -> None:
        """Fit each column's center and gain to some training examples."""
        for layer, block, rows in zip(self.layers, self._blocks, blocks, strict=True):
            for buffer, values in zip(layer.buffers(), _standardizing(block, rows), strict=True):
                buffer.copy_(torch.from_numpy(values))

    def embed(self, sample: TemporalSample, blocks: list[Tensor] | None = None) -> Tensor:
        """Return the embeddings. `blocks` may replace the sample's own, to take gradients in them."""
        device, rates = self.head.weight.device, (self.input_dropout, self.dropout)
        inputs, inner = rates if self.training else (0.0, 0.0)
        sums: list[Tensor] = [
            layer(torch.as_tensor(rows).to(device), inputs)
            for layer, rows in zip(self.layers, blocks or sample.blocks, strict=True)
        ]
        for at in range(len(sums) - 1, 0, -1):
            owner = sample.owners[at]
            sums[owner] = sums[owner] + self.messages[at - 1](pool(sums[at], sample.offsets[at]))
        first = functional.dropout(sums[0].relu(), inner)
        return first + functional.dropout(self.mix(first).relu(), inner)

    def forward(self, sample: TemporalSample) -> Tensor:
        return self.head(self.embed(sample))  # type: ignore[no-any-return]
