"""Turns the questions that suit a database into commands to copy."""

import shlex
from dataclasses import replace
from typing import Any

from graphmill.cli.output import progress_bars
from graphmill.ingest.database.database import Database
from graphmill.ingest.database.questions.proposals import propose
from graphmill.ingest.database.source import DatabaseOptions, locate_database
from graphmill.ingest.database.stage import ingest_database
from graphmill.runtime.memory import READERS_BYTES
from graphmill.runtime.resources import Resources, budget_of
from graphmill.runtime.settings import changed_settings, flag
from graphmill.store.store import Store
from graphmill.tables.fetching.local import fetching, local, with_local_files


def _as_flags(options: dict[str, Any]) -> list[str]:
    words = []
    for name, value in options.items():
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        else:
            values = value if isinstance(value, tuple) else [value]
            words += [word for each in values for word in (flag(name), str(each))]
    return words


@fetching()
def proposed_commands(arguments: dict[str, Any]) -> str:
    """Read the database, as training would, and return the end of a message with the commands."""
    data, read = arguments["data"], arguments.get("read") or DatabaseOptions()
    resources = arguments.get("resources") or Resources()
    store = Store.named(resources.store)
    with progress_bars() as notes:
        options = with_local_files(store, read)
        source = locate_database(local(store, data), options)
        if len(source.tables) == 1:  # its columns of ids then get tables
            source = replace(source, folder=next(iter(source.tables.values())))
        record = ingest_database(store, source, budget_of(resources, READERS_BYTES))
        notes.clear()
    snapshot = Database.of(store, source, record).snapshot
    given = changed_settings(read) | changed_settings(resources)
    text = ""
    for each in propose(record.facts["schema"], snapshot, source.options.entity):
        command = ["graphmill", "train", "relational", str(data), *_as_flags(each.flags | given)]
        text += f"\n\n{each.question}\n  {shlex.join(command)}"
    if not text:
        return (
            " No table has both times and ids that repeat, so name a column to predict with "
            "--label-column. To recommend from pairs, use `graphmill train links`."
        )
    return f"\n\nThese questions suit the data. Copy one, and change what you like.{text}"
