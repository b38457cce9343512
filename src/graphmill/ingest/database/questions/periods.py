"""Where validation and the test start, and at which times an outcome is asked."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from graphmill.graph.snapshot import DAY, NEVER
from graphmill.ingest.database.source import DatabaseOptions
from graphmill.ingest.sources.table_file import TableFile
from graphmill.ingest.splits.splitter import TEST, TRAIN, UNUSED, VALID
from graphmill.ingest.times.parsing import are_steps, read_times, shown_time
from graphmill.runtime.arrays import Array
from graphmill.runtime.errors import InputError
from graphmill.runtime.settings import flag

HELD_OUT = 0.12
"""Of an outcome's windows, validation and the test each get about this share."""


@dataclass(frozen=True)
class Periods:
    valid_from: int
    test_from: int
    horizon: int
    end: int
    steps: bool

    def __post_init__(self) -> None:
        if self.valid_from >= self.test_from:
            raise InputError(
                f"Validation starts at {self.shown(self.valid_from)}, which is not before the test, at "
                f"{self.shown(self.test_from)}. Mend --valid-from or --test-from."
            )

    def shown(self, time: int) -> str:
        return shown_time(time, self.steps)

    def split(self, times: Array) -> Array:
        """Return each time's split. A window that crosses a split's start, or the end, is in none."""
        starts = np.array([self.valid_from, self.test_from, self.end if self.horizon else NEVER])
        splits = np.searchsorted(starts[:2], times, "right").astype(np.int8)
        ends = np.minimum(starts[splits], starts[2])
        return np.where(times <= ends - self.horizon, splits, np.int8(UNUSED))

    def describe(self) -> str:
        valid, test = self.shown(self.valid_from), self.shown(self.test_from)
        return f"Validation starts at {valid}, and the test at {test}."

    def require_examples(self, splits: Array, where: str, first: int, last: int) -> None:
        names = {TRAIN: "training", VALID: "validation", TEST: "test"}
        for name in (name for split, name in names.items() if not (splits == split).any()):
            whole = " Each split needs room for a whole --horizon." * bool(self.horizon)
            raise InputError(
                f"{where}: the {name} split has no examples. Its times run from {self.shown(first)} to "
                f"{self.shown(last)}. {self.describe()}{whole}\nMove --valid-from or --test-from"
                f"{', or shorten --horizon' * bool(self.horizon)}."
            )


def given_starts(options: DatabaseOptions, file: TableFile, steps: bool) -> list[int | None]:
    """Return `--valid-from` and `--test-from`, which are read as a cell of `file` would be."""
    starts = list[int | None]()
    for name in ("valid_from", "test_from"):
        if (text := getattr(options, name)) is None:
            starts.append(None)
            continue
        times = read_times(cell := pl.Series(flag(name), [text]), file, 0)[0]
        if times[0] == NEVER or are_steps(times, cell) != steps:
            form = "a number, as the tables' times are" if steps else "a date, such as 2024-01-31"
            raise InputError(f"{flag(name)} is {text!r}, but must be {form}.")
        starts.append(int(times[0]))
    return starts


def _time_at(times: Array, share: float, default: int) -> int:
    """Return the time that has about this share of `times` before it, and at least one."""
    if len(distinct := np.unique(times)) < 2:
        return default
    return int(max(distinct[1], np.quantile(times, share, method="higher")))


def starts_among(times: Array, valid_from: int | None, test_from: int | None) -> tuple[int, int]:
    """Fill in the starts, so that about 60% of the examples train, 20% validate and 20% test."""
    if test_from is None and valid_from is None:
        test_from = max(int(np.unique(times)[2]), _time_at(times, 0.8, 0))
    if test_from is None:
        assert valid_from is not None
        return valid_from, _time_at(
            times[times >= valid_from], 0.5, max(valid_from, int(times.max())) + 1
        )
    if valid_from is None:
        valid_from = _time_at(times[times < test_from], 0.75, min(test_from, int(times.min())) - 1)
    return valid_from, test_from


def outcome_starts(
    first: int, end: int, horizon: int, valid_from: int | None, test_from: int | None
) -> tuple[int, int]:
    """Fill in the starts, so that the last windows test, and those before them validate."""
    end -= end % math.gcd(horizon, DAY)  # so that windows of whole days start at midnight
    span = horizon * max(1, round(HELD_OUT * (end - first) / horizon))
    if test_from is None:
        windows = (
            span // horizon if valid_from is None else max(1, (end - valid_from) // horizon // 2)
        )
        test_from = max(
            end - windows * horizon, first if valid_from is None else valid_from + horizon
        )
    return test_from - span if valid_from is None else valid_from, test_from


def cutoffs_of(periods: Periods, first: int, most: int) -> Array:
    """Return the starts of windows that follow each other in each split, at most `most` in each."""
    step, ends = periods.horizon, (periods.test_from, periods.end)
    train = range(periods.valid_from - step, first, -step)[:most][::-1]
    starts = periods.valid_from, periods.test_from
    held = (
        range(a, min(b, periods.end) - step + 1, step)[:most]
        for a, b in zip(starts, ends, strict=True)
    )
    return np.array([*train, *(x for each in held for x in each)], np.int64)
