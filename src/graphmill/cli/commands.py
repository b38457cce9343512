"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

from cyclopts import App

from graphmill.cli.api_command import api
from graphmill.cli.demo_command import demo
from graphmill.cli.doctor_command import doctor
from graphmill.cli.explain_command import explain
from graphmill.cli.flags import (
    Json,
    ReadFlags,
    ResourceFlags,
    TripleFlags,
    config_of,
)
from graphmill.cli.job_commands import add_engines, run
from graphmill.cli.model_commands import export, predict, query, recommend, similar
from graphmill.cli.output import (
    print_dataset,
    print_json,
    progress_bars,
)
from graphmill.cli.samples_command import samples
from graphmill.cli.schema_command import schema as schema_command
from graphmill.cli.serve_command import serve
from graphmill.cli.store_commands import models, store_app
from graphmill.ingest.database.facts import DatabaseFacts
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
from graphmill.runtime.errors import DisplayNamesError, InputError
from graphmill.runtime.memory import READERS_BYTES, Budget, torch_bytes, watch_memory
from graphmill.runtime.resources import Resources, budget_of, store_folder
from graphmill.store.artifacts import Artifact, Facts
from graphmill.store.store import Store
from graphmill.tables.fetching.local import fetching, local, with_local_files

app = App(
    name="graphmill",
    help="Train graph models on graphs larger than memory.",
    version=lambda: metadata.version("graphmill"),
    help_format="plaintext",
    suppress_keyboard_interrupt=False,
)
add_engines(app)
for _command in (
    demo,
    samples,
    doctor,
    run,
    schema_command,
    serve,
    api,
    predict,
    recommend,
    similar,
    explain,
    export,
    query,
    models,
    store_app,
):
    app.command(_command)


def _ingest_nodes(store: Store, source: NodeSource, budget: Budget) -> Artifact[DatasetFacts]:
    """Ingest a graph. A table whose labels are only display names is read without them."""
    budget = budget.holding(torch_bytes() * source.needs_torch)
    shape = datasets.survey(store, source, budget)
    budget.require(shape.least_bytes, shape.describe())
    try:
        return datasets.ingest(store, source, budget).record
    except DisplayNamesError as error:
        note = f"The labels are display names, so they are not read. To train, mend this: {error}"
        unlabelled = replace(source, labelled=False, notes=(*source.notes, note))
        return datasets.ingest(store, unlabelled, budget).record


@app.command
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
    limits, read, triples = (
        resources or Resources(),
        config_of(read) or ReadOptions(),
        config_of(triples) or TripleOptions(),
    )
    store, budget = Store(store_folder(limits.store)), budget_of(limits, READERS_BYTES)
    with progress_bars():
        read, triples, schema = (
            with_local_files(store, read),
            with_local_files(store, triples),
            local(store, schema),
        )
        place = Path(local(store, data, wanted_tables(schema))) if data else None
    of_database = bool(schema) or (not (read.nodes or read.edges) and holds_database(place))
    of_triples = (
        not of_database and holds_triples(place) and not (read.nodes and place and place.is_dir())
    )
    # One flag serves both kinds.
    spelling = "header", "encoding", "separator", "day_first", "decimal_comma"
    both = *spelling, "time_column", "valid_from", "test_from"
    shared: dict[str, Any] = {name: getattr(read, name) for name in both}
    triples = replace(triples, **shared)
    if read != ReadOptions(**shared) if of_triples else triples != TripleOptions(**shared):
        kinds = ("triples", "nodes") if of_triples else ("nodes", "triples")
        raise InputError(
            f"{place} holds {kinds[0]}, but a flag for {kinds[1]} was given. Leave it out."
        )
    record: Artifact[IndexFacts] | Artifact[DatasetFacts] | Artifact[DatabaseFacts]
    tables: list[EntityTable] = []
    with progress_bars(), watch_memory() as peak:
        if of_database:
            source = locate_database(
                place,
                replace(
                    DatabaseOptions(schema=schema), **spelling_in(read, f"{place} holds a database")
                ),
            )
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
    result = {
        "dataset": record.facts["summary"],
        **counts,
        "rows": record.facts["rows"] + [row for each in tables for row in each.facts["rows"]],
        "notes": record.facts["notes"] + [text for each in tables for text in each.facts["notes"]],
        "stages": [record.as_stage(), *(each.as_stage() for each in tables)],
        "peak_memory_bytes": peak.sample(),
    }
    (print_json if json else print_dataset)(result)
