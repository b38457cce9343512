"""Detects leakage: a column that alone nearly gives the label, as if it were filled in with it."""

import numpy as np

from graphmill.objectives.label_files import Labels
from graphmill.objectives.tags import Tags
from graphmill.runtime.arrays import Array

CHECKED, FEWEST = 5000, 40
OF_CLASSES, OF_AMOUNTS = 0.8, 0.9
"""A column that explains this share of the labels' variance nearly gives them."""


class LeakDetector:
    """Tests columns against the labels of some examples. `places` says which, in a shuffled order."""

    def __init__(self, labels: Labels, is_amount: bool, among: Array | None = None) -> None:
        among = np.arange(len(labels)) if among is None else among
        self.places = np.random.default_rng(0).permutation(among)[:CHECKED]
        self._least = OF_AMOUNTS if is_amount else OF_CLASSES
        sample = labels[self.places]
        if isinstance(sample, Tags):
            columns = sample.flags()[:, np.argsort(-sample.counts())[:20]].clip(0)
        elif is_amount or sample.dtype.kind == "f":  # ranks, so that no few amounts decide
            columns = np.searchsorted(np.sort(sample), sample)[:, None]
        else:
            columns = sample[:, None] == np.argsort(-np.bincount(sample))[:20]
        self._targets = np.asarray(columns, float)

    def is_given_by(self, values: Array) -> bool:
        """Return whether sorting by `values`, one for each of `places`, brings like labels together."""
        variance = self._targets.var(axis=0).sum() if len(values) >= FEWEST else 0
        if not variance:
            return False
        steps = np.diff(self._targets[np.argsort(values, kind="stable")], axis=0)
        return bool(1 - np.square(steps).mean(axis=0).sum() / (2 * variance) >= self._least)
