"""Scores versions of a model of nodes on today's promotion split, leaving out rivals that read a late column.
A rival that encodes its inputs otherwise has today's files ingested into the store again."""

from dataclasses import replace

import numpy as np

from graphmill.blending.facts import PROMOTION_LOGITS
from graphmill.families.nodes.facts import NodeVersion
from graphmill.families.nodes.leaks import leaking_rivals
from graphmill.families.nodes.scoring.preparing import scoring_beside
from graphmill.ingest.dataset import Dataset
from graphmill.ingest.source import NodeSource
from graphmill.objectives.evaluation import logits_at
from graphmill.objectives.footprint import scoring_bytes
from graphmill.objectives.label_files import labelled
from graphmill.prediction.family import Workspace
from graphmill.release.comparison import LogitsAt, compare_on_labels
from graphmill.release.promotion import Comparison
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.store.registry import reference


def compare_on_nodes(
    workspace: Workspace,
    source: NodeSource,
    dataset: Dataset,
    version: NodeVersion,
    rivals: list[NodeVersion],
) -> Comparison:
    workspace = replace(workspace, budget=workspace.budget.holding(scoring_bytes(dataset)))
    outputs, leaking = dataset.labels.facts["classes"], leaking_rivals(version, rivals)

    def stored_logits(rows: NodeIds) -> list[tuple[Array, Rows]]:
        """Return the logits that the new version kept when it was evaluated."""
        if not len(rows):
            return []
        held_out = labelled(dataset, "promotion")[0]
        order = np.argsort(held_out)
        places = order[np.searchsorted(held_out[order], rows)]
        return [(np.arange(len(rows)), np.load(version / PROMOTION_LOGITS)[places])]

    def prepare(each: NodeVersion) -> LogitsAt:
        if each is version and PROMOTION_LOGITS in version.files:
            return stored_logits
        scoring = scoring_beside(workspace, each, version, source)
        return lambda rows: logits_at(scoring.positions(rows), scoring.logits, outputs)

    sound = [each for each in rivals if reference(each) not in leaking]
    found = compare_on_labels(workspace.store, dataset, version, sound, prepare)
    return replace(found, leaking=leaking)
