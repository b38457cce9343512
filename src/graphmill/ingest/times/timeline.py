"""Counts a column's times by day, to tell how fine they are, which are strays, and where the rest end.

A stray is a mistyped date, or a placeholder such as 1970-01-01 or 9999-12-31. It lies far from
all other times, and must move neither a split nor "now".
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from graphmill.graph.resolution import known_from
from graphmill.graph.snapshot import ALWAYS, DAY, NEVER, Resolution, TimeSpan, Unit
from graphmill.ingest.times.parsing import shown_time
from graphmill.runtime.arrays import Array
from graphmill.runtime.kernels.jit import kernel

FEW_ROWS, FEW_SHARE = 3, 0.01
"""At each end of a column, so many rows or so large a share of them may be mistyped."""
MANY_ROWS = 40
GAP_FACTOR = 3
"""A stray lies this many times as far from the other times as they ever lie from each other."""
NEARBY_DAYS = 200
"""The usual gap at one end of a column is taken from this many of its days."""
YEAR = 365
MOST_DAYS = 1 << 19
"""A column with more steps than this, such as a counter of rows, is counted in groups of steps."""
_SECONDS = DAY // 1000


def are_strays(times: Array, span: TimeSpan) -> Array:
    outside = (times < span["first"]) | (times > span["last"])
    return outside & (times != ALWAYS) & (times != NEVER)  # type: ignore[no-any-return]


def describe_strays(span: TimeSpan, where: str, steps: bool) -> str:
    """Return the start of a sentence on the strays of the column `where`."""
    some = ", ".join(shown_time(each, steps) for each in span["stray_days"])
    first, last = (shown_time(span[end] // DAY * DAY, steps) for end in ("first", "last"))
    return (
        f"In {where}, {span['strays']:,} of the times, such as {some}, lie far from the others, which "
        f"run from {first} to {last}"
    )


@kernel
def _runs(times: Array, clocks: Array) -> tuple[Array, Array, Array, Array]:
    """Return the day, count, first and last time of some groups of times, and count the `clocks`.

    A group lies in a small table by its day, and is put out when another day needs its place.
    clocks: (seconds of a day + 1,) with exact midnights in the last place
    """
    slots, size = np.full(1 << 14, -1), 0
    days, counts = np.empty(len(times), np.int64), np.empty(len(times), np.int64)
    firsts, lasts = np.empty(len(times), np.int64), np.empty(len(times), np.int64)
    for time in times:
        if time == ALWAYS or time == NEVER:  # noqa: SIM109
            continue
        day = time // DAY
        clock = time - day * DAY
        clocks[clock // 1000 if clock else _SECONDS] += 1
        at = slots[day & (len(slots) - 1)]
        if at < 0 or days[at] != day:
            at = slots[day & (len(slots) - 1)] = size
            days[at], counts[at], firsts[at], lasts[at], size = day, 0, time, time, size + 1
        counts[at] += 1
        firsts[at], lasts[at] = min(firsts[at], time), max(lasts[at], time)
    return days[:size].copy(), counts[:size].copy(), firsts[:size].copy(), lasts[:size].copy()


def _merged(parts: list[Array]) -> Array:
    days, counts, firsts, lasts = np.hstack(parts)
    while len(days) > MOST_DAYS and len(np.unique(days)) > MOST_DAYS:
        days = days - days % (2 * np.ptp(days) // MOST_DAYS + 2)
    order = np.argsort(days, kind="stable")
    starts = np.unique(days[order], return_index=True)[1]
    sums = [(np.minimum, days), (np.add, counts), (np.minimum, firsts), (np.maximum, lasts)]
    return np.array([how.reduceat(values[order], starts) for how, values in sums], np.int64)


def _placeholders_at_end(days: Array, counts: Array) -> int:
    """Count the last days that each lie years beyond all the others, however many rows they have."""
    stop = len(days)
    for at in range(len(days) - 1, max(0, len(days) - 4), -1):
        gaps = np.diff(days[:at][-NEARBY_DAYS:])
        usual = np.quantile(gaps, 0.9, method="lower") if at >= 5 else 2 * YEAR
        is_minor = at >= 5 or counts[at:].sum() < counts[:at].sum()
        lie_apart = (np.diff(days[at - 1 :]) > YEAR).all() or counts[at:].sum() <= FEW_ROWS
        if days[at] - days[at - 1] > max(2 * YEAR, 10 * usual) and is_minor and lie_apart:
            stop = at
    return len(days) - stop


def _strays_at_end(days: Array, counts: Array, least_gap: float) -> int:
    """Count the last days that have few rows, and follow a gap such as the others never leave."""
    total = int(counts.sum())
    few = min(max(FEW_ROWS, FEW_SHARE * total), total // 5)
    core = len(days) - int(np.searchsorted(np.cumsum(counts[::-1]), few, "right"))
    if core == len(days) or counts[:core].sum() < 10:
        return 0
    usual = np.diff(days[:core][-NEARBY_DAYS:]).max(initial=1)
    if counts[:core].sum() < MANY_ROWS:  # few rows leave long gaps by chance
        least_gap = max(least_gap, days[core - 1] - days[0])
    busy = np.median(counts[:core][-28:])
    for at in range(core, len(days)):
        gap = days[at] - days[at - 1]
        # A day as busy as any other, soon after a gap, is the data going on after an outage.
        is_sparse = counts[at:].max() <= max(FEW_ROWS, busy / 5) or gap > YEAR / 2
        if gap > max(GAP_FACTOR * usual, least_gap) and is_sparse:
            return len(days) - at
    return 0


@dataclass(frozen=True)
class Timeline:
    """Each day that has rows, in order, with their number and their first and last time."""

    days: Array
    counts: Array
    firsts: Array
    lasts: Array
    resolution: Resolution

    @staticmethod
    def of(blocks: Iterable[Array], unit: Unit | None = None) -> "Timeline":
        """Count blocks of times. ALWAYS and NEVER are passed over."""
        parts, clocks = [np.empty((4, 0), np.int64)], np.zeros(_SECONDS + 1, np.int64)
        for times in blocks:
            parts.append(np.array(_runs(np.ascontiguousarray(times), clocks)))
            if sum(each.shape[1] for each in parts) > 2 * MOST_DAYS:
                parts = [_merged(parts)]
        # Dates among timestamps show as more midnights than any other time of the day has.
        midnights = clocks[-1]
        has_dates = midnights > 3 * clocks[:-1].max() and midnights >= 0.01 * clocks.sum()
        finest: Resolution = "day" if has_dates else "clock"
        days, counts, firsts, lasts = _merged(parts)
        return Timeline(days, counts, firsts, lasts, unit if unit in ("month", "year") else finest)

    @staticmethod
    def joined(parts: list["Timeline"], resolution: Resolution) -> "Timeline":
        arrays = [np.array([part.days, part.counts, part.firsts, part.lasts]) for part in parts]
        days, counts, firsts, lasts = _merged([np.empty((4, 0), np.int64), *arrays])
        return Timeline(days, counts, firsts, lasts, resolution)

    def save(self, path: Path) -> None:
        np.save(path, np.array([self.days, self.counts, self.firsts, self.lasts]))

    @staticmethod
    def load(path: Path, resolution: Resolution) -> "Timeline":
        days, counts, firsts, lasts = np.load(path)
        return Timeline(days, counts, firsts, lasts, resolution)

    def end(self) -> int:
        """Return when the times end, strays included."""
        return int(known_from(self.lasts[-1:], self.resolution)[0])

    def _without_placeholders(self) -> slice:
        days, counts = self.days, self.counts
        stop = len(days) - _placeholders_at_end(days, counts)
        return slice(_placeholders_at_end(-days[:stop][::-1], counts[:stop][::-1]), stop)

    @cached_property
    def _sound(self) -> slice:
        days, counts, kept = self.days, self.counts, self._without_placeholders()
        start, stop = kept.start, kept.stop
        stop -= _strays_at_end(days[start:stop], counts[start:stop], 0)
        days, counts = days[start:stop], counts[start:stop]
        if len(days):  # most data begins slowly, so an early stray must lie further off
            middle = days[np.searchsorted(np.cumsum(counts), counts.sum() / 2)]
            start += _strays_at_end(-days[::-1], counts[::-1], (days[-1] - middle) / 2)
        return slice(start, stop)

    def without_strays(self) -> "Timeline":
        kept = self._sound
        arrays = self.days[kept], self.counts[kept], self.firsts[kept], self.lasts[kept]
        return Timeline(*arrays, self.resolution)

    def span(self, placeholders_only: bool = False) -> TimeSpan:
        kept = self._without_placeholders() if placeholders_only else self._sound
        strays = np.concatenate([self.days[kept.stop :][::-1][:2], self.days[: kept.start][:2]])
        return {
            "first": int(self.firsts[kept].min(initial=NEVER)),
            "last": int(self.lasts[kept].max(initial=ALWAYS)),
            "resolution": self.resolution,
            "strays": int(self.counts.sum() - self.counts[kept].sum()),
            "stray_days": (np.sort(strays) * DAY).tolist(),
        }
