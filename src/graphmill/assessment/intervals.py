"""Computes confidence intervals for metrics, and for a model's lead, by a grouped jackknife.

The items are dealt into twenty groups, and every figure is computed again without each group in turn.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from graphmill.assessment.facts import ERRORS, Lead, Metrics, Verdict
from graphmill.blending.facts import MODEL
from graphmill.objectives.metrics import mean_of
from graphmill.objectives.objective import TOTAL_ERROR
from graphmill.runtime.arrays import Array

GROUPS, LEAST_ITEMS, LEVEL = 20, 20, 0.95
LIMITS = dict.fromkeys(ERRORS, (0.0, np.inf)) | {TOTAL_ERROR: (-np.inf, np.inf)}
"""All other metrics lie between 0 and 1."""
CLOSE = 0.02
"""A lead that is known to within this, and may be zero, is a tie. A vaguer one tells nothing."""

MetricsOf = Callable[[Array], Metrics]
"""Scores the items that a mask keeps."""


@dataclass(frozen=True)
class Jackknife:
    items: int
    whole: dict[str, Metrics]
    partial: dict[str, list[Metrics]]
    """`whole[name]` has a scorer's metrics on all items, and `partial[name][g]` those without group g."""

    @staticmethod
    def of(scorers: dict[str, MetricsOf], items: int) -> "Jackknife":
        groups = np.random.default_rng(0).permutation(items) % GROUPS
        masks = [groups != group for group in range(min(items, GROUPS) if items > 1 else 0)]
        return Jackknife(
            items,
            {name: score(np.ones(items, bool)) for name, score in scorers.items()},
            {name: list(map(score, masks)) for name, score in scorers.items()},
        )

    @staticmethod
    def of_means(values: dict[str, Array], metric: str) -> "Jackknife":
        """Each scorer has a value for each item, and the metric is their mean."""

        def scorer(per_item: Array) -> MetricsOf:
            return lambda kept: {metric: mean_of(per_item[kept])}

        scorers = {name: scorer(per_item) for name, per_item in values.items()}
        return Jackknife.of(scorers, len(values[MODEL]))

    def _values(self, name: str, metric: str) -> Array:
        return np.array([each[metric] for each in self.partial[name]], float)

    def _margin(self, values: Array, metric: str, level: float = LEVEL) -> float | None:
        """Return an interval's half-width. A bounded metric's is at least 3 / items (the rule of three)."""
        count = len(values)
        if count < 2 or np.isnan(values).any():
            return None
        margin = float(stdtrit(count - 1, (1 + level) / 2) * np.sqrt((count - 1) * values.var()))
        return margin if metric in LIMITS else max(margin, 3 / self.items)

    def intervals(self, name: str, figures: Metrics, total: int) -> dict[str, list[float] | None]:
        """Return an interval for each of `figures`, measured on `total` items. `self.items` are a sample."""
        bounds: dict[str, list[float] | None] = dict.fromkeys(figures)
        for metric, value in figures.items():
            if value is None or metric not in self.whole[name]:
                continue
            if (margin := self._margin(self._values(name, metric), metric)) is not None:
                margin *= (self.items / total) ** 0.5
                least, most = LIMITS.get(metric, (0.0, 1.0))
                bounds[metric] = [max(least, value - margin), min(most, value + margin)]
        return bounds

    def lead(self, baseline: str, metric: str, evidence: int, level: float = LEVEL) -> Lead | None:
        """Compare the model with a baseline, by a metric that rests on `evidence` of the items."""
        ours, theirs = self.whole[MODEL][metric], self.whole[baseline][metric]
        if ours is None or theirs is None:
            return None
        lead = theirs - ours if metric in ERRORS else ours - theirs
        differences = self._values(MODEL, metric) - self._values(baseline, metric)
        margin = self._margin(differences, metric, level)
        close = CLOSE * (theirs if metric in ERRORS else 1)
        verdict: Verdict = "too_small"
        if margin is not None and evidence >= LEAST_ITEMS:
            unclear: Verdict = "ties" if margin <= close else "too_small"
            verdict = "beats" if lead > margin else "loses" if lead < -margin else unclear
        interval = None if margin is None else [lead - margin, lead + margin]
        return {"lead": lead, "interval": interval, "verdict": verdict}
