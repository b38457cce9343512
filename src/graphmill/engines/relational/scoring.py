"""Chooses among the GNN, the trees and their blend on validation data, and scores each on every split."""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from graphmill.assessment.facts import BaselineFacts
from graphmill.assessment.label_stand_in import winner_of, with_stand_in
from graphmill.blending.facts import MODEL, Mix, ScoredFacts, sample_file
from graphmill.blending.scoring import Evaluation, remembered, with_mix
from graphmill.engines.relational.facts import ChoiceFacts, RelationalScoreFacts
from graphmill.engines.relational.feed import examples_in, examples_of
from graphmill.engines.relational.plan import VALID_EXAMPLES, RelationalProblem
from graphmill.engines.relational.predictor import RelationalPredictor
from graphmill.objectives.collector import collector_for
from graphmill.objectives.evaluation import LogitsOf, scored_nodes
from graphmill.objectives.samples import HELD_OUT, sample_of
from graphmill.objectives.task import blended_task
from graphmill.objectives.threshold import Threshold
from graphmill.runtime.arrays import NodeIds, Rows
from graphmill.runtime.progress import Bar
from graphmill.store.artifacts import Artifact, Draft

NOISE = 0.1
"""A lead over the blend of less than this, divided by the root of the examples' number, is luck."""


def choose(
    problem: RelationalProblem, predictor: RelationalPredictor, scratch: Path
) -> ChoiceFacts:
    """Choose on the half of validation that has no say in promotion."""
    rows, times, labels = examples_in(problem, "valid", VALID_EXAMPLES)
    names, done = predictor.models, 0
    collectors = [collector_for(problem.objective, labels, scratch) for _ in names]
    for logits in predictor.logits(rows, times, names):
        places = np.arange(done, done + len(logits))
        done += len(logits)
        for collector, part in zip(collectors, np.hsplit(logits, len(names)), strict=True):
            collector.add(places, part)
    scores = {name: each.score() for name, each in zip(names, collectors, strict=True)}
    lead = NOISE / max(1, len(rows)) ** 0.5
    merits = {name: (scores[name] or 0) + (lead if name == "blend" else 0) for name in names}
    return {"chosen": max(merits, key=merits.__getitem__), "scores": scores}


def _or_trees(
    problem: RelationalProblem, chosen: ScoredFacts, trees: ScoredFacts, draft: Draft
) -> ScoredFacts:
    """If the calibrated trees clearly win, copy their logits over the model's in `draft`, and use them."""
    logits = {name: np.load(draft / sample_file(name, "valid")) for name in (MODEL, "trees")}
    task, valid = blended_task(problem.objective), sample_of(problem.labelled, "valid")
    winner = winner_of(task, valid, logits, "examples")
    if not winner:
        return chosen
    for split in HELD_OUT:
        shutil.copyfile(draft / sample_file("trees", split), draft / sample_file(MODEL, split))
    return {**trees, "stand_in": {**winner, "trained_metrics": chosen["metrics"]}}


def evaluate(
    problem: RelationalProblem,
    predictor: RelationalPredictor,
    chosen: str,
    rules: Artifact[BaselineFacts] | None,
    threshold: Threshold | None,
    scratch: Path,
    draft: Draft,
) -> RelationalScoreFacts:
    """Calibrate and score all models from one pass, and write samples of their logits to `draft`.

    With `rules`, the trees or a baseline answer if they clearly win. Temporary files go to `scratch`.
    """
    names, objective = predictor.models, problem.objective

    def run(numbers: NodeIds) -> Iterator[Rows]:
        with Bar("evaluate", len(numbers)) as bar:
            yield from bar.counting(predictor.logits(*examples_of(problem, numbers), names))

    numbers = scored_nodes(objective, None, problem.labelled)
    side_by_side = remembered(run, numbers, len(names) * objective.outputs, scratch)
    evaluation = Evaluation(objective, problem.labelled, None, threshold, scratch)

    def logits_of(name: str) -> LogitsOf:
        at = names.index(name)
        return lambda some: (np.hsplit(tile, len(names))[at] for tile in side_by_side(some))

    def logits_file(name: str, split: str) -> Path:
        return draft / sample_file(MODEL if name == chosen else name, split)

    def as_baseline(mix: Mix) -> LogitsOf:
        return with_mix(mix, logits_of(chosen), None)

    scores = {
        name: evaluation.run(logits_of(name), None, partial(logits_file, name)) for name in names
    }
    result = scores[chosen]
    if rules and chosen != "trees" and "trees" in scores:
        result = _or_trees(problem, result, scores["trees"], draft)
    if rules:
        chosen_file = partial(logits_file, chosen)
        result = with_stand_in(evaluation, result, rules, as_baseline, chosen_file, "examples")
    return {**result, "candidates": {name: each["metrics"] for name, each in scores.items()}}
