"""Cuts time into the windows over which an outcome is counted. Importing this loads no reader."""

import math
import time
from dataclasses import dataclass, replace

import numpy as np

from graphmill.graph.resolution import end_of, known_before, period_numbers, period_starts
from graphmill.graph.snapshot import DAY, Resolution, TimeSpan
from graphmill.ingest.database.source import DatabaseOptions, milliseconds_in
from graphmill.runtime.arrays import Array
from graphmill.runtime.errors import InputError

HELD_OUT = 0.12
"""Of an outcome's windows, validation and the test each get about this share."""
_LENGTHS = {"day": DAY, "month": 30.44 * DAY, "year": 365.25 * DAY}


@dataclass(frozen=True)
class Windows:
    """Windows of one horizon. Over events that have only a month or a year, they follow the calendar.

    An example is asked about `periods` windows in a row, of which the first starts `delay` after it.
    """

    horizon: int
    resolution: Resolution = "clock"
    delay: int = 0
    periods: int = 1

    def steps_in(self, span: int) -> int:
        """Return a span in days, months or years."""
        return round(span / _LENGTHS[self.resolution])

    def check(self, options: DatabaseOptions, events: str) -> None:
        """Refuse a span that ends within a day, month or year, whose events would then be cut apart."""
        for name, span in (("horizon", self.horizon), ("delay", self.delay)):
            if self.resolution == "clock" or not span:
                continue
            length, steps = _LENGTHS[self.resolution], self.steps_in(span)
            slack = 0 if self.resolution == "day" else 0.1 * length * steps
            if not steps or abs(span - steps * length) > slack:
                raise InputError(
                    f"--{name} is {getattr(options, name)}, but the times of {events} give only the "
                    f"{self.resolution}. Make it a whole number of {self.resolution}s, such as "
                    f"{round(length * max(1, steps) / DAY)}d."
                )

    def _shifted(self, times: Array, span: int, count: Array | int) -> Array:
        if self.resolution in ("clock", "day"):
            return times + count * span
        numbers = period_numbers(times, self.resolution) + count * self.steps_in(span)
        return period_starts(numbers, self.resolution)

    def after(self, times: Array, count: Array | int = 1) -> Array:
        """Return the times so many windows later."""
        return self._shifted(times, self.horizon, count)

    def closer(self, each: int) -> "Windows":
        """Return windows that are up to `each` times as short, in whole weeks or days if these are."""
        grain = 7 * DAY if self.horizon % (7 * DAY) == 0 else math.gcd(self.horizon, DAY)
        grain = round(_LENGTHS[self.resolution]) if self.resolution in ("month", "year") else grain
        steps = round(self.horizon / grain)
        return replace(self, horizon=grain * max(1, round(steps / each)))

    def starts(self, times: Array, period: int) -> Array:
        """Return where a window of the examples at these times starts. The first is period 0."""
        return self.after(self._shifted(times, self.delay, 1), period)

    def ends(self, times: Array) -> Array:
        """Return when the examples at these times have all their labels."""
        return self.starts(times, self.periods)

    def room_until(self, stop: int) -> int:
        """Move `stop` back by as much as an example's labels reach beyond one horizon."""
        if not self.delay and self.periods == 1:
            return stop
        return self.moved(int(self._shifted(np.array([stop]), self.delay, -1)[0]), 1 - self.periods)

    def moved(self, start: int, count: int) -> int:
        return int(self.after(np.array([start]), count)[0])

    def between(self, start: int, stop: int) -> int:
        """Count the whole windows that fit between two times."""
        if self.resolution in ("clock", "day"):
            return (stop - start) // self.horizon
        first, last = period_numbers(np.array([start, stop]), self.resolution).tolist()
        return int(last - first) // self.steps_in(self.horizon)

    def last_end(self, end: int) -> int:
        """Return where the last window ends. Windows of whole days end at midnight."""
        end = int(known_before(np.array([end]), self.resolution)[0])
        return end - end % math.gcd(self.horizon, DAY)

    def held_out(self, first: int, end: int) -> int:
        """Return the usual number of windows in validation and the test together."""
        return 2 * max(1, round(HELD_OUT * (self.last_end(end) - first) / self.horizon))

    def fewer_held_out(self, first: int, end: int, learned_until: int | None) -> int | None:
        """Return how many windows to hold out, if the usual ones reach into what a version has learned."""
        if learned_until is None:
            return None
        free = self.between(learned_until, self.room_until(self.room_until(self.last_end(end))))
        return free if 2 <= free < self.held_out(first, end) else None


@dataclass(frozen=True)
class Fold:
    """One of the `count` backtests of `--backtest`. It lies `back` of them before the newest."""

    back: int
    count: int


@dataclass(frozen=True)
class EventExtent:
    """The stretch of time that an outcome's events cover, and how it is cut."""

    windows: Windows
    first: int
    end: int
    held_out: int | None
    """If this is set, it takes the place of the usual number of held-out windows."""

    @staticmethod
    def of(
        spans: list[TimeSpan], options: DatabaseOptions, steps: bool, learned_until: int | None
    ) -> "EventExtent":
        """Events that are dated after today are plans, so windows that reach them are not complete."""
        coarsest = max((span["resolution"] for span in spans), key=lambda x: _LENGTHS.get(x, 0))
        horizon, delay = options.horizon_ms, milliseconds_in(options.delay)
        windows = Windows(horizon, coarsest, delay, options.periods or 1)
        first, end = min(span["first"] for span in spans), max(map(end_of, spans))
        tomorrow = (int(time.time() * 1000) // DAY + 1) * DAY
        if not steps and first + 3 * horizon < tomorrow < end:
            end = tomorrow - DAY
        is_whole = coarsest == "clock" or windows.steps_in(horizon) > 0
        held_out = windows.fewer_held_out(first, end, learned_until) if is_whole else None
        return EventExtent(windows, first, end, held_out)

    def until(self, fold: Fold) -> "EventExtent":
        """Return the events as they stood some horizons ago, with one window each to validate and test."""
        end = self.windows.moved(self.windows.last_end(self.end), -fold.back)
        return replace(self, end=end, held_out=2)
