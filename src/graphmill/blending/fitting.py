"""Fits a mix, which is a weight for each component's logits and a bias, on validation nodes.

With one component, that is temperature scaling. The loss has no class weights, so it calibrates.
"""

from dataclasses import dataclass, replace

import numpy as np

from graphmill.blending.facts import FAR, NEAR, Mix
from graphmill.objectives.label_files import Labels
from graphmill.objectives.task import BlendedTask
from graphmill.runtime.arrays import Array, Rows

LEAST_NODES = 20
LEAST_GAIN = 0.005
"""A component must lower the loss by this share, and by more than the standard error of that gain."""
LEAST_WEIGHT = 0.05
"""The first component keeps this much weight, so that its ranking survives."""


def mixed(mix: Mix, components: dict[str, Rows]) -> Rows:
    terms = (np.float32(weight) * components[name] for name, weight in mix["weights"].items())
    return sum(terms, np.array(mix["bias"], np.float32))


@dataclass(frozen=True)
class _Fit:
    weights: dict[str, float]
    bias: Array | None
    losses: Array


class Fitter:
    """Fits mixes. The first component is always kept, and `shift` is added to it to undo class weights."""

    def __init__(
        self, task: BlendedTask, components: dict[str, Rows], labels: Labels, shift: Array
    ) -> None:
        import torch

        usable, plain = task.usable(labels), replace(task, weighted=False)
        self._task, self._shift, self._count = task, shift, int(usable.sum())
        self._loss = plain.loss(plain.targets(labels[usable]), 0.0, torch.device("cpu"))
        self._first, *others = components
        self._rows = {name: rows[usable] for name, rows in components.items()}
        self._rows[self._first] += shift.astype(np.float32)
        # In units of its own spread, each component meets the same penalty.
        self._scales = {self._first: 1.0}
        for name in others if self._count else ():
            if spread := float(self._rows[name].var(axis=0).mean() ** 0.5):
                self._scales[name] = 1 / spread

    def _fit(self, names: list[str], biased: bool, previous: _Fit | None = None) -> _Fit:
        """Fit these components by L-BFGS. `previous` is a fit of all but the last of them, to start from."""
        import torch
        from scipy.optimize import minimize

        scales, places = np.array([self._scales[name] for name in names]), np.arange(self._count)
        start = np.zeros(len(names) + (self._task.outputs if biased else 0))
        start[0] = 1

        def losses_at(point: Array) -> tuple[torch.Tensor, torch.Tensor]:
            weights = dict(zip(names, point[: len(names)] * scales, strict=True))
            mix: Mix = {"weights": weights, "bias": list(point[len(names) :]) or [0.0]}
            logits = torch.from_numpy(mixed(mix, self._rows)).requires_grad_()
            return logits, self._loss(logits, places)

        def cost(point: Array) -> tuple[float, Array]:
            """Return the mean loss, with a pull toward the start that weighs as much as one node."""
            logits, losses = losses_at(point)
            logit_gradients = torch.autograd.grad(losses.sum(), logits)[0].numpy()
            sums = [(logit_gradients * self._rows[name]).sum(dtype=float) for name in names]
            by_bias = logit_gradients.sum(axis=0, dtype=float)
            gradient = np.concatenate([scales * sums, by_bias])[: len(point)]
            total = float(losses.detach().double().sum()) + np.square(point - start).sum() / 2
            return total / self._count, (gradient + point - start) / self._count

        # Only propagated labels may get a negative weight, for graphs that link unlike nodes.
        least = [LEAST_WEIGHT, *(None if name in (NEAR, FAR) else 0 for name in names[1:])]
        bounds = [(each, None) for each in least + [None] * (len(start) - len(least))]
        limits, point = {"maxiter": 50, "ftol": 1e-5, "gtol": 1e-4}, start
        if previous:
            known = [weight / self._scales[name] for name, weight in previous.weights.items()]
            point = np.concatenate([known, [0], [] if previous.bias is None else previous.bias])
        with torch.enable_grad():
            point = minimize(cost, point, jac=True, bounds=bounds, options=limits).x
        weights = dict(zip(names, (point[: len(names)] * scales).tolist(), strict=True))
        losses = losses_at(point)[1].detach().numpy().astype(float)
        return _Fit(weights, point[len(names) :] if biased else None, losses)

    def _gains(self, before: _Fit, after: _Fit) -> bool:
        gains = before.losses - after.losses
        least = max(LEAST_GAIN * before.losses.mean(), gains.std() / self._count**0.5)
        return bool(gains.mean() > least)

    def _first_fit(self) -> _Fit:
        """Calibrate the first component. Many classes get a bias each only if that gains more than noise."""
        task, biased = self._task, self._fit([self._first], biased=True)
        if task.outputs <= 2 or not task.exclusive_classes:
            return biased
        plain = self._fit([self._first], biased=False)
        return biased if (plain.losses - biased.losses).sum() > 2 * task.outputs else plain

    def mix(self, candidates: list[str]) -> Mix:
        """Greedily add the candidates that lower the loss. With under LEAST_NODES, nothing is fitted."""
        unfitted = _Fit({self._first: 1.0}, None, np.empty(0))
        best, waiting = unfitted, [name for name in candidates if name in self._scales]
        if self._count >= LEAST_NODES:
            best = self._first_fit()
            while waiting:
                biased = best.bias is not None
                fits = {name: self._fit([*best.weights, name], biased, best) for name in waiting}
                waiting = [name for name in waiting if self._gains(best, fits[name])]
                if waiting:
                    waiting.sort(key=lambda name: fits[name].losses.sum())
                    best = fits[waiting.pop(0)]
        if len(best.weights) == 1 and not self._task.gives_probabilities:
            best = unfitted
        bias = best.weights[self._first] * self._shift + (0 if best.bias is None else best.bias)
        weights = {name: weight for name, weight in best.weights.items() if weight}
        return {"weights": weights, "bias": bias.tolist()}
