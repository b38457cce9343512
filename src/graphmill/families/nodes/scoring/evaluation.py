"""Evaluating a newly trained model of nodes, which also fits its calibration and its blend."""

from pathlib import Path

import numpy as np

from graphmill.assessment.facts import BaselineFacts, stand_in_of
from graphmill.assessment.label_stand_in import with_stand_in
from graphmill.blending.facts import (
    FILES,
    LABEL_COLUMNS,
    LABEL_TREES,
    LABELLED,
    MODEL,
    PROMOTION_LOGITS,
    SMOOTHED,
    Components,
    Mix,
    ScoredFacts,
    kept_components,
    sample_file,
)
from graphmill.blending.propagation import training_labels
from graphmill.blending.scoring import Evaluation, remembered, with_mix
from graphmill.families.nodes.scoring.known_labels import write_known
from graphmill.families.nodes.scoring.outputs import Scoring
from graphmill.graph.defaults import LARGE_GRAPH
from graphmill.ingest.dataset import Dataset
from graphmill.objectives.evaluation import LogitsOf, scored_nodes
from graphmill.objectives.threshold import Threshold
from graphmill.store.artifacts import Artifact, Draft

REMEMBERED_LOGITS = 1 << 28
"""With more logits than this, the network runs again on validation's sample, to spare the disk."""
KEPT_LOGITS = 1 << 22
"""On a large graph a version keeps up to this many logits, which saves promotion a pass over the graph."""


def evaluate_nodes(
    scoring: Scoring,
    dataset: Dataset,
    components: Components | None,
    rules: Artifact[BaselineFacts] | None,
    threshold: Threshold | None,
    scratch: Path,
    draft: Draft,
) -> ScoredFacts:
    """Score every split. The draft gets the held-out samples' logits, and the files of the blend.

    One of the baselines in `rules` answers if it clearly beats the model.
    """
    objective, layout = scoring.objective, scoring.graph["layout"]
    offered = components.facts["offered"] if components else []
    if SMOOTHED in offered:
        nodes = np.arange(dataset.shape.nodes, dtype=np.int32)
    else:
        nodes = scored_nodes(objective, layout, dataset)
    network: LogitsOf = scoring.network_logits
    if len(nodes) * objective.outputs <= REMEMBERED_LOGITS:
        network = remembered(network, nodes, objective.outputs, scratch)
    others = None
    if components and offered:
        known, hops = training_labels(dataset, scoring.positions), components.facts["hops"]
        others = scoring.components(offered, hops, components.path, known, network)
    is_small = dataset.split.facts["promotion"] * objective.outputs <= KEPT_LOGITS
    stored = draft / PROMOTION_LOGITS if is_small and dataset.shape.nodes >= LARGE_GRAPH else None
    evaluation = Evaluation(objective, dataset, layout, threshold, scratch, stored)

    def sample_path(split: str) -> Path:
        return draft / sample_file(MODEL, split)

    def as_baseline(mix: Mix) -> LogitsOf:
        assert rules
        labels = training_labels(dataset, scoring.positions)
        own = scoring.components([], rules.facts["hops"], rules.path, labels, network)
        return with_mix(mix, network, own)

    facts = evaluation.run(network, others, sample_path)
    if rules:
        facts = with_stand_in(evaluation, facts, rules, as_baseline, sample_path, "nodes")
    kept = kept_components(facts["blend"])
    for name in kept & FILES.keys():
        home = rules if name == LABEL_TREES and stand_in_of(facts) else components
        assert home
        draft.copy(home, FILES[name])
        if name == LABEL_TREES:
            draft.copy(home, LABEL_COLUMNS)
    if kept & {*LABELLED}:
        write_known(dataset, draft)
    return facts
