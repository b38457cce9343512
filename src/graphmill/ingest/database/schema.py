"""Defines a database's schema (keys, links, times and kinds of columns), and reads and writes it as TOML."""

import json
import re
import tomllib
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from graphmill.graph.snapshot import DAY, TimeForm, Unit
from graphmill.ingest.source import KINDS
from graphmill.runtime.errors import InputError

UNITS = {"s": 1000, "min": 60_000, "h": 3_600_000, "d": DAY, "w": 7 * DAY}


class LinkSchema(TypedDict):
    columns: list[str]
    table: str


class TableSchema(TypedDict):
    key: list[str]
    links: dict[str, LinkSchema]
    """A link is named by its columns, with commas between them."""
    time: str | None
    through: dict[str, str]
    """Without a `time` of its own, a row takes the latest of these columns, each reached by a link."""
    kinds: dict[str, str]
    """The columns that are features each have one of `KINDS`."""
    widths: dict[str, int]
    """This has the width of each vector, and of each text as hashed n-grams."""
    ignore: list[str]
    time_form: NotRequired[TimeForm]
    ids_only: NotRequired[bool]
    """Such a table has no file. It has a row for each id in the columns that link to it."""
    overwritten: NotRequired[list[str]]
    """These columns and links hold their value as of the export, so no past example sees them."""
    known_after: NotRequired[dict[str, str]]
    """Each of these is seen only after another column's date, or after a delay such as 60d."""
    fixed: NotRequired[list[str]]
    """These are as old as their rows, whatever the tests say."""
    late_reasons: NotRequired[dict[str, str]]
    """This says why a column was found to be late. One that the user listed has no entry."""


Schema = dict[str, TableSchema]
Reasons = dict[str, dict[str, str]]
"""By table, this says why each thing was guessed: `key`, `time`, `link NAME` and `column NAME`."""

_HEAD = """\
# Edit this, and save it as schema.toml among the tables, or pass it with --schema.
# What it leaves out is inferred. To undo a guess, set it to false: key = false, time = false,
# or, among the links, column = false. skip = true leaves a whole table out.
# To have a column trusted that is under overwritten or known_after, move it to fixed = [...].
"""
_FORMS = {
    "key": "a column, a list of columns, or false",
    "links": 'a table such as { customer_id = "customers" }',
    "time": "a column, LINK.COLUMN, a list of those, or false",
    "ignore": "a list of columns",
    "kinds": f"a table that gives each column one of {', '.join(KINDS)}",
    "overwritten": "a list of columns",
    "known_after": 'a table such as { delay = "arrived_at", refunded = "60d" }',
    "fixed": "a list of columns",
    "skip": "true or false",
    "ids_only": "true or false",
}


def _text(value: str | list[str]) -> str:
    return json.dumps(value, ensure_ascii=False)


def _name(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _text(name)


def _line(text: str, why: str | None) -> str:
    return f"{text}  # {' '.join(why.split())}" if why else text


def times_of(table: TableSchema) -> list[str]:
    """Return a table's time as a schema file writes it."""
    reached = [f"{link}.{column}" for link, column in table["through"].items()]
    return [table["time"]] if table["time"] else reached


def id_tables(schema: Schema) -> list[str]:
    return [name for name, table in schema.items() if table.get("ids_only")]


def links_into(schema: Schema, target: str) -> list[tuple[str, str]]:
    """List each table and link that leads to `target`."""
    links = ((name, *link) for name, table in schema.items() for link in table["links"].items())
    return [(name, link) for name, link, to in links if to["table"] == target]


def unit_of(table: TableSchema) -> Unit | None:
    return table["time_form"]["unit"] if "time_form" in table else None


def time_forms(schema: Schema, name: str) -> list[TimeForm]:
    """Return the form of a table's own time, or those of the times that it takes through links."""
    table = schema[name]
    if "time_form" in table:
        return [table["time_form"]]
    targets = (table["links"][link]["table"] for link in table["through"])
    return [form for target in targets for form in time_forms(schema, target)]


def delay_in(text: str) -> int | None:
    """Return the milliseconds in a span such as 60d, or None if the text is no span."""
    found = re.fullmatch(rf"\s*(\d{{1,5}})\s*({'|'.join(UNITS)})\s*", text)
    return int(found[1]) * UNITS[found[2]] if found else None


def late_columns(table: TableSchema) -> list[str]:
    """List the columns and links whose cells come later than their rows."""
    return [*table.get("overwritten", ()), *table.get("known_after", ())]


def mark_overwritten(table: TableSchema, column: str, reason: str) -> None:
    """Leave a column out of past examples, unless the schema already says how to treat it."""
    if column not in (*late_columns(table), *table.get("fixed", ())):
        table.setdefault("overwritten", []).append(column)
        table.setdefault("late_reasons", {})[column] = reason


def mark_known_after(table: TableSchema, column: str, gate: str, reason: str) -> None:
    if column not in (*late_columns(table), *table.get("fixed", ())):
        table.setdefault("known_after", {})[column] = gate
        table.setdefault("late_reasons", {})[column] = reason


def hide_in_own_row(table: TableSchema, column: str, own_time: bool) -> None:
    """Keep a column that gives the label from its own example, even if the schema lists it as fixed."""
    table["fixed"] = [name for name in table.get("fixed", ()) if name != column]
    if column in late_columns(table):
        return
    if own_time:
        table.setdefault("known_after", {})[column] = "0s"
    else:
        table.setdefault("overwritten", []).append(column)


def notes_on_late(schema: Schema) -> list[str]:
    """Return a sentence on each column that was found to be filled in later."""
    notes = []
    for name, table in schema.items():
        for column, reason in table.get("late_reasons", {}).items():
            gate = table.get("known_after", {}).get(column)
            treatment = "No past example sees it"
            if gate:
                treatment = f"It is seen only after {'its own row' if gate == '0s' else gate}"
            notes.append(
                f"{name}.{column} was filled in later: {reason}. {treatment}, unless the schema lists "
                "it under fixed."
            )
    return notes


def _list_lines(entry: str, names: list[str], why: dict[str, str]) -> list[str]:
    items = [_line(f"  {_text(each)},", why.get(each)) for each in names]
    return [f"{entry} = [", *items, "]"] if names else []


def _table_lines(head: str, entries: dict[str, str], why: dict[str, str]) -> list[str]:
    items = [_line(f"{_name(name)} = {value}", why.get(name)) for name, value in entries.items()]
    return [f"[{head}]", *items] if entries else []


def _reasons_of(why: dict[str, str], prefix: str) -> dict[str, str]:
    return {key.removeprefix(prefix): text for key, text in why.items() if key.startswith(prefix)}


def as_toml(schema: Schema, reasons: Reasons) -> str:
    lines = [_HEAD]
    for name, table in schema.items():
        why, head = reasons[name], f"tables.{_name(name)}"
        lines.append(f"[{head}]")
        if table.get("ids_only"):
            lines += [_line("ids_only = true", "a row for each id in the links to it"), ""]
            continue
        for what, values in (("key", table["key"]), ("time", times_of(table))):
            if values:
                value = values[0] if len(values) == 1 else values
                lines.append(_line(f"{what} = {_text(value)}", why.get(what)))
            else:
                lines.append(f"# No {what}: {why[what]}" if what in why else f"{what} = false")
        columns, late = _reasons_of(why, "column "), table.get("late_reasons", {})
        lines += _list_lines("ignore", table["ignore"], columns)
        lines += _list_lines("overwritten", table.get("overwritten", []), late)
        lines += _list_lines("fixed", table.get("fixed", []), {})
        links = {link: _text(each["table"]) for link, each in table["links"].items()}
        links |= dict.fromkeys(_reasons_of(why, "unlinked "), "false")
        kinds = {column: _text(kind) for column, kind in table["kinds"].items()}
        gates = {column: _text(gate) for column, gate in table.get("known_after", {}).items()}
        lines += _table_lines(f"{head}.links", links, _reasons_of(why, "link "))
        lines += _table_lines(f"{head}.kinds", kinds, columns)
        lines += _table_lines(f"{head}.known_after", gates, late)
        lines.append("")
    return "\n".join(lines)


def _are_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, str) for each in value)


def _has_form(entry: str, value: Any) -> bool:
    if entry in ("key", "time"):
        return value is False or isinstance(value, str) or _are_names(value)
    if entry == "links":
        return isinstance(value, dict) and _are_names([x for x in value.values() if x is not False])
    if entry == "known_after":
        return isinstance(value, dict) and _are_names(list(value.values()))
    if entry == "kinds":
        return isinstance(value, dict) and all(each in KINDS for each in value.values())
    return isinstance(value, bool) if entry in ("skip", "ids_only") else _are_names(value)


def read_given(path: Path) -> dict[str, dict[str, Any]]:
    """Return what a schema file says of each table, with `key` and `time` as lists."""
    try:
        content = tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, OSError) as error:
        raise InputError(f"{path}: {error}. `graphmill schema` prints one to start from.") from None
    tables: dict[str, dict[str, Any]] = content.pop("tables", {})
    sections = tables.values() if isinstance(tables, dict) else [None]
    if content or not all(isinstance(section, dict) for section in sections):
        raise InputError(f"{path} must hold only sections such as [tables.orders].")
    for name, table in tables.items():
        for entry, value in table.items():
            if entry not in _FORMS:
                raise InputError(
                    f"{path}: [tables.{name}] has {entry!r}. It may have {', '.join(_FORMS)}."
                )
            if not _has_form(entry, value):
                raise InputError(
                    f"{path}: in [tables.{name}], {entry} is {value!r}, but must be {_FORMS[entry]}."
                )
            if entry in ("key", "time"):
                table[entry] = [value] if isinstance(value, str) else value or []
    return tables
