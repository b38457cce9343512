"""Predicts one amount for each node, which is learned in standard deviations from the mean."""

from collections.abc import Collection
from typing import Any

import numpy as np

from graphmill.objectives.facts import LabelFacts
from graphmill.objectives.metrics import Figures, mean_of, total_error
from graphmill.objectives.objective import TOTAL_ERROR, Objective
from graphmill.objectives.task import WORST_ERRORS, BlendedTask, LossOf
from graphmill.runtime.arrays import Array, Rows
from graphmill.store.artifacts import Facts


class Regression(BlendedTask):
    reads_as, metrics, gives_probabilities = "regression", ("rmse", "mae"), False
    smooths_labels = False

    @property
    def score_name(self) -> str:
        return f"1 - {self.metric} / spread"

    @classmethod
    def defaults(cls, labels: LabelFacts) -> Facts:
        units = {"mean": labels["mean"], "scale": labels["scale"]}
        return {"metric": "rmse", "never_negative": labels["least"] >= 0} | units

    def amounts(self, logits: Rows) -> Array:
        """Turn logits into predictions in the labels' own units."""
        amounts: Array = logits[:, 0].astype(float) * self.scale + self.mean
        return np.maximum(amounts, 0) if self.never_negative else amounts

    def targets(self, labels: Array) -> Array:
        return ((labels - self.mean) / self.scale).astype(np.float32)

    def loss(self, labels: Array, smoothing: float, device: Any) -> LossOf:
        import torch

        targets = torch.from_numpy(labels).to(device)
        if self.metric == "mae":
            return lambda logits, examples: (logits[:, 0] - targets[examples]).abs()
        return lambda logits, examples: (logits[:, 0] - targets[examples]).square() / 2

    def figures(self, summaries: Rows, labels: Array, wanted: Collection[str]) -> Figures:
        amounts = self.amounts(summaries)
        errors = amounts - labels
        square = mean_of(errors**2)
        loss = mean_of((summaries[:, 0] - (labels - self.mean) / self.scale) ** 2)
        metrics = {"rmse": square and square**0.5, "mae": mean_of(np.abs(errors))}
        return Figures(metrics | {TOTAL_ERROR: total_error(amounts, labels)}, loss)

    def score(self, metrics: Facts) -> float | None:
        error = super().score(metrics)
        return None if error is None else 1 - error / self.scale

    def error_noise(self, labels: Array) -> float:
        power = 2 if self.metric == "rmse" else 1
        errors = np.abs(labels.astype(float) - self.mean) ** power
        return (
            float(errors.std() / (errors.mean() * power * len(errors) ** 0.5))
            if errors.any()
            else 0.0
        )

    def rescaling(self, old: Objective) -> tuple[float, float]:
        return old.scale / self.scale, (old.mean - self.mean) / self.scale

    def columns(self, logits: Rows, classes: list[Any], probabilities: bool) -> tuple[Facts, Rows]:
        import pyarrow as pa

        return {"prediction": pa.array(self.amounts(logits))}, logits

    def as_rows(self, labels: Array) -> Rows:
        return self.targets(labels)[:, None]

    def commonest(self, labels: Array) -> Array:
        rows = self.as_rows(labels)
        return np.median(rows, axis=0) if self.metric == "mae" else rows.mean(axis=0, dtype=float)

    @property
    def tree_loss(self) -> str:
        return "l1" if self.metric == "mae" else "l2"

    def tree_targets(self, labels: Array) -> list[tuple[Array, Array]]:
        return [(self.targets(labels), np.ones(len(labels)))]

    def errors(self, logits: Rows, labels: Array, classes: list[Any]) -> tuple[Array, list[Facts]]:
        amounts = self.amounts(logits)
        worst = np.argsort(-np.abs(amounts - labels), kind="stable")[:WORST_ERRORS]
        return worst, [{"label": float(labels[i]), "prediction": float(amounts[i])} for i in worst]
