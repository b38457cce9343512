"""Samples predictions of labels for the ledger, and scores them once the labels are known."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graphmill.assessment.intervals import MetricsOf
from graphmill.blending.facts import MODEL
from graphmill.graph.pair_lists import find_hashes
from graphmill.objectives.facts import Labelled
from graphmill.objectives.label_files import CLASSES, Labels
from graphmill.objectives.objective import Objective
from graphmill.objectives.tags import Tags
from graphmill.objectives.task import BlendedTask, blended_task, task_of
from graphmill.prediction.answers import SCORES, AnswerSample, Outcome
from graphmill.runtime.arrays import Array, Rows
from graphmill.store.artifacts import Artifact
from graphmill.store.durable import read_json
from graphmill.store.ledger import Entry

MOST_ROWS, MOST_LOGITS = 50_000, 500_000
LABELLED = "labelled.npy"
"""A version keeps the sorted hashes of all that had a label, since predicting those is no forecast."""
LOGITS = "logits/"
NEARLY_ALL, MORE = 0.95, 1.1
"""An entry closes once this share has labels. Before, it is scored again whenever they grow by so much."""
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class LogitSample:
    """Chooses the rows to keep by their ids, so much the same ones each night, and collects their logits."""

    def __init__(self, version: Artifact[Any], hashes: Iterable[Array], seen: Sequence[Array]):
        """`hashes` are those of the rows to be predicted. Any in a sorted list of `seen` is left out."""
        self._version, self._task = version, task_of(Objective(**version.facts["objective"]))
        most = min(MOST_ROWS, MOST_LOGITS // self._task.outputs)
        self.places, self.hashes, done = np.empty(0, np.int64), np.empty(0, np.uint64), 0
        for chunk in hashes if isinstance(self._task, BlendedTask) else ():
            limit = (self.hashes * _MIXER).max() if len(self.hashes) == most else ~np.uint64(0)
            some = np.flatnonzero(chunk * _MIXER <= limit)
            for known in seen:
                some = some[find_hashes(known, chunk[some]) < 0]
            places, own = np.append(self.places, done + some), np.append(self.hashes, chunk[some])
            kept = np.sort(np.argsort(own * _MIXER, kind="stable")[:most])
            self.places, self.hashes, done = places[kept], own[kept], done + len(chunk)
        self._logits = np.zeros((len(self.places), self._task.outputs), np.float32)

    def passing(self, tiles: Iterable[Rows]) -> Iterator[Rows]:
        """Yield the logits of all the rows, which come in order, and keep the sample's."""
        done = 0
        for tile in tiles:
            some = slice(*np.searchsorted(self.places, (done, done + len(tile))))
            self._logits[some], done = tile[self.places[some] - done], done + len(tile)
            yield tile

    @property
    def constant(self) -> Rows:
        """Return the logits of the baseline that gives every row the commonest answer, or the average."""
        task, rows = self._task, self._version.facts["breakdown"]
        counts = np.array([each["nodes"] for each in rows] or [0] * task.outputs) + 0.5
        if task.scored_by_tag:
            sizes = self._version.facts["dataset"]
            counts /= np.maximum((sizes["test"] or sizes["valid"]) + 1 - counts, 0.5)
        return np.tile(np.log(counts if rows else np.ones(task.outputs)), (len(self.places), 1))

    def finished(
        self, question: str, baselines: dict[str, Rows], inputs: dict[str, Array], for_all: bool
    ) -> AnswerSample:
        """Describe the sample. Only predictions `for_all` are held to the version's test."""
        task, facts = blended_task(self._task), self._version.facts
        constant = "commonest" if task.gives_probabilities else "average"
        logits = {MODEL: self._logits, constant: self.constant} | baselines
        arrays = {LOGITS + name: each.astype(np.float32) for name, each in logits.items()}
        objective = facts["objective"] | {"ranges": None}
        return AnswerSample(
            question,
            task.metric,
            {"objective": objective, "classes": read_json(self._version / CLASSES)},
            arrays | {"hashes": self.hashes},
            inputs | {SCORES: _scores(task, self._logits)},
            facts["dataset"]["test"] if for_all else None,
        )


def labelled_by(versions: Iterable[Artifact[Any]]) -> list[Array]:
    """Return the hashes that had a label in each version's data, or at least those that it learned."""
    files = (each / (LABELLED if LABELLED in each.files else "trained.npy") for each in versions)
    return [np.load(each, mmap_mode="r") for each in files]


def _scores(task: BlendedTask, logits: Rows) -> Array:
    """Return each row's amount, its probability of the positive class, or else its largest probability."""
    if not task.gives_probabilities:
        return task.columns(logits, [], False)[0]["prediction"].to_numpy()  # type: ignore[no-any-return]
    odds = task.estimates(logits)
    has_positive = task.exclusive_classes and "roc_auc" in task.metrics
    return odds[:, task.positive] if has_positive else odds.max(axis=1)


def _as_scored(labels: Labels, now: list[Any], then: list[Any]) -> Array:
    """Renumber labels from today's classes to an entry's. A class that the entry lacks becomes -1."""
    if isinstance(labels, Tags):
        columns, flags = {name: at for at, name in enumerate(now)}, labels.flags()
        return np.pad(flags, ((0, 0), (0, 1)))[:, [columns.get(name, -1) for name in then]]
    numbers = {name: at for at, name in enumerate(then)}
    return np.array([*(numbers.get(name, -1) for name in now), -1])[labels] if then else labels


def label_outcome(
    entry: Entry, arrays: dict[str, Array], places: Array, labels: Array, is_final: bool
) -> Outcome:
    """Score the rows at some places of an entry. The labels are in the entry's own classes."""
    task = blended_task(Objective(**entry["scoring"]["objective"]))
    logits = {x.removeprefix(LOGITS): y[places] for x, y in arrays.items() if x.startswith(LOGITS)}

    def scorer(name: str) -> MetricsOf:
        own = task if name == MODEL else replace(task, offsets=None, cut=None)
        rows = own.summarize(logits[name], labels)
        return lambda kept: own.figures(rows[kept], labels[kept], own.metrics).metrics

    predicted = _scores(task, logits[MODEL])
    if not task.gives_probabilities:
        actual, tolerance = labels, 0.25 * float(np.abs(predicted).mean())
    else:
        best = logits[MODEL].argmax(axis=1)
        if task.scored_by_tag:
            actual = labels[np.arange(len(best)), best] == 1
        else:
            actual = labels == (task.positive if "roc_auc" in task.metrics else best)
        tolerance = min(0.1, 0.5 * float(predicted.mean()), 0.5 * float(1 - predicted.mean()))
    scorers = {name: scorer(name) for name in logits}
    return Outcome(len(places), scorers, predicted, actual, tolerance, is_final)


def finder_of(hashes: Array) -> Callable[[Array], Array]:
    """Return what gives the places of some hashes among these unsorted ones, or -1."""
    order = np.argsort(hashes)
    ascending, places = hashes[order], np.append(order, -1)
    return lambda wanted: places[find_hashes(ascending, wanted)]


def has_grown(entry: Entry, examples: int) -> bool:
    """Return whether so many more examples have labels that an entry is worth scoring again."""
    return examples > MORE * (entry["realized"]["examples"] if "realized" in entry else 0)


def outcome_so_far(
    entry: Entry, arrays: dict[str, Array], dataset: Labelled, labels: Labels, found: Array
) -> Outcome | None:
    """Score the rows whose labels have come. `found` has each row's place in `labels`, or -1."""
    if dataset.labels.facts["task"] != entry["scoring"]["objective"]["task"]:
        return None
    places = np.flatnonzero(found >= 0)
    is_final = len(places) >= NEARLY_ALL * len(found)
    if not (is_final or has_grown(entry, len(places))):
        return None
    now = read_json(dataset.labels / CLASSES)
    own = _as_scored(labels[found[places]], now, entry["scoring"]["classes"])
    return label_outcome(entry, arrays, places, own, is_final)
