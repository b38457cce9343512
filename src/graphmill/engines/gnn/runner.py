"""Builds a network, which may be the user's, and calls it on a subgraph, checking what it returns."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric import nn as pyg

from graphmill.engines.gnn.blueprint import Blueprint, Trimming
from graphmill.engines.gnn.networks import BuiltIn, GcnLayer, GinLayer
from graphmill.engines.gnn.user_code import blaming
from graphmill.runtime.arrays import Array, Rows
from graphmill.runtime.errors import InputError
from graphmill.runtime.kernels.jit import random_key
from graphmill.sampling.subgraph import Subgraph

CPU = torch.device("cpu")
SPARSE_LAYERS = GcnLayer, GinLayer, pyg.SAGEConv, pyg.GINConv, pyg.GraphConv
"""Given a sparse matrix, these aggregate without making a row for each edge."""


@contextmanager
def seeded(device: torch.device, *stream: int) -> Iterator[None]:
    """Give torch's random numbers a named stream, and put the caller's back afterwards."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(int(random_key(*stream)))
        yield


def _build(blueprint: Blueprint) -> nn.Module:
    code, inputs, outputs = blueprint.code, blueprint.inputs, blueprint.outputs
    if code.build is None:
        widths = [inputs, *[blueprint.hidden or 0] * (blueprint.hops - 1), outputs]
        return BuiltIn(code.name, widths, blueprint.dropout, blueprint.input_dropout)
    with blaming(code.name, "building it as Class(in_channels, out_channels)"):
        module = code.build(inputs, outputs)
    if not isinstance(module, nn.Module):
        raise InputError(f"--network {code.name} is not a torch.nn.Module.")
    for layer in module.modules():
        if isinstance(layer, pyg.MessagePassing) and getattr(layer, "cached", False):
            layer.cached = False  # or it would use the first graph that it sees for all others
    return module


def _adjacency(graph: Subgraph, edge_index: Tensor, targets: int, sources: int) -> Tensor:
    offsets = torch.from_numpy(graph.offsets[: targets + 1])
    values = torch.ones(edge_index.shape[1])
    with warnings.catch_warnings(action="ignore"):  # torch calls its sparse matrices a beta
        return torch.sparse_csr_tensor(
            offsets, edge_index[0], values, (targets, sources), check_invariants=False
        )


class Runner:
    """Builds a network with fresh weights and PyG's `cached` off. Hooks trim it, or capture embeddings."""

    def __init__(self, blueprint: Blueprint, seed: int, device: torch.device = CPU) -> None:
        self.blueprint, self.device = blueprint, CPU
        self.trimming: Trimming = "none"
        with seeded(CPU, seed), ExitStack() as hooks, torch.no_grad():
            self.module = _build(blueprint).eval()
            modules = self.module.modules()
            self._layers = [layer for layer in modules if isinstance(layer, pyg.MessagePassing)]
            calls: list[None] = []
            for layer in self._layers:
                hooks.enter_context(layer.register_forward_pre_hook(lambda *_: calls.append(None)))
            # The first call gives lazy layers their weights, and counts the steps of message passing.
            ring = Subgraph(np.arange(6), np.array([1, 2, 3, 4, 0], np.int32), [5, 0])
            self(np.ones((5, blueprint.inputs), np.float32), ring, np.ones(5))
        self.steps, self.device = len(calls), device
        self.module.to(device)

    @contextmanager
    def _trimming_layers(self, graph: Subgraph, edge_index: Tensor) -> Iterator[None]:
        """Hand each PyG layer a bipartite graph, whose targets are the nodes that later layers read."""
        nodes_within, steps_left = np.cumsum(graph.nodes_per_hop).tolist(), self.steps

        def trim(layer: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
            nonlocal steps_left
            x, edges, *rest = args
            steps_left -= 1
            if edges is not edge_index or steps_left < 0:
                raise ValueError("a layer cannot be trimmed here, so pass --no-trimming")
            targets = nodes_within[min(steps_left, len(nodes_within) - 1)]
            edges = edges[:, : graph.offsets[targets]]
            if type(layer) in SPARSE_LAYERS and layer.aggr in ("mean", "add", "sum") and x.is_cpu:
                edges = _adjacency(graph, edges, targets, len(x))
            return (x if targets == len(x) else (x, x[:targets])), edges, *rest

        with ExitStack() as hooks:
            for layer in self._layers:
                hooks.enter_context(layer.register_forward_pre_hook(trim))
            yield

    def __call__(self, x: Rows | Tensor, graph: Subgraph, degrees: Array) -> Tensor:
        """Return the seeds' outputs. `degrees` holds each node's degree in the whole graph."""
        name = self.blueprint.code.name
        outputs = self.blueprint.outputs
        seeds = graph.nodes_per_hop[0]
        edge_index = torch.from_numpy(graph.edge_index()).to(self.device)
        extra: dict[str, Any] = {}
        if isinstance(self.module, BuiltIn):
            extra["degrees"] = torch.from_numpy(degrees).to(self.device, torch.float32)
        if self.trimming == "counts":
            extra["num_sampled_nodes_per_hop"] = graph.nodes_per_hop
            extra["num_sampled_edges_per_hop"] = graph.edges_per_hop
        with ExitStack() as stack:
            if self.trimming == "layers":
                stack.enter_context(self._trimming_layers(graph, edge_index))
            with blaming(name, "forward(x, edge_index)"):
                out = self.module(torch.as_tensor(x, device=self.device), edge_index, **extra)
        rows = len(x) if self.trimming == "none" else seeds
        if not isinstance(out, Tensor) or out.shape[1:] != (outputs,) or len(out) < rows:
            got = f"shape {tuple(out.shape)}" if isinstance(out, Tensor) else type(out).__name__
            raise InputError(
                f"--network {name}: forward returned {got} for {len(x)} nodes and "
                f"out_channels={outputs}. It must return a tensor of shape ({len(x)}, {outputs})."
            )
        return out[:seeds].float()

    def embed(self, x: Rows, graph: Subgraph, degrees: Array) -> Tensor:
        """Return the seeds' rows of the input of the last linear or message-passing layer."""
        last: list[Any] = [None]

        def keep(_: nn.Module, args: tuple[Any, ...], named: dict[str, Any], out: Any) -> None:
            last[0] = args[0] if args else named.get("x")

        with ExitStack() as hooks:
            for layer in self.module.modules():
                if isinstance(layer, nn.Linear | pyg.Linear | pyg.MessagePassing):
                    hooks.enter_context(layer.register_forward_hook(keep, with_kwargs=True))
            seeds = len(self(x, graph, degrees))
        rows = last[0][0] if isinstance(last[0], tuple) else last[0]
        if not isinstance(rows, Tensor) or rows.ndim != 2 or len(rows) < seeds:
            raise InputError(
                f"{self.blueprint.code.name} has no embedding to export: it does not end in a "
                "Linear or a PyG layer that takes a row for each node. Use predict."
            )
        return rows[:seeds].float()
