"""Computes the features of many examples in chunks that fit the budget, with the sampler's vectors."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphmill.engines.relational.features.computing import FeatureEngine
from graphmill.engines.relational.features.facts import LABELS, Feature
from graphmill.engines.relational.feed import Feed
from graphmill.engines.relational.plan import LEAST_MAPPED, Memory, RelationalProblem, fitting_batch
from graphmill.graph.snapshot import OFFSETS, Snapshot
from graphmill.objectives.label_files import all_labelled
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.memory import MIB, Budget
from graphmill.runtime.threads import thread_count
from graphmill.sampling.temporal.facts import ViewFacts

CHUNK_BYTES, THREAD_BYTES, EXAMPLE_BYTES = 256 * MIB, 12 * MIB, 300
"""Each thread holds a piece of the lists, and each example its rows and places beside its features."""


class EarlierLabels(NamedTuple):
    """Each label is of a row of the entity, and is known from a time on."""

    rows: NodeIds
    known: Array
    values: Array

    @staticmethod
    def of(problem: RelationalProblem) -> "EarlierLabels":
        numbers, labels = all_labelled(problem.labelled)
        rows, ends = (np.load(problem.examples / x)[numbers] for x in ("rows.npy", "ends.npy"))
        return EarlierLabels(rows, ends, np.asarray(labels, np.float32))


def reads_labels(features: list[Feature]) -> bool:
    return any(step.table == LABELS for each in features for step in each.history.route)


def engine_for(
    snapshot: Snapshot,
    view: ViewFacts,
    features: list[Feature],
    memory: int,
    labels: EarlierLabels | None,
) -> FeatureEngine:
    engine = FeatureEngine(snapshot, view, features, memory)
    if labels:
        engine.reader.add_labels(*labels)
    return engine


class Featurizer:
    def __init__(
        self,
        snapshot: Snapshot,
        view: ViewFacts,
        features: list[Feature],
        budget: Budget,
        labels: EarlierLabels | None,
    ) -> None:
        self._feed, self._batch = None, fitting_batch(view, 2048)
        if any(each.statistic == "sampled" for each in features):
            budget = budget.holding(budget.working // 2)
            self._feed = Feed(
                snapshot, view, Memory.of(budget, snapshot, view, 0, self._batch), False
            )
        offsets = (
            part.files[OFFSETS]["bytes"]
            for part in snapshot.parts.values()
            if OFFSETS in part.files
        )
        held, each = sum(offsets) + LEAST_MAPPED // 2, 12 * len(features) + EXAMPLE_BYTES
        threads = min(thread_count() * THREAD_BYTES, budget.working // 4)
        budget.require(held + threads + 256 * each, f"{len(features):,} features")
        self._chunk = max(256, min(CHUNK_BYTES, (budget.working - held - threads) // 3) // each)
        memory = budget.working - threads - self._chunk * each
        self._engine = engine_for(snapshot, view, features, memory, labels)

    @staticmethod
    def of(problem: RelationalProblem, features: list[Feature], budget: Budget) -> "Featurizer":
        labels = EarlierLabels.of(problem) if reads_labels(features) else None
        return Featurizer(problem.snapshot, problem.view, features, budget, labels)

    def chunks(self, subjects: Array, times: Array) -> Iterator[Rows]:
        for start in range(0, len(subjects), self._chunk):
            some = subjects[start : start + self._chunk], times[start : start + self._chunk]
            samples = self._feed.batches(*some, self._batch) if self._feed else ()
            yield self._engine.compute(*some, (each.blocks[0] for each in samples))

    def whole(self, subjects: Array, times: Array) -> Rows:
        out, done = np.empty((len(subjects), len(self._engine.features)), np.float32), 0
        for rows in self.chunks(subjects, times):
            out[done : done + len(rows)], done = rows, done + len(rows)
        return out
