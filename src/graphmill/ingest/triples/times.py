"""A file's column of times, as numbers that put its triples in order."""

import numpy as np
import polars as pl

from graphmill.graph.snapshot import NEVER
from graphmill.ingest.columns.cell_values import DATE, as_text, numbers_and_strays
from graphmill.ingest.sources.table_file import TableFile, quoted
from graphmill.ingest.times.parsing import as_moments, shown_time
from graphmill.ingest.triples.source import TripleOptions
from graphmill.runtime.arrays import Array
from graphmill.runtime.errors import InputError

_YEAR, _MONTH = r"^(\d{4})$", r"^(\d{4})[-/](\d\d?)$"
_TEXT = pl.String, pl.Categorical, pl.Enum, pl.Null


class TimeColumn:
    """Reads dates as milliseconds, and numbers as they are, since only their order matters.

    An empty cell is before all time.
    """

    def __init__(self, table: TableFile, name: str, options: TripleOptions) -> None:
        self._table, self.name = table, name
        self.partial_dates = 0
        """This many dates were only a year or a month, and stand for its first day."""
        self.dated: bool | None = None
        table.day_first = options.day_first
        if options.decimal_comma is not None:
            table.decimal_mark = "," if options.decimal_comma else "."

    def read(self, frame: pl.DataFrame, first: int) -> Array:
        """Return the times of a batch whose first row has the index `first`."""
        column = frame[self.name]
        if column.dtype in (pl.Date, pl.Datetime):
            return self._dates(column, first)
        if column.dtype.is_numeric():
            return self._numbers(column, first)
        if column.dtype not in _TEXT:
            raise InputError(
                f"{self._table.path}: column {quoted(self.name)} holds {column.dtype}, and "
                "--time-column needs dates or numbers."
            )
        text = as_text(column)
        dates = text.str.contains(f"{DATE}|{_MONTH}")
        if self.dated is None and text.count():
            self.dated = dates.any()
        if not self.dated:
            return self._numbers(text, first)
        for row in (~(dates | text.str.contains(_YEAR))).arg_true()[:1]:
            raise self._no_time(text, first, row)
        whole = text.str.replace(_YEAR, "${1}-01-01").str.replace(_MONTH, "${1}-${2}-01")
        self.partial_dates += int((whole != text).sum())
        return self._dates(whole, first)

    def _dates(self, column: pl.Series, first: int) -> Array:
        self.dated, moments = True, as_moments(column, self._table, first)
        return np.where(moments == NEVER, -np.inf, moments)

    def _numbers(self, column: pl.Series, first: int) -> Array:
        values, strays = numbers_and_strays([column], self._table, first)
        for row in np.union1d(strays["row"], np.flatnonzero(np.isinf(values)))[:1].tolist():
            raise self._no_time(column, first, row)
        return np.nan_to_num(values[:, 0], nan=-np.inf)

    def _no_time(self, column: pl.Series, first: int, row: int) -> InputError:
        return InputError(
            f"{self._table.place(first + row)}: column {quoted(self.name)} is {quoted(column[row])}, "
            f"which is not a {'date' if self.dated else 'number'}.\nThe times of --time-column must "
            "be all dates, such as 2024-01-31 or 2024-01-31 09:30:00, or all numbers."
        )

    def shown(self, time: float) -> str:
        """Write a time that `read` returned as a date or a number."""
        if self.dated:
            return shown_time(int(time), steps=False)
        return np.format_float_positional(time, trim="-")
