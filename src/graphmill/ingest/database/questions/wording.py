"""Says in a sentence what a database's options ask."""

import re

from graphmill.ingest.database.questions.events import events_of, tables_of
from graphmill.ingest.database.schema import Schema, id_tables
from graphmill.ingest.database.source import DatabaseOptions

_UNITS = {"s": "second", "min": "minute", "h": "hour", "d": "day", "w": "week"}
_USUAL = {
    "count(*)=0": "will it have no {}",
    "count(*)>0": "will it have any {}",
    "count(*)": "how many {} will it have",
}


def span_in_words(span: str) -> str:
    """Write 30d as 30 days."""
    count, unit = re.findall(r"\d+|[a-z]+", span)
    return f"{count} {_UNITS[unit]}{'' if count == '1' else 's'}"


def in_words(options: DatabaseOptions, schema: Schema, is_yes_or_no: bool) -> str:
    who = options.entity if options.entity in id_tables(schema) else f"row of {options.entity}"
    limits = [f"where {options.where}"] if options.where else []
    if options.active:
        limits.append(f"with an event in the last {span_in_words(options.active)}")
    each = f"For each {who} {' and '.join(limits)}".strip()
    if not (options.outcome and options.horizon):
        if options.label and is_yes_or_no:
            return f"{each}, is it true that {options.label}?"
        return f"{each}, what is its {options.label or options.label_column or 'label'}?"
    events, horizon = (
        " or ".join(tables_of(events_of(options, schema))),
        span_in_words(options.horizon),
    )
    if usual := _USUAL.get("".join(options.outcome.lower().split())):
        asked = usual.format(events)
    elif is_yes_or_no:
        asked = f"will {options.outcome} hold for its {events}"
    else:
        asked = f"what will {options.outcome} be for its {events}"
    span = f"the next {horizon}"
    if options.periods:
        span = f"each of the next {options.periods} periods of {horizon}"
    delay = f", after a delay of {span_in_words(options.delay)}" if options.delay else ""
    return f"{each}, {asked} in {span}{delay}?"
