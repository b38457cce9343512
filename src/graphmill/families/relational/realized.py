"""Samples a database's predictions for the ledger, and works out their labels from later data."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from graphmill.engines.relational.facts import forests_of
from graphmill.engines.relational.trees.forest import TreeModel
from graphmill.families.relational.asked_rows import AskedRows
from graphmill.families.relational.facts import RelationalVersion
from graphmill.families.relational.scoring import (
    DatabaseScoring,
    as_trained,
    describe_time,
    faults_in,
    options_of,
)
from graphmill.graph.snapshot import ALWAYS, DAY
from graphmill.ingest.database.database import Database
from graphmill.ingest.database.facts import EXAMPLE_ROWS, EXAMPLE_TIMES, KEYS
from graphmill.ingest.database.linking import index_keys
from graphmill.ingest.database.questions.events import events_of
from graphmill.ingest.database.questions.outcome import outcome_labels, outcome_sql
from graphmill.ingest.database.questions.population import Population
from graphmill.ingest.database.schema import Schema
from graphmill.ingest.database.source import DatabaseOptions, DatabaseSource
from graphmill.ingest.database.stage import (
    entities_stage,
    examples_stage,
    extent_of,
    ingest_database,
    matches_stage,
)
from graphmill.ingest.facts import Ids
from graphmill.objectives.facts import Labelled
from graphmill.objectives.label_files import all_labelled
from graphmill.prediction.answers import AnswerSample, Outcome, Truth
from graphmill.prediction.family import Workspace
from graphmill.prediction.label_answers import (
    LABELLED,
    LogitSample,
    finder_of,
    label_outcome,
    labelled_by,
    outcome_so_far,
)
from graphmill.runtime.arrays import Array, Rows
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.keys import key_of
from graphmill.store.ledger import Entry

BASELINES = "recency", "last_window", "own_rate", "rfm"
PROFILED, CHUNK = 24, 1 << 18
"""Drift is measured on so many of the features that the trees rely on most."""
_ASKED = "entity", "outcome", "label", "label_column", "horizon", "delay", "periods"
_Arrays = Callable[[], dict[str, Array] | None]


def _question(options: DatabaseOptions, schema: Schema) -> str:
    events = events_of(options, schema) if options.outcome else []
    return key_of([getattr(options, name) for name in _ASKED], [list(each) for each in events])


def _is_by_time(version: RelationalVersion) -> bool:
    """Return whether an entity has a label for each time, and not one in all."""
    if LABELLED in version.files:
        return not len(labelled_by([version])[0])
    return bool(options_of(version).outcome)


def sample_for(scoring: DatabaseScoring, asked: AskedRows, night: Artifact) -> LogitSample:
    """Choose among the predictions that are forecasts: of a time or a label that the model has not seen."""
    version, keys = scoring.version, np.load(scoring.ids / KEYS, mmap_mode="r")
    chunks = (keys[asked.rows[at : at + CHUNK]] for at in range(0, len(asked.rows), CHUNK))
    if _is_by_time(version):
        refit = version.facts.get("refit")
        learned = refit["until"] if refit else version.facts["learned_until"] or ALWAYS
        return LogitSample(version, chunks if asked.times.min() >= learned else (), ())
    nights = [each for each in (version, night) if LABELLED in each.files]
    return LogitSample(version, chunks if LABELLED in version.files else (), labelled_by(nights))


def sampled(
    scoring: DatabaseScoring, asked: AskedRows, sample: LogitSample, for_all: bool
) -> AnswerSample | None:
    """Add to a sample the baselines' predictions and the weightiest features."""
    if not len(places := sample.places):
        return None
    version, predictor = scoring.version, scoring.predictor()
    subjects, times = asked.subjects(version.facts["view"])[places], asked.times[places]
    baselines, inputs = dict[str, Rows](), dict[str, Array]()
    if trees := predictor.trees:
        names = [name for name in BASELINES if forests_of(name) in version.files]
        rules = {name: TreeModel.read(version / forests_of(name)) for name in names}
        columns, parts, done = np.argsort(-np.array(trees.gains), kind="stable")[:PROFILED], [], 0
        for rows in predictor.featurizer().chunks(subjects, times):
            at = times[done : (done := done + len(rows))]
            parts.append([rows[:, columns], *(each.logits(rows, at) for each in rules.values())])
        values, *logits = map(np.concatenate, zip(*parts, strict=True))
        baselines = dict(zip(names, logits, strict=True))
        inputs = {trees.features[x].name: y for x, y in zip(columns, values.T, strict=True)}
    question = _question(options_of(version), version.facts["database"]["schema"])
    found, latest = sample.finished(question, baselines, inputs, for_all), int(times.max())
    if not _is_by_time(version):
        return found
    periods = (places % (asked.periods or 1)).astype(np.uint8)
    arrays = found.arrays | {"times": times, "periods": periods}
    return replace(found, arrays=arrays, moment=(latest, describe_time(scoring.facts, latest)))


class OutcomeTruth(Truth):
    """Works out `--outcome` over each window that the events have closed."""

    def __init__(self, workspace: Workspace, database: Database, ids: Ids) -> None:
        options, schema = database.source.options, database.record.facts["schema"]
        self.question, events = _question(options, schema), events_of(options, schema)
        self._workspace, self._database, self._ids = workspace, database, ids
        self._population = Population(database.snapshot, replace(options, where=None), events, None)
        self._extent = extent_of(database, events, None)

    def outcome(self, entry: Entry, arrays: _Arrays) -> Outcome | None:
        windows, workspace = self._extent.windows, self._workspace
        if windows.ends(np.array([entry["moment"]]))[0] > self._extent.end or not (
            kept := arrays()
        ):
            return None
        rows = index_keys([self._ids], self._ids.facts["nodes"]).rows(kept["hashes"])
        if not len(places := np.flatnonzero(rows >= 0)):
            return None
        examples, back = np.unique(
            [rows[places], kept["times"][places]], axis=1, return_inverse=True
        )
        sql, asked = (
            outcome_sql(self._database, self._population),
            (examples[0].astype("i4"), examples[1]),
        )
        with workspace.store.scratch() as scratch:
            found = outcome_labels(sql, self._population, asked, windows, workspace.budget, scratch)
        cells = pl.Series(found["label"])
        cells = cells.gather(back.ravel() * windows.periods + kept["periods"][places])
        places, cells = places[cells.is_not_null().to_numpy()], cells.drop_nulls()
        if not len(places):
            return None
        if classes := entry["scoring"]["classes"]:
            is_text = cells.dtype == pl.String
            numbers = {str(x) if is_text else _number(x): at for at, x in enumerate(classes)}
            labels = np.array([numbers.get(each, -1) for each in cells.to_list()])
        else:
            labels = cells.cast(pl.Float64).to_numpy()
        return label_outcome(entry, kept, places, labels, is_final=True)


def _number(name: object) -> object:
    """Return the truth value or the number that a class stands for."""
    return {"true": True, "false": False}.get(str(name).lower(), name)


class LabelTruth(Truth):
    """Finds the labels that the user's tables have gained."""

    def __init__(self, database: Database, ids: Ids, labelled: Labelled) -> None:
        self.question = _question(database.source.options, database.record.facts["schema"])
        numbers, self._labels = all_labelled(labelled)
        examples, self._labelled = labelled.parts["examples"], labelled
        keys = np.load(ids / KEYS)[np.load(examples / EXAMPLE_ROWS)[numbers]]
        self._find = finder_of(keys)
        self._table = pl.DataFrame(
            {"key": keys, "time": np.load(examples / EXAMPLE_TIMES)[numbers]}
        )

    def outcome(self, entry: Entry, arrays: _Arrays) -> Outcome | None:
        """Where labels have times of their own, a prediction takes the first within a day from its time."""
        if not (kept := arrays()):
            return None
        if "times" in kept:
            asked = pl.DataFrame({"key": kept["hashes"], "time": kept["times"]}).with_row_index()
            matched = asked.sort("time").join_asof(
                self._table.with_row_index("place").sort("time"),
                on="time",
                by="key",
                strategy="forward",
                tolerance=DAY,
                check_sortedness=False,
            )
            found = matched.sort("index")["place"].cast(pl.Int64).fill_null(-1).to_numpy()
        else:
            found = self._find(kept["hashes"])
        return outcome_so_far(entry, kept, self._labelled, self._labels, found)


def truth_in(
    workspace: Workspace, database: Database, ids: Ids, labelled: Labelled | None
) -> Truth:
    """An outcome needs no `labelled` examples."""
    if labelled is None or database.source.options.outcome:
        return OutcomeTruth(workspace, database, ids)
    return LabelTruth(database, ids, labelled)


def read_truth(
    workspace: Workspace, version: RelationalVersion, source: DatabaseSource
) -> tuple[Truth, list[str]]:
    """Ingest a database with a version's schema. Any file of labels is read from where it was."""
    store, budget, own = workspace.store, workspace.budget, options_of(version)
    if (file := version.facts["data"].get("labels")) and "labels" not in source.files:
        path = source.folder / Path(file["path"]).name
        source = replace(
            source, files=source.files | {"labels": path if path.exists() else Path(file["path"])}
        )
    source = as_trained(version, source, labelled=not own.outcome)
    database = Database.of(store, source, ingest_database(store, source, budget))
    ids, labelled = store.run(entities_stage(database)), None
    if not own.outcome:
        matches = store.run(matches_stage(database)) if own.where else None
        examples = store.run(examples_stage(store, database, ids, budget, None, matches))
        labelled = Labelled({}).with_parts(store, examples.facts["parts"])
    return truth_in(workspace, database, ids, labelled), faults_in(version, database.record.facts)


def write_labelled(ids: Ids, labelled: Labelled, are_timed: bool, draft: Draft) -> None:
    """Write the hashes of the entities that have a label. Labels with times of their own leave none."""
    rows = np.load(labelled.parts["examples"] / EXAMPLE_ROWS)[all_labelled(labelled)[0]]
    np.save(draft / LABELLED, np.unique(np.load(ids / KEYS)[rows[:0] if are_timed else rows]))
