"""`graphmill ingest` reads data into the store, and `graphmill schema` prints a database's schema."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphmill.cli.flags import (
    Json,
    ReadFlags,
    ResourceFlags,
    SchemaFlags,
    StoreFlag,
    TripleFlags,
    config_of,
)
from graphmill.cli.output import print_dataset, print_json, progress_bars, say
from graphmill.ingest.database.facts import DatabaseFacts
from graphmill.ingest.database.schema import as_toml, times_of
from graphmill.ingest.database.source import (
    DatabaseOptions,
    holds_database,
    locate_database,
    spelling_in,
)
from graphmill.ingest.database.stage import ingest_database
from graphmill.ingest.database.wanted import wanted_tables
from graphmill.ingest.facts import DatasetFacts, EntityTable, IndexFacts
from graphmill.ingest.nodes import stage as datasets
from graphmill.ingest.source import NodeSource, ReadOptions, locate
from graphmill.ingest.triples.source import TripleOptions, holds_triples, locate_triples
from graphmill.ingest.triples.stage import describe_entities, index_triples, survey_triples
from graphmill.runtime.addresses import address_of
from graphmill.runtime.errors import DisplayNamesError, InputError
from graphmill.runtime.memory import READERS_BYTES, Budget, torch_bytes, watch_memory
from graphmill.runtime.resources import Resources, budget_of, store_folder
from graphmill.store.artifacts import Artifact, Facts
from graphmill.store.store import Store
from graphmill.tables.fetching.local import fetching, is_sqlite, local, with_local_files


def _ingest_nodes(store: Store, source: NodeSource, budget: Budget) -> Artifact[DatasetFacts]:
    """Ingest a graph. A table whose labels are only display names is read without them."""
    budget = budget.holding(torch_bytes() if source.needs_torch else 0)
    shape = datasets.survey(store, source, budget)
    budget.require(shape.least_bytes, shape.describe())
    try:
        return datasets.ingest(store, source, budget).record
    except DisplayNamesError as error:
        note = f"The labels are display names, so they are not read. To train, mend this: {error}"
        unlabelled = replace(source, labelled=False, notes=(*source.notes, note))
        return datasets.ingest(store, unlabelled, budget).record


@fetching()
def ingest(
    data: str | None = None,
    /,
    *,
    schema: Path | None = None,
    read: ReadFlags = None,
    triples: TripleFlags = None,
    resources: ResourceFlags = None,
    json: Json = False,
) -> None:
    """Read, check and describe a dataset.

    Args:
        data: The folder that holds nodes.* and edges.*, or x, y and edge_index; or triples; or a database.
        schema: A database's keys, links and times. Default: schema.toml among its tables.
    """
    limits = resources or Resources()
    store, budget = Store(store_folder(limits.store)), budget_of(limits, READERS_BYTES)
    with progress_bars():
        read = with_local_files(store, config_of(read) or ReadOptions())
        triples = with_local_files(store, config_of(triples) or TripleOptions())
        schema = local(store, schema)
        place = Path(local(store, data, wanted_tables(schema))) if data else None
    of_database = bool(schema) or (not (read.nodes or read.edges) and holds_database(place))
    has_node_file = read.nodes and place and place.is_dir()
    of_triples = not of_database and holds_triples(place) and not has_node_file
    # These flags are options of nodes, and apply to triples too.
    spelling = "header", "encoding", "separator", "day_first", "decimal_comma"
    both = *spelling, "time_column", "valid_from", "test_from"
    shared: dict[str, Any] = {name: getattr(read, name) for name in both}
    triples = replace(triples, **shared)
    other_flags = read if of_triples else triples
    if other_flags != (ReadOptions if of_triples else TripleOptions)(**shared):
        held, other = ("triples", "nodes") if of_triples else ("nodes", "triples")
        raise InputError(f"{place} holds {held}, but a flag for {other} was given. Leave it out.")
    record: Artifact[IndexFacts] | Artifact[DatasetFacts] | Artifact[DatabaseFacts]
    tables: list[EntityTable] = []
    with progress_bars(), watch_memory() as peak:
        if of_database:
            formats = spelling_in(read, f"{place} holds a database")
            source = locate_database(place, DatabaseOptions(schema=schema, **formats))
            record = ingest_database(store, source, budget)
            counts: Facts = {"columns": record.facts["columns"]}
        elif of_triples:
            files = locate_triples(place, triples)
            record = survey_triples(store, files, budget) or index_triples(store, files, budget)
            counts = {"literals": record.facts["literals"]}
            if table := files.entities:
                tables.append(describe_entities(store, table, triples.encoding, record, budget))
        else:
            record = _ingest_nodes(store, locate(place, read), budget)
            edges = record.facts["edges"]
            counts = {
                "columns": record.facts["columns"],
                "self_loops": edges["self_loops"],
                "repeated_edges": edges["rows"] - edges["distinct"],
            }
    records: list[Artifact[Any]] = [record, *tables]
    result = {
        "dataset": record.facts["summary"],
        **counts,
        "rows": [row for each in records for row in each.facts["rows"]],
        "notes": [text for each in records for text in each.facts["notes"]],
        "stages": [each.as_stage() for each in records],
        "peak_memory_bytes": peak.sample(),
    }
    (print_json if json else print_dataset)(result)


@fetching()
def schema(database: str, /, *, read: SchemaFlags = None, store: StoreFlag = None) -> None:
    """Print a database's keys, links, times and late columns as TOML, with a comment on each guess.

    Args:
        database: One table, a folder with a file or parts for each table, a SQLite file, or an address.
    """
    from graphmill.ingest.database.guessing.inference import infer_schema

    home, options = Store.named(store), config_of(read) or DatabaseOptions()
    is_remote = address_of(database) or is_sqlite(database)
    place = local(home, database, wanted_tables(options.schema, options)) if is_remote else database
    source = locate_database(place, options)
    found, reasons, notes = infer_schema(source)
    if any(map(times_of, found.values())):
        try:  # finding the cells that were filled in later takes all the rows, which training reuses
            with progress_bars():
                budget = budget_of(Resources(), READERS_BYTES)
                found = ingest_database(home, replace(source, known=found), budget).facts["schema"]
        except InputError as error:
            notes.append(f"Cells that were filled in later could not be looked for. {error}")
    for text in (*source.notes, *notes):
        print(text, file=sys.stderr)
    say(as_toml(found, reasons).rstrip())
