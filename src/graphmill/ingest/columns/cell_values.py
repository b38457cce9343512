"""Parses cells as numbers, dates and vectors, as people spell them. Dates may set `table.day_first`."""

from collections.abc import Callable

import numpy as np
import polars as pl

from graphmill.runtime.arrays import Array
from graphmill.runtime.errors import InputError
from graphmill.tables.cells import first_true
from graphmill.tables.table_file import TableFile, quoted

NOTHING = [
    *("", "na", "n/a", "#n/a", "nan", "null", "none", "nil", "nat"),
    *("<na>", "\\n", "?", "-", "."),
]
"""Among numbers and dates these mean no value."""
TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_NUMBERS = rf"{_NUMBER}([\s,;|]+{_NUMBER})"
VECTOR = rf"^[\[({{]\s*({_NUMBERS}*[\s,]*)?[\])}}]$|^{_NUMBERS}+$"
DATE = r"^(\d{4}[-/.]\d\d?[-/.]\d|\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d\d|[A-Za-z]{3,9}\.? \d\d?,? \d{4})"
_CLOCK = (
    r"(?i)[T ,]+(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?\s*([ap]m)?\s*(?:Z|UTC|([-+]\d\d):?(\d\d)?)?$"
)
_DAYS = "%Y-%m-%d", "%d-%b-%Y", "%d-%B-%Y", "%b-%d-%Y", "%B-%d-%Y"


def as_text(column: pl.Series) -> pl.Series:
    """Return the cells as text without the spaces around them, and null where they say "no value"."""
    text = column.cast(pl.String).str.strip_chars()
    has_value = ~text.str.to_lowercase().is_in(NOTHING)
    return text.zip_with(has_value, pl.Series([None], dtype=pl.String))


def _parse_formatted(text: pl.Series, table: TableFile, place: Callable[[int], str]) -> pl.Series:
    """Parse numbers like 1,234.5 or 1.234,5, with currency signs, per cent, or accountants' brackets."""
    bare = text.str.replace_all(r"^'|[\p{Sc}%]", "").str.strip_chars().str.replace("\u2212", "-")
    bare = bare.str.replace(r"^\((.*)\)$", "-${1}").str.replace(r"^([\d.,]+)-$", "-${1}")
    spaced = bare.str.contains(r"^[-+]?\d{1,3}([\s'\u2019]\d{3})+([.,]\d+)?$")
    bare = bare.str.replace_all(r"[\s'\u2019]", "").zip_with(spaced, bare)
    mark = table.decimal_mark
    doubtful = rf"^[-+]?[1-9]\d{{0,2}}[{table.doubtful_marks}]\d{{3}}$"
    if mark is None and (row := first_true(bare.str.contains(doubtful))) is not None:
        raise InputError(
            f"{place(row)}, {quoted(text[row])} could have a decimal mark or a thousands separator. "
            "Pass --decimal-comma or --no-decimal-comma."
        )
    group = r"\." if mark == "," else ","
    in_groups = rf"^[-+]?[1-9]\d{{0,2}}({group}\d{{2,3}})*({group}\d{{3}})([^\d]\d+)?$"
    grouped = bare.str.contains(in_groups)
    bare = bare.str.replace_all(group, "").zip_with(grouped, bare)
    bare = bare if mark == "." else bare.str.replace(",", ".", literal=True)
    values = bare.cast(pl.Float64, strict=False)
    values = (values / 100).zip_with(text.str.ends_with("%"), values)
    truths = text.str.to_lowercase().replace_strict(TRUTHS, default=None, return_dtype=pl.Float64)
    return values.fill_null(truths)


def _strays(columns: pl.Series, rows: Array, texts: pl.Series) -> pl.DataFrame:
    return pl.DataFrame({"column": columns, "row": rows.astype(np.int64), "text": texts})


def _side_by_side(columns: list[pl.Series]) -> Array:
    return pl.DataFrame(columns).cast(pl.Float64).to_numpy(order="c")


def numbers_and_strays(
    columns: list[pl.Series], table: TableFile, first: int
) -> tuple[Array, pl.DataFrame]:
    """Return (rows, columns) numbers with NaN for none, and each other cell's `column`, `row` and `text`.

    The text columns are parsed end to end as one, so that the cost follows the number of cells.
    """
    height, texts, plain = len(columns[0]), list[int](), list[pl.Series]()
    for at, column in enumerate(columns):
        if not ((dtype := column.dtype).is_numeric() or isinstance(dtype, pl.Boolean)):
            if dtype.is_nested():
                raise InputError(
                    f"{table.path}: column {quoted(column.name)} holds lists, and needs numbers."
                )
            texts.append(at)
            plain.append(column if isinstance(dtype, pl.String) else column.cast(pl.String))
    names, none = pl.Series([columns[at].name for at in texts], dtype=pl.String), np.empty(0)
    if not texts:
        return _side_by_side(columns), _strays(names, none, names)
    cells = pl.concat(plain, rechunk=True)
    parsed, mark = cells.cast(pl.Float64, strict=False), table.decimal_mark
    unparsed = parsed.is_null() & (cells != "")
    if mark == "," or (mark is None and "." in table.doubtful_marks):
        unparsed |= cells.str.contains(".", literal=True)
    places, strays = unparsed.arg_true().to_numpy(), _strays(names[:0], none, names[:0])

    def place(at: int) -> str:
        column, row = divmod(int(places[at]), height)
        return f"{table.place(first + row)}: in column {quoted(names[column])}"

    if len(places):
        text = as_text(cells.gather(places))
        found = _parse_formatted(text, table, place)
        parsed, is_stray = parsed.scatter(places, found), found.is_null() & text.is_not_null()
        column_of, row_of = np.divmod(places[is_stray.to_numpy()], height)
        strays = _strays(names.gather(column_of), row_of, text.filter(is_stray))
    values = np.ascontiguousarray(parsed.to_numpy().reshape(-1, height).T)
    if len(typed := np.setdiff1d(np.arange(len(columns)), texts)):
        both = np.hstack([values, _side_by_side([columns[at] for at in typed])])
        values = both.take(np.argsort([*texts, *typed]), axis=1)
    return values, strays


def as_numbers(frame: pl.DataFrame, table: TableFile, first: int) -> tuple[Array, dict[str, int]]:
    """Return a (rows, columns) matrix with NaN for none, and each column's first row of another kind."""
    values, strays = numbers_and_strays(frame.get_columns(), table, first)
    firsts = strays.unique("column", keep="first", maintain_order=True)
    return values, dict(zip(firsts["column"], firsts["row"], strict=True))


def _days(text: pl.Series, table: TableFile, first: int) -> pl.Series:
    """Parse dates as days since 1970. Set `table.day_first` once the cells show their order."""
    dashed = text.str.replace_all(r"[-/., ]+", "-")
    # As spreadsheets do, take a year of two digits to lie from 1950 to 2049.
    dashed = dashed.str.replace(r"^(\d\d?-\w+)-([0-4]\d)$", "${1}-20${2}")
    dashed = dashed.str.replace(r"^(\d\d?-\w+)-(\d\d)$", "${1}-19${2}")
    by_day, by_month = (dashed.str.to_date(form, strict=False) for form in ("%d-%m-%Y", "%m-%d-%Y"))
    either = dashed.str.contains(r"^\d\d?-\d\d?-\d{4}$").fill_null(False)
    if table.day_first is None and either.any():
        counts = by_day.filter(either).count(), by_month.filter(either).count()
        if counts[0] != counts[1]:
            table.day_first = counts[0] > counts[1]
        elif table.usual_day_first is not None:
            table.day_first = table.usual_day_first
        elif text.str.contains(r"^\d+\.").any():
            table.day_first = True
        elif (row := first_true(either & (by_day != by_month))) is not None:
            raise InputError(
                f"{table.place(first + row)}: in column {quoted(text.name)}, {quoted(text[row])} could have "
                "the day or the month first. Pass --day-first or --no-day-first."
            )
    others = pl.DataFrame({form: dashed.str.to_date(form, strict=False) for form in _DAYS})
    named = others.select(pl.coalesce(pl.all())).to_series()
    numeric = by_month if table.day_first is False else by_day
    return numeric.zip_with(either, named).cast(pl.Float64)


def as_dates(column: pl.Series, table: TableFile, first: int) -> tuple[pl.Series, pl.DataFrame]:
    """Return days since 1970, and the cells that are no dates. This may set `table.day_first`."""
    if column.dtype in (pl.Date, pl.Datetime):
        none = pl.Series(dtype=pl.String)
        return column.dt.epoch("ms") / 86_400_000, _strays(none, np.empty(0), none)
    text = as_text(column)
    hour, minute, second, half, zone, zone_minutes = text.str.extract_groups(_CLOCK).struct.unnest()
    hours, hours_ahead = hour.cast(pl.Float64), zone.cast(pl.Float64).fill_null(0)
    is_pm = (half.str.to_lowercase() == "pm").cast(pl.Int8)
    hours = (hours % 12 + 12 * is_pm).fill_null(hours).fill_null(0) - hours_ahead
    minutes_ahead = hours_ahead.sign() * zone_minutes.cast(pl.Float64).fill_null(0)
    minutes = minute.cast(pl.Float64).fill_null(0) - minutes_ahead
    seconds = 3600 * hours + 60 * minutes + second.cast(pl.Float64).fill_null(0)
    days = (_days(text.str.replace(_CLOCK, ""), table, first) * 86_400 + seconds) / 86_400
    rows = (days.is_null() & text.is_not_null()).arg_true().to_numpy()
    names = pl.repeat(column.name, len(rows), eager=True)
    return days.alias(column.name), _strays(names, rows, text.gather(rows))


def as_lists(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested():
        return column
    return as_text(column).str.extract_all(r"[^\s,;|\[\](){}]+")


def list_lengths(lists: pl.Series) -> pl.Series:
    return lists.list.len() if lists.dtype == pl.List else lists.arr.len()


def as_vectors(column: pl.Series, width: int, table: TableFile, first: int) -> Array:
    """Return a (rows, width) float32 matrix. A row without a vector is all NaN."""
    lists = as_lists(column)
    lengths = list_lengths(lists)
    if (row := first_true((lengths != width) & (lengths > 0))) is not None:
        raise InputError(
            f"{table.place(first + row)}: column {quoted(column.name)} has {lengths[row]} values, where "
            f"{width} are expected.\nGive every node the same number, or none."
        )
    present = (lengths > 0).fill_null(False)
    found = np.empty((0, width), np.float32)
    if present.any():
        values = lists.filter(present).explode().cast(pl.Float32, strict=False)
        found = values.to_numpy().reshape(-1, width)
    if not np.isfinite(found).all():
        at, place = np.argwhere(~np.isfinite(found))[0].tolist()
        row = present.arg_true()[at]
        cell = lists[row][place]
        raise InputError(
            f"{table.place(first + row)}: value {place} of column {quoted(column.name)} is "
            f"{'NaN' if cell != cell else quoted(cell)}.\nA vector must hold finite numbers. Mend or fill it."
        )
    if len(found) == len(column):
        return found
    out = np.full((len(column), width), np.nan, np.float32)
    out[present.to_numpy()] = found
    return out
