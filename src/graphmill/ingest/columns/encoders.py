"""Applies the encoders that turn columns into features. Each is a plain record, which a model keeps.

numbers    its `columns`, of which some are `dates`, under a scaler; then a flag for each of `missing`.
           It may say how its data was spelled: `day_first`, `decimal_mark`, and by column the
           `blanks`, which are words for no value.
vector     one column's `width` numbers under a scaler; then a flag if it can be `missing`
category   a flag for each of `values`
matrix     a file of its own, under a scaler; the columns may have `names`
structure  from the edges
"""

from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from graphmill.ingest.columns.categories import as_categories, places_of
from graphmill.ingest.columns.cell_values import as_dates, as_vectors, numbers_and_strays
from graphmill.ingest.columns.scaling import scaled
from graphmill.ingest.facts import ColumnEncoder
from graphmill.runtime.arrays import Array, Rows
from graphmill.runtime.errors import InputError
from graphmill.tables.cells import by_name
from graphmill.tables.table_file import TableFile, quoted

_COMPACT_DATE = r"^(\d{4})(\d\d)(\d\d)(?:\.0)?$"


@dataclass
class Gaps:
    """Counts, by column, the cells that were empty and those with a category that the encoder lacks."""

    empty: Counter[str] = field(default_factory=Counter)
    unseen: Counter[str] = field(default_factory=Counter)


def width_of(encoders: list[ColumnEncoder]) -> int:
    return sum(each["width"] + len(each.get("missing", ())) for each in encoders)


def columns_of(encoders: list[ColumnEncoder]) -> list[str]:
    return [name for each in encoders for name in each["columns"]]


def is_one_block(encoders: list[ColumnEncoder]) -> bool:
    """Return whether the features are plain numbers, which another file may hold in another form."""
    return (
        len(encoders) == 1
        and "scale" in encoders[0]
        and not (encoders[0].get("missing") or encoders[0].get("dates"))
    )


def read_cells(
    columns: list[pl.Series], dates: Container[str], table: TableFile, first: int
) -> tuple[Array, pl.DataFrame]:
    """Return numbers and dates as float64, and the `column`, `row` and `text` of each other cell."""
    columns, found = list(columns), []
    for at, column in enumerate(columns):
        if column.name in dates:
            if (
                not column.dtype.is_temporal()
            ):  # --kinds can make dates of integers such as 20240131
                column = column.cast(pl.String).str.replace(_COMPACT_DATE, "$1-$2-$3")
            columns[at], strays = as_dates(column, table, first)
            found.append(strays)
    values, strays = numbers_and_strays(columns, table, first)
    return values, pl.concat([*found, strays])


def refuse_cell(
    table: TableFile, first: int, row: int, column: pl.Series, expected: str
) -> InputError:
    return InputError(
        f"{table.place(first + row)}: column {quoted(column.name)} is {quoted(column[row])}, which is not "
        f"{expected}.\nMend the cell, leave it empty, or pass --ignore-columns {column.name}."
    )


def _numbers(
    encoder: ColumnEncoder, columns: dict[str, pl.Series], table: TableFile, first: int, gaps: Gaps
) -> tuple[Array, Array]:
    names, dates, blanks = encoder["columns"], set(encoder["dates"]), encoder.get("blanks", {})
    values, strays = read_cells([columns[name] for name in names], dates, table, first)
    for name, text, row in strays.group_by("column", "text", maintain_order=True).first().rows():
        if text not in blanks.get(name, ()):
            expected = "a date" if name in dates else "a number"
            raise refuse_cell(table, first, row, columns[name], expected)
    rows = scaled(values, encoder)
    if not np.isfinite(rows).all():
        row, at = np.argwhere(~np.isfinite(rows))[0].tolist()
        raise refuse_cell(table, first, row, columns[names[at]], "a finite float32 number")
    empty = np.isnan(values)
    if empty.any():
        counts = empty.sum(axis=0)
        gaps.empty.update({names[at]: int(counts[at]) for at in np.flatnonzero(counts)})
    return rows, empty[:, encoder["missing"]]


def encode(
    encoders: list[ColumnEncoder], frame: pl.DataFrame, table: TableFile, first: int, gaps: Gaps
) -> list[Rows]:
    """Return a batch's features in pieces, and count its empty cells and unseen categories in `gaps`."""
    pieces, columns = list[Array](), by_name(frame)
    for encoder in [each for each in encoders if each["columns"]]:
        column = columns[encoder["columns"][0]]
        if encoder["kind"] == "numbers":
            pieces += _numbers(encoder, columns, table, first, gaps)
        elif encoder["kind"] == "vector":
            values = as_vectors(column, encoder["width"], table, first)
            pieces += scaled(values, encoder), np.isnan(values[:, encoder["missing"]])
            gaps.empty[column.name] += int(np.isnan(values[:, 0]).sum())
        else:
            names = as_categories(column, table)
            places = places_of(names, encoder["values"]).to_numpy()
            pieces.append(places[:, None] == np.arange(encoder["width"]))
            gaps.empty[column.name] += names.null_count()
            gaps.unseen[column.name] += int((places < 0).sum()) - names.null_count()
    return [piece.astype(np.float32, copy=False) for piece in pieces if piece.shape[1]]
