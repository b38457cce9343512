"""Scores the test split apart by the time since each entity's last event."""

from itertools import pairwise

import numpy as np

from graphmill.assessment.labels import scorer_of
from graphmill.blending.facts import MODEL, sample_file
from graphmill.engines.relational.facts import RelationalScoreFacts
from graphmill.families.relational.facts import RecencyFacts, RecencyGroup
from graphmill.graph.snapshot import DAY
from graphmill.ingest.database.facts import EXAMPLE_ROWS, EXAMPLE_TIMES
from graphmill.ingest.database.questions.population import Population
from graphmill.objectives.facts import Labelled
from graphmill.objectives.objective import Objective
from graphmill.objectives.samples import sample_of
from graphmill.objectives.task import task_of
from graphmill.store.artifacts import Artifact

HORIZONS = 1, 2, 4, 8
"""The groups end this many horizons after the last event, and a last one has the rest."""
USUAL_HORIZON = 30 * DAY


def score_by_recency(
    population: Population, labelled: Labelled, scores: Artifact[RelationalScoreFacts]
) -> RecencyFacts:
    sample, examples = sample_of(labelled, "test"), labelled.parts["examples"]
    if not sample.total:
        return {"groups": []}
    rows, times = (np.load(examples / name)[sample.nodes] for name in (EXAMPLE_ROWS, EXAMPLE_TIMES))
    ends = [count * (population.options.horizon_ms or USUAL_HORIZON) for count in HORIZONS]
    places = np.searchsorted(ends, population.silences(rows, times), "right")
    logits = np.load(scores / sample_file(MODEL, "test"))
    metrics_of = scorer_of(task_of(Objective(**scores.facts["objective"])), logits, sample.labels)
    groups = []
    for place, (start, stop) in enumerate(pairwise([0, *ends, 0])):
        if (kept := places == place).any():
            groups.append(
                RecencyGroup(
                    from_days=start / DAY,
                    to_days=stop / DAY or None,
                    examples=int(kept.sum()),
                    metrics=metrics_of(kept),
                )
            )
    return {"groups": groups}
