"""Whether one column alone nearly gives the label, as one does that is filled in together with it."""

import numpy as np

from graphmill.objectives.label_files import Labels
from graphmill.objectives.tags import Tags
from graphmill.runtime.arrays import Array

CHECKED, FEWEST = 5000, 40
OF_CLASSES, OF_AMOUNTS = 0.8, 0.9
"""A column that explains this share of the labels' variance nearly gives them."""


class Giveaway:
    """Tests columns against the labels of some examples. `places` says which, in a shuffled order."""

    def __init__(self, labels: Labels, is_amount: bool, among: Array | None = None) -> None:
        among = np.arange(len(labels)) if among is None else among
        self.places = np.random.default_rng(0).permutation(among)[:CHECKED]
        self._least, own = OF_AMOUNTS if is_amount else OF_CLASSES, labels[self.places]
        if isinstance(own, Tags):
            columns = own.flags(np.arange(len(own)))[:, np.argsort(-own.counts())[:20]].clip(0)
        elif is_amount or own.dtype.kind == "f":  # ranks, so that no few amounts decide
            columns = np.searchsorted(np.sort(own), own)[:, None]
        else:
            columns = own[:, None] == np.argsort(-np.bincount(own))[:20]
        self._targets = np.asarray(columns, float)

    def is_given_by(self, values: Array) -> bool:
        """Return whether, in the order of these values of `places`, each label foretells the next."""
        if len(values) < FEWEST or not (variance := self._targets.var(axis=0).sum()):
            return False
        steps = np.diff(self._targets[np.argsort(values, kind="stable")], axis=0)
        return bool(1 - np.square(steps).mean(axis=0).sum() / (2 * variance) >= self._least)
