"""Scoring versions on the half of today's validation data that none of them has had any use of."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from graphmill.blending.facts import JUDGED
from graphmill.ingest.dataset import Dataset
from graphmill.ingest.facts import Index
from graphmill.ingest.source import SPLITS, NodeSource
from graphmill.model_facts import (
    NodeVersion,
    as_kge,
    as_node_model,
    is_relational,
    predicts_labels,
)
from graphmill.objectives.facts import Labelled, ObjectiveFacts
from graphmill.objectives.footprint import scoring_bytes
from graphmill.objectives.objective import RANKING_METRICS, Objective
from graphmill.release.promotion import Comparison
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.devices import Gpu
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import Budget, release_memory
from graphmill.store.artifacts import Artifact
from graphmill.store.registry import reference
from graphmill.store.store import Store
from graphmill.store.version_facts import Version

TRAINING_TRIPLES = 250


LogitsAt = Callable[[NodeIds], Iterable[tuple[Array, Rows]]]
"""Runs a version on some of the labels' rows, and yields places among those with their logits."""


def _only_threshold_differs(version: Version, current: Version) -> bool:
    def all_else(each: Version) -> list[object]:
        files = {name: file["xxh3"] for name, file in each.files.items()}
        data = {role: file["xxh3"] for role, file in each.facts["data"].items()}
        return [files, data, each.facts["given"] | {"threshold": None}]

    given = [each.facts["given"].get("threshold") for each in (version, current)]
    return given[0] != given[1] and all_else(version) == all_else(current)


def compare_on_labels(
    store: Store,
    data: Labelled,
    version: Version,
    rivals: list[Version],
    prepare: Callable[[Version], LogitsAt],
    among: Callable[[NodeIds], Array] | None = None,
) -> Comparison:
    """`among` says which of the labels' rows may count at all."""
    from graphmill.objectives.collector import collector_for
    from graphmill.objectives.label_files import labelled
    from graphmill.objectives.task import task_of
    from graphmill.release.node_history import unseen_by
    from graphmill.training.warm_start import OutputMap

    assert predicts_labels(version)
    # Each version decides by its own offsets. A threshold is the user's choice, and no merit or fault.
    objective = replace(Objective(**version.facts["objective"]), offsets=None, cut=None)
    unfit, ready = {}, []
    for each in (version, *rivals):
        try:
            if (
                not predicts_labels(each)
                or is_relational(each) != is_relational(version)
                or Objective(**each.facts["objective"]).task != objective.task
            ):
                raise InputError("it was trained for another kind of task")
            ready.append((each, prepare(each)))
        except InputError as error:
            if each is version:
                raise
            unfit[reference(each)] = str(error)
    unseen = unseen_by([each for each, _ in ready], np.load(data.split / "judging_hashes.npy"))
    rows, labels = labelled(data, "judging")
    if among:
        unseen &= among(rows)
    rows, labels = rows[unseen], labels[unseen]

    def score(each: Artifact[ObjectiveFacts], run: LogitsAt) -> float | None:
        outputs = OutputMap(each, data.labels, objective)
        offsets = np.array(Objective(**each.facts["objective"]).offsets or 0, np.float32)
        offsets *= objective.metric not in RANKING_METRICS
        with store.scratch() as scratch:
            collector = collector_for(objective, labels, scratch)
            for places, logits in run(rows):
                collector.add(places, outputs(logits + offsets))
            release_memory()
            return collector.score()

    scores = {reference(each): score(each, run) for each, run in ready}
    task, fitted = task_of(objective), version.facts["training_score"]
    only = "its threshold" if rivals and _only_threshold_differs(version, rivals[0]) else None
    return Comparison(task.score_name, task.evidence(labels), scores, fitted, unfit, False, only)


def compare_on_nodes(
    store: Store,
    budget: Budget,
    source: NodeSource,
    dataset: Dataset,
    version: NodeVersion,
    rivals: list[Version],
    gpu: Gpu | None,
) -> Comparison:
    from graphmill.objectives.evaluation import logits_at
    from graphmill.objectives.label_files import labelled
    from graphmill.prediction.node_outputs import scoring_beside

    budget, outputs = budget.holding(scoring_bytes(dataset)), dataset.labels.facts["classes"]

    def recalled(rows: NodeIds) -> list[tuple[Array, Rows]]:
        order = np.argsort(judging := labelled(dataset, "judging")[0])
        places = order[np.searchsorted(judging[order], rows)]
        return [(np.arange(len(rows)), np.load(version / JUDGED)[places])] if len(rows) else []

    def prepare(each: Version) -> LogitsAt:
        if each is version and JUDGED in version.files:
            return recalled
        scoring = scoring_beside(store, as_node_model(each), version, source, budget).on(gpu)
        return lambda rows: logits_at(scoring.positions(rows), scoring.logits, outputs)

    return compare_on_labels(store, dataset, version, rivals, prepare)


def compare_on_triples(
    budget: Budget,
    index: Index,
    most: int,
    version: Version,
    rivals: list[Version],
    gpu: Gpu | None,
) -> Comparison:
    """Compare versions by MRR, on only the triples whose names every version knows."""
    from graphmill.engines.kge.evaluation import filtered_ranks, rank_metrics
    from graphmill.engines.kge.plan import RANKING_BYTES, Layout
    from graphmill.engines.kge.tables import Tables
    from graphmill.graph.row_file import RowFile
    from graphmill.prediction.triple_stand_in import counting_of
    from graphmill.release.triple_history import History, only_renames

    renames = "its table of entities" if only_renames(version, rivals[0]) else None
    unfit = {
        reference(each): "it classifies nodes"
        if predicts_labels(each)
        else "it was trained on pairs"
        for each in rivals
        if each.facts["engine"] != "kge"
    }
    rivals = [each for each in rivals if reference(each) not in unfit]
    today, file, numbers = History(index), RowFile(index / "judging.npy"), {}
    triples = file.read(0, min(len(file), 4 * most))
    for rival in rivals:
        history = History(rival)
        entities, relations = numbers[reference(rival)] = today.numbers_in(history)
        known = (entities[triples[:, ::2]] >= 0).all(axis=1) & (relations[triples[:, 1]] >= 0)
        triples = triples[known & ~history.has_trained(today.hashes(triples))]
        del history
    del today

    def score(each: Version, sample: NodeIds) -> float | None:
        files, own = [index / f"{s}.npy" for s in SPLITS[:2]], numbers.get(reference(each))
        memory = max(RANKING_BYTES, budget.working // 4)
        if counting := counting_of(as_kge(each)):
            ranks = counting.ranks(sample, files, memory, own)
        else:
            tables = Tables(each.path, Layout(**as_kge(each).facts["layout"]))
            ranks = filtered_ranks(tables, sample, files, memory, own, gpu)
        return rank_metrics(ranks)["mrr"]  # type: ignore[no-any-return]

    scores = {reference(each): score(each, triples[:most]) for each in (version, *rivals)}
    fitted = score(
        version, RowFile(index / "train.npy").read(0, min(TRAINING_TRIPLES, index.facts["train"]))
    )
    ages = bool(index.facts.get("time_split"))
    return Comparison("mrr", len(triples[:most]), scores, fitted, unfit, ages, renames)
