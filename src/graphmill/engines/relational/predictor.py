"""Runs a trained GNN and its trees on a database's examples, for scoring, predicting and explaining."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from graphmill.engines.relational.facts import SHARES
from graphmill.engines.relational.featurizer import EarlierLabels, Featurizer
from graphmill.engines.relational.feed import Feed
from graphmill.engines.relational.plan import Memory, fitting_batch
from graphmill.engines.relational.trees.forest import TreeModel
from graphmill.graph.snapshot import NEVER, Snapshot
from graphmill.runtime.arrays import Array, Rows
from graphmill.runtime.devices import Gpu
from graphmill.runtime.memory import Budget
from graphmill.sampling.temporal.facts import ViewFacts
from graphmill.sampling.temporal.sampler import TemporalSample

if TYPE_CHECKING:
    from graphmill.engines.relational.trained_network import TrainedNetwork

BATCH, HELD_LOGITS = 2048, 1 << 22
"""The trees go through as many examples as have HELD_LOGITS, before the GNN has the budget for those."""


@dataclass(frozen=True)
class RelationalPredictor:
    snapshot: Snapshot
    view: ViewFacts
    budget: Budget
    gpu: Gpu | None
    trees: TreeModel | None
    weights: Path | None
    """These are the GNN's, as it was trained."""
    refitted: tuple[Path, int] | None = None
    """The GNN has these weights for examples from this time on."""
    labels: EarlierLabels | None = None

    @property
    def models(self) -> list[str]:
        return list(SHARES) if self.trees and self.weights else ["trees" if self.trees else "gnn"]

    @cached_property
    def _networks(self) -> list["TrainedNetwork"]:
        from graphmill.engines.relational.trained_network import TrainedNetwork

        files = [self.weights, self.refitted and self.refitted[0]]
        return [TrainedNetwork(self.view, file, self.gpu) for file in files if file]

    def network(self, time: int | None = None) -> "TrainedNetwork":
        """Return the GNN for an example at some time, or else the one that learned only from training."""
        return self._networks[
            time is not None and time >= (self.refitted[1] if self.refitted else NEVER)
        ]

    def featurizer(self, budget: Budget | None = None) -> Featurizer:
        assert self.trees
        return Featurizer(
            self.snapshot, self.view, self.trees.features, budget or self.budget, self.labels
        )

    def samples(
        self, subjects: Array, times: Array, budget: Budget | None = None
    ) -> Iterator[TemporalSample]:
        size = fitting_batch(self.view, BATCH)
        memory = Memory.of(budget or self.budget, self.snapshot, self.view, len(subjects), size)
        return Feed(self.snapshot, self.view, memory).batches(subjects, times, size)

    def of_network(self, sample: TemporalSample, times: Array | None) -> Rows:
        if times is None or not self.refitted:
            return self.network().logits(sample)
        first, last = self.network(int(times.min())), self.network(int(times.max()))
        if first is last:
            return first.logits(sample)
        return np.where(
            times[:, None] < self.refitted[1], first.logits(sample), last.logits(sample)
        )

    def of_trees(self, features: Iterable[Rows], times: Array | None) -> Iterator[Rows]:
        assert self.trees
        done = 0
        for rows in features:
            yield self.trees.logits(rows, None if times is None else times[done : done + len(rows)])
            done += len(rows)

    def with_network(
        self,
        subjects: Array,
        times: Array,
        trees: Rows | None,
        models: list[str],
        held_out: bool = False,
    ) -> Iterator[Rows]:
        """Yield the logits of each of `models` side by side, given those of the trees."""
        done, budget = 0, self.budget.holding(0 if trees is None else trees.nbytes)
        for sample in self.samples(subjects, times, budget):
            some = slice(done, done := done + len(sample))
            gnn = self.of_network(sample, None if held_out else times[some])
            yield np.hstack(
                [mix_of(name, gnn, None if trees is None else trees[some]) for name in models]
            )

    def logits(
        self, subjects: Array, times: Array, model: str, held_out: bool = False
    ) -> Iterator[Rows]:
        """Yield one model's logits in order. If `held_out`, it is as it was before any refit."""
        step = (
            HELD_LOGITS // len(self.trees.forests[0].bias)
            if self.trees and model == "blend"
            else None
        )
        for start in range(0, len(subjects), step or max(1, len(subjects))):
            rows, at = (each[start : step and start + step] for each in (subjects, times))
            if model == "gnn":
                yield from self.with_network(rows, at, None, [model], held_out)
                continue
            budget = self.budget.holding(8 * min(HELD_LOGITS, len(rows)) if step else 0)
            trees = self.of_trees(
                self.featurizer(budget).chunks(rows, at), None if held_out else at
            )
            if model == "trees":
                yield from trees
            else:
                yield from self.with_network(
                    rows, at, np.concatenate(list(trees)), [model], held_out
                )

    def embeddings(self, subjects: Array, times: Array) -> Iterator[Rows]:
        """Yield the GNN's embeddings or, if none was trained, the trees' weightiest features."""
        if self.trees and not self.weights:
            return map(self.trees.embeddings, self.featurizer().chunks(subjects, times))
        return map(self.network().embeddings, self.samples(subjects, times))


def mix_of(model: str, gnn: Rows | None, trees: Rows | None) -> Rows:
    share = np.float32(SHARES[model])
    parts = (
        weight * logits
        for weight, logits in ((share, gnn), (1 - share, trees))
        if weight and logits is not None
    )
    return sum(parts)  # type: ignore[return-value]
