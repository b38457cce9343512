"""Samples predictions of nodes for the ledger, and scores them by the labels that have come since."""

from collections.abc import Callable

import numpy as np

from graphmill.blending.facts import KNOWN_HASHES
from graphmill.blending.propagation import Propagation
from graphmill.families.nodes.explain.columns import named_columns
from graphmill.families.nodes.scoring.known_labels import known_labels
from graphmill.families.nodes.scoring.outputs import Scoring
from graphmill.graph.diffusion import rows_at
from graphmill.graph.features import chunk_rows
from graphmill.objectives.facts import Labelled
from graphmill.objectives.label_files import all_labelled, labelled_hashes
from graphmill.objectives.task import blended_task
from graphmill.prediction.answers import AnswerSample, Outcome, Truth
from graphmill.prediction.label_answers import LogitSample, finder_of, outcome_so_far
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.store.artifacts import Facts
from graphmill.store.keys import key_of
from graphmill.store.ledger import Entry

VOTE = 5.0
"""The mean of the neighbors' labels has this weight in their baseline's logits."""
PROFILED = 4096


def _question(read: Facts, task: str) -> str:
    return key_of("nodes", read.get("label_column"), task)


def sampled(
    scoring: Scoring, sample: LogitSample, rows: NodeIds, for_all: bool
) -> AnswerSample | None:
    """Add to a sample of these input rows the vote of each node's labelled neighbors, and its inputs."""
    if not len(rows):
        return None
    version, task = scoring.version, blended_task(scoring.objective)
    targets, places = np.unique(scoring.positions(rows), return_inverse=True)
    baselines, ids = dict[str, Rows](), scoring.graph["ids"]
    with scoring.surroundings(1) as around:
        has_labels = KNOWN_HASHES in version.files
        given = version, task.outputs, ids, scoring.positions, around.graph
        if has_labels and (known := known_labels(*given)):
            votes = Propagation(task, known).component(around, targets, 1)(slice(0, len(targets)))
            weight = VOTE if task.gives_probabilities else 1
            baselines["neighbors_vote"] = sample.constant + weight * votes[places]
        step = -(-len(targets) // min(PROFILED, chunk_rows(around.features.width)))
        inputs = named_columns(version.facts, rows_at(around.features, targets[::step]))
        inputs = {"degree": around.graph.degrees(targets).astype(float)} | inputs
    question = _question(version.facts["given"]["read"], task.task)
    return sample.finished(question, baselines, inputs, for_all)


class NodeTruth(Truth):
    def __init__(self, dataset: Labelled, read: Facts) -> None:
        self.question, self._dataset = _question(read, dataset.labels.facts["task"]), dataset
        self._find, self._labels = finder_of(labelled_hashes(dataset)), all_labelled(dataset)[1]

    def outcome(
        self, entry: Entry, arrays: Callable[[], dict[str, Array] | None]
    ) -> Outcome | None:
        if not (kept := arrays()):
            return None
        found = self._find(kept["hashes"])
        return outcome_so_far(entry, kept, self._dataset, self._labels, found)
