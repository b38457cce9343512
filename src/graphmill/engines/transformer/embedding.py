"""Embeds nodes as tokens on the CPU: input dropout, a linear map, and a vector for the node's degree."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from graphmill.engines.transformer.fused_block import (
    flat_zeros,
    from_strips,
    linear_strips,
    pieces_of,
)
from graphmill.engines.transformer.kernels.token_operations import (
    SPARE_ROWS,
    linear,
    linear_sums,
    row_bytes,
)
from graphmill.engines.transformer.kernels.tokens import GROUP, mask_stream
from graphmill.engines.transformer.sequence import Sequence, tiles_of
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.kernels.jit import (
    address_of,
    dropout_factor,
    for_kernel,
    kernel,
    no_alloc_kernel,
    widen,
)
from graphmill.runtime.kernels.strips import aligned_zeros
from graphmill.runtime.threads import for_each
from graphmill.training.adam import Tensors


class _Tokens(NamedTuple):
    features: Array
    ids: NodeIds
    degrees: Array
    x: Rows
    """The embedded tokens or, in the backward pass, their gradient."""
    dropout: float
    key: np.uint64


@no_alloc_kernel
def _load(tokens: _Tokens, first: int, count: int, out: Rows) -> None:
    for i in range(count):
        row, target = tokens.features[first + i], out[i]
        stream = mask_stream(tokens.key, 0, tokens.ids[first + i])
        for j in range(len(row)):
            target[j] = widen(row[j]) * dropout_factor(stream, j, tokens.dropout)


@kernel
def _group_buffer(width: int) -> Rows:
    step = row_bytes(width) // 4
    return aligned_zeros(1, GROUP * step)[0, : GROUP * step].reshape(GROUP, step)


@kernel
def embed(tokens: _Tokens, strips: Array, by_degree: Rows) -> None:
    """tokens.x = dropout(features) @ W.T + b + by_degree[degrees], with b and W laid out in `strips`."""
    width, hidden = tokens.features.shape[1], tokens.x.shape[1]
    rows, values = _group_buffer(width), _group_buffer(hidden)
    for at in range(0, len(tokens.ids), GROUP):
        count = min(GROUP, len(tokens.ids) - at)
        _load(tokens, at, count, rows)
        source, target = address_of(rows, 0), address_of(values, 0)
        linear(source, target, count, width, hidden, address_of(strips, 0))
        for i in range(count):
            out, value, code = tokens.x[at + i], values[i], by_degree[tokens.degrees[at + i]]
            for j in range(hidden):
                out[j] = value[j] + code[j]


@kernel
def embed_back(tokens: _Tokens, strips: Array, by_degree: Rows) -> None:
    """Add the gradients of `embed`'s weights to `strips` and `by_degree`, given the tokens' in `tokens.x`."""
    width, hidden = tokens.features.shape[1], tokens.x.shape[1]
    rows, values = _group_buffer(width), _group_buffer(hidden)
    for at in range(0, len(tokens.ids), GROUP):
        count = min(GROUP, len(tokens.ids) - at)
        _load(tokens, at, count, rows)
        for i in range(count):
            gradient, value, code = tokens.x[at + i], values[i], by_degree[tokens.degrees[at + i]]
            for j in range(hidden):
                value[j] = gradient[j]
                code[j] += gradient[j]
        source, d_target = address_of(rows, 0), address_of(values, 0)
        linear_sums(source, d_target, count, width, hidden, address_of(strips, 0))


class Embedding:
    def __init__(self, sequence: Sequence, weights: Tensors, dropout: float, key: int) -> None:
        self._sequence = sequence
        self._weights = weights
        self._mask = (float(dropout), np.uint64(key))
        self._strips = linear_strips(weights["input.weight"].numpy(), weights["input.bias"].numpy())

    def _pieces(self, tile: slice) -> list[slice]:
        return pieces_of(tile.stop - tile.start, len(self._weights["input.bias"]))

    def _run(self, x: torch.Tensor, work: Callable[[int, _Tokens], None]) -> None:
        """Call `work` with each piece of each tile, and its number there."""
        sequence = self._sequence
        for tile in tiles_of(len(sequence.nodes)):
            features, ids = for_kernel(sequence.rows(tile)), sequence.ids[tile]
            degrees, tokens = sequence.degrees[tile].numpy(), x[tile].numpy()
            pieces = (
                _Tokens(features[span], ids[span], degrees[span], tokens[span], *self._mask)
                for span in self._pieces(tile)
            )
            for_each(lambda piece: work(*piece), enumerate(pieces))

    def forward(self, x: torch.Tensor) -> None:
        """Overwrite `x` with the nodes' tokens, plus any random-walk encoding, and then the global ones."""
        sequence, strips = self._sequence, flat_zeros(len(self._strips))
        strips[:], by_degree = self._strips, self._weights["degrees"].numpy()
        self._run(x, lambda _, tokens: embed(tokens, strips, by_degree))
        if "walks" in self._weights:
            x[: len(sequence.nodes)].addmm_(sequence.walks, self._weights["walks"])
        x[len(sequence.nodes) :] = self._weights["global_tokens"][sequence.global_tokens]

    def backward(self, d_x: torch.Tensor) -> Tensors:
        sequence, (hidden, width) = self._sequence, self._weights["input.weight"].shape
        count = max((len(self._pieces(tile)) for tile in tiles_of(len(sequence.nodes))), default=1)
        sums = aligned_zeros(count, len(self._strips))
        by_degree = np.zeros((count, *self._weights["degrees"].shape), np.float32)
        self._run(d_x, lambda i, tokens: embed_back(tokens, sums[i], by_degree[i]))
        found = from_strips(sums.sum(axis=0), 1 + width + SPARE_ROWS, hidden)
        d_global = torch.zeros_like(self._weights["global_tokens"])
        d_global[sequence.global_tokens] = d_x[len(sequence.nodes) :]
        gradients = {
            "input.bias": found[0],
            "input.weight": found[1:-SPARE_ROWS].T,
            "degrees": torch.from_numpy(by_degree.sum(axis=0)),
            "global_tokens": d_global,
        }
        if "walks" in self._weights:
            gradients["walks"] = sequence.walks.T @ d_x[: len(sequence.nodes)]
        return gradients
