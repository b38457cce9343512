"""Encoders: from a table's columns to features. Each is a plain record, which a model keeps.

numbers    its `columns`, of which some are `dates`, under a scaler; then a flag for each of `missing`
vector     one column's `width` numbers under a scaler; then a flag if it can be `missing`
category   a flag for each of `values`
matrix     a file of its own, under a scaler
structure  from the edges
"""

import numpy as np
import polars as pl

from graphmill.ingest.cell_values import as_dates, as_numbers, as_vectors
from graphmill.ingest.cells import as_names, without_zero_fraction
from graphmill.ingest.scaling import scaled
from graphmill.ingest.table_file import TableFile, quoted
from graphmill.runtime.arrays import Array, Rows
from graphmill.runtime.errors import InputError
from graphmill.store.artifacts import Facts


def width_of(encoders: list[Facts]) -> int:
    return sum(each["width"] + len(each.get("missing", ())) for each in encoders)


def columns_of(encoders: list[Facts]) -> list[str]:
    return [name for each in encoders for name in each["columns"]]


def is_one_block(encoders: list[Facts]) -> bool:
    """Plain numbers, which another file may hold in another form."""
    return (
        len(encoders) == 1
        and "scale" in encoders[0]
        and not (encoders[0].get("missing") or encoders[0].get("dates"))
    )


def as_categories(column: pl.Series, table: TableFile) -> pl.Series:
    return without_zero_fraction(as_names(column, table))


def read_scalars(
    frame: pl.DataFrame, dates: list[str], table: TableFile, first: int
) -> tuple[Array, dict[str, int]]:
    """Numbers and dates as float64, and by column the first row that is neither."""
    found = {name: as_dates(frame[name], table, first) for name in dates}
    values, strays = as_numbers(
        frame.with_columns(pl.Series(name, days) for name, (days, _) in found.items()), table, first
    )
    return values, strays | {name: row for name, (_, row) in found.items() if row is not None}


def refuse_cell(
    table: TableFile, first: int, row: int, column: pl.Series, expected: str
) -> InputError:
    return InputError(
        f"{table.place(first + row)}: column {quoted(column.name)} is {quoted(column[row])}, which is not "
        f"{expected}.\nMend the cell, leave it empty, or pass --ignore-columns {column.name}."
    )


def _numbers(
    encoder: Facts, frame: pl.DataFrame, table: TableFile, first: int
) -> tuple[Array, Array]:
    names = encoder["columns"]
    values, strays = read_scalars(frame[names], encoder["dates"], table, first)
    for name, row in strays.items():
        raise refuse_cell(
            table, first, row, frame[name], "a date" if name in encoder["dates"] else "a number"
        )
    if not np.isfinite(rows := scaled(values, encoder)).all():
        row, at = np.argwhere(~np.isfinite(rows))[0].tolist()
        raise refuse_cell(table, first, row, frame[names[at]], "a finite float32 number")
    return rows, np.isnan(values[:, encoder["missing"]])


def encode(encoders: list[Facts], frame: pl.DataFrame, table: TableFile, first: int) -> list[Rows]:
    """A batch's features, in pieces. A category that the encoder does not have sets no flag."""
    pieces: list[Array] = []
    for each in (each for each in encoders if each["columns"]):
        column = frame[each["columns"][0]]
        if each["kind"] == "numbers":
            pieces += _numbers(each, frame, table, first)
        elif each["kind"] == "vector":
            values = as_vectors(column, each["width"], table, first)
            pieces += scaled(values, each), np.isnan(values[:, each["missing"]])
        else:
            places = as_categories(column, table).replace_strict(
                each["values"], range(each["width"]), default=-1
            )
            pieces.append(places.fill_null(-1).to_numpy()[:, None] == np.arange(each["width"]))
    return [each.astype(np.float32, copy=False) for each in pieces if each.shape[1]]
