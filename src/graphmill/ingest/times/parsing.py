"""Parses times written as dates, timestamps, months, years or steps. Dates may set `table.day_first`.

A time is milliseconds since 1970. A date, a month or a year is read as its first moment.
"""

import re

import numpy as np
import polars as pl

from graphmill.graph.snapshot import DAY, NEVER, TimeForm, Unit
from graphmill.ingest.columns.cell_values import DATE, as_dates, as_text, numbers_and_strays
from graphmill.runtime.arrays import Array
from graphmill.runtime.errors import InputError
from graphmill.tables.table_file import TableFile, quoted

SECONDS_FROM = 1e8
"""A number this large is a time since 1970. A smaller one counts steps, each of which is a day."""
FIRST_YEAR, LAST_YEAR = 1900, 2100
"""Only numbers in this range are taken for years, unless their column is named as one."""
_ISO_FORMS = "%Y-%m-%d", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.fZ"
_YEAR, _MONTH = r"^(\d{4})$", r"^(\d{4})[-/](0?[1-9]|1[0-2])$"
_HAS_CLOCK, _HAS_ZONE = r"\d:\d\d", r"(?i)\d:\d\d[\d:.]*\s*([ap]m)?\s*(Z|UTC|[-+]\d\d(:?\d\d)?)$"
_FORM_CELLS = 2000


def _are_months(values: Array) -> Array:
    years, months = np.divmod(values, 100)
    in_range = (years >= FIRST_YEAR) & (years <= LAST_YEAR)
    return in_range & np.isin(months, np.arange(1, 13))


def _month_starts(years: Array, months: Array | int) -> Array:
    since: Array = ((years - 1970) * 12 + months - 1).astype(np.int64)
    return since.view("M8[M]").astype("M8[ms]").view(np.int64)


def _from_numbers(values: Array, unit: Unit | None) -> Array:
    """Return milliseconds, or infinity for no time. A number's size shows its unit."""
    if unit == "step":
        return values * DAY
    size = np.abs(values)
    units = [size >= 1e17, size >= 1e14, size >= 1e11, size >= SECONDS_FROM]
    times: Array = values * np.select(units, [1e-6, 1e-3, 1.0, 1e3], DAY)
    if unit in ("year", "month"):
        times[size < 19000101] = np.inf
        years = (values >= 1) & (values <= 9999) & (values % 1 == 0) & (unit == "year")
        months = _are_months(values) | (values == 999912)
        times[years] = _month_starts(values[years], 1)
        times[months] = _month_starts(*np.divmod(values[months], 100))
    compact = (values >= 19000101) & (values <= 99991231)  # such as 20240131
    if compact.any():
        text = pl.Series(values[compact]).cast(pl.Int64).cast(pl.String)
        dates = text.str.to_date("%Y%m%d", strict=False).dt.epoch("ms").cast(pl.Float64)
        times[compact] = dates.fill_null(np.inf).to_numpy()
    return times


def _unit_of_numbers(values: Array, name: str) -> Unit:
    if np.median(np.abs(values)) >= SECONDS_FROM:
        return "moment"
    if ((values >= 19000101) & np.isfinite(_from_numbers(values, None))).mean() > 0.9:
        return "moment"
    if _are_months(values).mean() >= 0.99:
        return "month"
    first = 1 if re.search("(?i)year", name) else FIRST_YEAR
    years = (values >= first) & (values <= LAST_YEAR) & (values % 1 == 0)
    return "year" if years.mean() >= 0.99 and np.median(values) >= 1000 else "step"


def form_of(column: pl.Series, table: TableFile) -> TimeForm | None:
    """Say how a column's times are written, from some of its cells. It is None if all are empty."""
    if column.dtype in (pl.Date, pl.Datetime):
        zoned = bool(getattr(column.dtype, "time_zone", None))
        return {"unit": "moment", "zoned": zoned} if column.count() else None
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Boolean):
        return None
    filled = column.drop_nulls()
    text = as_text(filled.gather_every(1 + len(filled) // _FORM_CELLS)).drop_nulls()
    if not len(text):
        return None
    if not column.dtype.is_numeric():
        if text.str.contains(DATE).any():
            return {"unit": "moment", "zoned": _is_zoned(text, table)}
        if text.str.contains(_MONTH).any():
            return {"unit": "month", "zoned": False}
    values = numbers_and_strays([text], table, 0)[0][:, 0]
    values = values[np.isfinite(values)]
    if not len(values):
        return None
    unit = _unit_of_numbers(values, column.name)
    return {"unit": unit, "zoned": bool(np.median(np.abs(values)) >= SECONDS_FROM)}


def _is_zoned(text: pl.Series, table: TableFile) -> bool:
    clocks = text.filter(text.str.contains(_HAS_CLOCK))
    zoned = clocks.str.contains(_HAS_ZONE)
    if zoned.any() and not zoned.all():
        raise InputError(
            f"{table.path}: column {quoted(text.name)} has times with a zone, such as "
            f"{quoted(clocks.filter(zoned)[0])}, and times without one, such as "
            f"{quoted(clocks.filter(~zoned)[0])}. Their order is unknown, so write them all alike."
        )
    return zoned.any()


def are_steps(times: Array, column: pl.Series, unit: Unit | None = None) -> bool:
    """Return whether a column's times are small numbers, which cannot be compared with dates."""
    if column.dtype.is_temporal() or unit in ("year", "month") or not (times != NEVER).any():
        return False
    first = as_text(column[int((times != NEVER).argmax()) :][:1]).cast(pl.Float64, strict=False)[0]
    return first is not None and (unit == "step" or abs(first) < 19000101)


def read_times(
    column: pl.Series, table: TableFile, first: int, unit: Unit | None = None
) -> tuple[Array, Array]:
    """Return the times, with NEVER for none, and the rows whose cells are no times.

    Numbers such as 2024 and 202401 are a year and a month only under that `unit`. It comes from
    `form_of`, and is kept with the data, since a few cells cannot tell them from steps.
    """
    if column.dtype == pl.String:
        parsed = (column.str.to_datetime(form, strict=False, time_unit="ms") for form in _ISO_FORMS)
        if column.str.contains(r"^\d{4}-").all():
            column = next((x for x in parsed if x.null_count() == column.null_count()), column)
    if column.dtype in (pl.Date, pl.Datetime):
        return column.dt.epoch("ms").fill_null(NEVER).to_numpy(writable=True), np.empty(0, np.int64)
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Boolean):
        return np.full(len(column), NEVER), column.is_not_null().arg_true().to_numpy()
    text = None if column.dtype.is_numeric() else as_text(column)
    if text is not None and text.str.contains(f"{DATE}|{_MONTH}").any():
        whole = text.str.replace(_YEAR, "${1}-01-01").str.replace(_MONTH, "${1}-${2}-01")
        days, strays = as_dates(whole, table, first)
        times = days.to_numpy() * DAY
        filled = ~np.isnan(times)
    else:
        values, strays = numbers_and_strays([column], table, first)
        times, filled = _from_numbers(values[:, 0], unit), ~np.isnan(values[:, 0])
    sound = np.abs(times) < 2.0**60
    odd = np.union1d(strays["row"].to_numpy(), np.flatnonzero(filled & ~sound))
    if len(odd):  # MySQL writes an unknown date as zeros
        zeros = column.gather(odd).cast(pl.String).str.contains(r"^0000-00-00")
        odd = odd[~zeros.to_numpy()]
    return np.where(sound, np.floor(np.where(sound, times, 0) + 0.01).astype(np.int64), NEVER), odd


def as_moments(
    column: pl.Series, table: TableFile, first: int, remedy: str = "", unit: Unit | None = None
) -> Array:
    """Do as `read_times`, but refuse a cell that is no time."""
    times, odd = read_times(column, table, first, unit)
    for row in odd[:1].tolist():
        raise InputError(
            f"{table.place(first + row)}: column {quoted(column.name)} is {quoted(column[row])}, "
            f"which is not a time. Write it as 2024-01-31 or 2024-01-31 09:30:00{remedy}."
        )
    return times


def unit_like(column: pl.Series, table: TableFile, steps: bool) -> Unit | None:
    """Return the unit of times that are to be compared with the data's, which are `steps` or dates."""
    form = None if steps else form_of(column, table)
    return "step" if steps else form["unit"] if form else None


def times_like(column: pl.Series, table: TableFile, first: int, steps: bool) -> Array:
    """Read times that are to be compared with the data's, which are `steps` or else dates."""
    unit = unit_like(column, table, steps)
    times = as_moments(column, table, first, unit=unit)
    if (times != NEVER).any() and are_steps(times, column, unit) != steps:
        expected = "small numbers" if steps else "dates"
        raise InputError(
            f"{table.place(first)}: the data's times are {expected}, but those in column "
            f"{quoted(column.name)} are not. Write them alike."
        )
    return times


def shown_time(time: int, steps: bool) -> str:
    text = str(np.datetime64(int(time), "ms")).removesuffix(".000").removesuffix("T00:00:00")
    return f"{time / DAY:g}" if steps else text.replace("T", " ")
