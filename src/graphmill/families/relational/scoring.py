"""Opening a database for a relational model, and yielding its results under the user's ids.

Opening may ingest files, and so write to the store. Of a version's facts, `graph` names its snapshot's
artifacts, `view` holds what the model reads and its encoders, `hidden` lists the entity's columns that hold
the labels or the split, and `own_time` says that each example is at the time of its entity's own row.
In a schema, `through` names the linked columns that date a row, `overwritten` the columns that no past
example sees, and `known_after` those that are seen only after a delay or another column's date (a gate).
"""

import time
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

from graphmill.blending.facts import NETWORK
from graphmill.engines.relational.facts import EARLIER_LABELS, REFITTED_WEIGHTS
from graphmill.families.relational.facts import MATCHING, RelationalVersion
from graphmill.graph.snapshot import ALWAYS, DAY, NEVER, Snapshot, role_of
from graphmill.ingest.database.checking.against_earlier import changes_of_scale, newly_ended
from graphmill.ingest.database.database import Database
from graphmill.ingest.database.facts import DatabaseFacts, SnapshotFacts
from graphmill.ingest.database.questions.events import events_of
from graphmill.ingest.database.schema import Schema, id_tables
from graphmill.ingest.database.source import DatabaseOptions, DatabaseSource, role_of_table
from graphmill.ingest.database.stage import entities_stage, ingest_database, matches_stage
from graphmill.ingest.database.vectors import with_vectors
from graphmill.ingest.facts import Ids
from graphmill.ingest.text.stages import embed_here
from graphmill.prediction.family import Workspace
from graphmill.prediction.rereading import names_of, reread, stored_parts
from graphmill.runtime.devices import Gpu
from graphmill.runtime.memory import MIB, Budget
from graphmill.runtime.progress import Bar, note, note_each
from graphmill.sampling.temporal.facts import ViewFacts, columns_read
from graphmill.store.artifacts import Artifact, Facts
from graphmill.store.registry import reference
from graphmill.training.loop import WEIGHTS

if TYPE_CHECKING:
    from graphmill.engines.relational.featurizer import EarlierLabels
    from graphmill.engines.relational.predictor import RelationalPredictor
    from graphmill.families.relational.asked_rows import AskedRows
    from graphmill.runtime.arrays import Array, NodeIds, Rows

LIBRARY_BYTES = 160 * MIB
"""LightGBM and DuckDB take about this much, with the libraries that they load if those are installed."""
FILTER_BYTES = 80
"""Each entity takes about this much, with its id, while those that are asked about are picked."""
_LAYOUT: Final = "key", "links", "time", "through"


def options_of(version: RelationalVersion) -> DatabaseOptions:
    return DatabaseOptions(**version.facts["given"]["read"])


@dataclass(frozen=True)
class DatabaseScoring:
    """A version, and a snapshot that was read as its own was."""

    version: RelationalVersion
    snapshot: Snapshot
    facts: SnapshotFacts
    ids: Ids
    budget: Budget
    gpu: Gpu | None
    faults: tuple[str, ...] = ()
    """These say what looks broken in data that was read for this call."""

    def _earlier_labels(self) -> "EarlierLabels":
        """Find the rows of the version's labels in this snapshot, by the hashes of their keys."""
        import numpy as np

        from graphmill.engines.relational.featurizer import EarlierLabels
        from graphmill.ingest.database.linking import index_keys

        with np.load(self.version / EARLIER_LABELS) as file:
            keys, known, values = file.values()
        rows = index_keys([self.ids], self.ids.facts["nodes"]).rows(keys)
        return EarlierLabels(rows[rows >= 0], known[rows >= 0], values[rows >= 0])

    def predictor(self) -> "RelationalPredictor":
        from graphmill.engines.relational.predictor import RelationalPredictor
        from graphmill.engines.relational.trees.forest import TreeModel

        version, facts, trees = self.version, self.version.facts, None
        if facts["settings"]["model"] != "gnn":
            trees = TreeModel.of_version(version.path, facts["view"], facts["objective"]["outputs"])
        return RelationalPredictor(
            self.snapshot,
            facts["view"],
            self.budget,
            self.gpu,
            trees,
            version / WEIGHTS if WEIGHTS in version.files else None,
            (version / REFITTED_WEIGHTS, facts["refit"]["until"])
            if REFITTED_WEIGHTS in version.files
            else None,
            self._earlier_labels() if trees and EARLIER_LABELS in version.files else None,
        )

    def logits(self, rows: "NodeIds", times: "Array", held_out: bool = False) -> Iterator["Rows"]:
        """Yield the calibrated logits of the model that was kept. If `held_out`, it is not refitted."""
        from graphmill.blending.fitting import mixed

        facts = self.version.facts
        tiles = self.predictor().logits(rows, times, facts["settings"]["model"], held_out)
        return (
            (mixed(blend["whole"], {NETWORK: x}) for x in tiles)
            if (blend := facts["blend"])
            else tiles
        )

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

        from graphmill.families.relational.asked_rows import every_entity, named_entities
        from graphmill.ingest.database.linking import times_in
        from graphmill.ingest.database.questions.entities import notes_on_early

        options, facts = options_of(self.version), self.facts
        entity = str(options.entity)
        asked = named_entities(file, options, facts, self.ids) if file else every_entity(self.ids)
        unset = np.flatnonzero(asked.times == NEVER)
        own = np.array(NEVER)
        if self.version.facts["own_time"]:
            own = times_in(self.snapshot.rows(entity))[asked.rows[unset]]
        asked.times[unset] = self.default_times(own, facts["end"])
        note_each(notes_on_early(self.snapshot, entity, asked.rows, asked.times))
        return replace(asked, form=self.time_form)

    def meeting_conditions(self, everyone: "AskedRows") -> "AskedRows":
        """Keep the entities that meet the version's `--where` and `--active`."""
        from graphmill.ingest.database.questions.population import Population

        options = options_of(self.version)
        if not (options.where or options.active):
            return everyone
        events = events_of(options, self.version.facts["database"]["schema"])
        matches = self.snapshot.parts[MATCHING] if options.where else None
        population = Population(self.snapshot, options, events, matches)
        self.budget.require(FILTER_BYTES * population.size, population.conditions)
        kept = population.includes(everyone.rows, everyone.times).nonzero()[0]
        if not len(kept):
            raise population.nobody("to predict for")
        note(
            f"{len(kept):,} of the {population.size:,} rows of {options.entity} meet "
            f"{population.conditions}. To predict for others, name them in --ids."
        )
        return everyone.at(kept)

    def embeddings(self) -> Iterator[dict[str, Any]]:
        from graphmill.prediction.predictions import in_groups
        from graphmill.tables.writing.result_file import embedding_columns

        asked = self.asked(None)
        subjects = asked.subjects(self.version.facts["view"])
        with Bar("embed", len(asked.rows)) as bar:
            tiles = bar.counting(self.predictor().embeddings(subjects, asked.times))
            yield from asked.named(map(embedding_columns, in_groups(tiles)))


def describe_time(database: SnapshotFacts, moment: int) -> str | float:
    if database["steps"]:
        return moment / DAY
    date = datetime(1970, 1, 1) + timedelta(milliseconds=moment)
    return date.isoformat(" ", "seconds").removesuffix(" 00:00:00")


def name_examples(
    database: SnapshotFacts, view: ViewFacts, ids: Ids, subjects: "Array", times: "Array"
) -> list[Facts]:
    """Return the id of each example's entity, with the example's time and period if it has them."""
    from graphmill.ingest.ids.node_ids import ids_at

    count, is_timed = view.get("periods", 1), any(x["timed"] for x in database["tables"].values())
    named: list[Facts] = [{"id": each} for each in ids_at(ids, subjects // count)]
    for each, subject, moment in zip(named, subjects.tolist(), times.tolist(), strict=True):
        if is_timed:
            each["time"] = None if moment in (ALWAYS, NEVER) else describe_time(database, moment)
        if "periods" in view:
            each["period"] = subject % count + 1
    return named


def schema_as_trained(version: RelationalVersion, labelled: bool) -> Schema:
    """Return a version's schema. Data that is only scored needs no labels, and no column left out."""
    schema = deepcopy(version.facts["database"]["schema"])
    if labelled:
        return schema
    for column in version.facts["hidden"]:
        del schema[str(options_of(version).entity)]["kinds"][column]
    read = columns_read(version.facts["view"])
    dating = {column for table in schema.values() for column in table["through"].values()}
    for name, table in schema.items():
        needed = {*read.get(name, ()), *table.get("known_after", {}).values(), *dating}
        for column in (each for each in table.get("overwritten", ()) if each not in needed):
            table["kinds"].pop(column, None)
    return schema


def named_as_trained(version: RelationalVersion, source: DatabaseSource) -> DatabaseSource:
    """Take a source's only table for the only one that a version reads, whatever its file is called."""
    schema = version.facts["database"]["schema"]
    names = [name for name in schema if name not in id_tables(schema)]
    if len(names) > 1 or len(source.tables) > 1:
        return source
    renamed = {role_of_table(name): role_of_table(names[0]) for name in source.tables}
    return replace(
        source, files={renamed.get(role, role): path for role, path in source.files.items()}
    )


def as_trained(
    version: RelationalVersion, source: DatabaseSource, labelled: bool
) -> DatabaseSource:
    """Return a source that is read with a version's schema, and with its way of encoding text."""
    own, schema = options_of(version), schema_as_trained(version, labelled)
    task = version.facts["objective"]["task"]
    options = replace(source.options, entity=own.entity, text_encoder=own.text_encoder, task=task)
    source, options = named_as_trained(version, source), replace(options, where=own.where)
    return replace(source, options=options, known=schema, for_training=labelled)


def _reads_snapshot_of(version: RelationalVersion, other: RelationalVersion) -> bool:
    """Return whether the snapshot of `other` holds all that `version` reads, in the same form."""
    own, theirs = options_of(version), options_of(other)
    if (own.entity, own.text_encoder) != (theirs.entity, theirs.text_encoder):
        return False
    if own.where not in (None, theirs.where):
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


def _snapshot_parts(workspace: Workspace, holder: RelationalVersion) -> dict[str, Artifact[Any]]:
    """Return the artifacts of a version's snapshot. Those that clean-up took are made again."""
    store, facts = workspace.store, holder.facts
    if not facts.get("origins") or all(map(store.find, facts["graph"].values())):
        return stored_parts(store, holder, "database")
    from graphmill.ingest.database.linker import Linker

    parts = stored_parts(store, holder, "database", "origins")
    note(f"Linking the tables that {reference(holder)} was trained on.")
    Linker(store, facts["database"]["schema"], workspace.budget, parts).link_all()
    return {role: parts[role] for role in facts["graph"]}


def _scoring_on_stored(
    workspace: Workspace, version: RelationalVersion, holder: RelationalVersion
) -> DatabaseScoring:
    """Open the snapshot that `holder` names, which is in a form that `version` reads."""
    parts, facts = _snapshot_parts(workspace, holder), holder.facts["database"]
    ids = parts.pop("ids")
    snapshot = Snapshot(facts["tables"], parts, facts["end"])
    return DatabaseScoring(version, snapshot, facts, ids, workspace.budget, workspace.gpu)


def scoring_on_files(
    workspace: Workspace, version: RelationalVersion, source: DatabaseSource, quiet: bool = False
) -> DatabaseScoring:
    """Ingest a database into the store with a version's schema. Unless `quiet`, show the notes on it."""
    store, budget, gpu = workspace.store, workspace.budget, workspace.gpu
    source = as_trained(version, source, labelled=False)
    database = Database.of(store, source, ingest_database(store, source, budget))
    now = database.record.facts
    note_each(() if quiet else now["notes"])
    hidden = version.facts["hidden"]
    snapshot = with_vectors(store, database, hidden, embed_here(store, gpu), store.run)
    ids = store.run(entities_stage(database))
    matches = {MATCHING: store.run(matches_stage(database))} if source.options.where else {}
    snapshot = replace(snapshot, parts=snapshot.parts | database.keys | matches)
    return DatabaseScoring(version, snapshot, now, ids, budget, gpu, tuple(faults_in(version, now)))


def faults_in(version: RelationalVersion, now: DatabaseFacts) -> list[str]:
    """Say what looks broken in a database, by itself or beside the one that a version was trained on."""
    then = version.facts["database"]
    changes = newly_ended(then, now) + changes_of_scale(then, now, reference(version))
    return list(dict.fromkeys(now["faults"] + changes))


def scoring_beside(
    workspace: Workspace,
    version: RelationalVersion,
    today: RelationalVersion,
    source: DatabaseSource,
) -> DatabaseScoring:
    """Open the database that `today` was trained on, reusing its snapshot if `version` can read that.

    Otherwise `source` is ingested into the store, with the schema of `version`.
    """
    if _reads_snapshot_of(version, today):
        return _scoring_on_stored(workspace, version, today)
    return scoring_on_files(workspace, version, source, quiet=True)


def readable_night(
    workspace: Workspace, version: RelationalVersion, night: RelationalVersion
) -> RelationalVersion:
    """Return a version whose `graph` names the data of `night`, ingested again if `version` needs that."""

    def read(files: dict[str, Path]) -> Facts:
        folder = next(iter(files.values())).parent
        source = DatabaseSource(night.facts["name"], folder, files, options_of(night))
        found = scoring_on_files(replace(workspace, gpu=None), version, source)
        parts = found.snapshot.parts | {"ids": found.ids}
        return {"parts": names_of(parts), "database": found.facts}

    if night == version or _reads_snapshot_of(version, night):
        return night
    return reread(workspace.store, version, night, read)


def scoring_on_night(
    workspace: Workspace, version: RelationalVersion, night: RelationalVersion
) -> DatabaseScoring:
    """Open the database that `night` was trained on, which may be the version's own.

    If `version` cannot read that snapshot, the night's files are ingested into the store again, once.
    That fails if they have changed.
    """
    return _scoring_on_stored(workspace, version, readable_night(workspace, version, night))
