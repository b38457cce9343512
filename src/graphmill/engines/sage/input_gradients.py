"""Computes the gradient of GraphSAGE's logits in a neighborhood's features, for `explain`."""

from pathlib import Path

import safetensors.torch
import torch

from graphmill.engines.sage.network import layers_of
from graphmill.graph.neighborhood import InputGradients, Neighborhood
from graphmill.runtime.arrays import Rows


def input_gradients(weights: Path, around: Neighborhood) -> InputGradients:
    layers = layers_of(safetensors.torch.load_file(weights))
    receivers, sources = torch.from_numpy(around.receivers), torch.from_numpy(around.sources).long()
    shares = torch.from_numpy(around.shares)[:, None]

    def gradients_of(features: Rows, direction: Rows) -> Rows:
        rows = start = torch.from_numpy(features).requires_grad_()
        for layer, (weight, bias) in enumerate(layers):
            rows = rows.relu() if layer else rows
            selves, messages = (rows @ half.T for half in weight.chunk(2, 1))
            # Unlike that of indexing, the gradient of index_select is summed in a fixed order.
            sent = shares * messages.index_select(0, sources)
            rows = (selves + bias).index_add(0, receivers, sent)
        return torch.autograd.grad((rows * torch.from_numpy(direction)).sum(), start)[0].numpy()

    return gradients_of
