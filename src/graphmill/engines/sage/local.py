"""Runs a trained GraphSAGE on one neighborhood in memory, for live answers."""

from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from graphmill.engines.sage.masked_layer import MaskedLayer
from graphmill.engines.sage.network import layers_of
from graphmill.graph.neighborhood import LocalNetwork, Neighborhood
from graphmill.runtime.arrays import Rows

LEAST_ROUNDED = 96


def local_network(weights: Path, rounded: bool) -> LocalNetwork:
    """If the features are float16, many rows are `rounded` to 16-bit integers, as `predict` does."""
    layers = layers_of(safetensors.torch.load(weights.read_bytes()))

    def run(around: Neighborhood, rows: Rows) -> Rows:
        for layers_left, (weight, bias) in zip(reversed(range(len(layers))), layers, strict=True):
            if rows.shape[1] < weight.shape[1]:  # the first layer may have its means already
                count = around.within(layers_left)
                rows = np.hstack([rows[:count], around.means(rows, count)])
            if rounded and len(rows) >= LEAST_ROUNDED:
                layer = MaskedLayer.whole(rows, len(bias))
                rows = np.empty((len(rows), len(bias)), np.float32)
                layer.forward(weight.numpy(), bias.numpy(), rows, relu=bool(layers_left))
            else:
                out = torch.nn.functional.linear(torch.from_numpy(rows), weight, bias)
                rows = (out.relu_() if layers_left else out).numpy()
        return rows

    return LocalNetwork(len(layers), run, is_parallel=True)
