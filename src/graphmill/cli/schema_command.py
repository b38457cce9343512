"""The command that prints a database's schema, for a user to edit."""

import sys
from dataclasses import replace

from graphmill.cli.flags import SchemaFlags, StoreFlag, config_of
from graphmill.cli.output import progress_bars, say
from graphmill.ingest.database.schema import as_toml, times_of
from graphmill.ingest.database.source import DatabaseOptions, locate_database
from graphmill.ingest.database.stage import ingest_database
from graphmill.ingest.database.wanted import wanted_tables
from graphmill.runtime.addresses import address_of
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import READERS_BYTES
from graphmill.runtime.resources import Resources, budget_of
from graphmill.store.store import Store
from graphmill.tables.fetching.local import fetching, is_sqlite, local


@fetching()
def schema(database: str, /, *, read: SchemaFlags = None, store: StoreFlag = None) -> None:
    """Print a database's keys, links, times and late columns as TOML, with a comment on each guess.

    Args:
        database: A folder with a file or a folder of parts for each table, a SQLite file, or an address.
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
