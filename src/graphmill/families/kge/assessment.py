"""Compares the stored ranks of embeddings with the counting baseline's, and lists the worst triples."""

from functools import partial
from typing import Any

import numpy as np

from graphmill.assessment.facts import AssessmentFacts, Metrics, stand_in_of
from graphmill.assessment.intervals import Jackknife
from graphmill.assessment.ranks import assess_rankings
from graphmill.blending.facts import MODEL, sample_file
from graphmill.engines.kge.evaluation import rank_metrics
from graphmill.engines.kge.facts import RankingFacts
from graphmill.ingest.facts import Index
from graphmill.ingest.triples.layout import ENTITIES, RELATIONS
from graphmill.objectives.samples import HELD_OUT
from graphmill.objectives.task import WORST_ERRORS
from graphmill.prediction.stored_names import StoredNames
from graphmill.runtime.arrays import Array
from graphmill.store.artifacts import Artifact, Facts


def _metrics(ranks: Array, kept: Array) -> Metrics:
    return rank_metrics(ranks[kept])


def _worst(index: Index, split: str, ranks: Array) -> list[Facts]:
    worst = np.argsort(-ranks.max(axis=1), kind="stable")[:WORST_ERRORS]
    triples = np.load(index / f"{split}.npy", mmap_mode="r")[worst].astype(np.int64)
    files = {"subject": ENTITIES, "relation": RELATIONS, "object": ENTITIES}
    columns = {
        name: StoredNames(index / file, False).take(triples[:, at]).to_pylist()
        for at, (name, file) in enumerate(files.items())
    } | {"rank": ranks[worst].max(axis=1).astype(int).tolist()}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def assess_triples(
    index: Index, scores: Artifact[RankingFacts], rules: Artifact
) -> AssessmentFacts:
    folders, by_split = {MODEL: scores, "counting": rules}, {}
    for split in HELD_OUT:
        ranks = {name: np.load(home / sample_file(name, split)) for name, home in folders.items()}
        metrics: dict[str, Any] = {name: partial(_metrics, each) for name, each in ranks.items()}
        by_split[split] = Jackknife.of(metrics, len(ranks[MODEL]))
    scored, counts = scores.facts["metrics"], scores.facts["evaluated_triples"]
    facts = assess_rankings(by_split, scored, counts, "mrr", "triples", stand_in_of(scores.facts))
    if verdict := facts["against_baselines"]:
        model_ranks = np.load(scores / sample_file(MODEL, verdict["split"]))
        facts["diagnosis"] = {"errors": _worst(index, verdict["split"], model_ranks)}
    return facts
