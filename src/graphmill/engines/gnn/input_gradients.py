"""How a trained network's logits depend on the features of a neighborhood."""

import safetensors.torch
import torch

from graphmill.engines.gnn.blueprint import blueprint_of
from graphmill.engines.gnn.facts import GnnModel
from graphmill.engines.gnn.runner import CPU, Runner, seeded
from graphmill.graph.neighborhood import InputGradients, Neighborhood
from graphmill.runtime.arrays import Rows
from graphmill.sampling.subgraph import Subgraph
from graphmill.training.loop import WEIGHTS


def input_gradients(model: GnnModel, around: Neighborhood) -> InputGradients:
    runner = Runner(blueprint := blueprint_of(model), 0)
    runner.module.load_state_dict(safetensors.torch.load_file(model / WEIGHTS))
    graph = Subgraph(around.offsets, around.sources, [len(around.nodes)] + [0] * blueprint.hops)

    def gradients_of(features: Rows, direction: Rows) -> Rows:
        start = torch.from_numpy(features).requires_grad_()
        with seeded(CPU, 0):  # the network gets a copy, since it may write to its input
            logits = runner(start.clone(), graph, around.degrees)
        weights = torch.from_numpy(direction)
        return torch.autograd.grad(logits, start, weights, materialize_grads=True)[0].numpy()

    return gradients_of
