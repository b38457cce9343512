"""Choosing among the GNN, the trees and their blend on validation data, and scoring each on every split."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from graphmill.blending.facts import MODEL, ScoredFacts, sample_file
from graphmill.blending.scoring import Evaluation, remembered
from graphmill.engines.relational.facts import ChoiceFacts, RelationalScoreFacts
from graphmill.engines.relational.feed import examples_of, some_of
from graphmill.engines.relational.plan import VALID_EXAMPLES, Problem
from graphmill.engines.relational.predictor import Predictor
from graphmill.objectives.collector import collector_for
from graphmill.objectives.evaluation import scored_nodes
from graphmill.objectives.threshold import Threshold
from graphmill.runtime.arrays import NodeIds, Rows
from graphmill.runtime.progress import Bar
from graphmill.store.artifacts import Draft

NOISE = 0.1
"""A lead over the blend of less than this, divided by the root of the examples' number, is luck."""


def choose(problem: Problem, predictor: Predictor, scratch: Path) -> ChoiceFacts:
    """Choose on the half of validation that has no say in promotion."""
    rows, times, labels = some_of(problem, "valid", VALID_EXAMPLES)
    names, done = predictor.models, 0
    collectors = [collector_for(problem.objective, labels, scratch) for _ in names]
    for logits in predictor.logits(rows, times, names):
        places = np.arange(done, done := done + len(logits))
        for collector, own in zip(collectors, np.hsplit(logits, len(names)), strict=True):
            collector.add(places, own)
    scores = {name: each.score() for name, each in zip(names, collectors, strict=True)}
    lead = NOISE / max(1, len(rows)) ** 0.5
    merits = {name: (score or 0) + lead * (name == "blend") for name, score in scores.items()}
    return {"chosen": max(merits, key=merits.__getitem__), "scores": scores}


def evaluate(
    problem: Problem,
    predictor: Predictor,
    chosen: str,
    threshold: Threshold | None,
    scratch: Path,
    draft: Draft,
) -> RelationalScoreFacts:
    """Sample each example once, and calibrate and score all the models from the logits that this leaves."""
    names, objective = predictor.models, problem.objective

    def run(numbers: NodeIds) -> Iterator[Rows]:
        with Bar("evaluate", len(numbers)) as bar:
            yield from bar.counting(predictor.logits(*examples_of(problem, numbers), names))

    numbers = scored_nodes(objective, None, problem.labelled)
    side_by_side = remembered(run, numbers, len(names) * objective.outputs, scratch)

    def score(at: int, name: str) -> ScoredFacts:
        return Evaluation(objective, problem.labelled, None, threshold, scratch).run(
            lambda some: (np.hsplit(tile, len(names))[at] for tile in side_by_side(some)),
            None,
            lambda split: draft / sample_file(MODEL if name == chosen else name, split),
        )

    scores = {name: score(at, name) for at, name in enumerate(names)}
    return {
        **scores[chosen],
        "candidates": {name: each["metrics"] for name, each in scores.items()},
    }
