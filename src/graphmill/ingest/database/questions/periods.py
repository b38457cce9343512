"""Decides which split each example's time is in, and at which cutoffs an outcome is computed."""

from dataclasses import dataclass

import numpy as np

from graphmill.graph.snapshot import NEVER
from graphmill.ingest.database.questions.windows import Windows
from graphmill.ingest.splits.splitter import BETWEEN, TEST, TRAIN, UNUSED, VALID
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
        """Return each time's split. One whose window crosses a split's start, or the end, is in none."""
        end = self.end if self.windows.horizon else NEVER
        starts = np.array([self.valid_from, self.test_from, end])
        splits = np.searchsorted(starts[:2], times, "right").astype(np.int8)
        ends = self.windows.ends(times)
        return np.where(
            ends <= end, np.where(ends <= starts[splits], splits, BETWEEN), UNUSED
        ).astype(np.int8)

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


def cutoffs_of(periods: Periods, first: int, most: int, overlap: int = 1) -> tuple[Array, Array]:
    """Return the cutoffs in order, and each one's split. A split has at most `most` windows in a row.

    Held-out windows follow each other. The others start up to `overlap` times as often.
    """
    windows, valid_from, test_from = periods.windows, periods.valid_from, periods.test_from
    stops = {valid_from: min(test_from, periods.end), test_from: periods.end}
    counts = {
        start: min(most, windows.between(start, windows.room_until(stop)))
        for start, stop in stops.items()
    }
    held = np.concatenate([windows.after(np.array([x]), np.arange(counts[x])) for x in counts])
    trained, closed = (
        windows.moved(windows.room_until(each), -1)
        for each in (valid_from, windows.last_end(periods.end))
    )
    closer = windows.closer(overlap)
    earlier, later = (
        closer.after(np.array([x]), -np.arange(most * overlap)) for x in (trained, closed)
    )
    cutoffs = np.union1d(
        held, np.concatenate([earlier[earlier > first], later[later > max(first, trained)]])
    )
    splits = periods.split(cutoffs)
    return cutoffs, np.where((splits == TRAIN) | np.isin(cutoffs, held), splits, np.int8(BETWEEN))
