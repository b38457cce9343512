"""Lets a baseline answer for a model of labels that it clearly beats, and rewrites the saved logits."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from graphmill.assessment.facts import CONSTANT, BaselineFacts
from graphmill.assessment.labels import jackknife_of, scorer_of
from graphmill.assessment.stand_in import clear_winner
from graphmill.blending.facts import LABELLED, MODEL, Mix, ScoredFacts, sample_file
from graphmill.blending.scoring import Evaluation
from graphmill.objectives.evaluation import LogitsOf, gathered
from graphmill.objectives.samples import HeldOutSample, sample_of
from graphmill.objectives.task import BlendedTask, blended_task
from graphmill.objectives.threshold import Threshold
from graphmill.runtime.arrays import Rows
from graphmill.store.artifacts import Artifact
from graphmill.store.version_facts import StandIn


def _task_for(
    name: str, task: BlendedTask, logits: Rows, valid: HeldOutSample, threshold: Threshold | None
) -> BlendedTask:
    found = task.with_decision_rule(logits, valid.labels, threshold)
    return replace(found, offsets=None) if name in CONSTANT else found


def winner_of(
    task: BlendedTask, valid: HeldOutSample, logits: dict[str, Rows], unit: str
) -> StandIn | None:
    """Return the baseline that clearly beats the model on the validation sample, ignoring any threshold."""
    stopping = np.flatnonzero(valid.stopping)
    if not len(stopping):
        return None
    labels, everyone = valid.labels[stopping], np.ones(len(stopping), bool)
    rivals, scores = {}, {}
    for name, rows in logits.items():
        rivals[name] = _task_for(name, task, rows, valid, None), rows[stopping]
        scores[name] = task.score(scorer_of(*rivals[name], labels)(everyone)) or 0
    # The intervals cost twenty times as much as the scores, and most models are ahead of all baselines.
    ahead = {name: rivals[name] for name in rivals if scores[name] > scores[MODEL]}
    if not ahead:
        return None
    jackknife = jackknife_of({MODEL: rivals[MODEL]} | ahead, labels)
    return clear_winner(jackknife, task.metric, task.evidence(labels), unit)


def with_stand_in(
    evaluation: Evaluation,
    trained: ScoredFacts,
    baselines: Artifact[BaselineFacts],
    run: Callable[[Mix], LogitsOf],
    kept: Callable[[str], Path],
    unit: str,
) -> ScoredFacts:
    """Return the scores of what answers: those of the `trained` model, unless a baseline clearly wins.

    `run(mix)` computes logits as `predict` would, for a mix (the weights of a blend's components).
    The file `kept(split)` holds the trained model's logits, and is overwritten if a baseline wins.
    """
    if not (blend := trained["blend"]):
        return trained
    task = blended_task(evaluation.objective)
    valid = sample_of(evaluation.dataset, "valid").under(evaluation.layout)
    model = {MODEL: np.load(kept("valid"))}
    names = baselines.facts["names"]
    stored = {name: np.load(baselines / sample_file(name, "valid")) for name in names}
    if not (likely := winner_of(task, valid, model | stored, unit)):
        return trained
    # In use, a baseline reads the model's features, which may be quantized. It must win on those too.
    name, mix = likely["baseline"], baselines.facts["mixes"][likely["baseline"]]
    logits = gathered(valid.nodes, run(mix), task.outputs)
    if not (winner := winner_of(task, valid, model | {name: logits}, unit)):
        return trained
    objective = _task_for(name, task, logits, valid, evaluation.threshold)
    scores = evaluation.score(objective, run(mix), kept)
    if name in CONSTANT:  # only a trained model can show whether the labels make any sense
        scores["chance"], scores["training_score"] = trained["chance"], trained["training_score"]
    unlabelled = blend["unlabelled"] if {*LABELLED} & mix["weights"].keys() else mix
    return {
        **scores,
        "blend": {**blend, "whole": mix, "unlabelled": unlabelled, "hops": baselines.facts["hops"]},
        "stand_in": {**winner, "trained_metrics": trained["metrics"]},
    }
