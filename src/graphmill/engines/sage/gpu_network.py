"""GraphSAGE's forward and backward passes on a GPU, over a padded batch. They never stall the host."""

import torch

from graphmill.engines.sage.gpu_batch import Padded
from graphmill.engines.sage.kernels.gpu_layers import activate, spread_gradient
from graphmill.engines.sage.network import layers_of
from graphmill.graph.features import empty_rows
from graphmill.graph.gpu_rows import GpuRows, gather_mean
from graphmill.runtime.gpu import pinned
from graphmill.runtime.kernels.gpu_jit import tiling
from graphmill.training.adam import Tensors

PIECES = 32
"""A weight's gradient is a small sum over many rows. In pieces, it keeps the whole GPU busy."""


class GpuSageNetwork:
    def __init__(self, weights: Tensors, gradients: Tensors) -> None:
        self._layers, self._gradients = layers_of(weights), layers_of(gradients)
        self._history: torch.Tensor | None = None

    def keep_history(self, slots: int, room: int) -> None:
        """Hold the embedding cache on the GPU if it fits in `room` bytes, and otherwise in pinned memory."""
        last = self._layers[-1][0]
        width = last.shape[1] // 2
        if 4 * slots * width > room:
            self._history = pinned(empty_rows(slots, width)).zero_()
        elif slots:
            self._history = last.new_zeros(slots, width)

    def _has_history(self, layer: int) -> bool:
        return self._history is not None and layer == len(self._layers) - 2

    def forward(
        self, first: torch.Tensor, batch: Padded[torch.Tensor], dropout: float
    ) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """Return the logits, and each layer's input and output in turn. It updates the embedding cache."""
        saved, keys = [first], batch.keys.view(torch.int64)
        for layer, (weight, bias) in enumerate(self._layers[:-1]):
            hidden, offsets = saved[-1] @ weight.to(first.dtype).T, batch.offsets[layer + 1]
            grid, sizes = tiling(*hidden.shape)
            history = self._history if self._has_history(layer) else None
            activate[grid](
                hidden, bias, keys[layer:], history, batch.slots, batch.counts[1:],
                len(hidden), float(dropout), *sizes,
            )  # fmt: skip
            joined = hidden.new_empty(len(offsets) - 32, 2 * len(bias))
            joined[:, : len(bias)] = hidden[: len(joined)]
            means = joined[:, len(bias) :]
            gather_mean([GpuRows(hidden)], offsets, batch.neighbors[layer + 1], means)
            saved += [hidden, joined]
        weight, bias = self._layers[-1]
        return torch.addmm(bias, saved[-1].float(), weight.T), saved

    def backward(
        self,
        gradient: torch.Tensor,
        saved: list[torch.Tensor],
        batch: Padded[torch.Tensor],
        dropout: float,
    ) -> None:
        """Fill the gradients from that of the logits. `saved` is overwritten."""
        torch.sum(gradient, 0, out=self._gradients[-1][1])
        gradient = gradient.to(saved[0].dtype)
        for layer in reversed(range(len(self._layers))):
            inputs, (weight, _) = saved[2 * layer], self._layers[layer]
            left, right = (each.view(PIECES, -1, each.shape[1]) for each in (gradient, inputs))
            torch.sum(left.mT @ right, 0, dtype=torch.float32, out=self._gradients[layer][0])
            if not layer:
                return
            joined, gradient = gradient @ weight.to(gradient.dtype), saved[2 * layer - 1]
            offsets = batch.offsets[layer]
            sources, edges = batch.neighbors[layer].sort(stable=True)
            counting = torch.arange(len(gradient) + 1, dtype=torch.int32, device=sources.device)
            starts = torch.searchsorted(sources, counting, out_int32=True)
            readers = torch.searchsorted(offsets[1:], edges.int(), out_int32=True, right=True)
            grid, sizes = tiling(*gradient.shape)
            sums = weight.new_empty(grid[0], sizes[0])
            computed = batch.counts[1:] if self._has_history(layer - 1) else None
            spread_gradient[grid](
                joined, offsets, starts, readers, gradient, sums, computed,
                len(joined), len(gradient), float(dropout), *sizes,
            )  # fmt: skip
            torch.sum(sums, 0, out=self._gradients[layer - 1][1])
