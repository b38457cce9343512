"""A relational model's output for a database's entities, under the user's ids."""

import time
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

from graphmill.graph.snapshot import ALWAYS, DAY, NEVER, Snapshot, role_of
from graphmill.ingest.database.checking.against_earlier import changes_of_scale, newly_ended
from graphmill.ingest.database.database import Database
from graphmill.ingest.database.facts import SnapshotFacts
from graphmill.ingest.database.schema import Schema
from graphmill.ingest.database.source import DatabaseOptions, DatabaseSource
from graphmill.ingest.database.stage import entities_stage, ingest_database
from graphmill.ingest.database.vectors import with_vectors
from graphmill.ingest.facts import Ids
from graphmill.ingest.text.stages import embed_here
from graphmill.model_facts import RelationalVersion
from graphmill.runtime.devices import Gpu
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import MIB, Budget
from graphmill.runtime.progress import Bar, note
from graphmill.sampling.temporal.facts import columns_read
from graphmill.store.artifacts import Facts
from graphmill.store.durable import read_json
from graphmill.store.registry import reference
from graphmill.store.store import Store

if TYPE_CHECKING:
    from graphmill.engines.relational.predictor import Predictor
    from graphmill.prediction.asked_rows import AskedRows
    from graphmill.runtime.arrays import Array, NodeIds, Rows

LIBRARY_BYTES = 160 * MIB
"""LightGBM and DuckDB take about this much, with the libraries that they load if those are installed."""
_LAYOUT: Final = "key", "links", "time", "through"


def options_of(version: RelationalVersion) -> DatabaseOptions:
    return DatabaseOptions(**version.facts["given"]["read"])


@dataclass(frozen=True)
class OpenDatabase:
    """A version, and a snapshot that was read as its own was."""

    version: RelationalVersion
    snapshot: Snapshot
    facts: SnapshotFacts
    ids: Ids
    budget: Budget
    gpu: Gpu | None
    faults: tuple[str, ...] = ()
    """These say what looks broken in data that was read for this call."""

    def predictor(self) -> "Predictor":
        from graphmill.engines.relational.predictor import Predictor

        path, view = self.version.path, self.version.facts["view"]
        trees = None if self.version.facts["settings"]["model"] == "gnn" else path
        return Predictor(self.snapshot, view, path, trees, self.budget, self.gpu)

    def logits(self, rows: "NodeIds", times: "Array") -> Iterator["Rows"]:
        """Yield the calibrated logits of the model that the version kept."""
        from graphmill.blending.members import blended

        facts = self.version.facts
        tiles = self.predictor().logits(rows, times, [facts["settings"]["model"]])
        return blended(blend["whole"], tiles, {}) if (blend := facts.get("blend")) else tiles

    @property
    def time_form(self) -> str | None:
        return ("step" if self.facts["steps"] else "date") if self.snapshot.timed else None

    def default_times(self, own: "Array", end: int) -> "Array":
        """Return when to predict for rows with these `own` times, if the data reaches to `end`."""
        import numpy as np

        now = min(end, int(time.time() * 1000)) if self.time_form == "date" else end
        is_dated = self.version.facts["own_time"] & (own != ALWAYS) & (own != NEVER)
        return np.where(is_dated, own, now)

    def asked(self, file: Path | None) -> "AskedRows":
        """Return the rows of `file`, or else every entity. One without a time is asked for now."""
        import numpy as np

        from graphmill.ingest.database.linking import times_in
        from graphmill.ingest.database.questions.entities import notes_on_early
        from graphmill.prediction.asked_rows import every_entity, named_entities

        options, facts = options_of(self.version), self.facts
        entity = str(options.entity)
        asked = named_entities(file, options, facts, self.ids) if file else every_entity(self.ids)
        unset = np.flatnonzero(asked.times == NEVER)
        own = (
            times_in(self.snapshot.rows(entity))[asked.rows[unset]]
            if self.version.facts["own_time"]
            else np.array(NEVER)
        )
        asked.times[unset] = self.default_times(own, facts["end"])
        for text in notes_on_early(self.snapshot, entity, asked.rows, asked.times):
            note(text)
        return replace(asked, form=self.time_form)

    def predictions(self, file: Path | None, probabilities: bool) -> Iterator[dict[str, Any]]:
        from graphmill.objectives.label_files import CLASSES
        from graphmill.objectives.objective import Objective
        from graphmill.prediction.predictions import Predictions, in_groups

        asked, facts = self.asked(file), self.version.facts
        classes, count = read_json(self.version / CLASSES), len(asked.rows)
        results = Predictions(Objective(**facts["objective"]), classes, count, probabilities)
        opened = replace(self, budget=self.budget.holding(results.held_bytes))
        logits = opened.logits(asked.rows, asked.times)
        with Bar("predict", count) as bar:
            yield from asked.named(results.columns(in_groups(bar.counting(logits))))

    def embeddings(self, file: Path | None) -> Iterator[dict[str, Any]]:
        from graphmill.prediction.predictions import in_groups
        from graphmill.prediction.result_file import embedding_columns

        asked = self.asked(file)
        with Bar("embed", len(asked.rows)) as bar:
            tiles = bar.counting(self.predictor().embeddings(asked.rows, asked.times))
            yield from asked.named(map(embedding_columns, in_groups(tiles)))


def describe_time(database: SnapshotFacts, moment: int) -> str | float:
    if database["steps"]:
        return moment / DAY
    date = datetime(1970, 1, 1) + timedelta(milliseconds=moment)
    return date.isoformat(" ", "seconds").removesuffix(" 00:00:00")


def name_examples(
    database: SnapshotFacts, ids: Ids, rows: "NodeIds", times: "Array | None"
) -> list[Facts]:
    """Return the id of each example's entity, with the example's time if the data has times."""
    from graphmill.prediction.known_labels import ids_at

    named: list[Facts] = [{"id": each} for each in ids_at(ids, rows)]
    for each, moment in zip(named, [] if times is None else times.tolist(), strict=False):
        each["time"] = None if moment in (ALWAYS, NEVER) else describe_time(database, moment)
    return named


def schema_as_trained(version: RelationalVersion, labelled: bool) -> Schema:
    """Return a version's schema. Data that is only scored needs no labels, and no column left out."""
    schema, read = (
        deepcopy(version.facts["database"]["schema"]),
        columns_read(version.facts["view"]),
    )
    for column in () if labelled else version.facts["hidden"]:
        del schema[str(options_of(version).entity)]["kinds"][column]
    dating = {column for table in schema.values() for column in table["through"].values()}
    for name, table in () if labelled else schema.items():
        needed = {*read.get(name, ()), *table.get("known_after", {}).values(), *dating}
        for column in (each for each in table.get("overwritten", ()) if each not in needed):
            table["kinds"].pop(column, None)
    return schema


def as_trained(
    version: RelationalVersion, source: DatabaseSource, labelled: bool
) -> DatabaseSource:
    """Return a source that is read with a version's schema, and with its way of encoding text."""
    own, schema = options_of(version), schema_as_trained(version, labelled)
    task = version.facts["objective"]["task"]
    options = replace(source.options, entity=own.entity, text_encoder=own.text_encoder, task=task)
    return replace(source, options=options, known=schema, for_training=labelled)


def reads_snapshot_of(version: RelationalVersion, other: RelationalVersion) -> bool:
    """Return whether the snapshot of `other` holds all that `version` reads, in the same form."""
    own, theirs = options_of(version), options_of(other)
    if (own.entity, own.text_encoder) != (theirs.entity, theirs.text_encoder):
        return False
    tables = other.facts["database"]["schema"]
    for name, table in version.facts["database"]["schema"].items():
        if name not in tables or any(table[x] != tables[name][x] for x in _LAYOUT):
            return False
        encoder = version.facts["view"]["encoders"][name]
        gates = [gate for gate, _ in encoder.get("known_after", {}).values() if gate]
        for column in (*encoder["numbers"], *encoder["dates"], *encoder["categories"], *gates):
            if table["kinds"][column] != tables[name]["kinds"].get(column):
                return False
        for column in encoder["vectors"]:
            stored = role_of("vectors", name, column) in other.facts["graph"]
            if not stored or table["widths"][column] != tables[name]["widths"][column]:
                return False
    return True


def open_database(
    store: Store,
    version: RelationalVersion,
    source: DatabaseSource | None,
    budget: Budget,
    gpu: Gpu | None,
    beside: RelationalVersion | None = None,
) -> OpenDatabase:
    """Open the database in `source`, or else the version's own.

    The snapshot of `beside` takes the place of either, if this version can read it.
    """
    stored = version if source is None else None
    if beside and reads_snapshot_of(version, beside):
        stored = beside
    if stored:
        parts = {
            x: found for x, name in stored.facts["graph"].items() if (found := store.find(name))
        }
        if len(parts) < len(stored.facts["graph"]):
            raise InputError(
                f"The database that {reference(stored)} was trained on is not whole in {store.root}. "
                "Pass its folder with --data, or the right --store."
            )
        facts, ids = stored.facts["database"], parts.pop("ids")
        return OpenDatabase(
            version, Snapshot(facts["tables"], parts, facts["end"]), facts, ids, budget, gpu
        )
    assert source
    source = as_trained(version, source, labelled=False)
    database = Database.of(store, source, ingest_database(store, source, budget))
    for text in () if beside else database.record.facts["notes"]:
        note(text)
    snapshot = with_vectors(
        store, database, version.facts["hidden"], embed_here(store, gpu), store.run
    )
    ids = store.run(entities_stage(database))
    snapshot = replace(snapshot, parts=snapshot.parts | database.keys)
    then, now = version.facts["database"], database.record.facts
    faults = [
        *now["faults"],
        *newly_ended(then, now),
        *changes_of_scale(then, now, reference(version)),
    ]
    return OpenDatabase(version, snapshot, now, ids, budget, gpu, tuple(dict.fromkeys(faults)))
