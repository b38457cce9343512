"""One side of the transformer's speed benchmark: edge attention, or a whole step, on saved inputs.

It runs in the side's own environment, so each side imports its library inside its function.
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import torch
from torch.nn import functional

HEADS, DEPTH, LAYERS, CLASSES, DROPOUT = 8, 8, 4, 32, 0.1
WIDTH = HEADS * DEPTH
LEAST_SECONDS = 10

Work = Callable[[], float]
"""Does the work once, and returns a number that the other sides should get too."""


class Inputs:
    def __init__(self, folder: Path, beta: float) -> None:
        self._beta, self.facts = beta, {}
        self.offsets, self.ids = (np.load(folder / f"{name}.npy") for name in ("offsets", "ids"))
        self.tokens, self._rng = len(self.offsets) - 1, np.random.default_rng(0)
        self.labels = np.arange(self.tokens) % CLASSES

    def normal(self, *shape: int) -> torch.Tensor:
        return torch.from_numpy(self._rng.standard_normal((self.tokens, *shape), np.float32))

    def ends(self) -> tuple[torch.Tensor, torch.Tensor]:
        targets = np.repeat(np.arange(self.tokens), np.diff(self.offsets))
        return torch.from_numpy(self.ids).long(), torch.from_numpy(targets)

    def pattern(self) -> object:
        from graphmill.engines.transformer.kernels.pattern import KeyLists, Pattern
        from graphmill.engines.transformer.reformation import reform

        pattern = Pattern(KeyLists(self.offsets, self.ids), 0, True)
        if self._beta:
            edges, (pattern, kept) = pattern.pairs - pattern.nodes, reform(pattern, self._beta)
            self.facts = {"pairs": pattern.pairs, "edges_kept": kept / edges}
        return pattern


def with_autograd(inputs: Inputs, attend: Callable) -> Work:
    leaves = [
        each.contiguous().requires_grad_() for each in inputs.normal(3, HEADS, DEPTH).unbind(1)
    ]
    d_out = inputs.normal(HEADS, DEPTH)
    return lambda: sum(
        float(each[:4096].square().sum())
        for each in torch.autograd.grad(attend(*leaves), leaves, d_out)
    )


def pyg_attention(inputs: Inputs) -> Work:
    from torch_geometric.utils import scatter, softmax

    (sources, targets), offsets = inputs.ends(), torch.from_numpy(inputs.offsets)

    def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        scores = (q.index_select(0, targets) * k.index_select(0, sources)).sum(2) / DEPTH**0.5
        shares = softmax(scores, targets, num_nodes=len(offsets) - 1)
        return scatter(v.index_select(0, sources) * shares[:, :, None], targets, dim_size=len(q))

    return with_autograd(inputs, attend)


def dgl_attention(inputs: Inputs) -> Work:
    import dgl

    graph = dgl.graph(inputs.ends(), idtype=torch.int32)
    graph.create_formats_()

    def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        shares = dgl.ops.edge_softmax(graph, dgl.ops.u_dot_v(graph, k, q / DEPTH**0.5))
        return dgl.ops.u_mul_e_sum(graph, v, shares)

    return with_autograd(inputs, attend)


def graphmill_attention(inputs: Inputs) -> Work:
    from graphmill.engines.transformer.attention import sparse_attention
    from graphmill.engines.transformer.buffers import Buffers

    pattern, buffers = inputs.pattern(), Buffers(inputs.tokens)
    (roles,) = pattern.roles(np.ones(inputs.tokens, bool), 1)
    qkv, d_out = (
        buffers.take(inputs.tokens, count * WIDTH).copy_(
            inputs.normal(count, HEADS, DEPTH).mT.flatten(1)
        )
        for count in (3, 1)
    )
    return lambda: float(
        sparse_attention(qkv, HEADS, pattern, roles, buffers)[1](d_out)[:4096].square().sum()
    )


def pyg_step(inputs: Inputs) -> Work:
    from torch import nn
    from torch_geometric.nn import TransformerConv

    def layer() -> nn.ModuleList:
        attention = TransformerConv(WIDTH, DEPTH, HEADS, root_weight=False)
        return nn.ModuleList(
            [
                nn.LayerNorm(WIDTH),
                attention,
                nn.LayerNorm(WIDTH),
                *(nn.Linear(WIDTH, WIDTH) for _ in range(3)),
            ]
        )

    ends = (
        nn.Linear(WIDTH, WIDTH),
        nn.Embedding(64, WIDTH),
        nn.LayerNorm(WIDTH),
        nn.Linear(WIDTH, CLASSES),
    )
    layers = [layer() for _ in range(LAYERS)]
    edges = torch.stack(inputs.ends())
    features = inputs.normal(WIDTH)
    optimizer = torch.optim.AdamW(nn.ModuleList([*ends, *layers]).parameters(), 1e-3, fused=True)
    degrees = torch.from_numpy(np.diff(inputs.offsets)).clamp(max=63)
    labels = torch.from_numpy(inputs.labels)

    def step() -> float:
        x = functional.dropout(ends[0](features) + ends[1](degrees), DROPOUT)
        for first, attention, second, out, widen, narrow in layers:
            x = x + functional.dropout(out(attention(first(x), edges)), DROPOUT)
            x = x + functional.dropout(narrow(functional.gelu(widen(second(x)))), DROPOUT)
        loss = functional.cross_entropy(ends[3](ends[2](x)), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return float(loss.detach())

    return step


def graphmill_step(inputs: Inputs) -> Work:
    from graphmill.engines.transformer.network import TransformerNetwork
    from graphmill.engines.transformer.plan import Architecture
    from graphmill.engines.transformer.sequence import Sequence
    from graphmill.engines.transformer.weights import degree_codes, initial_weights
    from graphmill.graph.features import MemoryFeatures
    from graphmill.training.adam import Adam
    from graphmill.workers.rank import WorkerRank

    shape = Architecture(
        "graphormer", "sparse", WIDTH, CLASSES, LAYERS, WIDTH, HEADS, WIDTH, 0, 1.0, DROPOUT, 0.0
    )
    weights, rows = initial_weights(shape, 0), np.arange(inputs.tokens)
    optimizer = Adam(weights, 1e-3, dict.fromkeys(weights, torch.tensor(0.01)), decoupled=True)
    degrees = torch.from_numpy(degree_codes(np.diff(inputs.offsets)))
    features = MemoryFeatures(inputs.normal(WIDTH).numpy())
    sequence = Sequence(
        inputs.pattern(), range(inputs.tokens), rows.astype(np.int32), degrees, features, 0
    )
    network = TransformerNetwork(shape, weights, WorkerRank(), inputs.tokens)
    labels = torch.from_numpy(inputs.labels)

    def loss_of(tile: slice, logits: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(logits, labels[tile], reduction="sum") / inputs.tokens

    def step() -> float:
        loss, gradients = network.differentiate(
            sequence, sequence.pattern, rows, loss_of, int(optimizer.state["steps"])
        )
        optimizer.step(gradients)
        return loss

    return step


def main() -> None:
    sides = {
        each.__name__: each
        for each in (pyg_attention, dgl_attention, graphmill_attention, pyg_step, graphmill_step)
    }
    parser = argparse.ArgumentParser()
    parser.add_argument("side", choices=sides)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--beta", type=float, default=0, help="reform graphmill's pattern")
    args = parser.parse_args()
    inputs = Inputs(args.folder, args.beta)
    work, seconds = sides[args.side](inputs), []
    while len(seconds) <= args.repeats or (args.repeats and sum(seconds[1:]) < LEAST_SECONDS):
        start, result = time.perf_counter(), work()
        seconds.append(time.perf_counter() - start)
    # getrusage would give the parent's peak, if that was higher.
    peak = 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    print(
        json.dumps(
            {"seconds": median(seconds[1:] or seconds), "result": result, "peak_bytes": peak}
            | inputs.facts
        )
    )


if __name__ == "__main__":
    main()
