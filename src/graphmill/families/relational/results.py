"""Yields a database's predictions, with any reasons, and its features, under the user's ids."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from graphmill.engines.relational.facts import SHARES
from graphmill.families.relational.asked_rows import AskedRows
from graphmill.families.relational.importance import by_column, network_parts
from graphmill.families.relational.realized import sample_for, sampled
from graphmill.families.relational.scoring import DatabaseScoring
from graphmill.objectives.label_files import CLASSES
from graphmill.objectives.objective import Objective
from graphmill.objectives.task import task_of
from graphmill.prediction.answers import Answers
from graphmill.prediction.attribution import QUICK_STEPS, directions
from graphmill.prediction.predictions import Predictions, in_groups
from graphmill.prediction.ranges import by_ranges
from graphmill.prediction.reasons import ReasonColumn, as_text
from graphmill.prediction.requests import BatchRequest
from graphmill.runtime.arrays import Array, Rows
from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import Bar
from graphmill.store.artifacts import Artifact
from graphmill.store.durable import read_json
from graphmill.store.registry import reference
from graphmill.tables.writing.result_file import Columns, embedding_columns
from graphmill.workers.placement import WorkerPlacement

EXPLAINED = 1 << 14
"""So many rows' parts are held at a time."""


def _explaining(
    scoring: DatabaseScoring, subjects: Array, moments: Array, count: int
) -> Callable[[slice, Rows], Iterator[pa.Array]]:
    """Give reasons by the trees' features or, if the GNN answers alone, by the columns that it reads."""
    facts, predictor = scoring.version.facts, scoring.predictor()
    task = task_of(Objective(**facts["objective"]))
    trees = predictor.trees if SHARES[facts["settings"]["model"]] < 1 else None
    featurizer = predictor.featurizer() if trees else None

    def explain(some: slice, logits: Rows) -> Iterator[pa.Array]:
        times, direction, done = moments[some], directions(task, logits), 0
        if trees and featurizer:
            names = [each.name for each in trees.features]
            for chunk in featurizer.chunks(subjects[some], times):
                for rows in np.split(chunk, range(EXPLAINED, len(chunk), EXPLAINED)):
                    own = slice(done, done := done + len(rows))
                    parts = trees.contributions(rows, times[own], direction[own])
                    yield as_text(task, names, parts, rows, count)
            return
        for sample in predictor.samples(subjects[some], times):
            own = slice(done, done := done + len(sample))
            blocks = network_parts(
                predictor, sample, int(times[own][0]), direction[own], QUICK_STEPS
            )
            columns, examples = dict[str, Rows](), sample.examples()
            for at, column, _, cells in by_column(facts["view"], blocks):
                sums = np.bincount(examples[at], cells, len(sample)).astype(np.float32)
                columns[column] = columns.get(column, 0) + sums
            yield as_text(task, [*columns], np.column_stack([*columns.values()]), None, count)

    return explain


def _asked(scoring: DatabaseScoring, request: BatchRequest) -> AskedRows:
    asked = scoring.asked(request.ids)
    asked = asked if request.ids else scoring.meeting_conditions(asked)
    return asked.for_periods(scoring.version.facts["view"].get("periods"))


def _scored(
    scoring: DatabaseScoring, count: int | None, subjects: Array, times: Array
) -> Iterator[Columns]:
    """Yield some rows' logits, as `embedding`, with any `count` of reasons."""
    if count:
        scoring = replace(scoring, budget=scoring.budget.holding(scoring.budget.working // 2))
    reasons = ReasonColumn(_explaining(scoring, subjects, times, count) if count else None)
    tiles = reasons.passing(in_groups(scoring.logits(subjects, times)))
    return reasons.added_to(map(embedding_columns, tiles))


def predictions(
    scoring: DatabaseScoring, night: Artifact, request: BatchRequest, spread: WorkerPlacement | None
) -> Answers:
    """Predict on the data of the version `night`, or on files that are newer than that."""
    facts, asked = scoring.version.facts, _asked(scoring, request)
    classes, count = read_json(scoring.version / CLASSES), len(asked.rows)
    objective, sample = Objective(**facts["objective"]), sample_for(scoring, asked, night)
    results = Predictions(objective, classes, count, request.probabilities, request.interval)
    opened = replace(scoring, budget=scoring.budget.holding(results.held_bytes))
    inputs = [scoring.version, scoring.ids, *scoring.snapshot.parts.values()]
    score, reasons = partial(_scored, opened, request.reasons), ReasonColumn(None)

    def chunks() -> Iterator[Columns]:
        items = asked.subjects(facts["view"]), asked.times
        with Bar("predict", count) as bar:
            scored = by_ranges(spread, "predict-range", inputs, request.reasons, items, score)
            tiles = sample.passing(bar.counting(reasons.taken_from(scored)))
            yield from asked.named(reasons.added_to(results.columns(tiles)))

    return Answers(chunks(), partial(sampled, scoring, asked, sample, not request.ids))


def features(scoring: DatabaseScoring) -> Iterator[Columns]:
    """Yield a column for each feature that the trees read, for the rows that `predict` answers."""
    predictor, asked = scoring.predictor(), _asked(scoring, BatchRequest())
    if not (trees := predictor.trees):
        raise InputError(
            f"{reference(scoring.version)} is a GNN alone, which reads no features. Train it with "
            "--model trees or --model blend."
        )
    taken = "id", "time", "period"
    names = [f"{x.name} (feature)" if x.name in taken else x.name for x in trees.features]
    subjects = asked.subjects(scoring.version.facts["view"])
    with Bar("features", len(subjects)) as bar:
        chunks = bar.counting(predictor.featurizer().chunks(subjects, asked.times))
        cells = ([pa.array(x, from_pandas=True) for x in rows.T.copy()] for rows in chunks)
        yield from asked.named(dict(zip(names, each, strict=True)) for each in cells)
