"""Explaining one prediction of a model of a database, by columns and by rows."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from graphmill.blending.facts import NETWORK
from graphmill.engines.relational.facts import SHARES
from graphmill.engines.relational.features.facts import LABELS, Feature, leaves
from graphmill.engines.relational.features.histories import Trace
from graphmill.engines.relational.featurizer import engine_for
from graphmill.families.relational.importance import by_column, network_parts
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
from graphmill.objectives.task import task_of
from graphmill.prediction.attribution import (
    STEPS,
    described,
    directions,
    shared_out,
)
from graphmill.prediction.explanation_facts import by_weight
from graphmill.runtime.arrays import Array, Rows
from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import note
from graphmill.sampling.temporal.facts import subjects_of
from graphmill.sampling.temporal.sampler import TemporalSample
from graphmill.sampling.temporal.tracing import TracingSampler
from graphmill.store.artifacts import Facts
from graphmill.store.durable import read_json
from graphmill.store.store import Store

MOST_ROWS = 1000
"""A feature's part is shared among this many of its rows at most."""


@dataclass
class _Causes:
    """The parts of one prediction, added up by column and, over all paths that reach it, by row."""

    columns: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    features: list[Facts] = field(default_factory=list)
    rows: defaultdict[tuple[str, int], float] = field(default_factory=lambda: defaultdict(float))
    times: dict[tuple[str, int], int] = field(default_factory=dict)

    def _add_rows(self, table: str, rows: Array, times: Array, weights: Array) -> None:
        for row, time, weight in zip(rows.tolist(), times.tolist(), weights.tolist(), strict=True):
            if row >= 0:
                self.rows[table, row] += weight
                self.times[table, row] = time

    def add_blocks(
        self, sampler: TracingSampler, sample: TemporalSample, parts: list[Rows], usual: list[Rows]
    ) -> None:
        for trace in sampler.traces[1:]:  # the first is the entity's own row
            at = next(i for i, block in enumerate(sample.blocks) if block is trace.block)
            gaps = trace.cells - usual[at][trace.columns]
            for item, own in enumerate(parts[at][:, trace.columns]):
                some = slice(*trace.offsets[item : item + 2])
                self._add_rows(
                    trace.table,
                    trace.rows[some],
                    trace.times[some],
                    shared_out(own, gaps[some]).sum(axis=1),
                )

    def add_features(
        self, features: list[Feature], values: Array, parts: Array, traces: list[Trace]
    ) -> None:
        """A derived feature's part goes in equal shares to the rows of those that it is derived from."""
        passed = {each.name: float(part) for each, part in zip(features, parts, strict=True)}
        for each, value, part in zip(features, values.tolist(), parts.tolist(), strict=True):
            self.columns[each.column] += part
            if each.statistic != "sampled":
                self.features.append(
                    {"name": each.name, "value": value if value == value else None, "weight": part}
                )
        for each in (each for each in reversed(features) if each.statistic == "derived"):
            for _, name in (inputs := leaves(each.formula, "feature")):
                passed[name] += passed[each.name] / len(inputs)
        for column, table, rows, times, cells in traces:
            shares = _shares(features[column].statistic, cells)
            kept = np.argsort(-shares, kind="stable")[: min(MOST_ROWS, np.count_nonzero(shares))]
            self._add_rows(
                table, rows[kept], times[kept], passed[features[column].name] * shares[kept]
            )


def _shares(statistic: str, values: Array) -> Array:
    """Return each row's share in a statistic of their values."""
    filled, sizes = np.flatnonzero(~np.isnan(values)), np.zeros(len(values))
    if not len(filled):
        return sizes
    ends: dict[str, Any] = {
        "last": -1,
        "newest": -1,
        "oldest": 0,
        "least": values[filled].argmin(),
        "most": values[filled].argmax(),
    }
    if statistic in ends:
        sizes[filled[ends[statistic]]] = 1
    else:
        sizes[filled] = (
            np.abs(values[filled]) if statistic in ("sum", "mean") and values[filled].any() else 1
        )
    return sizes / sizes.sum()  # type: ignore[no-any-return]


def _causes(opened: DatabaseScoring, subjects: Array, times: Array, direction: Rows) -> _Causes:
    predictor, view, causes = opened.predictor(), opened.version.facts["view"], _Causes()
    share, memory = (
        np.float32(SHARES[opened.version.facts["settings"]["model"]]),
        opened.budget.working // 3,
    )
    sampler = TracingSampler(opened.snapshot, view, memory)
    sample = sampler.sample(subjects, times)
    parts = [np.zeros_like(each) for each in sample.blocks]
    if share:
        parts = network_parts(predictor, sample, int(times[0]), share * direction, STEPS)
        for _, column, _, own in by_column(view, parts):
            causes.columns[column] += float(own.sum())
    if trees := predictor.trees:
        engine, traces = (
            engine_for(opened.snapshot, view, trees.features, memory, predictor.labels),
            list[Trace](),
        )
        values = engine.compute(subjects, times, sample.blocks[:1], traces)
        own = trees.contributions(values, times, (1 - share) * direction)[0]
        causes.add_features(
            trees.features, values[0], own, [x for x in traces if x.table != LABELS]
        )
        for each, part in zip(trees.features, own, strict=True):
            if each.statistic == "sampled":
                parts[0][0, each.formula[1]] += part
    usual = [np.zeros(each.shape[1], np.float32) for each in sample.blocks]
    causes.add_blocks(sampler, sample, parts, predictor.network().usual_rows() if share else usual)
    return causes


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
    task = task_of(Objective(**facts["objective"]))
    subjects = subjects_of(facts["view"], rows, 0)
    logits = np.concatenate(list(opened.logits(subjects, times)))
    scale = blend["whole"]["weights"][NETWORK] if (blend := facts["blend"]) else 1
    causes = _causes(opened, subjects, times, scale * directions(task, logits))
    totals, moments = causes.rows, causes.times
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
        "features": by_weight([{"name": x, "weight": y} for x, y in causes.columns.items()], top),
        "summaries": by_weight(causes.features, top),
        "neighbors": neighbors,
    }
