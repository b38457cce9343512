"""Finds the column that dates a table's nodes, edges or triples, and reads it batch by batch."""

import re

import polars as pl

from graphmill.graph.snapshot import DAY, NEVER, Unit
from graphmill.ingest.columns.cell_values import DATE
from graphmill.ingest.facts import ClockFacts
from graphmill.ingest.source import NO_TIME
from graphmill.ingest.times.parsing import form_of, read_times
from graphmill.runtime.arrays import Array
from graphmill.runtime.errors import InputError
from graphmill.tables.table_file import TableFile, plain_name, quoted

MOSTLY = 0.9
_PLAIN = "time|timestamp|ts|step|timestep|date|datetime|day|when"
_WHEN = "(at|on|date|time|datetime|timestamp|ts)"
_EVENTS = "event|transaction|txn|order|payment|message|sent|post|posted|published|publication"
_BEGINNINGS = "create|created|creation|signup|signedup|join|joined|registered|registration|opened"
_OF_STEPS = re.compile(r"time|ts|step|timestep|.*(date|datetime|timestamp|at)")
"""Under these names small numbers are times too, as where a spreadsheet has lost its dates' format."""
_OF_EVENTS = re.compile(rf"{_PLAIN}|({_EVENTS}){_WHEN}")
_OF_BEGINNINGS = re.compile(rf"year|month|yearmonth|period|created|({_BEGINNINGS}){_WHEN}")


def is_named_as_event(column: str) -> bool:
    return bool(_OF_EVENTS.fullmatch(plain_name(column)))


def is_named_as_time(column: str) -> bool:
    """Return whether a name says that the column tells when its row happened or began."""
    return is_named_as_event(column) or bool(_OF_BEGINNINGS.fullmatch(plain_name(column)))


def _are_numbers(cells: pl.Series) -> bool:
    return bool(cells.cast(pl.String).cast(pl.Float64, strict=False).count())


def holds_times(cells: pl.Series, table: TableFile) -> bool:
    """Return whether some first cells could date their rows. Numbers do only under a time's name."""
    if cells.dtype.is_temporal() and cells.dtype not in (pl.Date, pl.Datetime):
        return False
    is_named = is_named_as_time(cells.name)
    form = None if cells.dtype.is_numeric() and not is_named else form_of(cells, table)
    if not form:
        return False
    if form["unit"] == "step" and not (is_named and _OF_STEPS.fullmatch(plain_name(cells.name))):
        return False
    if not is_named and _are_numbers(cells):
        return False
    times, odd = read_times(cells, table, 0, form["unit"])
    filled = int((times != NEVER).sum())
    return filled > MOSTLY * (filled + len(odd))


def row_time(columns: list[pl.Series], table: TableFile) -> str | None:
    """Return the time of a table of edges or triples: the one named so, or the only one of dates."""
    named = [each for each in columns if is_named_as_time(each.name) and holds_times(each, table)]
    if named:
        return max(named, key=lambda each: is_named_as_event(each.name)).name
    dated = [each for each in columns if holds_times(each, table)]
    if len(dated) != 1:
        return None
    times = read_times(dated[0], table, 0)[0]
    return dated[0].name if (times != NEVER).mean() >= MOSTLY else None


def _lacking(cell: object, unit: Unit | None) -> str:
    """Name what a bad cell should have been. One such as 2024-02-30 has the form of a date already."""
    return "number" if unit == "step" else "time" if re.match(DATE, str(cell)) else "date"


class TimeColumn:
    """Reads times as milliseconds, with NEVER for an empty cell. All must be written in one way."""

    def __init__(self, table: TableFile, name: str, clock: ClockFacts | None = None) -> None:
        """`clock` says how the times are written with which these are to be compared."""
        self._table, self.name, self.clock = table, name, clock

    @property
    def unit(self) -> Unit | None:
        return self.clock["unit"] if self.clock else None

    @property
    def steps(self) -> bool:
        return self.unit == "step"

    def read(self, cells: pl.Series, first: int) -> Array:
        """Return the times of a batch that starts at row `first`, and record their form in `clock`."""
        table, form = self._table, form_of(cells, self._table)
        unit = form["unit"] if form else None
        if self.steps and unit != "step" and _are_numbers(cells):
            unit = "step"  # a few steps may look like years
        times, odd = read_times(cells, table, first, unit)
        for row in odd[:1].tolist():
            raise InputError(
                f"{table.place(first + row)}: column {quoted(self.name)} is {quoted(cells[row])}, "
                f"which is not a {_lacking(cells[row], unit)}.\nTimes must be all dates, such as "
                "2024-01-31 or 2024-01-31 09:30:00, or all numbers. Mend the cell, or pass "
                f"--time-column {NO_TIME}."
            )
        if not (form and unit and (times != NEVER).any()):
            return times
        has_clock = unit == "moment" and bool((times[times != NEVER] % DAY).any())
        clock: ClockFacts = {"unit": unit, "zoned": form["zoned"] if has_clock else None}
        if difference := self.clock and _difference_of(clock, self.clock):
            row = int((times != NEVER).argmax())
            raise InputError(
                f"{table.place(first + row)}: column {quoted(self.name)} is {quoted(cells[row])}, "
                f"but {difference}. Write all times alike."
            )
        known = self.clock or clock
        self.clock = known if clock["zoned"] is None else known | {"zoned": clock["zoned"]}
        return times


def _difference_of(clock: ClockFacts, others: ClockFacts) -> str | None:
    """Say how the `others` are written, if times of this `clock` cannot be compared with them."""
    if (clock["unit"] == "step") != (others["unit"] == "step"):
        return f"the other times are {'small numbers' if others['unit'] == 'step' else 'dates'}"
    if {clock["zoned"], others["zoned"]} == {True, False}:
        return f"the other times have {'a' if others['zoned'] else 'no'} zone, so their order is unknown"
    return None
