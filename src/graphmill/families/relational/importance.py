"""Shares a model's logits out among the cells and features that it reads, and ranks them over many examples.

The GNN is traced by integrated gradients from the usual row of each block, and the trees by Shapley values.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from graphmill.blending.facts import MODEL, sample_file
from graphmill.engines.relational.facts import SHARES, RelationalScoreFacts
from graphmill.engines.relational.feed import examples_of
from graphmill.engines.relational.plan import fitting_batch
from graphmill.engines.relational.predictor import RelationalPredictor
from graphmill.engines.relational.scoring import Candidates
from graphmill.objectives.objective import Objective
from graphmill.objectives.samples import sample_of, sample_places
from graphmill.objectives.task import task_of
from graphmill.prediction.attribution import QUICK_STEPS, directions, integrated
from graphmill.prediction.explanation_facts import ImportanceFacts, as_shares
from graphmill.runtime.arrays import Array, Rows
from graphmill.sampling.temporal.facts import ViewFacts, blocks_of, with_columns
from graphmill.sampling.temporal.sampler import TemporalSample
from graphmill.store.artifacts import Artifact

RANKED_EXAMPLES = 64
OWN_ROW = "the entity's own row"


def network_parts(
    predictor: RelationalPredictor,
    sample: TemporalSample,
    time: int | None,
    direction: Rows,
    steps: int,
) -> list[Rows]:
    """Return the part of each cell of each block in the GNN's logits, weighted by `direction`."""
    network = predictor.network(time)

    def gradients(blocks: list[Rows]) -> list[Rows]:
        return network.input_gradients(replace(sample, blocks=blocks), direction)

    return integrated(gradients, network.usual_rows(), sample.blocks, steps)


def by_column(view: ViewFacts, parts: list[Rows]) -> Iterator[tuple[int, str, str, Array]]:
    """Yield the block, the column and the link of each span, with its part in each of the block's rows."""
    for at, (block, own) in enumerate(zip(blocks_of(view), parts, strict=False)):
        for span, columns in with_columns(block.spans):
            yield (
                at,
                f"{span.table}.{span.column or '(count)'}",
                span.link,
                own[:, columns].sum(axis=1),
            )


def rank_columns(
    candidates: Candidates, model: str, scores: Artifact[RelationalScoreFacts]
) -> ImportanceFacts:
    problem, predictor, share = candidates.problem, candidates.predictor, np.float32(SHARES[model])
    numbers = sample_of(problem.labelled, "valid").nodes
    most = fitting_batch(problem.view, 2 * RANKED_EXAMPLES) // 2 if share else 4 * RANKED_EXAMPLES
    if not len(some := sample_places(len(numbers), most)):
        return {"importance": None}
    logits = np.load(scores / sample_file(MODEL, "valid"), mmap_mode="r")[some]
    direction = directions(task_of(Objective(**scores.facts["objective"])), logits)
    subjects, times = examples_of(problem, numbers[some])
    found, features = list[tuple[str, str, Array]](), dict[str, float]()
    if share:
        sample = next(predictor.samples(subjects, times))
        blocks = network_parts(predictor, sample, None, share * direction, QUICK_STEPS)
        found += (each[1:] for each in by_column(problem.view, blocks))
    if share < 1 and predictor.trees and candidates.table:
        rows = np.concatenate(list(candidates.table.chunks(numbers[some], predictor.featurizer)))
        parts = predictor.trees.contributions(rows, times, (1 - share) * direction)
        for feature, own in zip(predictor.trees.features, parts.T, strict=True):
            found.append((feature.column, feature.link, own))
            features[feature.name] = float(np.abs(own).sum())
    columns, links = defaultdict[str, float](float), defaultdict[str, float](float)
    for column, link, own in found:
        columns[column] += float(np.abs(own).sum())
        links[link or OWN_ROW] += float(np.abs(own).sum())
    return {
        "importance": {
            "columns": as_shares(columns),
            "links": as_shares(links),
            "features": as_shares(features),
            "examples": len(some),
        }
    }
