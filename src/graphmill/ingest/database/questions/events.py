"""Finds the tables and links that hold an entity's events. Importing this loads no reader."""

from typing import NamedTuple

from graphmill.ingest.database.names import flat
from graphmill.ingest.database.schema import Schema, links_into, times_of
from graphmill.ingest.database.source import DatabaseOptions, find_name, name_among
from graphmill.runtime.errors import InputError


class Events(NamedTuple):
    table: str
    link: str


def _only_fitting_table(options: DatabaseOptions, schema: Schema) -> str:
    """Of the tables that have a time and link to the entity, return the one with the outcome's columns."""
    linking = dict.fromkeys(name for name, _ in links_into(schema, str(options.entity)))
    tables = [name for name in linking if times_of(schema[name])]
    if not tables:
        raise InputError(
            f"No table has both a time and a link to {options.entity}, so there are no events. "
            "`graphmill schema` shows what was found, and prints a schema to correct."
        )
    if len(tables) > 1 and options.outcome:
        from graphmill.ingest.database.questions.expression import checked

        for named, column in checked("--outcome", options.outcome).columns.values():
            owners = [name for name in tables if named.lower() in ("", name.lower())]
            tables = [name for name in owners if flat(column) in _columns(schema, name)] or tables
    if len(tables) > 1:
        raise InputError(
            f"The events of {options.entity} could be those in {' or '.join(tables)}. Name one with "
            "--events, or give --events for each that counts."
        )
    return tables[0]


def _columns(schema: Schema, name: str) -> set[str]:
    table = schema[name]
    roles = *table["key"], *table["links"], *table["kinds"], *table["ignore"], *times_of(table)
    return set(map(flat, roles))


def _events_in(named: str, entity: str, schema: Schema) -> Events:
    name, _, link = (named, "", "") if name_among(named, schema) else named.partition(".")
    name = find_name(name, schema, "--events is")
    links = [via for table, via in links_into(schema, entity) if table == name]
    # Of an edge's two ends, the one that --entity names is meant.
    if link or (len(links) > 1 and schema[entity].get("ids_only")):
        links = [via for via in links if flat(via) == flat(link or entity)] or (
            [] if link else links
        )
    if not links:
        raise InputError(
            f"--events {named}: table {name} has no such link to {entity}. Its links are "
            f"{', '.join(map(repr, schema[name]['links'])) or 'none'}. Name a table that has one, or add "
            "it in the schema."
        )
    if len(links) > 1:
        choices = " or ".join(f"{name}.{each}" for each in links)
        raise InputError(f"Table {name} links to {entity} more than once. Pass --events {choices}.")
    if not times_of(schema[name]):
        raise InputError(f"--events {name}: that table has no time. Give it one in the schema.")
    return Events(name, links[0])


def events_of(options: DatabaseOptions, schema: Schema) -> list[Events]:
    """Return what `--events` names, or else the only table that fits. Some questions need none."""
    if not (options.outcome or options.active):
        return []
    names = options.event_names or [_only_fitting_table(options, schema)]
    return sorted({_events_in(name, str(options.entity), schema) for name in names})


def tables_of(events: list[Events]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each.table for each in events))
