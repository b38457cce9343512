"""Tells from some of a column's cells whether it holds dates, vectors or ids."""

import re

import numpy as np
import polars as pl

from graphmill.ingest.columns.cell_values import (
    DATE,
    VECTOR,
    as_lists,
    as_numbers,
    as_text,
    list_lengths,
)
from graphmill.ingest.columns.stray_words import NO_VALUE
from graphmill.tables.table_file import TableFile

FEWEST_IDS = 20
"""Among fewer rows, any column of amounts may have no repeats."""
LARGE = 100_000
_SPELLED = r"^[-+]?\d{1,3}([\s,.]\d{3})*([.,]\d+)?$|^[-+]?\d+,\d+([eE][-+]?\d+)?$"
_ID_WORDS = {"id", "uid", "uuid", "guid", "key", "pk", "index", "idx", "row", "ref", "serial"}
_AMOUNT_WORDS = {
    *("time", "timestamp", "ts", "date", "at", "created", "updated", "epoch", "ms", "seconds"),
    *("amount", "price", "cost", "revenue", "income", "salary", "sales", "balance", "value"),
    *("count", "total", "sum", "size", "bytes", "population", "views", "followers", "area"),
}


def kind_of_cells(column: pl.Series) -> str:
    """Return "date", "vector" or else "number", for text that does not all read as numbers."""
    text = as_text(column).drop_nulls()
    text = text.filter(~text.str.to_lowercase().is_in(NO_VALUE))
    if 2 * text.str.contains(DATE).sum() > len(text):
        return "date"
    vectors = text.str.contains(VECTOR).all() and not text.str.contains(_SPELLED).all()
    return "vector" if vectors else "number"


def vector_width(column: pl.Series) -> int:
    """Return the length of the first vector, or 0 if there is none."""
    lengths = list_lengths(as_lists(column))
    return int(next(iter(lengths.filter(lengths > 0)), 0))


def _words_of(name: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}


def id_like(columns: list[pl.Series], table: TableFile) -> list[str]:
    """Return the columns in which each row has an integer of its own, and which measure nothing.

    Such a column is named like an id, or its integers are large and its name is not an amount's.
    """
    if not columns or len(columns[0]) < FEWEST_IDS:
        return []
    values = np.sort(as_numbers(pl.DataFrame(columns), table, 0)[0], axis=0)
    filled = (~np.isnan(values)).sum(axis=0)
    # Past 2^53, different integers may be one float, so each column is then counted by itself.
    repeats = ((values[1:] == values[:-1]) & (abs(values[1:]) < 2**53)).sum(axis=0)
    has_fractions = (values > np.floor(values)).any(axis=0)
    distinct = (filled >= FEWEST_IDS) & (repeats <= filled // 100) & ~has_fractions
    named, large = list[str](), list[str]()
    for at in np.flatnonzero(distinct).tolist():
        words = _words_of(columns[at].name)
        if words & _AMOUNT_WORDS or columns[at].n_unique() < 0.99 * filled[at]:
            continue
        if words & _ID_WORDS:
            named.append(columns[at].name)
        elif np.nanmedian(abs(values[:, at])) >= LARGE:
            large.append(columns[at].name)
    return named + large if len(large) <= 3 else named  # many such columns are measurements
