"""Guesses from a table's cells what its names do not show: times, ratings, and whether ids are shared."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from graphmill.graph.snapshot import DAY, NEVER
from graphmill.ingest.columns.cell_values import DATE, numbers_and_strays
from graphmill.ingest.database.names import is_named_as_id, is_named_as_time, time_rank, words_of
from graphmill.ingest.ids.reading import read_ids
from graphmill.ingest.ids.spellings import loose_form
from graphmill.ingest.pairs.facts import Columns
from graphmill.ingest.times.parsing import form_of, read_times
from graphmill.runtime.errors import InputError
from graphmill.tables.cells import are_integers
from graphmill.tables.table_file import TableFile, listed, plain_name

MOSTLY = 0.9
EARLIEST, LATEST = 20 * 365 * DAY, 80 * 365 * DAY
"""A number in a column without a telling name is a time only if it lies from about 1990 to 2050."""
MOST_RATINGS, FEWEST_ROWS = 25, 50
ALIKE = 0.9
"""Two ends that share their ids reach at least this far towards each other's largest."""
_PERIODS = {"year", "month", "period", "yearmonth", "ym"}
_ORDER = re.compile("(position|pos|order|sequence|seq|step|basket)(no|nr|num|number|index|idx)?")


def first_rows(table: TableFile, columns: list[str]) -> pl.DataFrame:
    for _, frame in table.batches(columns):
        return frame
    return pl.DataFrame(schema=dict.fromkeys(columns, pl.String))


def _holds_times(cells: pl.Series, table: TableFile) -> bool:
    """Return whether a column holds dates, or numbers that stand for dates. Steps do not count."""
    if cells.dtype in (pl.Date, pl.Datetime):
        return bool(cells.count())
    if not (cells.dtype.is_numeric() or cells.dtype == pl.String) or is_named_as_id(cells.name):
        return False
    if cells.dtype == pl.String and cells.str.contains(DATE).sum() > len(cells) / 2:
        return True
    is_period = bool(_PERIODS & {*words_of(cells.name)})
    if table.has_header and not (is_period or is_named_as_time(cells.name)):
        return False
    form = form_of(cells, table)
    if not form or form["unit"] == "step":
        return False
    if form["unit"] != "moment":
        return table.has_header
    times = read_times(cells, table, 0)[0]
    return bool(((times > EARLIEST) & (times < LATEST)).mean() >= MOSTLY)


def _fineness(cells: pl.Series, table: TableFile) -> int:
    """Return 0 for times with a clock, 1 for dates, and 2 for months or years."""
    form = form_of(cells, table)
    if not form or form["unit"] != "moment":
        return 2
    times = read_times(cells, table, 0)[0]
    return 0 if (times[times != NEVER] % DAY).any() else 1


def best_time(table: TableFile, names: list[str]) -> str:
    """Choose among several columns that could date the pairs: by name, and then a clock before a date."""
    rows = first_rows(table, names)
    dated = [name for name in names if _holds_times(rows[name], table)]
    ranks = {name: (time_rank(name, "") == 3, _fineness(rows[name], table)) for name in dated}
    best = [name for name in dated if ranks[name] == min(ranks.values())]
    if len(best) != 1:
        raise InputError(
            f"{table.path} could have its times in {listed(best or names, ' or ')}. Name one with "
            "--time-column, or pass --time-column none."
        )
    return best[0]


def _describes_an_end(rows: pl.DataFrame, column: str, ends: list[str]) -> bool:
    """Return whether a column has one value for each user or for each item, as a year of release does."""
    counts = ((rows[end].n_unique(), rows.n_unique([end, column])) for end in ends)
    return any(ids == values < MOSTLY * len(rows) for ids, values in counts)


def guess_time(table: TableFile, ends: list[str], others: list[str]) -> str | None:
    """Return which of the `others` dates the pairs. A split that ignored it would leak the future."""
    rows = first_rows(table, [*ends, *others])
    named = (name for name in others if time_rank(name, "") is not None)
    dated = (name for name in named if _holds_times(rows[name], table))
    found = [name for name in dated if not _describes_an_end(rows, name, ends)]
    return best_time(table, found) if found else None


def guess_order(tables: list[TableFile], others: list[str]) -> str | None:
    """Return which of the `others` orders each user's pairs. It is named so, and has a number in each row."""
    for name in (each for each in others if _ORDER.fullmatch(plain_name(each))):
        if all(name in each.columns for each in tables):
            cells = first_rows(tables[0], [name])[name].cast(pl.Float64, strict=False)
            if not cells.null_count() and cells.n_unique() > 1:
                return name
    return None


def refuse_false_ends(table: TableFile) -> None:
    """Refuse a headerless table whose first two columns hold times or row numbers, and not ids."""
    rows = first_rows(table, table.columns[:2])
    for name in table.columns[:2] if len(table.columns) > 2 and len(rows) >= FEWEST_ROWS else ():
        numbers = rows[name].cast(pl.Int64, strict=False)
        are_distinct = rows[name].n_unique() > MOSTLY * len(rows)
        if _holds_times(rows[name], table) and (are_distinct or not numbers.count()):
            held = "times"
        elif len(table.columns) > 3 and (numbers.diff() == 1).sum() == len(rows) - 1:
            held = "the rows' numbers"
        else:
            continue
        raise InputError(
            f"{table.path} has no header, and column {name} seems to hold {held}. Name the two columns "
            "of ids, as in --source-column 2 --target-column 3."
        )


def guess_weight(table: TableFile, others: list[str], timed: bool) -> str | None:
    """Return the third column of a table without a header, if it looks like ratings."""
    if table.has_header or "3" not in others:
        return None
    cells = first_rows(table, ["3"])["3"]
    if not len(cells):
        return None
    values, strays = numbers_and_strays([cells], table, 0)
    distinct = np.unique(values[np.isfinite(values)])
    if len(strays) > (1 - MOSTLY) * len(cells) or not 1 < len(distinct) <= MOST_RATINGS:
        return None
    # Small integers that come last and rise from row to row may as well be steps in time.
    are_stars = distinct[0] > 0 and distinct[-1] <= 10 and (np.diff(values[:, 0]) < 0).any()
    return "3" if timed or are_stars else None


def _loops_by_chance(first: pl.Series, second: pl.Series) -> float:
    """Return how many rows would have one id at both ends if the ends had nothing to do with each other."""
    counts = Counter(first.to_list()), Counter(second.to_list())
    return sum(count * counts[1][name] for name, count in counts[0].items()) / max(1, len(first))


def _ranges(frames: Iterable[pl.DataFrame], table: TableFile, ends: list[str]) -> list[range]:
    """Return the range of each end's integer ids, sorted by where the ranges stop."""
    bounds = {end: list[Any]() for end in ends}
    for frame in frames:
        for end in ends:
            ids = read_ids(frame[end], table).cast(pl.Int64, strict=False).drop_nulls()
            bounds[end] += [ids.min(), ids.max()] if len(ids) else []
    found = (range(min(each, default=0), max(each, default=0) + 1) for each in bounds.values())
    return sorted(found, key=lambda each: each.stop)


def cells_share_ids(table: TableFile, columns: Columns) -> bool:
    """Return whether the ends' ids seem to name one kind of thing. A doubtful table is refused."""
    ends = [columns["source"], columns["target"]]
    rows = first_rows(table, ends)
    first, second = (loose_form(read_ids(rows[each], table)) for each in ends)
    if not (are_integers(first) and are_integers(second)):
        # Integers that lie among another end's codes do so by chance.
        common = first.filter(first.is_in(second.implode()))
        is_mixed = are_integers(first) or are_integers(second)
        return len(common) > (len(first) / 2 if is_mixed else 0)
    if table.has_header:  # integers overlap by chance
        return False
    # A graph has hardly any loops, or many. Users and items have those that chance gives them.
    loops, by_chance = int((first == second).sum()), _loops_by_chance(first, second)
    if 4 * loops < by_chance - 3 or loops > 20 * (by_chance + 1):
        return True
    low, high = _ranges([rows], table, ends)
    is_like_log = bool(loops or columns["weight"] or columns["time"])
    if not (is_like_log or low.stop <= high.start):
        return True
    low, high = _ranges((frame for _, frame in table.batches(ends)), table, ends)
    if low.stop <= high.start or (is_like_log and low.stop < ALIKE * high.stop):
        return False
    if columns["weight"] and loops:
        raise InputError(
            f"{table.path} has no header, and its numbers do not show whether columns 1 and 2 are users "
            "and items, or nodes of one graph. Pass --separate-ids for the first, or --no-separate-ids."
        )
    return True
