"""Evaluating a newly trained model of nodes, which also fits its calibration and its blend."""

from pathlib import Path

import numpy as np

from graphmill.assessment.facts import BaselineFacts, stand_in_of
from graphmill.assessment.label_stand_in import with_stand_in
from graphmill.blending.facts import (
    FILES,
    JUDGED,
    LABELLED,
    MODEL,
    SMOOTHED,
    TREES,
    Members,
    Mix,
    ScoredFacts,
    kept_members,
    sample_file,
)
from graphmill.blending.scoring import Evaluation, remembered, with_mix
from graphmill.graph.defaults import LARGE_GRAPH
from graphmill.ingest.dataset import Dataset
from graphmill.objectives.evaluation import LogitsOf, scored_nodes
from graphmill.objectives.threshold import Threshold
from graphmill.prediction.known_labels import training_labels, write_known
from graphmill.prediction.node_outputs import Scoring
from graphmill.store.artifacts import Artifact, Draft

REMEMBERED_LOGITS = 1 << 28
"""With more logits than this, the network runs again on validation's sample, to spare the disk."""
JUDGED_LOGITS = 1 << 22
"""On a large graph a version keeps up to this many logits, which saves promotion a pass over the graph."""


def evaluate_nodes(
    scoring: Scoring,
    dataset: Dataset,
    members: Members | None,
    rules: Artifact[BaselineFacts] | None,
    threshold: Threshold | None,
    scratch: Path,
    draft: Draft,
) -> ScoredFacts:
    """Score every split. The draft gets the held-out samples' logits, and the files of the blend.

    One of the baselines in `rules` answers if it clearly beats the model.
    """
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
    evaluation = Evaluation(objective, dataset, layout, threshold, scratch, judged)

    def sample_path(split: str) -> Path:
        return draft / sample_file(MODEL, split)

    def as_baseline(mix: Mix) -> LogitsOf:
        assert rules
        labels = training_labels(dataset, scoring.positions)
        own = scoring.members([], rules.facts["hops"], rules.path, labels, network)
        return with_mix(mix, network, own)

    facts = evaluation.run(network, others, sample_path)
    if rules:
        facts = with_stand_in(evaluation, facts, rules, as_baseline, sample_path, "nodes")
    kept, home = kept_members(facts["blend"]), rules if stand_in_of(facts) == TREES else members
    for name in kept & FILES.keys():
        assert home
        draft.copy(home, FILES[name])
    if kept & {*LABELLED}:
        write_known(dataset, draft)
    return facts
