"""Explaining a model of a database, by columns and by rows.

The GNN is traced by integrated gradients from the usual row of each block, and the trees by Shapley values.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from graphmill.blending.facts import MODEL, NETWORK, sample_file
from graphmill.engines.relational.facts import SHARES, RelationalScoreFacts
from graphmill.engines.relational.feed import examples_of
from graphmill.engines.relational.plan import RelationalProblem, fitting_batch
from graphmill.engines.relational.predictor import RelationalPredictor
from graphmill.families.relational.scoring import (
    DatabaseScoring,
    describe_time,
    name_examples,
    options_of,
)
from graphmill.graph.snapshot import ALWAYS
from graphmill.ingest.database.cells import open_file
from graphmill.ingest.database.questions.entities import joined_ids
from graphmill.ingest.database.schema import id_tables
from graphmill.ingest.ids.node_ids import ids_at
from graphmill.objectives.label_files import CLASSES
from graphmill.objectives.objective import Objective
from graphmill.objectives.samples import sample_of, sample_places
from graphmill.objectives.task import task_of
from graphmill.prediction.attribution import (
    QUICK_STEPS,
    STEPS,
    described,
    directions,
    integrated,
    shared_out,
)
from graphmill.prediction.explanation_facts import ImportanceFacts, as_shares, by_weight
from graphmill.runtime.arrays import Array, Rows
from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import note
from graphmill.sampling.temporal.facts import Span, ViewFacts, blocks_of, subjects_of
from graphmill.sampling.temporal.sampler import TemporalSample
from graphmill.sampling.temporal.tracing import TracingSampler
from graphmill.store.artifacts import Artifact, Facts
from graphmill.store.durable import read_json
from graphmill.store.store import Store

RANKED_EXAMPLES = 64


def _parts(
    predictor: RelationalPredictor, model: str, sample: TemporalSample, direction: Rows, steps: int
) -> list[Rows]:
    """Return the part of each cell of each block in the examples' logits, weighted by `direction`."""
    share, parts = np.float32(SHARES[model]), [np.zeros_like(each) for each in sample.blocks]
    if share:

        def gradients(blocks: list[Rows]) -> list[Rows]:
            return predictor.input_gradients(replace(sample, blocks=blocks), share * direction)

        parts = integrated(gradients, predictor.usual_rows(), sample.blocks, steps)
    if share < 1 and predictor.trees:
        parts[0] += (1 - share) * predictor.trees.contributions(sample.blocks[0], direction)
    return parts


def _by_span(view: ViewFacts, parts: list[Rows]) -> Iterator[tuple[Span, Array]]:
    """Yield each span of each block, with its part in each of the block's rows."""
    for block, own in zip(blocks_of(view), parts, strict=True):
        at = 0
        for span in block.spans:
            yield span, own[:, at : at + span.width].sum(axis=1)
            at += span.width


def _name(span: Span) -> str:
    return f"{span.table}.{span.column or '(count)'}"


def _by_row(
    sampler: TracingSampler, sample: TemporalSample, parts: list[Rows], usual: list[Rows]
) -> tuple[dict[tuple[str, int], float], dict[tuple[str, int], int]]:
    """Return each row's part, over all the paths that reach it, and its time."""
    totals, times = defaultdict[tuple[str, int], float](float), {}
    for trace in sampler.traces[1:]:  # the first is the entity's own row
        at = next(i for i, block in enumerate(sample.blocks) if block is trace.block)
        gaps = trace.cells - usual[at][trace.columns]
        for item, own in enumerate(parts[at][:, trace.columns]):
            some = slice(*trace.offsets[item : item + 2])
            weights = shared_out(own, gaps[some]).sum(axis=1).tolist()
            for row, time, weight in zip(trace.rows[some], trace.times[some], weights, strict=True):
                if row >= 0:
                    totals[trace.table, int(row)] += weight
                    times[trace.table, int(row)] = int(time)
    return totals, times


def _keys(opened: DatabaseScoring, path: Path | None, table: str, rows: list[int]) -> list[object]:
    """Return some rows' keys, or their numbers from 0 if the table has no key or its file has changed."""
    options = options_of(opened.version)
    if table == options.entity:
        return ids_at(opened.ids, np.array(rows))
    if not (key := opened.facts["schema"][table]["key"]):
        return list(rows)
    if not path:
        note(
            f"The file of {table} has moved or changed, so its rows are given by their numbers from 0."
        )
        return list(rows)
    file, found = open_file(path, options.spelling), dict[int, object]()
    columns = [str(file.find(x)) for x in key]
    for first, frame in file.batches(columns):
        if own := [row for row in rows if first <= row < first + len(frame)]:
            picked = frame[[row - first for row in own]]
            found |= dict(zip(own, joined_ids([picked[x] for x in columns], file), strict=True))
    return [found[row] for row in rows]


def _read_example(
    store: Store, opened: DatabaseScoring, name: str, time: str | None
) -> tuple[Array, Array]:
    """Read the id and the time just as a row of `--ids` is read."""
    with store.scratch() as scratch:
        file = scratch / "asked.parquet"
        pl.DataFrame({"id": [name]} | ({"time": [time]} if time else {})).write_parquet(file)
        try:
            asked = opened.asked(file)
        except InputError as error:
            cause = str(error).partition(": ")[2].split(". ")[0].splitlines()[0].rstrip(".")
            given = f"--id {name!r}" + (f" --time {time!r}" if time else "")
            raise InputError(f"{given}: {cause}.") from None
    return asked.rows, asked.times


def explain_entity(
    store: Store,
    opened: DatabaseScoring,
    files: dict[str, Path],
    name: str,
    time: str | None,
    top: int,
) -> Facts:
    """Return one prediction with its weightiest columns and rows. Rows' keys are read from `files`."""
    facts, (rows, times) = opened.version.facts, _read_example(store, opened, name, time)
    task, predictor = task_of(Objective(**facts["objective"])), opened.predictor()
    subjects = subjects_of(facts["view"], rows, 0)
    logits = np.concatenate(list(opened.logits(subjects, times)))
    scale = blend["whole"]["weights"][NETWORK] if (blend := facts["blend"]) else 1
    sampler = TracingSampler(opened.snapshot, facts["view"], opened.budget.working // 2)
    sample, direction = sampler.sample(subjects, times), scale * directions(task, logits)
    parts = _parts(predictor, facts["settings"]["model"], sample, direction, STEPS)
    columns = defaultdict[str, float](float)
    for span, own in _by_span(facts["view"], parts):
        columns[_name(span)] += float(own.sum())
    totals, moments = _by_row(sampler, sample, parts, predictor.usual_rows())
    totals.pop((facts["view"]["root"]["table"], int(rows[0])), None)
    weights = [{"table": table, "row": row, "weight": x} for (table, row), x in totals.items()]
    bare = id_tables(opened.facts["schema"])  # their rows have no cells
    neighbors = by_weight([each for each in weights if each["table"] not in bare], top)
    for table in {each["table"] for each in neighbors}:
        some = [each for each in neighbors if each["table"] == table]
        keys = _keys(opened, files.get(table), table, [each["row"] for each in some])
        for each, key in zip(some, keys, strict=True):
            each["id"] = key
            if (moment := moments[table, each["row"]]) != ALWAYS:
                each["time"] = describe_time(opened.facts, moment)
    named = name_examples(opened.facts, facts["view"], opened.ids, subjects, times)
    return {
        **named[0],
        **described(task, logits, read_json(opened.version / CLASSES)),
        "features": by_weight([{"name": x, "weight": y} for x, y in columns.items()], top),
        "neighbors": neighbors,
    }


def rank_columns(
    problem: RelationalProblem,
    predictor: RelationalPredictor,
    model: str,
    scores: Artifact[RelationalScoreFacts],
) -> ImportanceFacts:
    numbers = sample_of(problem.labelled, "valid").nodes
    some = sample_places(len(numbers), fitting_batch(problem.view, 2 * RANKED_EXAMPLES) // 2)
    if not len(some):
        return {"importance": None}
    logits = np.load(scores / sample_file(MODEL, "valid"), mmap_mode="r")[some]
    direction = directions(task_of(Objective(**scores.facts["objective"])), logits)
    sample = next(predictor.samples(*examples_of(problem, numbers[some]), True))
    columns, links = dict[str, float](), dict[str, float]()
    parts = _parts(predictor, model, sample, direction, QUICK_STEPS)
    for span, own in _by_span(problem.view, parts):
        for totals, name in ((columns, _name(span)), (links, span.link or "the entity's own row")):
            totals[name] = totals.get(name, 0) + float(np.abs(own).sum())
    by_column, by_link = as_shares(columns), as_shares(links)
    return {"importance": {"columns": by_column, "links": by_link, "examples": len(some)}}
