"""The command that prints a database's schema, for a user to edit."""

import sys

from graphmill.cli.flags import SchemaFlags, StoreFlag, config_of
from graphmill.cli.output import say
from graphmill.ingest.database.schema import as_toml
from graphmill.ingest.database.source import DatabaseOptions, locate_database
from graphmill.ingest.database.wanted import wanted_tables
from graphmill.ingest.fetching.local import fetching, is_sqlite, local
from graphmill.runtime.addresses import address_of
from graphmill.store.store import Store


@fetching()
def schema(database: str, /, *, read: SchemaFlags = None, store: StoreFlag = None) -> None:
    """Print a database's keys, links and times as TOML, with a comment on each guess.

    Args:
        database: A folder with a file or a folder of parts for each table, a SQLite file, or an address.
    """
    from graphmill.ingest.database.guessing.inference import infer_schema

    home = Store.named(store) if address_of(database) or is_sqlite(database) else None
    options = config_of(read) or DatabaseOptions()
    place = local(home, database, wanted_tables(options.schema, options)) if home else database
    source = locate_database(place, options)
    found, reasons, notes = infer_schema(source)
    for text in (*source.notes, *notes):
        print(text, file=sys.stderr)
    say(as_toml(found, reasons).rstrip())
