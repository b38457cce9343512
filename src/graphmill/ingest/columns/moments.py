"""Cells as moments in time, whether they are written as dates, timestamps or steps."""

import numpy as np
import polars as pl

from graphmill.graph.snapshot import DAY, NEVER
from graphmill.ingest.columns.cell_values import DATE, as_dates, as_text, numbers_and_strays
from graphmill.ingest.sources.table_file import TableFile, quoted
from graphmill.runtime.arrays import Array
from graphmill.runtime.errors import InputError

SECONDS_FROM = 1e8
"""A number this large is a time since 1970. A smaller one counts steps, each of which is a day."""
_ISO_FORMS = "%Y-%m-%d", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.fZ"


def _from_numbers(values: Array) -> Array:
    """Return milliseconds. A number's size shows its unit, and 20240131 is a date."""
    size = np.abs(values)
    units = [size >= 1e17, size >= 1e14, size >= 1e11, size >= SECONDS_FROM]
    times: Array = values * np.select(units, [1e-6, 1e-3, 1.0, 1e3], DAY)
    if (compact := (values >= 19000101) & (values <= 21001231)).any():
        text = pl.Series(values[compact]).cast(pl.Int64).cast(pl.String)
        times[compact] = text.str.to_date("%Y%m%d", strict=False).dt.epoch("ms").to_numpy()
    return times


def are_steps(times: Array, column: pl.Series) -> bool:
    """Return whether a column's times are small numbers, which cannot be compared with dates."""
    if column.dtype.is_temporal() or not (times != NEVER).any():
        return False
    first = as_text(column[int((times != NEVER).argmax()) :][:1]).cast(pl.Float64, strict=False)[0]
    return first is not None and abs(first) < 19000101


def read_times(column: pl.Series, table: TableFile, first: int) -> tuple[Array, Array]:
    """Return milliseconds since 1970, with NEVER for none, and the rows whose cells are no times."""
    if column.dtype == pl.String:
        parsed = (column.str.to_datetime(form, strict=False, time_unit="ms") for form in _ISO_FORMS)
        if column.str.contains(r"^\d{4}-").all():
            column = next((x for x in parsed if x.null_count() == column.null_count()), column)
    if column.dtype in (pl.Date, pl.Datetime):
        return column.dt.epoch("ms").fill_null(NEVER).to_numpy(writable=True), np.empty(0, np.int64)
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Boolean):
        return np.full(len(column), NEVER), column.is_not_null().arg_true().to_numpy()
    if not column.dtype.is_numeric() and as_text(column).str.contains(DATE).any():
        days, strays = as_dates(column, table, first)
        times = days.to_numpy() * DAY
        filled = ~np.isnan(times)
    else:
        values, strays = numbers_and_strays([column], table, first)
        times, filled = _from_numbers(values[:, 0]), ~np.isnan(values[:, 0])
    sound = np.abs(times) < 2.0**60
    odd = np.union1d(strays["row"].to_numpy(), np.flatnonzero(filled & ~sound))
    return np.where(sound, np.floor(np.where(sound, times, 0) + 0.01).astype(np.int64), NEVER), odd


def as_moments(column: pl.Series, table: TableFile, first: int, remedy: str = "") -> Array:
    """Do as `read_times`, but refuse a cell that is no time."""
    times, odd = read_times(column, table, first)
    for row in odd[:1].tolist():
        raise InputError(
            f"{table.place(first + row)}: column {quoted(column.name)} is {quoted(column[row])}, "
            f"which is not a time. Write it as 2024-01-31 or 2024-01-31 09:30:00{remedy}."
        )
    return times


def shown_time(time: int, steps: bool) -> str:
    text = str(np.datetime64(int(time), "ms")).removesuffix(".000").removesuffix("T00:00:00")
    return f"{time / DAY:g}" if steps else text.replace("T", " ")
