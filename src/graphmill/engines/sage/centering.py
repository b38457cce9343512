"""Takes the optimizer's steps as if the first layer's inputs had a mean of zero.

Counts and bags of words are never negative. A step then moves all of a unit's weights the same way, and
their sum drowns what tells the nodes apart. W x + b is W (x - m) + (b + W m), so the steps are taken for
W and the second bias. No row is changed, and the stored weights apply to the features as they are.
"""

import torch

from graphmill.graph.diffusion import rows_at
from graphmill.graph.features import Features
from graphmill.sampling.epochs import nodes_of_split
from graphmill.sampling.plan import SamplerInputs
from graphmill.training.adam import Optimizer, Tensors

WEIGHT, BIAS = "layers.0.weight", "layers.0.bias"
SAMPLED_NODES = 1024


def center_of(features: Features, inputs: SamplerInputs) -> torch.Tensor:
    """Return the first layer's mean input, over some training nodes. Neighbors are taken to be like them."""
    train = nodes_of_split(inputs, "train")
    center = rows_at(features, train[:: -(-len(train) // SAMPLED_NODES)]).mean(0)
    return torch.from_numpy(center).repeat(1 if inputs.sampling.neighbor_means else 2)


def center_first_layer(weights: Tensors, center: torch.Tensor) -> None:
    """Change fresh weights in place, so that they take `center` for the origin."""
    weights[BIAS].addmv_(weights[WEIGHT], center, alpha=-1)


class Centered:
    """An `Optimizer` that wraps another. `center` is about the mean row that the first layer reads."""

    def __init__(self, inner: Optimizer, center: torch.Tensor) -> None:
        self.parameters, self.state, self._inner = inner.parameters, inner.state, inner
        self._center = center.to(inner.parameters[WEIGHT])

    def step(self, gradients: Tensors, learning_rate: float | None = None) -> None:
        gradients[WEIGHT].addr_(gradients[BIAS], self._center, alpha=-1)
        self.parameters[BIAS].addmv_(self.parameters[WEIGHT], self._center)
        self._inner.step(gradients, learning_rate)
        center_first_layer(self.parameters, self._center)
