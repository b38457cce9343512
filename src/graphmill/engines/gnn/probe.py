"""Finds a network's reach, its best trimming and its memory use, by running it on tiny graphs.

The graphs are fixed and nothing is timed, so the same code always gets the same answers.
"""

import inspect
import weakref
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from graphmill.engines.gnn.blueprint import Blueprint, Trimming
from graphmill.engines.gnn.findings import ProbeResult
from graphmill.engines.gnn.runner import CPU, Runner, seeded
from graphmill.engines.gnn.user_code import blaming
from graphmill.runtime.arrays import Array, Rows, offsets_of
from graphmill.runtime.errors import InputError
from graphmill.sampling.plan import SubgraphCost
from graphmill.sampling.subgraph import Subgraph

MANY_NODES, MANY_EDGES = 509, 2003
"""These are primes, so that no activation happens to have the size of a weight."""
NODE_BYTES, EDGE_BYTES = 64, 64
"""What the subgraph's own arrays take, with the copies that sparse products make of them."""
MARGIN = 1.5
"""Freed tensors leave gaps in the heap that the next ones do not quite fill."""


def _example(nodes: list[int], edges: list[int], width: int) -> tuple[Rows, Subgraph, Array]:
    """Return random features, a subgraph with these counts for each hop, and degrees."""
    rng, ends = np.random.default_rng(0), np.cumsum([0, *nodes])
    targets = [rng.integers(ends[hop], ends[hop + 1], count) for hop, count in enumerate(edges)]
    sources = [rng.integers(0, ends[hop + 2], count) for hop, count in enumerate(edges)]
    degrees = np.bincount(np.concatenate(targets), minlength=ends[-1])
    graph = Subgraph(offsets_of(degrees), np.concatenate(sources, dtype=np.int32), nodes)
    return rng.standard_normal((ends[-1], width), np.float32), graph, degrees + 1


@lru_cache(8)
def reach(blueprint: Blueprint, most: int) -> int:
    """Return how many hops away, from 1 to `most`, a node's features can change an output."""
    count, runner = most + 1, Runner(blueprint, 0)
    path = Subgraph(
        np.arange(count + 1).clip(max=most), np.arange(1, count, dtype=np.int32), [count, 0]
    )
    features = np.random.default_rng(0).standard_normal((count, blueprint.inputs), np.float32)

    def first_output(changed: int) -> torch.Tensor:
        shift = 8 * (np.arange(count) == changed)[:, None].astype(np.float32)
        with torch.no_grad(), seeded(CPU, 0):
            return runner(features + shift, path, np.ones(count))[0]

    plain = first_output(-1)
    return next((hop for hop in range(most, 1, -1) if not first_output(hop).equal(plain)), 1)


def _step(runner: Runner, example: tuple[Rows, Subgraph, Array], training: bool) -> torch.Tensor:
    runner.module.train(training).zero_grad()
    with torch.set_grad_enabled(training), seeded(CPU, 0):
        out = runner(example[0].copy(), *example[1:])
        if training:
            with blaming(runner.blueprint.code.name, "the backward pass"):
                torch.autograd.backward(out.square().sum())
    return out


def _best_trimming(runner: Runner) -> Trimming:
    """Return the way to trim that saves most, among those that leave the seeds' outputs alone."""
    hops, parameters = runner.blueprint.hops, inspect.signature(runner.module.forward).parameters
    nodes = [5 + 4 * hop for hop in range(hops + 1)]
    example = _example(nodes, [4 * count for count in nodes[:-1]], runner.blueprint.inputs)
    ways: list[Trimming] = ["layers"] if runner.steps else []
    ways += ["counts"] if "num_sampled_nodes_per_hop" in parameters else []
    for way in ways:
        runner.trimming = "none"
        plain = _step(runner, example, training=False)
        runner.trimming = way
        with suppress(InputError):
            error = (_step(runner, example, training=False) - plain).abs().max()
            _step(runner, example, training=True)
            if error <= 1e-4 * plain.abs().max():
                return way
    return "none"


class _Allocations(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Counts the bytes of the tensors that are made and still alive, apart from weights' gradients."""

    def __init__(self, weight_sizes: set[int]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.peak, self._live, self._weight_sizes = 0, dict[int, int](), weight_sizes

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        def storages(tree: Any) -> dict[int, Any]:
            tensors = (each for each in tree_leaves(tree) if isinstance(each, torch.Tensor))
            dense = (each.untyped_storage() for each in tensors if each.layout == torch.strided)
            return {each.data_ptr(): each for each in dense}

        out, given = operator(*args, **(kwargs or {})), storages((args, kwargs))
        for address, storage in storages(out).items():
            if address not in given and storage.nbytes() not in self._weight_sizes:
                self._live[address] = storage.nbytes()
                weakref.finalize(storage, self._live.pop, address, None)
        self.peak = max(self.peak, sum(self._live.values()))
        return out


def _cost(runner: Runner, training: bool) -> SubgraphCost:
    """Measure graphs that consist almost wholly of one hop's nodes, or of one hop's edges."""
    hops, sizes = runner.blueprint.hops, {each.nbytes for each in runner.module.parameters()}

    def bytes_each(place: int, many: int) -> int:
        counts = [many if i == place else 2 for i in range(2 * hops + 1)]
        example = _example(counts[: hops + 1], counts[hops + 1 :], runner.blueprint.inputs)
        with _Allocations(sizes) as allocations:
            _step(runner, example, training)
        return int(MARGIN * allocations.peak / many)

    return SubgraphCost(
        tuple(NODE_BYTES + bytes_each(hop, MANY_NODES) for hop in range(hops + 1)),
        tuple(EDGE_BYTES + bytes_each(hops + 1 + hop, MANY_EDGES) for hop in range(hops)),
    )


@lru_cache(8)
def probe(blueprint: Blueprint, trimming: bool, training: bool) -> ProbeResult:
    """Run a throwaway copy of the network. A mistake in the user's class shows up here."""
    runner = Runner(blueprint, 0)
    if not any(value.requires_grad for value in runner.module.parameters()):
        raise InputError(f"--network {blueprint.code.name} has no parameters to train.")
    runner.trimming = _best_trimming(runner) if trimming else "none"
    state = runner.module.state_dict()
    if others := [name for name, value in state.items() if not isinstance(value, torch.Tensor)]:
        raise InputError(
            f"--network {blueprint.code.name}: {others[0]} in its state_dict is not a tensor, "
            "so it cannot be saved. Keep it in a buffer."
        )
    size = sum(value.nbytes for value in state.values())
    return ProbeResult(runner.trimming, _cost(runner, training), size)
