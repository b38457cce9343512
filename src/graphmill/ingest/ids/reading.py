"""Reads a table's cells as ids. Every reader takes its ids from here, so that they all agree."""

from collections.abc import Sequence

import polars as pl

from graphmill.runtime.errors import InputError
from graphmill.tables.cells import as_names, first_true, without_zero_fraction
from graphmill.tables.table_file import TableFile

NULL_WORDS = ["\\N", "NULL", "null", "nan", "NaN", "<NA>"]
"""Databases and pandas write an empty id like this."""


def normal_ids(names: pl.Series) -> pl.Series:
    """Return ids that are already text in their normal form: without spaces around, and 12.0 as 12."""
    return without_zero_fraction(names.str.strip_chars())


def read_ids(column: pl.Series, table: TableFile, null_words: bool = True) -> pl.Series:
    """Return a column's ids as text in their normal form, with null for an empty one.

    Without `null_words`, NULL and nan are ids like any other, as they may be in a graph of words.
    """
    names = as_names(column, table)
    if column.dtype.is_integer():
        return names
    names = without_zero_fraction(names)
    if null_words and (is_null := names.is_in(NULL_WORDS)).any():
        return names.zip_with(~is_null, pl.Series([None], dtype=pl.String))
    return names


def filled_ids(
    table: TableFile, frame: pl.DataFrame, columns: Sequence[str], first: int
) -> list[pl.Series]:
    """Return the ids in some of a batch's columns. Every row needs them, so an empty cell is refused."""
    ids = [read_ids(frame[column], table, null_words=False) for column in columns]
    for column, each in zip(columns, ids, strict=True):
        if (row := first_true(each.is_null())) is not None:
            raise InputError(
                f"{table.place(first + row)}: column {column} is empty. Fill it in, or remove the row."
            )
    return ids
