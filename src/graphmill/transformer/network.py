"""A worker's passes over one sequence.

Between attentions the work runs a tile of tokens at a time, which bounds its temporaries. A long
sequence keeps only each attention's inputs and output, and computes its tiles again going back.
"""

from collections.abc import Callable, Iterator
from collections.abc import Sequence as Several
from dataclasses import dataclass
from functools import partial

import torch

from graphmill.runtime.arrays import Array
from graphmill.training.adam import Tensors
from graphmill.training.workers import Member
from graphmill.transformer.attention import Backward, dense_attention, sparse_attention
from graphmill.transformer.buffers import Buffers
from graphmill.transformer.exchange import Exchange
from graphmill.transformer.layers import Layers
from graphmill.transformer.pattern import Pattern
from graphmill.transformer.plan import KEPT_TOKENS, TILE_TOKENS, Architecture
from graphmill.transformer.sequence import Sequence

Block = Callable[..., tuple[torch.Tensor, torch.Tensor]]
"""(a tile, its rows of each input) to its rows of x and qkv."""
Loss = Callable[[slice, torch.Tensor], torch.Tensor]
"""(a tile of the rows asked for, its logits) to its part of the loss."""


@dataclass
class _Step:
    """A block and the attention after it, with what going back through them needs."""

    block: Block
    inputs: Several[torch.Tensor]
    graphs: list[tuple[list[torch.Tensor], Several[torch.Tensor]]]
    backward: Backward


def _tiles(count: int) -> list[slice]:
    return [slice(at, min(at + TILE_TOKENS, count)) for at in range(0, count, TILE_TOKENS)]


def _traced(
    block: Block, tile: slice, inputs: Several[torch.Tensor]
) -> tuple[list[torch.Tensor], Several[torch.Tensor]]:
    with torch.enable_grad():
        leaves = [each[tile].detach().requires_grad_() for each in inputs]
        return leaves, block(tile, *leaves)


class Network:
    def __init__(
        self, shape: Architecture, weights: Tensors, member: Member, most_tokens: int
    ) -> None:
        self._shape, self._weights, self._member = shape, weights, member
        self._buffers = Buffers(most_tokens + member.workers)

    def _attend(self, qkv: torch.Tensor, attention: Pattern | str) -> tuple[torch.Tensor, Backward]:
        heads = self._shape.heads // self._member.workers
        if isinstance(attention, Pattern):
            return sparse_attention(qkv, heads, attention, self._buffers)
        return dense_attention(qkv, heads, attention == "flash")

    def _forward(
        self,
        layers: Layers,
        sequence: Sequence,
        attention: Pattern | str,
        exchange: Exchange,
        steps: list[_Step] | None,
    ) -> Several[torch.Tensor]:
        """x and the last attention's output, for the worker's own tokens."""

        def block(
            layer: int, tile: slice, *inputs: torch.Tensor
        ) -> tuple[torch.Tensor, torch.Tensor]:
            if layer:
                x = layers.after_attention(layer - 1, sequence.ids[tile], *inputs)
            else:
                x = layers.embed(sequence.ids[tile], *sequence.inputs(tile))
            return x, layers.before_attention(layer, x)

        count, hidden = len(exchange.own), self._shape.hidden
        inputs: Several[torch.Tensor] = ()
        for layer in range(self._shape.layers):
            x = self._buffers.take(count, hidden)
            qkv = self._buffers.take(count, 3 * hidden)
            graphs = []
            for tile in _tiles(count):
                if steps is not None and count <= KEPT_TOKENS:
                    graphs.append(_traced(partial(block, layer), tile, inputs))
                    x[tile], qkv[tile] = graphs[-1][1]
                else:
                    x[tile], qkv[tile] = block(layer, tile, *(each[tile] for each in inputs))
            attended, backward = self._attend(exchange.to_heads(qkv), attention)
            if steps is not None:
                steps.append(_Step(partial(block, layer), inputs, graphs, backward))
            inputs = x, exchange.to_tokens(attended)
            del qkv, attended, backward
        return inputs

    def _exchange(self, sequence: Sequence) -> Exchange:
        return Exchange(self._member, sequence.pattern.tokens, self._buffers)

    @torch.no_grad()
    def outputs(
        self, sequence: Sequence, attention: Pattern | str, rows: Array, embeddings: bool = False
    ) -> Iterator[torch.Tensor]:
        """Tiles of logits or embeddings for some of the worker's own tokens. All workers must call it."""
        layers = Layers(self._shape, self._weights, self._member.workers, None)
        last = self._forward(layers, sequence, attention, self._exchange(sequence), None)
        for tile in _tiles(len(rows)):
            chosen = torch.from_numpy(rows[tile])
            x = layers.after_attention(
                self._shape.layers - 1, sequence.ids[rows[tile]], *(each[chosen] for each in last)
            )
            yield layers.embedding(x) if embeddings else layers.logits(x)

    @torch.no_grad()
    def differentiate(
        self, sequence: Sequence, attention: Pattern | str, rows: Array, loss_of: Loss, key: int
    ) -> tuple[float, Tensors]:
        """The loss on some of the worker's own tokens, and its gradients, both summed over all workers."""
        layers = Layers(self._shape, self._weights, self._member.workers, key)
        exchange = self._exchange(sequence)
        steps: list[_Step] = []
        last, loss = self._forward(layers, sequence, attention, exchange, steps), 0.0
        d_x, d_attended = (self._buffers.take(*each.shape).zero_() for each in last)
        for tile in _tiles(len(rows)):
            chosen = torch.from_numpy(rows[tile])
            with torch.enable_grad():
                leaves = [each[chosen].requires_grad_() for each in last]
                logits = layers.logits(
                    layers.after_attention(
                        self._shape.layers - 1, sequence.ids[rows[tile]], *leaves
                    )
                )
                part = loss_of(tile, logits)
            torch.autograd.backward(part)
            loss += float(part)
            _keep_gradients(leaves, chosen, d_x, d_attended)
        del last
        while steps:
            step = steps.pop()
            d_qkv = exchange.to_tokens(step.backward(exchange.to_heads(d_attended)))
            for tile in reversed(_tiles(len(d_x))):
                leaves, results = (
                    step.graphs.pop() if step.graphs else _traced(step.block, tile, step.inputs)
                )
                torch.autograd.backward(results, [d_x[tile], d_qkv[tile]])
                _keep_gradients(leaves, tile, d_x, d_attended)
            del step, d_qkv

        gradients = layers.gradients()
        flat = torch.cat([torch.tensor([loss]), *(each.flatten() for each in gradients.values())])
        self._member.sum(flat.numpy())
        total, *pieces = torch.split(flat, [1, *(each.numel() for each in gradients.values())])
        return float(total), {
            name: piece.view_as(each)
            for (name, each), piece in zip(gradients.items(), pieces, strict=True)
        }


def _keep_gradients(
    leaves: list[torch.Tensor], rows: slice | torch.Tensor, *targets: torch.Tensor
) -> None:
    for leaf, target in zip(leaves, targets, strict=False):
        assert leaf.grad is not None
        target[rows] = leaf.grad
