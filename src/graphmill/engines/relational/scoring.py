"""Chooses among the GNN, the trees and their blend on validation data, and scores each on every split."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from graphmill.assessment.facts import BaselineFacts
from graphmill.assessment.label_stand_in import winner_of, with_stand_in
from graphmill.assessment.labels import jackknife_of, scorer_of
from graphmill.blending.facts import MODEL, Mix, ScoredFacts, sample_file
from graphmill.blending.scoring import Evaluation, remembered, with_mix
from graphmill.engines.relational.facts import SHARES, ChoiceFacts, RelationalScoreFacts
from graphmill.engines.relational.feed import examples_of, numbers_in
from graphmill.engines.relational.plan import VALID_EXAMPLES, RelationalProblem
from graphmill.engines.relational.predictor import RelationalPredictor
from graphmill.engines.relational.trees.forest import TreeModel
from graphmill.engines.relational.trees.table import FeatureTable
from graphmill.objectives.evaluation import LogitsOf, scored_nodes
from graphmill.objectives.samples import HELD_OUT, sample_of
from graphmill.objectives.task import blended_task
from graphmill.objectives.threshold import Threshold
from graphmill.runtime.arrays import NodeIds, Rows
from graphmill.runtime.progress import Bar
from graphmill.store.artifacts import Artifact, Draft

NOISE = 0.1
"""A lead over the blend of less than this, divided by the root of the examples' number, is luck."""
ONE_ERROR = 0.68
"""An interval of this level reaches one standard error to each side."""


@dataclass(frozen=True)
class Candidates:
    """The models that a job has trained, and the baselines that read the same features."""

    problem: RelationalProblem
    predictor: RelationalPredictor
    table: FeatureTable | None
    rules: dict[str, TreeModel]

    @property
    def names(self) -> list[str]:
        return [*self.predictor.models, *self.rules]

    def logits(self, numbers: NodeIds) -> Iterator[Rows]:
        """Yield the logits of all of them side by side, in the order of `names`."""
        predictor, (subjects, times) = self.predictor, examples_of(self.problem, numbers)
        if not (self.table and predictor.trees):
            yield from predictor.with_network(subjects, times, None, self.names)
            return
        forests, tiles, done = [predictor.trees, *self.rules.values()], [], 0
        for rows in self.table.chunks(numbers, predictor.featurizer):
            at = times[done : (done := done + len(rows))]
            tiles.append(np.hstack([each.logits(rows, at) for each in forests]))
        if not (predictor.weights and tiles):
            yield from tiles
            return
        (trees, rules), done = np.hsplit(np.concatenate(tiles), [self.problem.objective.outputs]), 0
        del tiles, rows
        for tile in predictor.with_network(subjects, times, trees, predictor.models):
            yield np.hstack([tile, rules[done : (done := done + len(tile))]])


def choose(candidates: Candidates) -> ChoiceFacts:
    """Choose on the half of validation that has no say in promotion."""
    problem, names, task = (
        candidates.problem,
        candidates.names,
        blended_task(candidates.problem.objective),
    )
    numbers, labels = numbers_in(problem, "valid", VALID_EXAMPLES)
    if not len(numbers):
        return {"chosen": "blend", "scores": dict.fromkeys(names)}
    logits = dict(
        zip(
            names,
            np.hsplit(np.concatenate(list(candidates.logits(numbers))), len(names)),
            strict=True,
        )
    )
    everyone = np.ones(len(numbers), bool)
    scores = {name: task.score(scorer_of(task, logits[name], labels)(everyone)) for name in names}
    lead = NOISE / len(numbers) ** 0.5
    best = max(names, key=lambda name: (scores[name] or 0) + (lead if name == "blend" else 0))
    if problem.is_timed and best != "trees":
        # Trees gain more from a refit, and cost less to run, so the GNN's lead must be more than luck.
        found = jackknife_of(
            {MODEL: (task, logits[best]), "trees": (task, logits["trees"])}, labels
        )
        ahead = found.lead("trees", task.metric, task.evidence(labels), ONE_ERROR)
        best = "trees" if ahead and ahead["interval"] and ahead["interval"][0] <= 0 else best
    return {"chosen": best, "scores": scores}


def _or_rule(
    problem: RelationalProblem, chosen: ScoredFacts, rules: dict[str, ScoredFacts], draft: Draft
) -> ScoredFacts:
    """If one of the rules clearly wins, copy its logits over the model's in `draft`, and use it."""
    logits = {name: np.load(draft / sample_file(name, "valid")) for name in (MODEL, *rules)}
    task, valid = blended_task(problem.objective), sample_of(problem.labelled, "valid")
    if not (winner := winner_of(task, valid, logits, "examples")):
        return chosen
    for split in HELD_OUT:
        shutil.copyfile(*(draft / sample_file(name, split) for name in (winner["baseline"], MODEL)))
    return {
        **rules[winner["baseline"]],
        "stand_in": {**winner, "trained_metrics": chosen["metrics"]},
    }


def evaluate(
    candidates: Candidates,
    chosen: str,
    constants: Artifact[BaselineFacts] | None,
    threshold: Threshold | None,
    scratch: Path,
    draft: Draft,
) -> RelationalScoreFacts:
    """Calibrate and score all models from one pass, and write samples of their logits to `draft`.

    With `constants`, any baseline answers if it clearly wins. Temporary files go to `scratch`.
    """
    problem, names, trees = candidates.problem, candidates.names, candidates.predictor.trees

    def run(numbers: NodeIds) -> Iterator[Rows]:
        with Bar("evaluate", len(numbers)) as bar:
            yield from bar.counting(candidates.logits(numbers))

    numbers = scored_nodes(problem.objective, None, problem.labelled)
    side_by_side = remembered(run, numbers, len(names) * problem.objective.outputs, scratch)
    evaluation = Evaluation(problem.objective, problem.labelled, None, threshold, scratch)
    # Refitted trees have learned the level of validation's time, so calibration would count it twice.
    of_trees = replace(evaluation, calibrates=bool(trees and len(trees.forests) == 1))

    def logits_of(name: str) -> LogitsOf:
        at = names.index(name)
        return lambda some: (np.hsplit(tile, len(names))[at] for tile in side_by_side(some))

    def logits_file(name: str, split: str) -> Path:
        return draft / sample_file(MODEL if name == chosen else name, split)

    def as_baseline(mix: Mix) -> LogitsOf:
        return with_mix(mix, logits_of(chosen), None)

    scores = {
        name: (evaluation if SHARES.get(name) else of_trees).run(
            logits_of(name), None, partial(logits_file, name)
        )
        for name in names
    }
    result = scores[chosen]
    if constants and candidates.rules:
        result = _or_rule(problem, result, {name: scores[name] for name in candidates.rules}, draft)
    if constants:
        chosen_file = partial(logits_file, chosen)
        result = with_stand_in(evaluation, result, constants, as_baseline, chosen_file, "examples")
    return {
        **result,
        "candidates": {name: scores[name]["metrics"] for name in candidates.predictor.models},
    }
