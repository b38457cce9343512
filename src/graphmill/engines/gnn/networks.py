"""The built-in networks: GCN, GAT and GIN."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.nn import GATConv, MessagePassing

HEADS = 8

Features = Tensor | tuple[Tensor, Tensor]
"""Every node's rows or, in a trimmed layer, the sources' rows and the targets'."""


class _Sum(MessagePassing):  # type: ignore[misc]
    """A layer that adds up its neighbors' rows.

    A sample's sum is scaled up to the node's degree in the whole graph, so that it is unbiased.
    """

    def total(self, rows: Tensor, edge_index: Tensor, degrees: Tensor) -> Tensor:
        """Return the sum for each of the first len(degrees) nodes."""
        mean: Tensor = self.propagate(edge_index, x=rows, size=(len(rows), len(degrees)))
        return mean * degrees[:, None]

    def message_and_aggregate(self, edge_index: Tensor, x: Tensor) -> Tensor:
        mean: Tensor = torch.sparse.mm(edge_index, x, "mean")
        return mean


def _sources_and_targets(x: Features) -> tuple[Tensor, Tensor]:
    return x if isinstance(x, tuple) else (x, x)


class GcnLayer(_Sum):
    """h'[v] = b + W sum of h[u] / sqrt((d[u] + 1)(d[v] + 1)) over v and its neighbors u."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__("mean")
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(outputs, inputs)))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Features, edge_index: Tensor, degrees: Tensor) -> Tensor:
        sources, targets = _sources_and_targets(x)
        scale, count = (degrees[: len(sources), None] + 1).rsqrt(), len(targets)
        # The product comes first where that leaves less to add up.
        multiplies_first = len(self.bias) * len(sources) < sources.shape[1] * count
        rows = scale * (functional.linear(sources, self.weight) if multiplies_first else sources)
        rows = scale[:count] * (rows[:count] + self.total(rows, edge_index, degrees[:count]))
        return (rows if multiplies_first else functional.linear(rows, self.weight)) + self.bias


class GinLayer(_Sum):
    """h'[v] = MLP((1 + eps) h[v] + sum of h[u] over v's neighbors u), with eps learned."""

    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__("mean")
        self.eps = nn.Parameter(torch.zeros(1))
        self.mlp = nn.Sequential(
            nn.Linear(inputs, hidden), nn.LayerNorm(hidden), nn.ReLU(), nn.Linear(hidden, outputs)
        )

    def forward(self, x: Features, edge_index: Tensor, degrees: Tensor) -> Tensor:
        sources, targets = _sources_and_targets(x)
        total = self.total(sources, edge_index, degrees[: len(targets)])
        out: Tensor = self.mlp((1 + self.eps) * targets + total)
        return out


def dropout(x: Tensor, share: float) -> Tensor:
    """Drop `share` of the values, to the nearest 1/256.

    Each random word serves eight values. torch draws one for each, which takes most of a step.
    """
    dropped = min(255, round(256 * share))
    if not dropped:
        return x
    words = x.new_empty(-(-x.numel() // 8), dtype=torch.int64).random_(-(2**63), None)
    kept = words.view(torch.uint8)[: x.numel()].view(x.shape) >= dropped
    return (x * kept).mul_(256 / (256 - dropped))


class BuiltIn(nn.Module):
    """A stack of one kind of layer, with an activation and dropout between them."""

    def __init__(self, kind: str, widths: list[int], dropout: float, input_dropout: float) -> None:
        super().__init__()
        self.kind, self.dropout, self.input_dropout = kind, dropout, input_dropout
        self.layers = nn.ModuleList()
        for depth, (inputs, outputs) in enumerate(pairwise(widths), start=2):
            if kind == "gat":
                heads = 1 if depth == len(widths) or outputs % HEADS else HEADS
                self.layers.append(GATConv(inputs, outputs // heads, heads, dropout=input_dropout))
            elif kind == "gin":
                self.layers.append(GinLayer(inputs, max(widths[1:]), outputs))
            else:
                self.layers.append(GcnLayer(inputs, outputs))

    def forward(self, x: Tensor, edge_index: Tensor, degrees: Tensor) -> Tensor:
        """`degrees` holds each node's number of neighbors in the whole graph."""
        attends = self.kind == "gat"
        for depth, layer in enumerate(self.layers):
            if depth:
                x = functional.elu(x) if attends else x.relu()
            if self.training:
                x = dropout(x, self.dropout if depth else self.input_dropout)
            x = layer(x, edge_index) if attends else layer(x, edge_index, degrees)
        return x
