"""Predicts one class for each node. A class that training never saw is labelled -1, and counts as wrong."""

from collections.abc import Collection
from typing import Any

import numpy as np

from graphmill.objectives.facts import LabelFacts
from graphmill.objectives.metrics import RANKERS, Figures, macro_f1, mean_of
from graphmill.objectives.task import WORST_ERRORS, BlendedTask, LossOf
from graphmill.runtime.arrays import Array, Rows
from graphmill.store.artifacts import Facts

UNEVEN, RARE = 0.25, 0.1
"""These are shares of the training nodes that are outside the largest class."""
MOST_WEIGHT = 1000
"""With a larger class weight, a handful of nodes would decide every step."""


def class_weights(labels: Array, classes: int) -> Array:
    """Return a weight for each class by its rarity, so that the labels' mean weight is 1."""
    counts = np.bincount(labels, minlength=classes)
    rarity = 1 / counts.clip(counts.max() / MOST_WEIGHT)
    return rarity / rarity[labels].mean()  # type: ignore[no-any-return]


class Classification(BlendedTask):
    reads_as, exclusive_classes, summary_width = "classification", True, 3

    @classmethod
    def defaults(cls, labels: LabelFacts) -> Facts:
        rest = 1 - labels["largest_share"]
        for_rare = "average_precision" if labels["classes"] == 2 else "macro_f1"
        chosen = {"metric": for_rare if 0 < rest < UNEVEN else "accuracy", "weighted": rest < RARE}
        return chosen | {name: labels[name] for name in ("positive", "positive_label")}

    @property
    def metrics(self) -> Collection[str]:
        has_positive = self.outputs == 2 or self.positive_label is not None
        return ["accuracy", "macro_f1", *(RANKERS if has_positive else ())]

    def refusal(self, metric: str) -> str:
        use = " or ".join(self.metrics)
        use += ", or name the class to score with --positive-label" if metric in RANKERS else ""
        return f"--metric {metric} does not suit {self.outputs:,} classes. Use {use}."

    def loss(self, labels: Array, smoothing: float, device: Any) -> LossOf:
        """Return the cross-entropy, with each class weighted by its rarity if any is very rare."""
        import torch

        targets, weights = torch.from_numpy(labels).to(device), None
        if self.weighted:
            weights = torch.from_numpy(class_weights(labels, self.outputs)).float().to(device)

        def each(logits: torch.Tensor, examples: Array | torch.Tensor) -> torch.Tensor:
            classes = targets[examples]
            losses = torch.nn.functional.cross_entropy(
                logits, classes.long(), reduction="none", label_smoothing=smoothing
            )
            return losses if weights is None else losses * weights[classes]

        return each

    def _log_odds(self, logits: Rows) -> Array:
        """Return the log-odds of the positive class against the rest, where a metric needs them."""
        if self.outputs <= 2 or self.positive_label is None:
            return (logits[:, -1] - logits[:, 0]) * (1 if self.positive else -1)
        rest = np.delete(logits, self.positive, axis=1)
        largest = rest.max(axis=1)
        others = largest + np.log(np.exp(rest - largest[:, None]).sum(axis=1))
        return logits[:, self.positive] - others  # type: ignore[no-any-return]

    def choose(self, logits: Rows) -> Array:
        """Return each node's predicted class."""
        adjusted = logits if self.offsets is None else logits + np.array(self.offsets, np.float32)
        if self.cut is None:
            return adjusted.argmax(axis=1)  # type: ignore[no-any-return]
        rest = np.where(np.arange(self.outputs) == self.positive, -np.inf, adjusted)
        return np.where(self._log_odds(logits) >= self.cut, self.positive, rest.argmax(axis=1))

    def summarize(self, logits: Rows, labels: Array) -> Rows:
        """Return each node's chosen class, its loss, and the positive class's log-odds."""
        shifted = logits - logits.max(axis=1, keepdims=True)
        losses = np.log(np.exp(shifted).sum(axis=1)) - shifted[np.arange(len(labels)), labels]
        columns = [self.choose(logits), losses, self._log_odds(logits)]
        return np.column_stack(columns).astype(np.float32)

    def figures(self, summaries: Rows, labels: Array, wanted: Collection[str]) -> Figures:
        chosen = summaries[:, 0].astype(np.int64)
        lists = chosen[chosen == labels], chosen, labels[labels >= 0]
        counts = np.stack([np.bincount(each, minlength=self.outputs) for each in lists])
        metrics = {"accuracy": mean_of(chosen == labels), "macro_f1": macro_f1(counts)}
        for name, ranker in RANKERS.items():
            if name in self.metrics and name in wanted:
                metrics[name] = ranker(summaries[:, -1], labels == self.positive)
        return Figures(metrics, mean_of(summaries[:, 1]), counts)

    def evidence(self, labels: Array) -> int:
        ranked = self.metric in RANKERS
        return int(np.count_nonzero(labels == self.positive)) if ranked else len(labels)

    def columns(self, logits: Rows, classes: list[Any], probabilities: bool) -> tuple[Facts, Rows]:
        import pyarrow as pa

        best, odds = self.choose(logits), np.exp(logits - logits.max(axis=1, keepdims=True))
        scale = 1 / np.einsum("ij->i", odds)
        confidence = scale * odds[np.arange(len(best)), best]
        columns = {"prediction": pa.array(classes).take(best), "confidence": pa.array(confidence)}
        if len(classes) == 2:
            columns["probability"] = pa.array(scale * odds[:, self.positive])
        return columns, odds * scale[:, None] if probabilities else odds

    def unlabelled(self, nodes: int) -> Array:
        return np.full(nodes, -1)

    def as_rows(self, labels: Array) -> Rows:
        return (labels[:, None] == np.arange(self.outputs)).astype(np.float32)  # type: ignore[no-any-return]

    def commonest(self, labels: Array) -> Array:
        counts = np.bincount(labels, minlength=self.outputs) + 0.5
        return np.log(counts / counts.sum())  # type: ignore[no-any-return]

    def weighting(self, labels: Array) -> Array:
        return np.log(class_weights(labels, self.outputs)) * self.weighted

    def usable(self, labels: Array) -> Array:
        return labels >= 0

    @property
    def tree_loss(self) -> str:
        return "multiclass" if self.outputs > 2 else "binary"

    def tree_targets(self, labels: Array) -> list[tuple[Array, Array]]:
        known = labels >= 0
        weighted = self.weighted and known.any()
        weights = class_weights(labels[known], self.outputs)[labels] if weighted else 1
        return [(labels.clip(0), known * weights)]

    def estimates(self, logits: Rows) -> Rows:
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)  # type: ignore[no-any-return]

    def events(self, logits: Rows, labels: Array) -> tuple[Array, Array] | None:
        flags = "roc_auc" in self.metrics
        return (self._log_odds(logits), labels == self.positive) if flags else None

    def offsets_for(self, logits: Rows) -> list[float] | None:
        """Favor the rare classes by as much as gives the best macro-F1, if the probabilities are true.

        That needs no labels, so it is steady even where a class has only a few.
        """
        odds = self.estimates(logits)
        expected = odds.sum(axis=0) + 0.5
        is_even = expected.max() < (1 - UNEVEN) * expected.sum()
        if self.metric == "accuracy" or (is_even and self.metric != "macro_f1"):
            return None
        rarity = np.log(expected.max() / expected).astype(np.float32)

        def expected_f1(power: float) -> float:
            chosen = (logits + np.float32(power) * rarity).argmax(axis=1)
            right = np.bincount(chosen, odds[np.arange(len(odds)), chosen], self.outputs)
            return float(np.mean(right / (np.bincount(chosen, None, self.outputs) + expected)))

        return list((max(np.linspace(0, 1, 21), key=expected_f1) * rarity).tolist())

    def errors(self, logits: Rows, labels: Array, classes: list[Any]) -> tuple[Array, list[Facts]]:
        chosen, odds = self.choose(logits), self.estimates(logits)
        wrong = np.flatnonzero((chosen != labels) & (labels >= 0))
        worst = wrong[np.argsort(odds[wrong, labels[wrong]], kind="stable")[:WORST_ERRORS]]
        return worst, [
            {
                "label": classes[labels[row]],
                "prediction": classes[chosen[row]],
                "confidence": float(odds[row, chosen[row]]),
            }
            for row in worst
        ]
