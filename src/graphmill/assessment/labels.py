"""Assesses a model of labels against its baselines, from their stored logits on the held-out samples."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from graphmill.assessment import diagnosis
from graphmill.assessment.facts import CONSTANT, AssessmentFacts, stand_in_of
from graphmill.assessment.intervals import Jackknife, MetricsOf
from graphmill.assessment.verdict import assessment_of, verdict_on
from graphmill.blending.facts import MODEL, ScoredFacts, sample_file
from graphmill.objectives.facts import Labelled
from graphmill.objectives.label_files import CLASSES, Labels
from graphmill.objectives.objective import Objective
from graphmill.objectives.samples import HELD_OUT, HeldOutSample, sample_of
from graphmill.objectives.tags import Tags
from graphmill.objectives.task import BlendedTask, Task, task_of
from graphmill.objectives.threshold import Threshold, flagging
from graphmill.runtime.arrays import NodeIds, Rows
from graphmill.store.artifacts import Artifact, Facts
from graphmill.store.durable import read_json

Naming = Callable[[NodeIds], list[Facts]]
"""Returns the columns that name some labelled rows to the user, such as their ids."""


def scorer_of(task: Task, logits: Rows, labels: Any) -> MetricsOf:
    if isinstance(labels, Tags):
        labels = labels.flags()
    summaries = task.summarize(logits, labels)
    return lambda kept: task.figures(summaries[kept], labels[kept], task.metrics).metrics


def jackknife_of(given: Mapping[str, tuple[Task, Rows]], labels: Labels) -> Jackknife:
    """Jackknife the model and each baseline, given the task that makes its decisions, and its logits."""
    scorers = {}
    for name, (task, logits) in given.items():
        quick_task, columns, quick_labels = task.chance_sample(labels)
        scorers[name] = scorer_of(quick_task, logits[:, columns], quick_labels)
    found = Jackknife.of(scorers, len(labels))
    if not given[MODEL][0].scored_by_tag:
        return found
    everyone = np.ones(len(labels), bool)  # for speed, `scorers` see only the commonest tags
    whole = {name: scorer_of(*pair, labels)(everyone) for name, pair in given.items()}
    return replace(found, whole=whole)


class Assessor:
    """Reads the saved logits of a model (`scores`) and of its `baselines`, and compares them."""

    def __init__(
        self,
        dataset: Labelled,
        scores: Artifact[ScoredFacts],
        baselines: dict[str, Artifact],
        threshold: Threshold | None,
    ) -> None:
        self._dataset, self._scores, self._artifacts = dataset, scores, {MODEL: scores} | baselines
        self._samples = {split: sample_of(dataset, split) for split in HELD_OUT}
        self._task = task = task_of(Objective(**scores.facts["objective"]))
        self._tasks, plain = {MODEL: task}, replace(task, offsets=None, cut=None)
        for name in baselines:
            assert isinstance(plain, BlendedTask)
            valid = self._logits(name, "valid"), self._samples["valid"].labels, threshold
            self._tasks[name] = plain if name in CONSTANT else plain.with_decision_rule(*valid)

    def _logits(self, name: str, split: str) -> Rows:
        return np.load(self._artifacts[name] / sample_file(name, split))  # type: ignore[no-any-return]

    def _jackknife(self, split: str) -> Jackknife:
        given = {name: (task, self._logits(name, split)) for name, task in self._tasks.items()}
        return jackknife_of(given, self._samples[split].labels)

    def _calibration(self, task: BlendedTask, split: str) -> Facts:
        labels = self._samples[split].labels
        logits = {name: self._logits(name, split) for name in self._tasks}
        facts = diagnosis.calibration(task, logits[MODEL], labels)
        facts["brier"] = {name: diagnosis.brier(task, logits[name], labels) for name in logits}
        events = task.events(self._logits(MODEL, "valid"), self._samples["valid"].labels)
        if events and (task.outputs <= 2 or task.cut is not None or task.scored_by_tag):
            offsets, cut = task.offsets or [0.0, 0.0], task.cut
            if cut is None:
                cut = offsets[1 - task.positive] - offsets[task.positive]
            facts["threshold"] = flagging(cut, *events)
        return facts | {"split": split}

    def _diagnosis(
        self, task: BlendedTask, split: str, sample: HeldOutSample, naming: Naming
    ) -> Facts:
        classes = read_json(self._dataset.labels / CLASSES)
        logits = {name: self._logits(name, split) for name in self._tasks if name not in CONSTANT}
        worst, errors = task.errors(logits[MODEL], sample.labels, classes)
        rows = [ids | error for ids, error in zip(naming(sample.nodes[worst]), errors, strict=True)]
        return diagnosis.diagnosis(task, logits, sample.labels, classes) | {"errors": rows}

    def assess(self, unit: str, naming: Naming) -> AssessmentFacts:
        """Return the metrics, intervals, verdict and diagnosis. `unit` names the items, such as "nodes"."""
        task, scores = self._task, self._scores.facts
        split = "test" if self._samples["test"].total else "valid"
        sample, verdict = self._samples[split], None
        jackknives = {name: self._jackknife(name) for name in HELD_OUT}
        if sample.total:
            evidence, stand_in = task.evidence(sample.labels), stand_in_of(scores)
            verdict = verdict_on(jackknives[split], task.metric, split, evidence, unit, stand_in)
        totals = {name: self._samples[name].total for name in HELD_OUT}
        facts = assessment_of(jackknives, scores["metrics"], totals, verdict)
        if isinstance(task, BlendedTask) and sample.total:
            facts["diagnosis"] = self._diagnosis(task, split, sample, naming)
            facts["calibration"] = None
            if task.gives_probabilities:
                facts["calibration"] = self._calibration(task, split)
        return facts
