"""Reads a table's cells as names, such as ids and labels, whatever type the file gave them."""

import polars as pl

from graphmill.runtime.errors import InputError
from graphmill.tables.table_file import TableFile


def as_names(column: pl.Series, table: TableFile) -> pl.Series:
    """Return ids or labels as text, without the spaces around them. An empty cell is null.

    The integer 7 and the text "7" are one name, so a Parquet table can go with a CSV one.
    """
    if column.dtype.is_integer():
        return column.cast(pl.String)
    if column.dtype.is_nested() or column.dtype == pl.Binary:
        raise InputError(
            f"{table.path}: column {column.name!r} holds {column.dtype}. It needs integers or text."
        )
    if column.dtype.is_float():  # pandas turns integers into floats when one is missing
        return without_zero_fraction(column.fill_nan(None).cast(pl.String))
    names = column.cast(pl.String).str.strip_chars()
    return names.zip_with(names != "", pl.Series([None], dtype=pl.String))


def without_zero_fraction(names: pl.Series) -> pl.Series:
    """Write 12.0 and 12,0 as 12. The comma in 12,000 is more likely one between thousands."""
    if not names.str.contains("[.,]0").any():
        return names
    return names.str.replace(r"^(-?[0-9]+)(\.0+|,00?|,0{4,})$", "${1}")


def are_integers(names: pl.Series) -> bool:
    """Return whether every name is an integer written the usual way, unlike 007 or +7."""
    return bool(names.cast(pl.Int64, strict=False).cast(pl.String).eq_missing(names).all())


def by_name(frame: pl.DataFrame) -> dict[str, pl.Series]:
    """Return the columns. Asking a wide frame for each by name would search all its names each time."""
    return dict(zip(frame.columns, frame.get_columns(), strict=True))


def first_true(mask: pl.Series) -> int | None:
    found = mask.arg_true()
    return int(found[0]) if len(found) else None
