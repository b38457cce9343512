"""Proposes questions that suit a database, from its schema and the span of its times."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from graphmill.graph.snapshot import Snapshot
from graphmill.ingest.database.names import is_named_as_id, thing_of, words_of
from graphmill.ingest.database.schema import Schema, late_columns, times_of
from graphmill.ingest.database.source import milliseconds_in
from graphmill.tables.fetching.sql_tables import identifier

HORIZONS = {"30d": "90d", "7d": "28d", "1d": "7d", "1h": "12h"}
"""Each horizon has the span within which an entity counts as active."""
LEAST_WINDOWS = 10
_PEOPLE = {
    *(
        "customer",
        "user",
        "account",
        "member",
        "client",
        "subscriber",
        "patient",
        "player",
        "driver",
    ),
    *("buyer", "person", "visitor", "card", "source", "sender", "author"),
}
_AMOUNTS = "amount", "revenue", "spend", "sales", "total", "dollars", "value", "points", "price"
_LABELS = {"label", "target", "fraud", "churn", "churned", "default", "outcome", "is"}


@dataclass(frozen=True)
class Proposal:
    question: str
    flags: dict[str, str]


@dataclass(frozen=True)
class _History:
    """The rows of `table` are the events of `entity`, whose ids they hold in the column `link`."""

    entity: str
    table: str
    link: str

    @property
    def is_of_people(self) -> bool:
        return bool(_PEOPLE & {thing_of(self.entity), *words_of(self.entity)})


def _in_sql(column: str) -> str:
    return column if column.isascii() and column.isidentifier() else identifier(column)


def _histories(schema: Schema, snapshot: Snapshot) -> list[_History]:
    """List the histories. Those of people come first, and then those with the most events."""
    found = []
    for name, table in schema.items():
        links = {link: each["table"] for link, each in table["links"].items()}
        kinds = table["kinds"].items()
        links |= {x: x for x, kind in kinds if kind == "category" and is_named_as_id(x)}
        found += [
            _History(entity, name, link)
            for link, entity in links.items()
            if times_of(table) and entity != name and link not in late_columns(table)
        ]

    def rank(each: _History) -> tuple[bool, int]:
        is_link = each.link in schema[each.table]["links"]
        lists = snapshot.lists(each.table, each.link).facts if is_link else None
        events = lists["entries"] if lists else snapshot.tables[each.table]["rows"]
        return not each.is_of_people, -events

    return sorted(found, key=rank)


def _amount(schema: Schema, name: str) -> str | None:
    """Return the SQL of what one event is worth, if a column's name says."""
    table = schema[name]
    numbers = [x for x, kind in table["kinds"].items() if kind == "number"]

    def named(*words: str) -> str | None:
        found = (x for word in words for x in numbers if word in words_of(x))
        return next((_in_sql(x) for x in found if x not in late_columns(table)), None)

    amount, units = named(*_AMOUNTS), named("quantity", "qty")
    return f"{units} * {amount}" if units and amount and amount == named("unit") else amount


def _about_events(history: _History, schema: Schema, snapshot: Snapshot) -> Iterator[Proposal]:
    entity, name, link = history.entity, history.table, history.link
    span = snapshot.span(name)
    length = min(span["last"], snapshot.end) - span["first"]
    horizon = next((x for x in HORIZONS if length >= LEAST_WINDOWS * milliseconds_in(x)), None)
    if not horizon:
        return
    targets = {x: each["table"] for x, each in schema[name]["links"].items()}
    events = f"{name}.{link}" if [*targets.values()].count(entity) > 1 else name
    flags = {"entity": entity, "events": events, "horizon": horizon, "active": HORIZONS[horizon]}
    coming = f"in the next {horizon}"
    if history.is_of_people:
        question = f"Churn: for which {entity} will there be no {name} {coming}?"
        yield Proposal(question, flags | {"outcome": "count(*) = 0"})
    if amount := _amount(schema, name):
        question = f"Value: what will {amount} add up to {coming}, by {entity}?"
        yield Proposal(question, flags | {"outcome": f"sum({amount})"})
    else:
        question = f"Activity: how many {name} will there be {coming}, by {entity}?"
        yield Proposal(question, flags | {"outcome": "count(*)"})


def _about_rows(schema: Schema, entity: str | None) -> Iterator[Proposal]:
    for name, table in schema.items():
        for column, kind in table["kinds"].items():
            is_label = kind in ("number", "category") and _LABELS & {*words_of(column)}
            if is_label and entity in (None, name):
                question = f"Label: what is {column}, for a new row of {name}?"
                yield Proposal(question, {"entity": name, "label-column": column})


def propose(schema: Schema, snapshot: Snapshot, entity: str | None) -> list[Proposal]:
    """Return a few questions, about `entity` if one is given."""
    found = list(islice(_about_rows(schema, entity), 2))
    best: dict[str, _History] = {}
    for each in _histories(schema, snapshot):
        if entity in (None, each.entity):
            best.setdefault(each.entity, each)
    for history in islice(best.values(), 2):
        found += _about_events(history, schema, snapshot)
    return found
