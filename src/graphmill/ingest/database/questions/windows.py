"""Cuts time into the windows over which an outcome is counted. Importing this loads no reader."""

import math
import time
from dataclasses import dataclass

import numpy as np

from graphmill.graph.resolution import end_of, known_before, period_numbers, period_starts
from graphmill.graph.snapshot import DAY, Resolution, TimeSpan
from graphmill.runtime.arrays import Array
from graphmill.runtime.errors import InputError

HELD_OUT = 0.12
"""Of an outcome's windows, validation and the test each get about this share."""
_LENGTHS = {"day": DAY, "month": 30.44 * DAY, "year": 365.25 * DAY}


@dataclass(frozen=True)
class Windows:
    """Windows of one horizon. Over events that have only a month or a year, they follow the calendar."""

    horizon: int
    resolution: Resolution = "clock"

    @property
    def periods(self) -> int:
        return round(self.horizon / _LENGTHS[self.resolution])

    def check(self, flag: str, events: str) -> None:
        """Refuse a horizon that ends within a period, since that period's events would be cut apart."""
        if self.resolution == "clock":
            return
        length, periods = _LENGTHS[self.resolution], self.periods
        slack = 0 if self.resolution == "day" else 0.1 * length * periods
        if not periods or abs(self.horizon - periods * length) > slack:
            raise InputError(
                f"--horizon is {flag}, but the times of {events} give only the {self.resolution}. Make "
                f"it a whole number of {self.resolution}s, such as {round(length * max(1, periods) / DAY)}d."
            )

    def after(self, times: Array, count: Array | int = 1) -> Array:
        """Return the times so many windows later."""
        if self.resolution in ("clock", "day"):
            return times + count * self.horizon
        numbers = period_numbers(times, self.resolution) + count * self.periods
        return period_starts(numbers, self.resolution)

    def moved(self, start: int, count: int) -> int:
        return int(self.after(np.array([start]), count)[0])

    def between(self, start: int, stop: int) -> int:
        """Count the whole windows that fit between two times."""
        if self.resolution in ("clock", "day"):
            return (stop - start) // self.horizon
        first, last = period_numbers(np.array([start, stop]), self.resolution).tolist()
        return int(last - first) // self.periods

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
        free = self.between(learned_until, self.last_end(end))
        return free if 2 <= free < self.held_out(first, end) else None


@dataclass(frozen=True)
class EventExtent:
    """The stretch of time that an outcome's events cover, and how it is cut."""

    windows: Windows
    first: int
    end: int
    held_out: int | None
    """If this is set, it takes the place of the usual number of held-out windows."""

    @staticmethod
    def of(span: TimeSpan, horizon: int, steps: bool, learned_until: int | None) -> "EventExtent":
        """Events that are dated after today are plans, so windows that reach them are not complete."""
        windows, first = Windows(horizon, span["resolution"]), span["first"]
        end = end_of(span)
        tomorrow = (int(time.time() * 1000) // DAY + 1) * DAY
        if not steps and first + 3 * horizon < tomorrow < end:
            end = tomorrow - DAY
        is_whole = span["resolution"] == "clock" or windows.periods > 0
        held_out = windows.fewer_held_out(first, end, learned_until) if is_whole else None
        return EventExtent(windows, first, end, held_out)
