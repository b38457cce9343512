"""Updates parameters in place by Adam with L2 decay, or by AdamW, just as `torch.optim` does.

`torch.optim` imports the whole of torch's compiler, which takes seconds and a tenth of a small budget.
"""

import math
from typing import Protocol

import torch

from graphmill.workers.rank import WorkerRank

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8

Tensors = dict[str, torch.Tensor]


class Optimizer(Protocol):
    parameters: Tensors
    state: Tensors

    def step(self, gradients: Tensors, learning_rate: float | None = None) -> None: ...


class Adam:
    def __init__(
        self,
        parameters: Tensors,
        learning_rate: float,
        weight_decay: Tensors,
        decoupled: bool = False,
        warmup: int = 1,
    ) -> None:
        """`weight_decay` has a tensor for each parameter that broadcasts against it.

        The step size rises evenly over the first `warmup` steps.
        """
        self.parameters, self.rate, self.decay = parameters, learning_rate, weight_decay
        self.decoupled, self.warmup = decoupled, warmup
        self.factors: dict[str, float] = {}
        """This says how much larger a parameter's steps are than the others'."""
        self.state: Tensors = {"steps": torch.zeros((), dtype=torch.int64)}
        for name, value in parameters.items():
            self.state[f"mean.{name}"] = torch.zeros_like(value)
            self.state[f"square.{name}"] = torch.zeros_like(value)

    def step(self, gradients: Tensors, learning_rate: float | None = None) -> None:
        """Update the parameters in place. The gradients are used as scratch space."""
        steps = int(self.state["steps"].add_(1))
        learning_rate = self.rate if learning_rate is None else learning_rate
        learning_rate *= min(1, steps / self.warmup)
        rate, correction = learning_rate / (1 - BETA1**steps), math.sqrt(1 - BETA2**steps)
        for name, value in self.parameters.items():
            gradient = gradients[name]
            if self.decoupled:
                value.mul_(1 - learning_rate * self.decay[name])
            else:
                gradient.addcmul_(value, self.decay[name])
            mean = self.state[f"mean.{name}"].lerp_(gradient, 1 - BETA1)
            square = self.state[f"square.{name}"].mul_(BETA2)
            square.addcmul_(gradient, gradient, value=1 - BETA2)
            denominator = torch.sqrt(square, out=gradient).div_(correction).add_(EPSILON)
            value.addcdiv_(mean, denominator, value=-rate * self.factors.get(name, 1.0))


class Averaged:
    """An `Optimizer` that wraps another, and gives it the mean of all workers' gradients."""

    def __init__(self, inner: Optimizer, worker: WorkerRank) -> None:
        self.parameters, self.state = inner.parameters, inner.state
        self._inner, self._worker = inner, worker

    def step(self, gradients: Tensors, learning_rate: float | None = None) -> None:
        if self._worker.world_size > 1:
            own = list(gradients.values())
            self._worker.sum(flat := torch.cat([each.reshape(-1) for each in own]))
            for each, total in zip(own, flat.split([x.numel() for x in own]), strict=True):  # type: ignore[no-untyped-call]
                torch.div(total.view(each.shape), self._worker.world_size, out=each)
        self._inner.step(gradients, learning_rate)


def with_optimizer(weights: Tensors, optimizer: Optimizer) -> Tensors:
    """Return some weights together with their optimizer's state."""
    return weights | {f"optimizer/{name}": value for name, value in optimizer.state.items()}
