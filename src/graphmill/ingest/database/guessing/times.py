"""Guesses which of a table's columns says when its rows were created, from its first rows."""

from typing import NamedTuple

import numpy as np

from graphmill.graph.snapshot import DAY, NEVER, TimeForm
from graphmill.ingest.database.guessing.columns import TablePreview
from graphmill.ingest.database.names import is_named_as_period, time_rank, words_of
from graphmill.ingest.database.schema import Schema
from graphmill.ingest.times.parsing import form_of, read_times
from graphmill.runtime.arrays import Array
from graphmill.runtime.errors import InputError
from graphmill.tables.table_file import quoted

FEWEST_MATCHES = 30


class Candidate(NamedTuple):
    """A column that could date a table's rows. The least of these is the best."""

    is_sparse: bool
    is_period: bool
    rank: int
    column: str


def time_form(table: TablePreview, column: str) -> TimeForm | None:
    return form_of(table.cells(column), table.file)


def holds_periods(table: TablePreview, column: str) -> bool:
    """Return whether a column holds years or months."""
    if not (table.times_in(column) or is_named_as_period(column)) or not table.is_plain(column):
        return False
    form = time_form(table, column)
    return bool(form and form["unit"] in ("year", "month"))


def _sampled_times(table: TablePreview, column: str) -> Array:
    form = time_form(table, column)
    return read_times(table.sample[column], table.file, 0, form["unit"] if form else None)[0]


def candidates_in(
    table: TablePreview, columns: list[str], worst_rank: int, steps: bool
) -> list[Candidate]:
    """List the columns of dates, or else of steps, that could date a table's rows, the best first."""
    found = []
    for column in columns:
        rank = time_rank(column, table.name)
        if rank is None or rank > worst_rank:
            continue
        is_period = holds_periods(table, column)
        kind = "date" if is_period else table.times_in(column)
        if kind == ("step" if steps else "date"):
            is_sparse = not table.is_mostly_filled(column)
            if rank < 2 or not is_sparse:
                found.append(Candidate(is_sparse, is_period, rank, column))
    return sorted(found, key=lambda each: each[:3])


def best_time(table: TablePreview, candidates: list[Candidate]) -> tuple[str, str]:
    """Return the column that dates a table's rows, and why."""
    best, why = candidates[0], "of its columns of times, this is named most like the time of a row"
    folders = getattr(table.file, "folder_columns", ())
    best_times = _sampled_times(table, best.column)
    for other in (each for each in candidates[1:] if not each.is_sparse):
        times = _sampled_times(table, other.column)
        both = (best_times != NEVER) & (times != NEVER)
        if not both.any():
            continue
        lags = times[both] - best_times[both]
        is_finer = not (best_times[both] % DAY).any() and (times[both] % DAY).any()
        if best.column in folders and other.column not in folders and other.rank < 3:
            why = f"it is stored in the rows, and {best.column} is only a folder's name"
        elif is_finer and other.rank < 3 and ((lags > -DAY) & (lags < 2 * DAY)).mean() > 0.9:
            why = f"it has a clock, and {best.column} has only the day"
        elif other[:3] == best[:3] and (lags <= 0).mean() > 0.95 and (lags < 0).any():
            why = f"it comes before {best.column}, which is named as well"
        else:
            continue
        best, best_times = other, times
    return best.column, why


def follows_its_events(name: str, tables: dict[str, TablePreview], schema: Schema) -> bool:
    """Return whether a table's guessed time comes long after the rows that link to it.

    Such a column says when a row was last active, and not when it was created.
    """
    table, parent = tables[name], schema[name]
    if not (parent["time"] and parent["key"]):
        return False
    codes = table.codes(parent["key"])
    order, times = np.argsort(codes), _sampled_times(table, parent["time"])
    for other, child in tables.items():
        links = [link for link in schema[other]["links"].values() if link["table"] == name]
        time = schema[other]["time"]
        if other == name or not (links and time):
            continue
        wanted = child.codes(links[0]["columns"])
        rows = order[np.searchsorted(codes, wanted, sorter=order).clip(max=len(codes) - 1)]
        child_times = _sampled_times(child, time)
        matched = (codes[rows] == wanted) & (child_times != NEVER) & (times[rows] != NEVER)
        if matched.sum() >= FEWEST_MATCHES:
            first, last = np.quantile(times[times != NEVER], [0.01, 0.99])
            span = last - min(first, np.quantile(child_times[matched], 0.01))
            if np.median(times[rows[matched]] - child_times[matched]) > max(DAY, 0.1 * span):
                return True
    return False


def refuse_unread_times(table: TablePreview, columns: list[str]) -> None:
    """Refuse a time that cannot be read, since every example would then see the whole table."""
    for column in columns:
        named = {*words_of(column)[-1:]} & {"time", "timestamp", "date", "datetime", "at"}
        likely = named and time_rank(column, table.name) in (0, 1)
        if likely and table.times_in(column) != "date" and table.holds_unread_times(column):
            row = int(table.sample[column].is_not_null().arg_max() or 0)
            raise InputError(
                f"{table.file.place(row)}: column {column!r} is {quoted(table.sample[column][row])}, "
                "which is not a time. Write it as 2024-01-31 or 2024-01-31 09:30:00 or, if it is "
                f"not the time of {table.name}, list it under ignore in the schema."
            )
