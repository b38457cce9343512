"""Evaluating a newly trained model of nodes, which also fits its calibration and its blend."""

from pathlib import Path

import numpy as np

from graphmill.blending.facts import (
    FILES,
    JUDGED,
    LABELLED,
    MODEL,
    SMOOTHED,
    Members,
    ScoredFacts,
    kept_members,
    sample_file,
)
from graphmill.blending.scoring import Evaluation, remembered
from graphmill.graph.defaults import LARGE_GRAPH
from graphmill.ingest.dataset import Dataset
from graphmill.objectives.evaluation import LogitsOf, scored_nodes
from graphmill.objectives.threshold import Threshold
from graphmill.prediction.known_labels import training_labels, write_known
from graphmill.prediction.node_outputs import Scoring
from graphmill.store.artifacts import Draft

REMEMBERED_LOGITS = 1 << 28
"""With more logits than this, the network runs again on validation's sample, to spare the disk."""
JUDGED_LOGITS = 1 << 22
"""On a large graph a version keeps up to this many logits, which saves promotion a pass over the graph."""


def evaluate_nodes(
    scoring: Scoring,
    dataset: Dataset,
    members: Members | None,
    threshold: Threshold | None,
    scratch: Path,
    draft: Draft,
) -> ScoredFacts:
    """Score every split. The draft gets the held-out samples' logits, and the files of the blend."""
    objective, layout = scoring.objective, scoring.graph["layout"]
    offered = members.facts["offered"] if members else []
    nodes = (
        np.arange(dataset.shape.nodes, dtype=np.int32)
        if SMOOTHED in offered
        else scored_nodes(objective, layout, dataset)
    )
    network: LogitsOf = scoring.network_logits
    if len(nodes) * objective.outputs <= REMEMBERED_LOGITS:
        network = remembered(network, nodes, objective.outputs, scratch)
    others = None
    if members and offered:
        known = training_labels(dataset, scoring.positions)
        others = scoring.members(offered, members.facts["hops"], members.path, known, network)
    is_small = dataset.split.facts["judging"] * objective.outputs <= JUDGED_LOGITS
    judged = draft / JUDGED if is_small and dataset.shape.nodes >= LARGE_GRAPH else None
    facts = Evaluation(objective, dataset, layout, threshold, scratch, judged).run(
        network, others, lambda split: draft / sample_file(MODEL, split)
    )
    kept = kept_members(facts["blend"])
    for name in kept & FILES.keys():
        assert members
        draft.copy(members, FILES[name])
    if kept & {*LABELLED}:
        write_known(dataset, draft)
    return facts
