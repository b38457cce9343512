"""Finds the columns of the subjects, relations, objects and times, and sets whether text has a header."""

from pathlib import Path

import polars as pl

from graphmill.ingest.source import NO_TIME
from graphmill.ingest.splits.time_column import is_named_as_event, is_named_as_time, row_time
from graphmill.ingest.triples.source import TripleOptions
from graphmill.runtime.errors import InputError
from graphmill.tables.cells import are_integers
from graphmill.tables.name_table import ITEMS, USERS, NameText, role_of, word_of
from graphmill.tables.table_file import UNNAMED, TableFile, listed, plain_name, quoted

ROLES = ("subject", "relation", "object")
FIRST_ROWS = 1024
FEWEST_ROWS = 20
"""Fewer rows show nothing about the order of the columns."""


def named_columns(options: TripleOptions) -> dict[str, str]:
    found = {role: getattr(options, f"{role}_column") for role in ROLES}
    return {role: name for role, name in found.items() if name}


def _has_header(first_line: list[str], options: TripleOptions) -> bool:
    if options.header is not None:
        return options.header
    named = any(not name.isdecimal() for name in named_columns(options).values())
    if (time := options.time_column) and not time.isdecimal():
        named = named or plain_name(time) in map(plain_name, first_line)
    roles = [role_of(cell) for cell in first_line]
    letters = {cell.lower() for cell in first_line if len(cell) == 1 and role_of(cell)}
    two_entities = roles.count("entity") == 2 and "relation" in roles
    usual = {"subject", "object"} <= {*roles} or two_entities
    return named or (usual and (not letters or letters in ({*"spo"}, {*"hrt"}, {*"sro"})))


def _time_column(table: TableFile, options: TripleOptions, needed: bool) -> str | None:
    """Return the column that was named, or else one beside the names that plainly holds times."""
    name = options.time_column
    if name is None and table.has_header and len(table.columns) > 2:
        named = {table.find(each) for each in named_columns(options).values()}
        others = [each for each in table.columns if each not in named and not role_of(each)]
        if len(table.columns) <= 3:  # an object may be a date, too
            others = list(filter(is_named_as_event, others))
        elif len(others) == len(table.columns):
            others = [x for x in others if is_named_as_time(x)] or others[3:]
        for _, frame in table.batches(others, FIRST_ROWS) if others else ():
            try:
                return row_time([frame[each][:FIRST_ROWS] for each in others], table)
            except InputError as error:
                if needed:
                    raise InputError(f"{error} Or pass --time-column {NO_TIME}.") from None
                break
    if name is None or name == NO_TIME:
        return None
    if not needed:
        return table.find(name)
    remedy = "Mend --time-column."
    if isinstance(table, NameText) and not table.has_header:
        remedy += (
            " In a file without a header, give the column's number. "
            f"This one starts with {listed(table.first_line)}."
        )
    return table.require(name, remedy)


def triple_columns(
    table: TableFile, options: TripleOptions, needs_times: bool = False
) -> tuple[list[str], str | None, bool]:
    """Return the columns of the names, any of times, and whether only their order tells the names apart.

    The names are subject, perhaps relation, and object. The times that the options name may be
    missing, unless the caller `needs_times`.
    """
    if isinstance(table, NameText):
        table.use_header(_has_header(table.first_line, options))
    found = {
        role: table.require(name, f"Mend --{role}-column.")
        for role, name in named_columns(options).items()
    }
    time = _time_column(table, options, needs_times)
    columns = [each for each in table.columns if each != time]
    for role in ROLES:
        usual = [each for each in columns if role_of(each) == role and each not in found.values()]
        column = table.find(role) or (usual[0] if len(usual) == 1 else None)
        if column and role not in found:
            found[role] = column
    for role in (role for role, column in found.items() if column == time):
        raise InputError(
            f"{table.path}: column {quoted(time)} holds the {role}s, so it cannot hold the times "
            "too. Mend --time-column."
        )
    if table.twin_columns and len({found.get("subject"), found.get("object")} - {None}) < 2:
        found |= dict(zip(ROLES[::2], table.twin_columns, strict=True))
    names = [each for each in columns if not each.startswith(UNNAMED)]
    names = [each for each in names if each in found.values() or word_of(each) != "split"]
    if isinstance(table, NameText) and all(
        each.startswith(UNNAMED) for each in table.first_line[3 + bool(time) :]
    ):
        names = names if table.has_header else names[:3]  # the lines end in a delimiter
    if "subject" in found and "object" in found:
        if "relation" not in found and names == [found["subject"], *names[1:2], found["object"]]:
            return names, time, False
        return [found[role] for role in ROLES if role in found], time, False
    if len(names) == 3 and [*found] == ["relation"]:
        subject, tail = (each for each in names if each != found["relation"])
        return [subject, found["relation"], tail], time, False
    by_position = dict(zip(ROLES if len(names) == 3 else ROLES[::2], names, strict=False))
    if len(names) in (2, 3) and found.items() <= by_position.items():
        return names, time, not found
    shown = listed(table.first_line if isinstance(table, NameText) else table.columns)
    plural = "s" if len(table.columns) > 1 else ""
    raise InputError(
        f"{table.path} starts with {len(table.columns)} column{plural}: {shown}.\n"
        "Triples need three columns, or two for one relation, between tabs or commas. "
        "Name any others with --subject-column, --relation-column and --object-column."
    )


def kinds_of(columns: list[str]) -> tuple[str, str] | None:
    """Return what the two ends are called, if the names show them to be two kinds of thing."""
    ends = word_of(columns[0]), word_of(columns[-1])
    return ends if {*ends} & USERS and {*ends} & ITEMS else None


def check_order(path: Path, names: list[str], batch: list[pl.Series]) -> None:
    """Refuse columns taken by position if the first or the last looks far more like the relation.

    Relations are few, and are not entities. Numbers overlap by chance, so only their count tells.
    """
    if len(batch) < 3 or len(batch[0]) < FEWEST_ROWS:
        return
    values = [each.unique() for each in batch]
    for at in (2, 0):
        few, middle, other = values[at], values[1], values[2 - at]
        if are_integers(few) and are_integers(other):
            odd = 8 * len(few) <= min(len(middle), len(other))
        else:
            entities = 2 * middle.is_in(other.implode()).sum() > len(middle)
            apart = not few.is_in(pl.concat([middle, other]).implode()).any()
            odd = apart and len(few) * (1 if entities else 4) < min(len(middle), len(other))
        if odd:
            raise InputError(
                f"{path}: column {names[at]} has only {len(few):,} different values, such as "
                f"{listed(few.sort()[:3].to_list())}, and column {names[1]} has {len(middle):,}. So the "
                f"relation may not be in the middle.\nPass --relation-column {names[at]}, or "
                f"--relation-column {names[1]} if it is."
            )
