"""Guesses which columns hold ids that have no table, and which of those hold the same kind of id."""

import difflib

import numpy as np

from graphmill.ingest.database.guessing.columns import FEW_VALUES, TablePreview
from graphmill.ingest.database.names import ROLES, are_named_as_ends, is_named_as_id, words_of
from graphmill.runtime.errors import InputError


def _may_hold_ids(table: TablePreview, column: str) -> bool:
    if not table.is_plain(column) or table.times_in(column):
        return False
    return not table.cells(column).cast(str).str.contains(r"^-?\d*[.,]\d*[1-9]\d*$").any()


def with_twins(table: TablePreview, column: str, free: list[str]) -> list[str]:
    """Return a column, and those of `free` that are named as its other end and share ids with it."""
    twins = [
        other
        for other in free
        if other != column and are_named_as_ends(column, other) and _may_hold_ids(table, other)
        if np.isin(table.distinct_codes([other]), table.distinct_codes([column])).any()
    ]
    return [column, *twins]


def shared_id_columns(table: TablePreview, free: list[str]) -> list[list[str]]:
    """Group those of `free` that hold ids of many things, each of which has several rows."""
    groups, left = list[list[str]](), [name for name in free if _may_hold_ids(table, name)]
    while left:
        columns = with_twins(table, left[0], left)
        left = [name for name in left if name not in columns]
        is_pair = len(columns) > 1 and ROLES & {*words_of(columns[0])}
        if is_pair or is_named_as_id(columns[0]):
            codes = np.concatenate([table.codes([name]) for name in columns])
            if FEW_VALUES < len(np.unique(codes)) < 0.9 * np.count_nonzero(codes):
                groups.append(columns)
    return groups


def columns_named(entity: str, tables: dict[str, TablePreview]) -> dict[str, str]:
    """Return, by table, the column that `--entity` names."""
    found = {name: column for name, table in tables.items() if (column := table.file.find(entity))}
    if not found:
        columns = [column for table in tables.values() for column in table.columns]
        near = difflib.get_close_matches(entity, [*tables, *columns], 1)
        hint = f"Did you mean {near[0]!r}?" if near else "Name one of them, or a column of ids."
        raise InputError(
            f"--entity is {entity!r}, which is no table or column. The tables are "
            f"{', '.join(tables)}. {hint}"
        )
    for name, column in found.items():
        if not _may_hold_ids(tables[name], column):
            raise InputError(
                f"--entity is {entity!r}, but {name}.{column} holds no ids, which are whole numbers or "
                "text. Name a table, or a column of ids."
            )
    return found
