"""Answers live requests of a model of a database, reading only the rows that their examples see."""

import numpy as np
import polars as pl

from graphmill.blending.facts import NETWORK
from graphmill.blending.fitting import mixed
from graphmill.engines.relational.facts import SHARES
from graphmill.engines.relational.featurizer import engine_for
from graphmill.engines.relational.predictor import mix_of
from graphmill.families.relational.asked_rows import AskedRows
from graphmill.families.relational.live.rows import GivenTables, StoredKeys
from graphmill.families.relational.scoring import DatabaseScoring
from graphmill.graph.snapshot import NEVER, OFFSETS
from graphmill.ingest.database.questions.entities import codes_of_ids
from graphmill.ingest.ids.node_ids import all_names
from graphmill.ingest.times.parsing import times_like
from graphmill.objectives.label_files import CLASSES
from graphmill.objectives.objective import Objective
from graphmill.prediction.family import Live
from graphmill.prediction.id_columns import id_column
from graphmill.prediction.predictions import Predictions
from graphmill.prediction.requests import PredictRequest
from graphmill.runtime.arrays import Array, Rows
from graphmill.runtime.errors import FieldError
from graphmill.runtime.memory import MIB
from graphmill.runtime.progress import note, note_each
from graphmill.sampling.temporal.overlay import OverlaidSampler
from graphmill.store.durable import read_json
from graphmill.store.registry import reference
from graphmill.store.store import Store
from graphmill.tables.given_rows import GivenRows, about, as_names
from graphmill.tables.table_file import quoted
from graphmill.tables.writing.result_file import Columns

KEY_BYTES, WORK_BYTES, GROUP = 17, 128 * MIB, 8
"""Each row that a group of examples reads can map 64 KiB, so the groups are small."""


class LiveDatabase(Live):
    def __init__(self, store: Store, opened: DatabaseScoring) -> None:
        facts, parts = opened.version.facts, opened.snapshot.parts
        keyed = [x.facts["rows"] for role, x in parts.items() if role.startswith("keys/")]
        lists = [part for role, part in parts.items() if role.startswith("lists/")]
        held = KEY_BYTES * (sum(keyed) + opened.ids.facts["nodes"]) + WORK_BYTES
        offset_bytes = sum(part.files[OFFSETS]["bytes"] for part in lists)
        opened.budget.require(held + offset_bytes, f"keeping {reference(opened.version)} open")
        self._opened, self._keys, self._facts = opened, StoredKeys(store, opened), facts
        self._predictor, self._classes = opened.predictor(), read_json(opened.version / CLASSES)
        share, trees, view = (
            SHARES[facts["settings"]["model"]],
            self._predictor.trees,
            facts["view"],
        )
        room, self._engine, self._sampler = opened.budget.working - held, None, None
        has_sampler = share or (trees and any(x.statistic == "sampled" for x in trees.features))
        if trees:
            room //= 2 if has_sampler else 1
            self._engine = engine_for(
                opened.snapshot, view, trees.features, room, self._predictor.labels
            )
        if has_sampler:
            self._sampler = OverlaidSampler(opened.snapshot, view, room, bool(share))

    def _logits(self, subjects: Array, times: Array) -> Rows:
        model, predictor, gnn, trees = self._facts["settings"]["model"], self._predictor, None, None
        sample = self._sampler.sample(subjects, times) if self._sampler else None
        if sample and SHARES[model]:
            gnn = predictor.of_network(sample, times)
        if self._engine and predictor.trees:
            rows = self._engine.compute(subjects, times, sample.blocks[:1] if sample else ())
            trees = predictor.trees.logits(rows, times)
        return mix_of(model, gnn, trees)

    def _moment(self, time: object) -> int:
        with about("time"):
            table = GivenRows("time", [{"time": time}])
            return int(times_like(table.column("time"), table, 0, self._opened.facts["steps"])[0])

    def warm_up(self) -> None:
        ids = self._opened.ids
        self.predict(PredictRequest([next(all_names(ids.path, ids.facts))[0]]))

    def predict(self, request: PredictRequest) -> Columns:
        ids, time = request.ids, request.time
        opened, facts, entity = self._opened, self._facts, str(self._keys.options.entity)
        given = GivenTables(self._keys, request.rows or {})
        if not (asked := given.entities if ids is None else as_names("ids", ids)):
            raise FieldError("ids", f"ids is empty. Give some ids, or some new rows of {entity}.")
        table = GivenRows("ids", [{"id": each} for each in asked])
        codes = codes_of_ids([table.column("id")], opened.facts["schema"][entity]["key"], table)
        if ((numbers := given.rows_of(entity, codes)) < 0).any():
            with about("ids"):
                numbers, notes = self._keys.spellings.complete(pl.Series(asked), numbers, "ids")
            note_each(notes)
        for at in np.flatnonzero(numbers < 0)[:1].tolist():
            raise FieldError("ids", f"ids[{at}]: {quoted(asked[at])} is no key of {entity}.")
        row_times = given.times_of(entity, numbers)
        times = opened.default_times(row_times, given.end)
        if time is not None and (moment := self._moment(time)) != NEVER:
            times[:] = moment
        if early := int((row_times > times).sum()):
            counted = f"{early:,} of these rows of {entity}"
            note(f"{counted} come after their prediction, and see nothing.")
        if self._sampler:
            self._sampler.lay_over(given.new)
        if self._engine:
            self._engine.reader.new = given.new
        names = id_column(asked, opened.ids.facts["kind"] != "text")
        examples = AskedRows(numbers, times, names.slice, opened.time_form)
        examples = examples.for_periods(facts["view"].get("periods"))
        subjects, times = examples.subjects(facts["view"]), examples.times
        step = GROUP if self._sampler and not self._sampler.resident else 256
        groups = (slice(at, at + step) for at in range(0, len(times), step))
        logits = np.concatenate([self._logits(subjects[each], times[each]) for each in groups])
        logits = mixed(blend["whole"], {NETWORK: logits}) if (blend := facts["blend"]) else logits
        objective = Objective(**facts["objective"])
        results = Predictions(
            objective, self._classes, len(times), request.probabilities, request.interval
        )
        return next(examples.named([results.of_few(logits)]))
