"""Scores versions of a model of labels on the promotion split, which none of them has trained on."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from graphmill.objectives.collector import collector_for
from graphmill.objectives.facts import Labelled, ObjectiveFacts
from graphmill.objectives.label_files import labelled
from graphmill.objectives.objective import RANKING_METRICS, Objective
from graphmill.objectives.task import task_of
from graphmill.prediction.choice import checksums_of
from graphmill.prediction.label_model import LabelVersionFacts
from graphmill.release.promotion import Comparison
from graphmill.release.trained_ids import unseen_by
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import release_memory
from graphmill.store.artifacts import Artifact
from graphmill.store.registry import reference
from graphmill.store.store import Store
from graphmill.store.version_facts import Version
from graphmill.training.warm_start import OutputMap

V = TypeVar("V", bound=Artifact[LabelVersionFacts])
LogitsAt = Callable[[NodeIds], Iterable[tuple[Array, Rows]]]
"""Runs a version on some of the labels' rows, and yields places among those with their logits."""


def _only_threshold_differs(version: Version, current: Version) -> bool:
    def all_else(each: Version) -> list[object]:
        files = {name: file["xxh3"] for name, file in each.files.items()}
        return [files, checksums_of(each), each.facts["given"] | {"threshold": None}]

    given = [each.facts["given"].get("threshold") for each in (version, current)]
    return given[0] != given[1] and all_else(version) == all_else(current)


def compare_on_labels(
    store: Store,
    data: Labelled,
    version: V,
    rivals: list[V],
    prepare: Callable[[V], LogitsAt],
    among: Callable[[NodeIds], Array] | None = None,
) -> Comparison:
    """Score each version, which `prepare` makes ready. `among` says which rows may count at all."""
    # Each version decides by its own offsets. A threshold is the user's choice, and no merit or fault.
    objective = replace(Objective(**version.facts["objective"]), offsets=None, cut=None)
    unfit, ready = {}, []
    for each in (version, *rivals):
        try:
            if Objective(**each.facts["objective"]).task != objective.task:
                raise InputError("it was trained for another kind of task")
            ready.append((each, prepare(each)))
        except InputError as error:
            if each is version:
                raise
            unfit[reference(each)] = str(error)
    unseen = unseen_by([each for each, _ in ready], np.load(data.split / "promotion_hashes.npy"))
    rows, labels = labelled(data, "promotion")
    if among:
        unseen &= among(rows)
    rows, labels = rows[unseen], labels[unseen]

    def score(each: Artifact[ObjectiveFacts], run: LogitsAt) -> float | None:
        outputs = OutputMap(each, data.labels, objective)
        offsets = np.array(Objective(**each.facts["objective"]).offsets or 0, np.float32)
        if objective.metric in RANKING_METRICS:
            offsets *= 0
        with store.scratch() as scratch:
            collector = collector_for(objective, labels, scratch)
            for places, logits in run(rows):
                collector.add(places, outputs(logits + offsets))
            release_memory()
            return collector.score()

    scores = {reference(each): score(each, run) for each, run in ready}
    task, fitted = task_of(objective), version.facts["training_score"]
    only = "its threshold" if rivals and _only_threshold_differs(version, rivals[0]) else None
    items, noise = task.evidence(labels), task.error_noise(labels)
    return Comparison(
        task.score_name, items, scores, fitted, unfit, differs_only_in=only, error_noise=noise
    )
