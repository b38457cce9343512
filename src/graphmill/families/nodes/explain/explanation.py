"""Explains one node's prediction, and ranks columns over many. It writes only scratch files."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import polars as pl
import pyarrow as pa

from graphmill.blending.facts import (
    LABELLED,
    MODEL,
    NETWORK,
    BlendFacts,
    Mix,
    ScoredFacts,
    sample_file,
)
from graphmill.blending.graph_passes import STRUCTURE, spans
from graphmill.blending.propagation import KnownLabels, training_labels
from graphmill.families.nodes.explain.columns import feature_names, profile
from graphmill.families.nodes.explain.tracing import LABELS, Tracer, most_nodes
from graphmill.families.nodes.facts import InputFacts, NodeVersion
from graphmill.families.nodes.scoring.outputs import Scoring
from graphmill.graph.layout import ORDER
from graphmill.ingest.dataset import Dataset
from graphmill.ingest.facts import Ids
from graphmill.ingest.ids.name_index import composed
from graphmill.ingest.ids.node_ids import all_names, ids_at
from graphmill.objectives.label_files import CLASSES
from graphmill.objectives.samples import sample_of, sample_places
from graphmill.objectives.task import task_of
from graphmill.prediction.attribution import QUICK_STEPS, STEPS, described, directions
from graphmill.prediction.explanation_facts import ImportanceFacts, by_weight
from graphmill.prediction.reasons import as_text
from graphmill.runtime.arrays import NodeIds, Rows
from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import Bar, note
from graphmill.store.artifacts import Artifact, Facts
from graphmill.store.durable import read_json
from graphmill.store.registry import reference

_NETWORK_ALONE: Mix = {"weights": {NETWORK: 1.0}, "bias": [0.0]}
RANKED_NODES = 64


def _row_of(ids: Ids, name: str) -> int | None:
    wanted, first = composed(pl.Series([name]))[0], 0
    for names in all_names(ids.path, ids.facts):
        if (row := composed(names).index_of(wanted)) is not None:
            return first + row
        first += len(names)
    return None


def _mix_of(scoring: Scoring) -> tuple[Mix, KnownLabels | None]:
    blend = scoring.version.facts["blend"]
    return scoring.mix(blend) if blend else (_NETWORK_ALONE, None)


@contextmanager
def _tracing(scoring: Scoring, mix: Mix, known: KnownLabels | None) -> Iterator[Tracer]:
    blend = scoring.version.facts["blend"]
    with scoring.surroundings(blend["hops"] if blend else 0) as graph:
        yield Tracer(scoring, graph, mix, scoring.version.path, known)


def explain_node(scoring: Scoring, version: NodeVersion, name: str, top: int) -> Facts:
    ids, task = scoring.graph["ids"], task_of(scoring.objective)
    if (row := _row_of(ids, name)) is None:
        first = ids_at(ids, np.zeros(1, np.int32))[0]
        raise InputError(
            f"--id {name!r} is not a node of the graph, whose ids are like {first!r}. "
            "Check it, or pass a graph that has it with --data."
        )
    target = scoring.positions(np.array([row], np.int32))
    mix, known = _mix_of(scoring)
    logits = np.concatenate(list(scoring.mixed_logits(mix, known, target)))
    with _tracing(scoring, mix, known) as tracer:
        traced = tracer.trace(target, directions(task, logits), STEPS)
    if not traced:
        raise InputError(f"The engine of {reference(version)} cannot explain its predictions.")
    if traced.around.is_sampled:
        note("The node has too many neighbors to trace them all, so a sample stands for them.")
    names, cells = feature_names(version.facts, traced.cells.shape[1]), traced.cells
    labels = float(traced.labels.sum())
    totals = traced.by_column(names, cells.sum(axis=0), traced.structure[0], labels)
    own = traced.by_column(names, cells[0], traced.structure[0], 0.0)
    features = [
        {"name": x, "weight": y, "own_share": abs(own[x]) / (abs(own[x]) + abs(y - own[x]))}
        for x, y in totals.items()
        if y
    ]
    parts = cells.sum(axis=1) + traced.labels
    best = 1 + np.argsort(-np.abs(parts[1:]), kind="stable")[:top]
    nodes, layout = traced.around.nodes[best], scoring.graph.get("layout")
    rows = np.load(layout / ORDER)[nodes] if layout else nodes
    neighbors = [
        {"id": each, "weight": float(parts[at]), "hops": int(traced.around.hops[at])}
        for at, each in zip(best, ids_at(ids, rows), strict=True)
    ]
    return {
        "id": ids_at(ids, np.array([row]))[0],
        **described(task, logits, read_json(version / CLASSES)),
        "features": by_weight(features, top),
        "neighbors": by_weight(neighbors, top),
    }


def reasons_of(
    scoring: Scoring, rows: NodeIds | None, count: int
) -> Callable[[slice, Rows], Iterator[pa.Array]]:
    """Return what gives the reasons for a range of some input rows, or of all."""
    version, task = scoring.version, task_of(scoring.objective)
    targets = scoring.positions(np.arange(scoring.nodes, dtype=np.int32) if rows is None else rows)
    mix, known = _mix_of(scoring)

    def explain(some: slice, logits: Rows) -> Iterator[pa.Array]:
        with _tracing(scoring, mix, known) as tracer, Bar("reasons", len(logits)) as bar:
            width, wanted = tracer.sample.shape[1], directions(task, logits)
            named = [*feature_names(version.facts, width), *STRUCTURE, LABELS]
            titles, columns = np.unique(named, return_inverse=True)
            for span in spans(len(logits), 8 * width):
                nodes, firsts, places = np.unique(targets[some][span], True, True)
                if (parts := tracer.totals(nodes, wanted[span][firsts], bar)) is None:
                    raise InputError(f"The engine of {reference(version)} cannot give reasons.")
                sums = np.zeros((len(nodes), len(titles)), np.float32)
                np.add.at(sums.T, columns, parts.T)
                yield as_text(task, titles.tolist(), sums[places], None, count)

    return explain


def rank_columns(
    scoring: Scoring, dataset: Dataset, scores: Artifact[ScoredFacts], read: InputFacts
) -> ImportanceFacts:
    """Trace some validation nodes at once, and describe the features for the next version's report."""
    blend: BlendFacts | None = scores.facts["blend"]
    mix, task = blend["whole"] if blend else _NETWORK_ALONE, task_of(scoring.objective)
    known = training_labels(dataset, scoring.positions) if {*LABELLED} & {*mix["weights"]} else None
    nodes, width = scoring.positions(sample_of(dataset, "valid").nodes), dataset.shape.width
    count = min(RANKED_NODES, max(4, most_nodes(width, task.outputs) // 24))
    some = sample_places(len(nodes), count)
    some = some[np.argsort(nodes[some])]
    logits = np.load(scores / sample_file(MODEL, "valid"), mmap_mode="r")[some]
    with scoring.surroundings(blend["hops"] if blend else 0) as graph:
        tracer = Tracer(scoring, graph, mix, scores.path, known)
        targets = nodes[some]
        found = tracer.trace(targets, directions(task, logits), QUICK_STEPS) if len(some) else None
    return {
        "importance": found.importance(feature_names(read, width)) if found else None,
        "profile": profile(read, tracer.sample),
    }
