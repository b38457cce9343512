"""Defines the stages that read a database and a question. Finding their artifacts imports no reader."""

import time
from dataclasses import replace
from typing import TYPE_CHECKING

from graphmill.graph.snapshot import role_of
from graphmill.ingest.database.database import Database
from graphmill.ingest.database.facts import ChangeFacts, DatabaseFacts, ExampleFacts, KeptCellFacts
from graphmill.ingest.database.source import DatabaseSource, events_table, role_of_table
from graphmill.ingest.facts import IdFacts, Ids
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import Budget
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.inputs import unchanging
from graphmill.store.store import Stage, Store

if TYPE_CHECKING:
    from graphmill.ingest.database.questions.windows import EventExtent


def ingest_database(
    store: Store, source: DatabaseSource, budget: Budget
) -> Artifact[DatabaseFacts]:
    """Read the tables into the store, unless they are there already."""
    start = time.perf_counter()
    files = {role: store.inputs.identify(path) for role, path in source.files.items()}
    read = {role: file for role, file in files.items() if role != "labels"}

    def build(_: Draft) -> DatabaseFacts:
        from graphmill.ingest.database.build import build_snapshot

        with unchanging(read.values()):
            return build_snapshot(store, source, read, budget)

    content = {role: [file.checksum, file.path.name] for role, file in read.items()}
    settings = [content, source.options.spelling, source.known, source.for_training]
    record = store.run(Stage("database", 3, (), settings, build))
    for file in files.values():
        store.inputs.remember(file)
    record.stage = "ingest"
    record.facts["notes"] += source.notes
    record.facts["files"] = {role: file.checksum for role, file in files.items()}
    return record.since(start)


def entities_stage(database: Database) -> Stage[IdFacts]:
    """Keep the entity's ids, so that results carry them."""
    entity, facts = database.source.entity, database.record.facts
    if entity not in facts["schema"]:
        raise InputError(
            f"--entity is {entity}, which has no rows, or is skipped. Name another table."
        )

    def build(draft: Draft) -> IdFacts:
        from graphmill.ingest.database.questions.entities import write_entities

        return write_entities(database, draft)

    return Stage("entities", 1, [database.parts[role_of("table", entity)]], None, build)


def _extent(database: Database, learned_until: int | None) -> "EventExtent | None":
    from graphmill.ingest.database.questions.windows import EventExtent

    options, snapshot = database.source.options, database.snapshot
    if not options.outcome:
        return None
    events = events_table(options, database.source.tables)[0]
    if events not in snapshot.tables:
        raise InputError(f"--events is {events}, which has no rows, or is skipped. Check the data.")
    span = snapshot.span(events)
    is_chosen = options.valid_from is None and options.test_from is None
    steps = database.record.facts["steps"]
    return EventExtent.of(span, options.horizon_ms, steps, learned_until if is_chosen else None)


def examples_stage(
    store: Store, database: Database, ids: Ids, budget: Budget, learned_until: int | None = None
) -> Stage[ExampleFacts]:
    """Make the examples. An outcome's validation starts no earlier than `learned_until`, if it can."""
    extent = _extent(database, learned_until)

    def build(_: Draft) -> ExampleFacts:
        from graphmill.ingest.database.questions.examples import build_examples

        return build_examples(store, database, ids, extent, budget)

    source, facts = database.source, database.record.facts
    question = replace(source.options, text_encoder=None, vector_type="float16")
    checksums = [facts["files"][role_of_table(name)] for name in facts["schema"]]
    read = checksums, facts["files"].get("labels")
    rows = [database.snapshot.rows(name) for name in facts["schema"]]
    return Stage("examples", 3, [ids, *rows], [question, read, extent], build)


def kept_cells_stage(database: Database) -> Stage[KeptCellFacts]:
    def build(draft: Draft) -> KeptCellFacts:
        from graphmill.ingest.database.checking.two_nights import write_kept_cells

        return write_kept_cells(database, draft)

    tables = [database.parts[role_of("table", name)] for name in database.snapshot.tables]
    return Stage("kept-cells", 1, tables, database.snapshot.end, build)


def changed_cells_stage(
    database: Database, earlier: Artifact[KeptCellFacts], today: Artifact[KeptCellFacts]
) -> Stage[ChangeFacts]:
    snapshot = database.snapshot
    first = min(snapshot.span(name)["first"] for name in snapshot.tables)

    def build(_: Draft) -> ChangeFacts:
        from graphmill.ingest.database.checking.two_nights import changed_cells

        return changed_cells(earlier, today, snapshot.end - first)

    return Stage("changed-cells", 1, [earlier, today], first, build)
