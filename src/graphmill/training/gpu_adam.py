"""`Adam` on a GPU: all parameters lie in one vector, and a step is one kernel."""

import torch
import triton.language as tl

from graphmill.runtime.kernels.gpu_jit import Pointer, Value, gpu_kernel, tiles_in
from graphmill.training.adam import BETA1, BETA2, EPSILON, Adam, Tensors

TILE = 1024
ALIGNED = 64
"""Matrix products are fastest on weights that start at a multiple of this."""


@gpu_kernel
def adam_step(
    vectors: Pointer,
    steps: Pointer,
    rate: Value,
    count: Value,
    warmup: tl.constexpr,
    decoupled: tl.constexpr,
    beta1: tl.constexpr,
    beta2: tl.constexpr,
    epsilon: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """Update `vectors` (6, count) in place: values, gradients, means, squares, decays, rate factors."""
    places = tl.program_id(0).to(tl.int64) * tile + tl.arange(0, tile)
    at, live = vectors + places, places < count
    value, gradient = tl.load(at, live), tl.load(at + count, live)
    decay, done = tl.load(at + 4 * count, live), tl.load(steps).to(tl.float32)
    rate = rate * tl.minimum(done / warmup, 1.0)
    if decoupled:
        value *= 1 - rate * decay
    else:
        gradient += value * decay
    mean = beta1 * tl.load(at + 2 * count, live) + (1 - beta1) * gradient
    square = beta2 * tl.load(at + 3 * count, live) + (1 - beta2) * gradient * gradient
    spread = tl.sqrt(square / (1 - tl.exp(done * tl.log(beta2)))) + epsilon
    size = rate * tl.load(at + 5 * count, live) / (1 - tl.exp(done * tl.log(beta1)))
    tl.store(at, value - size * mean / spread, live)
    tl.store(at + 2 * count, mean, live)
    tl.store(at + 3 * count, square, live)


class GpuAdam:
    """Steps a GPU copy of `plain`'s parameters in place, from zero moments. `plain` is left unchanged."""

    def __init__(self, plain: Adam, device: torch.device) -> None:
        self._rate, self._decoupled, self._warmup = plain.rate, plain.decoupled, plain.warmup
        sizes = [ALIGNED * tiles_in(each.numel(), ALIGNED) for each in plain.parameters.values()]
        self._vectors = torch.zeros(6, sum(sizes), device=device)
        self.parameters: Tensors = {}
        self.gradients: Tensors = {}
        self.state = {"steps": plain.state["steps"].to(device, copy=True)}
        pieces = self._vectors.split(sizes, 1)  # type: ignore[no-untyped-call]
        for (name, start), piece in zip(plain.parameters.items(), pieces, strict=True):
            value, gradient, mean, square, decay, factor = (
                each[: start.numel()].view(start.shape) for each in piece
            )
            self.parameters[name], self.gradients[name] = value.copy_(start), gradient
            self.state |= {f"mean.{name}": mean, f"square.{name}": square}
            decay.copy_(plain.decay[name])
            factor.fill_(plain.factors.get(name, 1.0))

    def step(self, gradients: Tensors, learning_rate: float | None = None) -> None:
        """Take a step. Passing the optimizer's own `gradients` saves a copy."""
        if gradients is not self.gradients:
            sources = [gradients[name] for name in self.gradients]
            torch._foreach_copy_(list(self.gradients.values()), sources)
        count, rate = self._vectors.shape[1], self._rate if learning_rate is None else learning_rate
        adam_step[(tiles_in(count, TILE),)](
            self._vectors, self.state["steps"].add_(1), float(rate), count,
            self._warmup, self._decoupled, BETA1, BETA2, EPSILON, TILE,
        )  # fmt: skip
