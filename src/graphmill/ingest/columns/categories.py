"""Counts a text column's values, fits a one-hot encoder to the commonest, and maps cells to its places."""

import unicodedata
from collections import Counter

import polars as pl

from graphmill.ingest.facts import ColumnEncoder
from graphmill.ingest.ids.name_index import composed
from graphmill.tables.cells import as_names, without_zero_fraction
from graphmill.tables.table_file import TableFile

MOST_VALUES, MOST_TRACKED = 200, 20_000
"""This many values of a category get a feature. With more than MOST_TRACKED, it is free text."""
UNIQUE_TEXT = "nearly every row has its own text"
_ENTRY_BYTES = 100


def as_categories(column: pl.Series, table: TableFile) -> pl.Series:
    return without_zero_fraction(as_names(column, table))


def places_of(names: pl.Series, values: list[str]) -> pl.Series:
    """Return each name's place in `values`, or -1, however its accents are composed."""
    places = {value: i for i, value in enumerate(values)}
    # An older model may hold both spellings, and tell them apart.
    for i, value in enumerate(values):
        places.setdefault(unicodedata.normalize("NFC", value), i)
    found = names.replace_strict(places, default=None, return_dtype=pl.Int32)
    if found.null_count() > names.null_count():
        other = composed(names).replace_strict(places, default=None, return_dtype=pl.Int32)
        found = found.fill_null(other)
    return found.fill_null(-1)


class ValueCounts:
    """Counts a column's values, and gives up past `room` bytes unless the user `requested` the column."""

    def __init__(self, room: int, requested: bool) -> None:
        self._bytes_left, self._requested, self._counts = room, requested, Counter[str]()

    @property
    def _full(self) -> bool:
        return len(self._counts) > (MOST_VALUES if self._bytes_left < 0 else MOST_TRACKED)

    def add(self, column: pl.Series, table: TableFile) -> None:
        if self._full and not self._requested:
            return
        names = composed(as_categories(column, table).drop_nulls()).alias("value")
        counted = names.to_frame().group_by("value", maintain_order=True).len()
        for value, count in counted.iter_rows():
            if value in self._counts:
                self._counts[value] += count
            elif not self._full:
                self._counts[value] = count
                self._bytes_left -= len(value) + _ENTRY_BYTES

    def why_useless(self, rows: int) -> str | None:
        counts = self._counts
        if (self._full or 2 * len(counts) > counts.total()) and not self._requested:
            return UNIQUE_TEXT
        return "one value" if len(counts) == 1 and counts.total() == rows else None

    def encoder(self, column: str) -> ColumnEncoder:
        counts = self._counts
        values = sorted(sorted(counts, key=lambda each: (-counts[each], each))[:MOST_VALUES])
        return {
            "kind": "category",
            "columns": [column],
            "width": len(values),
            "values": values,
            "of": len(counts),
        }
