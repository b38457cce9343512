"""Running a trained GraphSAGE on a neighborhood that is in memory."""

from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from graphmill.engines.sage.network import layers_of
from graphmill.graph.neighborhood import LocalNetwork, Neighborhood
from graphmill.runtime.arrays import Rows


def local_network(weights: Path) -> LocalNetwork:
    layers = [
        (weight.T.contiguous(), bias)
        for weight, bias in layers_of(safetensors.torch.load(weights.read_bytes()))
    ]

    def run(around: Neighborhood, rows: Rows) -> Rows:
        for left, (weight, bias) in zip(reversed(range(len(layers))), layers, strict=True):
            if rows.shape[1] < len(weight):  # the first layer may have its means already
                count = around.within(left)
                rows = np.hstack([rows[:count], around.means(rows, count)])
            out = torch.addmm(bias, torch.from_numpy(rows), weight)
            rows = (out.relu_() if left else out).numpy()
        return rows

    return LocalNetwork(len(layers), run)
