"""Defines the stages that read a database and a question. Finding their artifacts imports no reader."""

import time
from dataclasses import replace
from typing import TYPE_CHECKING

from graphmill.graph.snapshot import role_of
from graphmill.ingest.database.database import Database
from graphmill.ingest.database.facts import (
    ChangeFacts,
    DatabaseFacts,
    ExampleFacts,
    KeptCellFacts,
    MatchFacts,
)
from graphmill.ingest.database.questions.events import Events, events_of, tables_of
from graphmill.ingest.database.source import DatabaseSource, role_of_table
from graphmill.ingest.facts import IdFacts, Ids
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import Budget
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.inputs import unchanging
from graphmill.store.store import Stage, Store

if TYPE_CHECKING:
    from graphmill.ingest.database.questions.windows import EventExtent, Fold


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
    entity = source.options.entity
    if not source.known and (source.wants_id_tables or (entity and entity not in source.tables)):
        settings += [entity, source.options.label_column]  # which then decide the tables of ids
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


def matches_stage(database: Database) -> Stage[MatchFacts]:
    """Flag the entities that meet `--where`."""

    def build(draft: Draft) -> MatchFacts:
        from graphmill.ingest.database.questions.early_checks import check_entity
        from graphmill.ingest.database.questions.population import write_matches

        check_entity(database.source, database.record.facts["schema"])
        return write_matches(database, draft)

    table = database.parts[role_of("table", database.source.entity)]
    return Stage("matches", 1, [table], database.source.options.where, build)


def extent_of(database: Database, events: list[Events], learned_until: int | None) -> "EventExtent":
    from graphmill.ingest.database.questions.windows import EventExtent

    options, steps = database.source.options, database.record.facts["steps"]
    spans = [database.snapshot.span(table) for table in tables_of(events)]
    is_chosen = options.valid_from is None and options.test_from is None
    return EventExtent.of(spans, options, steps, learned_until if is_chosen else None)


def examples_stage(
    store: Store,
    database: Database,
    ids: Ids,
    budget: Budget,
    learned_until: int | None = None,
    matches: Artifact[MatchFacts] | None = None,
    fold: "Fold | None" = None,
) -> Stage[ExampleFacts]:
    """Make the examples. An outcome's validation starts no earlier than `learned_until`, if it can."""
    if fold:  # a backtest makes its own split
        options = replace(database.source.options, valid_from=None, test_from=None)
        database = replace(database, source=replace(database.source, options=options))
    source, facts = database.source, database.record.facts
    events = events_of(source.options, facts["schema"])
    extent = extent_of(database, events, learned_until) if source.options.outcome else None
    extent = extent.until(fold) if extent and fold else extent

    def build(_: Draft) -> ExampleFacts:
        from graphmill.ingest.database.questions.early_checks import check_entity
        from graphmill.ingest.database.questions.examples import build_examples
        from graphmill.ingest.database.questions.population import Population

        check_entity(source, facts["schema"])
        population = Population(database.snapshot, source.options, events, matches)
        return build_examples(store, database, ids, population, extent, budget, fold)

    question = replace(source.options, text_encoder=None, vector_type="float16")
    checksums = [facts["files"].get(role_of_table(name)) for name in facts["schema"]]
    read = checksums, facts["files"].get("labels")
    rows = [database.snapshot.rows(name) for name in facts["schema"]]
    return Stage(
        "examples", 5, [ids, *rows], [question, read, extent, None if extent else fold], build
    )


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
