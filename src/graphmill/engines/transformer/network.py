"""A worker's passes over one sequence on the CPU. Only each attention's inputs and output are saved.

A layer leaves out the tokens that are too many edges away to matter to the rows asked for.
Workers exchange values at each attention, so all must make the same calls. The weights are only read.
"""

from collections.abc import Callable, Iterator
from collections.abc import Sequence as Several
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.functional import linear

from graphmill.engines.transformer.attention import (
    Backward,
    biased_attention,
    dense_attention,
    sparse_attention,
)
from graphmill.engines.transformer.buffers import Buffers
from graphmill.engines.transformer.embedding import Embedding
from graphmill.engines.transformer.exchange import Exchange
from graphmill.engines.transformer.fused_block import FusedBlock
from graphmill.engines.transformer.kernels.blocks import block_before
from graphmill.engines.transformer.kernels.pattern import KEY, QUERY, Pattern
from graphmill.engines.transformer.plan import Architecture
from graphmill.engines.transformer.sequence import Sequence, tiles_of
from graphmill.engines.transformer.weights import arranged, in_saved_order
from graphmill.runtime.arrays import Array
from graphmill.training.adam import Tensors
from graphmill.workers.rank import WorkerRank

Loss = Callable[[slice, torch.Tensor], torch.Tensor]
"""Takes a slice of the rows asked for and its logits, and returns that slice's part of the loss."""


@dataclass(frozen=True)
class _Pass:
    sequence: Sequence
    weights: Tensors
    embedding: Embedding
    blocks: list[FusedBlock]
    exchange: Exchange
    attention: Pattern | str
    roles: list[Array]
    """Each attention layer has a role for each of the sequence's tokens."""
    d_distances: torch.Tensor
    """In the backward pass, each layer of dense attention adds its part of the bias's gradient here."""

    def rows_before(self, layer: int) -> Array:
        """Return the rows of the worker's own tokens that a layer's attention reads."""
        shard = self.exchange.shard
        return np.flatnonzero(self.roles[layer][shard.start : shard.stop] >= KEY)


def summed_over_workers(
    worker: WorkerRank, loss: torch.Tensor, gradients: Tensors
) -> tuple[float, Tensors]:
    flat = torch.cat([loss[None], *(value.flatten() for value in gradients.values())])
    worker.sum(flat)
    total, *pieces = torch.split(flat, [1, *(value.numel() for value in gradients.values())])
    return float(total), {
        name: piece.view_as(value)
        for (name, value), piece in zip(gradients.items(), pieces, strict=True)
    }


class TransformerNetwork:
    def __init__(
        self, shape: Architecture, weights: Tensors, worker: WorkerRank, most_tokens: int
    ) -> None:
        self._shape, self._weights, self._worker = shape, weights, worker
        self._buffers = Buffers(most_tokens + worker.world_size)

    def _begin(
        self, sequence: Sequence, attention: Pattern | str, rows: Array, key: int | None
    ) -> _Pass:
        """Set up a pass. `key` seeds the dropout masks, and is None outside training."""
        shape, weights = self._shape, arranged(self._shape, self._weights, self._worker.world_size)
        training = key is not None
        embedding = Embedding(sequence, weights, shape.input_dropout if training else 0, key or 0)
        blocks = [
            FusedBlock(block_before(shape, layer, training), weights, shape.hidden, key or 0)
            for layer in range(shape.layers + 1)
        ]
        exchange = Exchange(self._worker, sequence.pattern.tokens, self._buffers.take)
        wanted = np.zeros(sequence.pattern.tokens, np.int8)
        wanted[exchange.shard.start + rows] = 1
        self._worker.sum(wanted)
        if isinstance(attention, Pattern):
            roles = attention.roles(wanted, shape.layers)
        else:
            roles = [np.full_like(wanted, QUERY)] * (shape.layers - 1) + [wanted + np.int8(KEY)]
        d_distances = torch.zeros_like(weights.get("distances", torch.empty(0)))
        return _Pass(sequence, weights, embedding, blocks, exchange, attention, roles, d_distances)

    def _attend(self, run: _Pass, layer: int, qkv: torch.Tensor) -> tuple[torch.Tensor, Backward]:
        heads, attention = self._shape.heads // self._worker.world_size, run.attention
        if isinstance(attention, Pattern):
            return sparse_attention(qkv, heads, attention, run.roles[layer], self._buffers)
        if not self._shape.structural:
            return dense_attention(qkv, heads, attention == "flash")
        our_heads = slice(heads * self._worker.rank, heads * (self._worker.rank + 1))
        pattern = run.sequence.pattern
        bias = run.weights["distances"][:, our_heads], run.d_distances[:, our_heads]
        if attention == "flash":
            return biased_attention(qkv, pattern, run.roles[layer], *bias)
        return dense_attention(qkv, heads, fused=False, biased=(pattern, *bias))

    def _forward(
        self, run: _Pass, saved: list[tuple[Several[torch.Tensor], Backward]] | None
    ) -> Several[torch.Tensor]:
        """Return x and the last attention's output, for the worker's own tokens."""
        ids, hidden = run.sequence.ids, self._shape.hidden
        inputs: Several[torch.Tensor] = [self._buffers.take(len(ids), hidden)]
        run.embedding.forward(inputs[0])
        for layer, block in enumerate(run.blocks[:-1]):
            x, qkv = (self._buffers.take(len(ids), width) for width in (hidden, 3 * hidden))
            block.forward(run.rows_before(layer), ids, inputs, (x, qkv))
            attended, backward = self._attend(run, layer, run.exchange.to_heads(qkv))
            if saved is not None:
                saved.append((inputs, backward))
            inputs = x, run.exchange.to_tokens(attended)
            del qkv, attended, backward
        return inputs

    def _embeddings(self, run: _Pass, last: Several[torch.Tensor], rows: Array) -> torch.Tensor:
        out = self._buffers.take(len(rows), self._shape.hidden)
        run.blocks[-1].forward(rows, run.sequence.ids, last, [out])
        return out

    def outputs(
        self, sequence: Sequence, attention: Pattern | str, rows: Array, embeddings: bool = False
    ) -> Iterator[torch.Tensor]:
        """Yield tiles of logits or embeddings for some of this worker's tokens. All workers must call it."""
        run = self._begin(sequence, attention, rows, None)
        found = self._embeddings(run, self._forward(run, None), rows)
        head = run.weights["classes.weight"], run.weights["classes.bias"]
        for tile in tiles_of(len(rows)):
            yield found[tile] if embeddings else linear(found[tile], *head)

    def _loss(self, run: _Pass, embeddings: torch.Tensor, loss_of: Loss) -> tuple[float, Tensors]:
        """Return the loss and the head's gradients. The embeddings are replaced by their gradients."""
        weight, bias, loss = run.weights["classes.weight"], run.weights["classes.bias"], 0.0
        d_weight, d_bias = torch.zeros_like(weight), torch.zeros_like(bias)
        for tile in tiles_of(len(embeddings)):
            logits = linear(embeddings[tile], weight, bias).requires_grad_()
            part = loss_of(tile, logits)
            (d_logits,) = torch.autograd.grad(part, logits)
            loss += float(part.detach())
            d_weight.addmm_(d_logits.T, embeddings[tile])
            d_bias += d_logits.sum(0)
            torch.mm(d_logits, weight, out=embeddings[tile])
        return loss, {"classes.weight": d_weight, "classes.bias": d_bias}

    def _backward(
        self, run: _Pass, rows: Array, loss_of: Loss
    ) -> tuple[float, Tensors, torch.Tensor]:
        """Return the loss, the gradients of the layers' weights, and those of the embedded tokens."""
        attention, ids = run.attention, run.sequence.ids
        saved: list[tuple[Several[torch.Tensor], Backward]] = []
        inputs = self._forward(run, saved)
        d_out = self._embeddings(run, inputs, rows)
        loss, gradients = self._loss(run, d_out, loss_of)
        d_x, d_attended = (self._buffers.take(*each.shape) for each in inputs)
        d_x.zero_()
        if not isinstance(attention, Pattern):  # dense attention reads every token's gradient
            d_attended.zero_()
        gradients |= run.blocks[-1].backward(rows, ids, inputs, [d_out], (d_x, d_attended))
        for layer in reversed(range(self._shape.layers)):
            inputs, backward = saved.pop()
            del d_out
            d_out = run.exchange.to_tokens(backward(run.exchange.to_heads(d_attended)))
            block, read = run.blocks[layer], run.rows_before(layer)
            gradients |= block.backward(read, ids, inputs, (d_x, d_out), (d_x, d_attended))
        return loss, gradients | {"distances": run.d_distances}, d_x

    def feature_gradients(
        self, sequence: Sequence, attention: Pattern | str, rows: Array, loss_of: Loss
    ) -> torch.Tensor:
        """Return the gradient of a loss in the nodes' features. The shape must have no dropout."""
        d_x = self._backward(self._begin(sequence, attention, rows, None), rows, loss_of)[2]
        return d_x[: len(sequence.nodes)] @ self._weights["input.weight"]

    def differentiate(
        self, sequence: Sequence, attention: Pattern | str, rows: Array, loss_of: Loss, key: int
    ) -> tuple[float, Tensors]:
        """Return the loss on some of this worker's tokens, and its gradients, summed over all workers."""
        run = self._begin(sequence, attention, rows, key)
        loss, found, d_x = self._backward(run, rows, loss_of)
        found |= run.embedding.backward(d_x)
        gradients = in_saved_order(self._shape, self._weights, self._worker.world_size, found)
        return summed_over_workers(self._worker, torch.tensor(loss), gradients)
