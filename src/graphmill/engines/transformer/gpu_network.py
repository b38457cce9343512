"""Runs the passes of `network.py` on a GPU, under autograd. Workers exchange values, so all must call it."""

import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from graphmill.engines.transformer.attention import attend_to_all, by_distance
from graphmill.engines.transformer.exchange import Exchange
from graphmill.engines.transformer.gpu_attention import sparse_attention
from graphmill.engines.transformer.kernels.blocks import (
    ADD,
    DROP,
    GELU,
    LINEAR,
    NORM,
    TokenBlock,
    block_before,
)
from graphmill.engines.transformer.kernels.gpu_dropout import dropout
from graphmill.engines.transformer.kernels.gpu_pattern import GpuPattern
from graphmill.engines.transformer.kernels.pattern import Pattern
from graphmill.engines.transformer.kernels.structure import distance_matrix
from graphmill.engines.transformer.network import Loss, summed_over_workers
from graphmill.engines.transformer.plan import Architecture
from graphmill.engines.transformer.sequence import Sequence, tiles_of
from graphmill.engines.transformer.weights import arranged
from graphmill.runtime.arrays import Array
from graphmill.runtime.devices import Gpu
from graphmill.runtime.gpu import device_of, dtype_of, repeatable
from graphmill.training.adam import Tensors
from graphmill.workers.rank import WorkerRank

Move = Callable[[torch.Tensor], torch.Tensor]


class _Exchanged(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: torch.Tensor, there: Move, back: Move) -> torch.Tensor:
        context.back = back
        return there(rows)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return context.back(gradient.contiguous()), None, None


class _Tokens:
    """A worker's part of a sequence, on the device."""

    def __init__(self, sequence: Sequence, width: int, device: torch.device) -> None:
        self.ids = torch.from_numpy(sequence.ids).to(device)
        self.degrees = sequence.degrees.to(device)
        self.global_tokens = sequence.global_tokens.to(device)
        self.features = torch.empty(len(sequence.nodes), width, device=device)
        for tile in tiles_of(len(sequence.nodes)):
            self.features[tile] = torch.from_numpy(sequence.rows(tile)).to(device)


def _distances(_: Array, pattern: Pattern, device: torch.device) -> torch.Tensor:
    return torch.from_numpy(distance_matrix(pattern)).to(device)


def _run_block(
    block: TokenBlock,
    weights: Tensors,
    inputs: list[torch.Tensor],
    ids: torch.Tensor,
    keys: torch.Tensor,
) -> list[torch.Tensor]:
    values = list(inputs)
    for kind, source, name, other, amount in block.operations:
        x = values[source]
        parameters = [weights[f"{name}.{part}"] for part in ("weight", "bias") if name]
        if kind == LINEAR:
            x = functional.linear(x, *parameters)
        elif kind == NORM:
            x = functional.layer_norm(x, x.shape[1:], parameters[0], parameters[1])
        elif kind == ADD:
            x = torch.add(x, values[other], alpha=amount)
        elif kind == DROP:
            x = dropout(x, ids, keys[other], amount)
        else:
            x = functional.gelu(x) if kind == GELU else x.relu()
        values.append(x)
    return [values[each] for each in block.outputs]


class GpuTransformerNetwork:
    def __init__(self, shape: Architecture, weights: Tensors, worker: WorkerRank, gpu: Gpu) -> None:
        self._shape, self._worker = shape, worker
        self._device, self._dtype = device_of(gpu), dtype_of(gpu)
        self._weights = {name: value.to(self._device) for name, value in weights.items()}
        self._copies: dict[int, Any] = {}

    def _copy_of(self, original: Any, make: Callable[..., Any], *args: Any) -> Any:
        """Return a copy on the device, which lasts as long as the original."""
        if id(original) not in self._copies:
            self._copies[id(original)] = make(original, *args, self._device)
            weakref.finalize(original, self._copies.pop, id(original))
        return self._copies[id(original)]

    def _bias(
        self, weights: Tensors, sequence: Sequence, attention: Pattern | str
    ) -> torch.Tensor | None:
        """Return the bias of this worker's heads for each pair of tokens, if the attention has one."""
        if isinstance(attention, Pattern) or not self._shape.structural:
            return None
        bias = weights["distances"].chunk(self._worker.world_size, 1)[self._worker.rank]
        distances = self._copy_of(sequence.pattern.lists.offsets, _distances, sequence.pattern)
        return by_distance(bias, distances)

    def _attend(
        self, qkv: torch.Tensor, attention: Pattern | str, tokens: int, bias: torch.Tensor | None
    ) -> torch.Tensor:
        heads = self._shape.heads // self._worker.world_size

        def attend(rows: torch.Tensor) -> torch.Tensor:
            if isinstance(attention, Pattern):
                return sparse_attention(rows, heads, self._copy_of(attention, GpuPattern))
            q, k, v = rows.view(tokens, 3, heads, -1).permute(1, 2, 0, 3)
            return attend_to_all(q, k, v, attention == "flash", bias).transpose(0, 1).flatten(1)

        if self._worker.world_size == 1:
            return attend(qkv)
        exchange = Exchange(self._worker, tokens, qkv.new_empty(0).new_empty)
        ways, move = (exchange.to_heads, exchange.to_tokens), _Exchanged.apply
        out: torch.Tensor = move(attend(move(qkv, *ways)), *ways[::-1])  # type: ignore[no-untyped-call]
        return out

    def _forward(
        self,
        saved: Tensors,
        sequence: Sequence,
        attention: Pattern | str,
        rows: Array,
        key: int | None,
        embeddings: bool = False,
    ) -> torch.Tensor:
        shape, tokens = self._shape, self._copy_of(sequence, _Tokens, self._shape.features)
        weights, ids = arranged(shape, saved, self._worker.world_size, by_head=True), tokens.ids
        sites = np.uint64(key or 0) + (np.arange(2 * shape.layers + 2, dtype=np.uint64) << 40)
        keys, features = torch.from_numpy(sites.view(np.int64)).to(self._device), tokens.features
        if key is not None and shape.input_dropout:
            features = dropout(features, ids, keys[0], shape.input_dropout)
        with torch.autocast(self._device.type, torch.bfloat16, self._dtype == torch.bfloat16):
            x = functional.linear(features, weights["input.weight"], weights["input.bias"])
            x = x + functional.embedding(tokens.degrees, weights["degrees"])
            if shape.structural:
                x = x + sequence.walks.to(self._device) @ weights["walks"]
            bias = self._bias(weights, sequence, attention)
            x = attended = torch.cat([x, weights["global_tokens"][tokens.global_tokens]])
            for layer in range(shape.layers):
                block = block_before(shape, layer, key is not None)
                x, qkv = _run_block(block, weights, [x, attended], ids, keys)
                attended = self._attend(qkv, attention, sequence.pattern.tokens, bias)
            wanted = torch.from_numpy(rows).to(self._device)
            block = block_before(shape, shape.layers, key is not None)
            (x,) = _run_block(block, weights, [x[wanted], attended[wanted]], ids[wanted], keys)
        head = weights["classes.weight"], weights["classes.bias"]
        return x.float() if embeddings else functional.linear(x.float(), *head)

    def outputs(
        self, sequence: Sequence, attention: Pattern | str, rows: Array, embeddings: bool = False
    ) -> Iterator[torch.Tensor]:
        found = self._forward(self._weights, sequence, attention, rows, None, embeddings)
        return (found[tile] for tile in tiles_of(len(rows)))

    def differentiate(
        self, sequence: Sequence, attention: Pattern | str, rows: Array, loss_of: Loss, key: int
    ) -> tuple[float, Tensors]:
        leaves = {name: value.detach().requires_grad_() for name, value in self._weights.items()}
        with repeatable():
            logits = self._forward(leaves, sequence, attention, rows, key)
            loss = loss_of(slice(0, len(rows)), logits)
            found = torch.autograd.grad(loss, list(leaves.values()), materialize_grads=True)
        gradients = dict(zip(leaves, found, strict=True))
        return summed_over_workers(self._worker, loss.detach(), gradients)
