"""Letting a baseline answer for a model of labels, as a mix in which the network has no weight."""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from graphmill.assessment.facts import CONSTANT, BaselineFacts
from graphmill.assessment.labels import jackknife_of, scorer_of
from graphmill.assessment.stand_in import clear_winner
from graphmill.blending.deciding import decided
from graphmill.blending.facts import FAR, MODEL, Mix, ScoredFacts, sample_file
from graphmill.blending.scoring import Evaluation
from graphmill.objectives.evaluation import LogitsOf, gathered, score_splits
from graphmill.objectives.samples import Sample, sample_of
from graphmill.objectives.task import BlendedTask, blended_task
from graphmill.objectives.threshold import Threshold
from graphmill.runtime.arrays import Rows
from graphmill.store.artifacts import Artifact
from graphmill.store.version_facts import StandIn


def _deciding(
    name: str, task: BlendedTask, logits: Rows, valid: Sample, threshold: Threshold | None
) -> BlendedTask:
    found = decided(task, logits, valid.labels, threshold)
    return replace(found, offsets=None) if name in CONSTANT else found


def winner_of(
    task: BlendedTask, valid: Sample, logits: dict[str, Rows], unit: str
) -> StandIn | None:
    """Compare the model's and some baselines' logits on validation's sample. No threshold has a say."""
    if not len(kept := np.flatnonzero(valid.stopping)):
        return None
    labels, everyone = valid.labels[kept], np.ones(len(kept), bool)
    given = {x: (_deciding(x, task, y, valid, None), y[kept]) for x, y in logits.items()}
    scores = {x: task.score(scorer_of(*y, labels)(everyone)) or 0 for x, y in given.items()}
    # The intervals cost twenty times as much as the scores, and most models are ahead of all baselines.
    ahead = {x: y for x, y in given.items() if scores[x] > scores[MODEL]}
    if not ahead:
        return None
    found = jackknife_of({MODEL: given[MODEL]} | ahead, labels)
    return clear_winner(found, task.metric, task.evidence(labels), unit)


def with_stand_in(
    evaluation: Evaluation,
    trained: ScoredFacts,
    rules: Artifact[BaselineFacts],
    run: Callable[[Mix], LogitsOf],
    kept: Callable[[str], Path],
    unit: str,
) -> ScoredFacts:
    """Return the scores of what answers: those of the `trained` model, unless a baseline clearly wins.

    `run` gives a mix's logits as `predict` would. The files that `kept` names hold the trained model's
    logits, and are given those of the winner.
    """
    if not (blend := trained["blend"]):
        return trained
    task, dataset, layout = (
        blended_task(evaluation.objective),
        evaluation.dataset,
        evaluation.layout,
    )
    valid, own = sample_of(dataset, "valid").under(layout), {MODEL: np.load(kept("valid"))}
    stored = {x: np.load(rules / sample_file(x, "valid")) for x in rules.facts["names"]}
    if not (likely := winner_of(task, valid, own | stored, unit)):
        return trained
    # In use, a baseline reads the model's features, which may be quantized. It must win on those too.
    name, mix = likely["baseline"], rules.facts["mixes"][likely["baseline"]]
    logits = gathered(valid.nodes, run(mix), task.outputs)
    if not (winner := winner_of(task, valid, own | {name: logits}, unit)):
        return trained
    objective = _deciding(name, task, logits, valid, evaluation.threshold)
    scores = score_splits(
        objective, layout, dataset, run(mix), evaluation.scratch, kept, evaluation.judged
    )
    if name in CONSTANT:  # only a trained model can show whether the labels make any sense
        scores["chance"], scores["training_score"] = trained["chance"], trained["training_score"]
    unlabelled = blend["unlabelled"] if FAR in mix["weights"] else mix
    return {
        **scores,
        "blend": {**blend, "whole": mix, "unlabelled": unlabelled, "hops": rules.facts["hops"]},
        "objective": asdict(objective),
        "stand_in": {**winner, "trained_metrics": trained["metrics"]},
    }
