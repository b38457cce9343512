"""Decides which split each example's time is in, and at which cutoffs an outcome is computed."""

from dataclasses import dataclass

import numpy as np

from graphmill.graph.snapshot import NEVER
from graphmill.ingest.database.questions.windows import Windows
from graphmill.ingest.splits.splitter import TEST, TRAIN, UNUSED, VALID
from graphmill.ingest.times.cutoffs import Given, check_order, describe_starts
from graphmill.ingest.times.parsing import shown_time
from graphmill.runtime.arrays import Array
from graphmill.runtime.errors import InputError


@dataclass(frozen=True)
class Periods:
    valid_from: int
    test_from: int
    windows: Windows
    """Labels that do not look ahead have windows of no length."""
    end: int
    steps: bool

    def shown(self, time: int) -> str:
        return shown_time(time, self.steps)

    def split(self, times: Array) -> Array:
        """Return each time's split. A window that crosses a split's start, or the end, is in none."""
        end = self.end if self.windows.horizon else NEVER
        starts = np.array([self.valid_from, self.test_from, end])
        splits = np.searchsorted(starts[:2], times, "right").astype(np.int8)
        fits = self.windows.ends(times) <= np.minimum(starts[splits], end)
        return np.where(fits, splits, np.int8(UNUSED))

    def describe(self) -> str:
        return describe_starts(self.valid_from, self.test_from, self.steps)

    def require_examples(self, splits: Array, where: str, first: int, last: int) -> None:
        names = {TRAIN: "training", VALID: "validation", TEST: "test"}
        for name in (name for split, name in names.items() if not (splits == split).any()):
            whole = " Each split needs room for a whole --horizon." if self.windows.horizon else ""
            shorter = ", or shorten --horizon" if self.windows.horizon else ""
            raise InputError(
                f"{where}: the {name} split has no examples. Its times run from {self.shown(first)} to "
                f"{self.shown(last)}. {self.describe()}{whole}\nMove --valid-from or --test-from{shorter}."
            )


def outcome_periods(
    windows: Windows, first: int, end: int, given: Given, held_out: int | None, steps: bool
) -> Periods:
    """Fill in the starts, so that the last windows test, and those before them validate."""
    (valid_from, test_from), last = given, windows.room_until(windows.last_end(end))
    held_out = held_out or windows.held_out(first, end)
    if test_from is None:
        if valid_from is None:
            test_from = max(windows.moved(last, -(held_out // 2)), first)
        else:
            tested = max(1, windows.between(valid_from, windows.room_until(last)) // 2)
            earliest = int(windows.ends(np.array([valid_from]))[0])
            test_from = max(windows.moved(last, -tested), earliest)
    if valid_from is None:
        valid_from = windows.moved(windows.room_until(test_from), held_out // 2 - held_out)
    check_order(valid_from, test_from, steps)
    return Periods(valid_from, test_from, windows, end, steps)


def cutoffs_of(periods: Periods, first: int, most: int) -> Array:
    """Return the starts of windows that follow each other in each split, at most `most` in each."""
    windows, valid_from, test_from = periods.windows, periods.valid_from, periods.test_from
    stops = {valid_from: min(test_from, periods.end), test_from: periods.end}
    counts = {
        start: min(most, windows.between(start, windows.room_until(stop)))
        for start, stop in stops.items()
    }
    train = windows.after(np.array([windows.room_until(valid_from)]), -np.arange(most, 0, -1))
    held = [windows.after(np.array([start]), np.arange(count)) for start, count in counts.items()]
    return np.concatenate([train[train > first], *held])
