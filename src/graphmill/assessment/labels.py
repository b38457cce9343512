"""Assessing a model of labels against its baselines, from their logits on the held-out samples."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from graphmill.assessment import diagnosis
from graphmill.assessment.facts import CONSTANT, AssessmentFacts, stand_in_of
from graphmill.assessment.intervals import Figures, Jackknife
from graphmill.assessment.verdict import verdict_on
from graphmill.blending.deciding import decided
from graphmill.blending.facts import MODEL, ScoredFacts, sample_file
from graphmill.objectives.facts import Labelled
from graphmill.objectives.label_files import CLASSES, Labels
from graphmill.objectives.objective import Objective
from graphmill.objectives.samples import HELD_OUT, Sample, sample_of
from graphmill.objectives.tags import Tags
from graphmill.objectives.task import BlendedTask, Task, task_of
from graphmill.objectives.threshold import Threshold, flagging
from graphmill.runtime.arrays import NodeIds, Rows
from graphmill.store.artifacts import Artifact, Facts
from graphmill.store.durable import read_json

Naming = Callable[[NodeIds], list[Facts]]
"""Returns the columns that name some labelled rows to the user, such as their ids."""


def scorer_of(task: Task, logits: Rows, labels: Any) -> Figures:
    if isinstance(labels, Tags):
        labels = labels.flags(np.arange(len(labels)))
    summaries = task.summarize(logits, labels)
    return lambda kept: task.figures(summaries[kept], labels[kept], task.metrics).metrics


def _quick_scorer(task: Task, logits: Rows, labels: Labels) -> Figures:
    quick = task.sample_for_intervals(logits, labels) if isinstance(task, BlendedTask) else None
    return scorer_of(*quick or (task, logits, labels))


def jackknife_of(given: Mapping[str, tuple[Task, Rows]], labels: Labels) -> Jackknife:
    """The model and each baseline bring their logits, and the task that turns them into decisions."""
    found = Jackknife.of({x: _quick_scorer(*y, labels) for x, y in given.items()}, len(labels))
    if not given[MODEL][0].scored_by_tag:
        return found
    everyone = np.ones(len(labels), bool)  # the quick scorers have only some of the tags
    return replace(found, whole={x: scorer_of(*y, labels)(everyone) for x, y in given.items()})


class Assessor:
    def __init__(
        self,
        dataset: Labelled,
        scores: Artifact[ScoredFacts],
        baselines: dict[str, Artifact],
        threshold: Threshold | None,
    ) -> None:
        """`baselines` has the artifact that holds each one's logits."""
        self._dataset, self._scores, self._homes = dataset, scores, {MODEL: scores} | baselines
        self._samples = {split: sample_of(dataset, split) for split in HELD_OUT}
        self._task = task = task_of(Objective(**scores.facts["objective"]))
        self._tasks, plain = {MODEL: task}, replace(task, offsets=None, cut=None)
        for name in baselines:
            assert isinstance(plain, BlendedTask)
            valid = self._logits(name, "valid"), self._samples["valid"].labels
            self._tasks[name] = plain if name in CONSTANT else decided(plain, *valid, threshold)

    def _logits(self, name: str, split: str) -> Rows:
        return np.load(self._homes[name] / sample_file(name, split))  # type: ignore[no-any-return]

    def _jackknife(self, split: str) -> Jackknife:
        given = {name: (task, self._logits(name, split)) for name, task in self._tasks.items()}
        return jackknife_of(given, self._samples[split].labels)

    def _calibration(self, task: BlendedTask, split: str) -> Facts:
        labels = self._samples[split].labels
        logits = {name: self._logits(name, split) for name in self._tasks}
        found = diagnosis.calibration(task, logits[MODEL], labels)
        found["brier"] = {x: diagnosis.brier(task, y, labels) for x, y in logits.items()}
        events = task.events(self._logits(MODEL, "valid"), self._samples["valid"].labels)
        if events and (task.outputs <= 2 or task.cut is not None or task.scored_by_tag):
            offsets = task.offsets or [0.0, 0.0]
            cut = (
                offsets[1 - task.positive] - offsets[task.positive]
                if task.cut is None
                else task.cut
            )
            found["threshold"] = flagging(cut, *events)
        return found | {"split": split}

    def _diagnosis(self, task: BlendedTask, split: str, sample: Sample, naming: Naming) -> Facts:
        classes = read_json(self._dataset.labels / CLASSES)
        logits = {x: self._logits(x, split) for x in self._tasks if x not in CONSTANT}
        worst, errors = task.errors(logits[MODEL], sample.labels, classes)
        rows = [x | y for x, y in zip(naming(sample.nodes[worst]), errors, strict=True)]
        return diagnosis.diagnosis(task, logits, sample.labels, classes) | {"errors": rows}

    def assess(self, unit: str, naming: Naming) -> AssessmentFacts:
        task, samples = self._task, self._samples
        judged = "test" if samples["test"].total else "valid"
        facts: AssessmentFacts = {
            "baselines": {name: {} for name in self._tasks if name != MODEL},
            "intervals": {name: {} for name in self._tasks},
            "against_baselines": None,
        }
        for split, sample in samples.items():
            found = self._jackknife(split)
            for name, own in found.whole.items():
                own = self._scores.facts["metrics"][split] if name == MODEL else own
                total = sample.total if name == MODEL else found.items
                facts["intervals"][name][split] = found.intervals(name, own, total)
                if name != MODEL:
                    facts["baselines"][name][split] = own
            if split == judged and sample.total:
                evidence, stand_in = task.evidence(sample.labels), stand_in_of(self._scores.facts)
                facts["against_baselines"] = verdict_on(
                    found, task.metric, split, evidence, unit, stand_in
                )
        if isinstance(task, BlendedTask) and samples[judged].total:
            facts["diagnosis"] = self._diagnosis(task, judged, samples[judged], naming)
            facts["calibration"] = (
                self._calibration(task, judged) if task.gives_probabilities else None
            )
        return facts
