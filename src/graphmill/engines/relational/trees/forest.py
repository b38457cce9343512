"""Runs a model's trees on rows of features, and keeps them in a file.

A model has up to three forests, each fitted to a longer past. An example is given to the latest that
learned nothing from its time on, so a prediction for a held-out time repeats the reported score.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from graphmill.blending.trees import Trees
from graphmill.engines.relational.facts import BLOCK_TREES, FORESTS
from graphmill.engines.relational.features.facts import Feature, feature_from, sampled_features
from graphmill.engines.relational.trees.symmetric import SymmetricTrees
from graphmill.graph.snapshot import ALWAYS
from graphmill.runtime.arrays import Array, Rows
from graphmill.sampling.temporal.facts import ViewFacts
from graphmill.store.artifacts import Facts

HALVES = np.array([-0.5, 0.5], np.float32)
PIECE = 4096
"""So many rows stay in the processor's cache while their level is worked out."""
EMBEDDED = 128
"""An embedding has this many of the features that the trees rely on most."""


@dataclass(frozen=True)
class Level:
    """The amount of which trees predict a multiple: a weighted sum of some features, plus a constant."""

    columns: list[int]
    weights: list[float]
    constant: float
    logarithmic: bool
    """Whether the trees give the multiple's logarithm. Otherwise they give its excess over 1."""
    mean: float
    scale: float
    """A logit is an amount in these units."""
    signed: bool = False
    top: tuple[float, float] | None = None
    """Few examples had a level above the first of these, so scores there are drawn down toward the second."""

    def inputs(self, rows: Rows) -> Array:
        cells = rows[:, self.columns].astype(float)
        if self.signed:
            return np.where(np.isnan(cells), self.mean, cells)
        return np.fmax(cells, 0)  # type: ignore[no-any-return]

    def of(self, rows: Rows) -> Array:
        pieces = (self.inputs(rows[at : at + PIECE]) for at in range(0, max(1, len(rows)), PIECE))
        sums: Array = np.concatenate([np.einsum("ij,j->i", each, self.weights) for each in pieces])
        return sums + self.constant

    def trust(self, rows: Rows, scores: Rows) -> Array:
        """Return how much of each score's lead over that of other large examples counts."""
        if not self.top:
            return np.ones_like(scores)
        shares = np.sqrt(self.top[0] / self.of(rows)[:, None].clip(self.top[0]))
        return np.where(scores > self.top[1], shares, 1)

    def multiples(self, scores: Array) -> Array:
        return np.exp(scores) if self.logarithmic else 1 + scores


@dataclass(frozen=True)
class Boosted:
    """A set of trees for each output. Two classes have one set, whose score they share."""

    sets: list[SymmetricTrees]
    outputs: int
    exclusive: bool
    """Each of several such classes was learned against the rest, so its logit is the log of that chance."""

    def __call__(self, rows: Rows) -> Rows:
        scores = np.stack([each(rows) for each in self.sets], axis=1)
        if len(self.sets) < self.outputs:
            return scores * HALVES  # type: ignore[no-any-return]
        return -np.logaddexp(np.float32(0), -scores) if self.exclusive else scores

    def contributions(self, rows: Rows, direction: Rows) -> Rows:
        """Return each cell's Shapley value in its row's scores, which are weighted by `direction`."""
        parts = np.zeros(rows.shape, np.float32)
        weights = [direction @ HALVES] if len(self.sets) < self.outputs else direction.T
        for trees, own in zip(self.sets, weights, strict=True):
            trees.add_contributions(rows, own, parts)
        return parts


@dataclass(frozen=True)
class Forest:
    trees: Boosted | Trees | None
    """Versions of release 0.2 have LightGBM's."""
    bias: list[float]
    level: Level | None = None
    start: int = ALWAYS
    """All that it learned from was known at this time."""

    def stored(self, arrays: list[Array]) -> Facts:
        """Describe it for JSON. Each set of trees is added to `arrays`, and given by its place there."""
        assert not isinstance(self.trees, Trees)
        first, sets = len(arrays), self.trees.sets if self.trees else []
        arrays += [each.as_records() for each in sets]
        trees = self.trees and vars(self.trees) | {"sets": [*range(first, len(arrays))]}
        return vars(self) | {"trees": trees, "level": self.level and vars(self.level)}

    @staticmethod
    def of(stored: Facts, arrays: Mapping[str, Array]) -> "Forest":
        trees, level = stored["trees"], stored["level"]
        if trees:
            sets = [SymmetricTrees.of(arrays[f"arr_{at}"]) for at in trees["sets"]]
            trees = Boosted(**trees | {"sets": sets})
        return Forest(trees, stored["bias"], level and Level(**level), stored["start"])

    def _scores(self, rows: Rows) -> Rows:
        empty = np.zeros((len(rows), len(self.bias)), np.float32)
        scores = self.trees(rows) if self.trees else empty
        if (level := self.level) and level.top:
            scores = level.top[1] + (scores - level.top[1]) * level.trust(rows, scores)
        return scores + np.array(self.bias, np.float32)

    def logits(self, rows: Rows) -> Rows:
        if not (level := self.level):
            return self._scores(rows)
        amounts = level.of(rows)[:, None] * level.multiples(self._scores(rows))
        return ((amounts - level.mean) / level.scale).astype(np.float32)  # type: ignore[no-any-return]

    def contributions(self, rows: Rows, direction: Rows, usual: Rows) -> Rows:
        """Return each feature's part in the logits, which are weighted by `direction`."""
        parts, level = np.zeros_like(rows), self.level
        if self.trees:
            weights = level.trust(rows, self.trees(rows)) if level else direction
            parts = self.trees.contributions(rows, weights)
        if not level:
            return parts
        # The trees' parts are scaled so that they add up to the change that they make to the amount.
        scores, moved = self._scores(rows)[:, 0], parts.sum(axis=1)
        plain = level.multiples(scores - moved)
        change = level.of(rows) * (level.multiples(scores) - plain)
        parts *= np.divide(change, moved, np.zeros_like(change), where=moved != 0)[:, None]
        above = level.inputs(rows) - level.inputs(usual[None])
        parts[:, level.columns] += above * level.weights * plain[:, None]
        return parts * direction / np.float32(level.scale)


@dataclass(frozen=True)
class TreeModel:
    features: list[Feature]
    forests: list[Forest]
    """These are in the order of their starts."""
    centers: list[float] = field(default_factory=list)
    gains: list[float] = field(default_factory=list)
    """Each feature has its mean, and the factor that gives it its weight in an embedding."""

    def _by_forest(self, times: Array | None, count: int) -> list[tuple[Forest, Array | slice]]:
        if times is None or not count:
            return [(self.forests[0], slice(None))]
        places = np.searchsorted([each.start for each in self.forests[1:]], times, "right")
        if (places == places[0]).all():
            return [(self.forests[places[0]], slice(None))]
        return [(each, places == at) for at, each in enumerate(self.forests) if at in places]

    def logits(self, rows: Rows, times: Array | None) -> Rows:
        """Without `times`, all rows go to the first forest, which learned only from the training split."""
        out = np.empty((len(rows), len(self.forests[0].bias)), np.float32)
        for forest, some in self._by_forest(times, len(rows)):
            out[some] = forest.logits(rows[some])
        return out

    def contributions(self, rows: Rows, times: Array, direction: Rows) -> Rows:
        out, usual = np.empty_like(rows), np.array(self.centers, np.float32)
        for forest, some in self._by_forest(times, len(rows)):
            out[some] = forest.contributions(rows[some], direction[some], usual)
        return out

    def embeddings(self, rows: Rows) -> Rows:
        """Return the weightiest features, centered and squashed, each scaled by its importance."""
        gains = np.array(self.gains, np.float32)
        kept = np.sort(np.argsort(-gains, kind="stable")[:EMBEDDED])
        moved = squashed(rows[:, kept]) - squashed(np.array(self.centers, np.float32)[kept])
        return np.nan_to_num(moved * gains[kept])

    def write(self, path: Path) -> None:
        arrays = list[Array]()
        stored = vars(self) | {"forests": [each.stored(arrays) for each in self.forests]}
        np.savez(path, *arrays, model=json.dumps(stored).encode())

    @staticmethod
    def read(path: Path) -> "TreeModel":
        with np.load(path) as arrays:
            stored = json.loads(arrays["model"].item())
            forests = [Forest.of(each, arrays) for each in stored["forests"]]
        features = [*map(feature_from, stored["features"])]
        return TreeModel(**stored | {"features": features, "forests": forests})

    @staticmethod
    def of_version(folder: Path, view: ViewFacts, outputs: int) -> "TreeModel | None":
        """Read a version's trees, if it has any. Those of release 0.2 read the sampler's first block."""
        if (folder / FORESTS).exists():
            return TreeModel.read(folder / FORESTS)
        if not (folder / BLOCK_TREES).exists():
            return None
        features = sampled_features(view, vectors_only=False)
        forest = Forest(Trees.read(folder / BLOCK_TREES, outputs), [0.0] * outputs)
        return TreeModel(features, [forest])


def squashed(rows: Rows) -> Rows:
    return np.sign(rows) * np.log1p(np.abs(rows))
