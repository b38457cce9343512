"""Computes the gradient of a trained network's logits in a neighborhood's features, for `explain`."""

import torch

from graphmill.engines.gnn.facts import GnnModel
from graphmill.engines.gnn.runner import CPU, seeded
from graphmill.engines.gnn.weights import load_runner
from graphmill.graph.neighborhood import InputGradients, Neighborhood
from graphmill.runtime.arrays import Rows
from graphmill.sampling.subgraph import Subgraph


def input_gradients(model: GnnModel, around: Neighborhood) -> InputGradients:
    runner = load_runner(model)
    nodes_per_hop = [len(around.nodes)] + [0] * runner.blueprint.hops
    graph = Subgraph(around.offsets, around.sources, nodes_per_hop)

    def gradients_of(features: Rows, direction: Rows) -> Rows:
        start = torch.from_numpy(features).requires_grad_()
        with seeded(CPU, 0):  # the network gets a copy, since it may write to its input
            logits = runner(start.clone(), graph, around.degrees)
        weights = torch.from_numpy(direction)
        return torch.autograd.grad(logits, start, weights, materialize_grads=True)[0].numpy()

    return gradients_of
