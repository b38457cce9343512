"""Parses a column of labels as names, amounts or tags. The `NoLabel` passed in counts what it blanks."""

from typing import NamedTuple

import numpy as np
import polars as pl

from graphmill.ingest.columns.cell_values import as_numbers, as_text
from graphmill.ingest.labels.no_label import NoLabel
from graphmill.runtime.arrays import Array
from graphmill.runtime.errors import InputError
from graphmill.tables.array_file import ArrayFile, wrong_shape
from graphmill.tables.cells import as_names, first_true
from graphmill.tables.table_file import TableFile, quoted

_TAG = r"[^,;|\[\]{}'\"\s]([^,;|\[\]{}'\"]*[^,;|\[\]{}'\"\s])?"


class LabelCells(NamedTuple):
    names: pl.Series
    """Each label as text, or null for none."""
    amounts: Array | None = None
    """The same as numbers, with NaN for none. It is None if any label is not a number."""


class TagCells(NamedTuple):
    labelled: Array
    """A mask of the rows that have a label, which may be an empty list."""
    rows: Array
    tags: pl.Series
    """Every tag as text, in the order of `rows`."""


def without(column: pl.Series, mask: Array) -> pl.Series:
    """Return a column of any type with null in the masked rows."""
    if not mask.any():
        return column
    return pl.select(pl.when(pl.Series(~mask)).then(column).alias(column.name)).to_series()


def from_array(y: ArrayFile, values: Array, task: str | None, no_label: NoLabel) -> LabelCells:
    """Read some of `y`'s values. A negative number is no class, though it may be an amount."""
    text = values.dtype.kind in "Ub"
    if task == "multilabel" or (text and task == "regression"):
        raise wrong_shape(y, f"numbers that suit --task {task}")
    names = pl.Series(values.astype(values.dtype.newbyteorder("="))).cast(pl.String)
    if text:
        return LabelCells(no_label.blank_names(names.set(names == "", None)))
    amounts = no_label.blank_numbers(np.where(np.isfinite(values), values, np.nan))
    return LabelCells(without(names, ~(amounts >= 0)), amounts)


def from_column(
    column: pl.Series, task: str | None, no_label: NoLabel, table: TableFile, first: int
) -> LabelCells:
    """Read a column of text or of single numbers. `first` is the number of its first row."""
    names = no_label.blank_names(column if column.dtype == pl.String else as_names(column, table))
    if task == "classification" or (task is None and _has_words(names.head(256), no_label)):
        return LabelCells(names)
    numbers = as_numbers(without(column, names.is_null().to_numpy()).to_frame(), table, first)[0]
    rows = np.flatnonzero(np.isnan(numbers[:, 0]) & names.is_not_null().to_numpy())
    if (stray := first_true(as_text(no_label.blank_words(names[rows])).is_not_null())) is None:
        amounts = no_label.blank_numbers(numbers[:, 0])
        return LabelCells(without(names, np.isnan(amounts) & ~np.isnan(numbers[:, 0])), amounts)
    if task == "regression":
        raise InputError(
            f"{table.place(first + int(rows[stray]))}: column {quoted(column.name)} is "
            f"{quoted(names[int(rows[stray])])}, which is not a finite number.\n"
            "Mend the cell, leave it empty, or pass --no-label if it means no label."
        )
    return LabelCells(names)


def _has_words(names: pl.Series, no_label: NoLabel) -> bool:
    text = as_text(names).str.to_lowercase()
    return bool((text.str.contains(r"^\D+$") & ~text.is_in(list(no_label.words))).any())


def from_lists(
    column: pl.Series, task: str | None, no_label: NoLabel, table: TableFile, first: int
) -> TagCells:
    """Read a column of lists, or of text such as a|b. A row that loses all its tags has no label."""
    if column.dtype.is_nested():
        lists = column.arr.to_list() if column.dtype == pl.Array else column
    else:
        text = column if column.dtype == pl.String else as_names(column, table)
        lists = no_label.blank_names(text).str.extract_all(_TAG)
    lengths = lists.list.len().fill_null(0).to_numpy().astype(np.int64)
    rows = np.repeat(np.arange(len(lists)), lengths)
    values = lists.filter(lengths > 0).explode().head(len(rows))
    if values.dtype.is_float():
        values = values.fill_nan(None)
        if task is None and (at := first_true(values % 1 != 0)) is not None:
            raise InputError(
                f"{table.place(first + int(rows[at]))}: the label holds {values[at]:g}, which is neither "
                "0 nor 1. Give classes or flags, or pass --task multilabel to take such numbers as tags."
            )
    tags = no_label.blank_names(values.cast(pl.String))
    kept = tags.is_not_null().to_numpy()
    labelled = lists.is_not_null().to_numpy() & (lengths == 0)
    labelled[rows[kept]] = True
    return TagCells(labelled, rows[kept], tags.filter(kept))
