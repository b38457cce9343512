"""Checks a table's last days against its own past: its rows, links, empty cells, copies and scale.

Predictions rest on the last days, which no score on held-out data looks at. A change counts as a
fault only if it is large, is beyond sampling noise, and has no like in the table's past.
A table with too short a past is not checked. `lacking_in_newest` finds states that rows reach only later.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, TypedDict

import numpy as np

from graphmill.graph.resolution import period_numbers, period_starts
from graphmill.graph.snapshot import ALWAYS, DAY, NEVER, Resolution
from graphmill.ingest.times.parsing import shown_time
from graphmill.ingest.times.timeline import Timeline
from graphmill.runtime.arrays import Array

WINDOWS = 1, 2, 3, 4, 5, 7, 10, 14, 21, 28, 42, 56
"""The last days are looked at in windows of these lengths, or as many months or steps."""
HOLE_DAYS = 7
"""A hole in the rows counts if it ended no longer ago than this."""
PAST_DAYS = 3700
LEAST_PAST = 21
"""A window is compared with at least this many earlier ones."""
SIGMAS = 5
LEAST_ROWS, MOST_VALUES = 8, 8
THIN, HOLE = 0.55, 0.15
"""The last days, or a hole before them, must have under this share of the usual rows."""
LEAST_SHIFT = {"empty": 0.2, "unlinked": 0.1, "copies": 0.25, "scale": float(np.log(3))}

Kind = Literal["rows", "empty", "unlinked", "copies", "scale"]
HOLIDAYS = "-12-25", "-01-01"
"""Many businesses are closed on these days, so they count as usual ones however few rows they have."""


class Fault(TypedDict):
    kind: Kind
    column: str
    text: str
    shift: float
    """The mean moved by this much. That of a scale is of the logarithm."""
    gradual: bool
    """Whether it sets in slowly, and not from one day to the next."""


def fills_in_later(fault: Fault) -> bool:
    """Return whether a column's cells only fill in, or grow, after their rows. That is no break."""
    return fault["gradual"] and fault["kind"] in ("empty", "scale")


@dataclass(frozen=True)
class CheckedCells:
    """Some of a table's rows. Any sample that does not depend on their times will do."""

    times: Array
    empty: dict[str, Array] = field(default_factory=dict)
    unlinked: dict[str, Array] = field(default_factory=dict)
    """Each link has a flag for the rows in which it leads nowhere."""
    numbers: dict[str, Array] = field(default_factory=dict)
    copies: Array | None = None
    """This flags the rows that equal an earlier one."""


def _window_sums(daily: Array, length: int) -> tuple[Array, Array, int]:
    """Return, oldest first, the sum in each window, the sum in the days before it, and their number."""
    before = max(14, 2 * length)
    sums = np.concatenate([[0], np.cumsum(daily)])
    ends = np.arange(length + before, len(sums))
    starts = ends - length
    return sums[ends] - sums[starts], sums[starts] - sums[starts - before], before


def _lengths(days: int) -> Iterator[int]:
    """Yield the window lengths for which so many days hold enough of a past to compare with."""
    return (length for length in WINDOWS if days >= 2 * length + max(14, 2 * length) + LEAST_PAST)


class _Days:
    """A table's days, months or years before the last, which the export may have cut short."""

    def __init__(self, name: str, timeline: Timeline, end: int, steps: bool) -> None:
        self.name, self._steps = name, steps
        self._resolution: Resolution = timeline.resolution
        numbers = period_numbers(timeline.days * DAY, self._resolution)
        self._stop = int(period_numbers(np.array([end - 1]), self._resolution)[0])
        self._start = max(int(numbers[0]), self._stop - PAST_DAYS)
        self.count = max(0, self._stop - self._start)
        inside = (numbers >= self._start) & (numbers < self._stop)
        self.rows = np.bincount(numbers[inside] - self._start, timeline.counts[inside], self.count)
        if self._resolution in ("clock", "day") and not steps:
            dates = np.arange(self._start, self._stop).astype("M8[D]").astype(str).tolist()
            for at in (at for at, date in enumerate(dates) if at and date.endswith(HOLIDAYS)):
                self.rows[at] = max(self.rows[at], np.median(self.rows[max(0, at - 7) : at]))

    @staticmethod
    def if_enough(name: str, timeline: Timeline, end: int, steps: bool) -> "_Days | None":
        days = _Days(name, timeline, end, steps) if len(timeline.days) else None
        return days if days and any(_lengths(days.count)) else None

    def sums(self, places: Array, values: Array | None) -> Array:
        """Sum the rows' values by day or, without values, count the rows."""
        return np.bincount(places, values, self.count + 1)[:-1]

    def places(self, times: Array) -> Array:
        """Return each time's day, or `count` if it has none. A last, partial day joins the one before."""
        dated = (times != ALWAYS) & (times != NEVER)
        days = period_numbers(np.where(dated, times, 0), self._resolution) - self._start
        inside = dated & (days >= 0) & (days <= self.count)
        return np.where(inside, np.minimum(days, self.count - 1), self.count)

    def shown(self, days_ago: int) -> str:
        start = period_starts(np.array([self._stop - days_ago]), self._resolution)[0]
        return shown_time(start, self._steps)


def _missing_rows(days: _Days) -> Fault | None:
    """Find the recent window that most clearly has fewer rows than any window of its length had."""
    worst = None
    for length in _lengths(days.count):
        rows, earlier, before = _window_sums(days.rows, length)
        usual = earlier * length / before
        ratios = (rows + 1) / (usual + 1)
        for ago in range(min(HOLE_DAYS + 1, len(rows) - length - LEAST_PAST + 1)):
            at = len(rows) - 1 - ago
            lowest = ratios[: at - length + 1].min()
            sigmas = 2 * (usual[at] ** 0.5 - rows[at] ** 0.5) / (1 + length / before) ** 0.5
            most = min(HOLE if ago or length < 3 else THIN, 0.6 * lowest)
            if ratios[at] < most and sigmas > (worst[0] if worst else SIGMAS):
                worst = sigmas, length, ago, rows[at], usual[at]
    if not worst:
        return None
    _, length, ago, count, expected = worst
    text = (
        f"{days.name} has {count:,.0f} rows from {days.shown(length + ago)} until {days.shown(ago)}, "
        f"where about {expected:,.0f} are usual"
    )
    return {"kind": "rows", "column": "", "text": text, "shift": 0, "gradual": False}


def _is_gradual(sums: Array, counts: Array, length: int, usual: float) -> bool:
    """Return whether the mean goes on rising within the last `length` days, or had begun before."""
    half = max(1, length // 2)
    bounds = [(length + half, length), (length, half), (half, 0)]
    spans = [slice(len(sums) - start, len(sums) - stop) for start, stop in bounds]
    sizes = np.array([counts[each].sum() for each in spans])
    shifts = np.array([sums[each].sum() for each in spans]) / sizes.clip(1) - usual
    before, older = shifts[:2] / (shifts[2] or 1)
    enough = sizes >= LEAST_ROWS
    return bool(enough[2] and ((enough[0] and before > 0.2) or (enough[1] and older < 0.65)))


def _shift(days: _Days, places: Array, values: Array, kind: Kind, column: str) -> Fault | None:
    """Find a window of last days in which the mean of `values` has left its past."""
    counts, sums, squares = (days.sums(places, weights) for weights in (None, values, values**2))
    variance = squares.sum() / max(1, counts.sum()) - (sums.sum() / max(1, counts.sum())) ** 2
    is_odd = False
    for length in _lengths(days.count):
        total, earlier, _ = _window_sums(sums, length)
        rows, earlier_rows, _ = _window_sums(counts, length)
        enough = (rows >= LEAST_ROWS) & (earlier_rows >= LEAST_ROWS)
        shifts = np.where(enough, total / rows.clip(1) - earlier / earlier_rows.clip(1), 0)
        shifts = np.abs(shifts) if kind == "scale" else shifts
        noise = (max(variance, 0.01) * (1 / max(1, rows[-1]) + 1 / max(1, earlier_rows[-1]))) ** 0.5
        least = max(LEAST_SHIFT[kind], 1.5 * shifts[:-length].max(), SIGMAS * noise)
        is_odd |= bool(shifts[-1] > least and enough[:-length].sum() >= LEAST_PAST)
    if not is_odd:
        return None
    # The change began on the day that best parts the recent means into two levels.
    late_rows, late = (np.cumsum(each[::-1][: 3 * WINDOWS[-1]]) for each in (counts, sums))
    early_rows = (late_rows[-1] - late_rows).clip(1)
    means, usual = late / late_rows.clip(1), (late[-1] - late) / early_rows
    merits = (means - usual) ** 2 * late_rows * (late_rows[-1] - late_rows)
    at = int(merits[: min(WINDOWS[-1] + 14, days.count // 2)].argmax())
    now, then, where = means[at], usual[at], f"{days.name}.{column}"
    text = {
        "empty": f"{now:.0%} of the cells of {where} are empty, against {then:.0%} before",
        "unlinked": f"{now:.0%} of the links in {where} lead nowhere, against {then:.0%} before",
        "copies": f"{now:.0%} of the rows of {days.name} are copies, against {then:.0%} before",
        "scale": f"the values of {where} are {np.exp(now - then):.3g} times as large as before",
    }[kind]
    return {
        "kind": kind,
        "column": column,
        "text": f"since {days.shown(at + 1)}, {text}",
        "shift": float(now - then),
        "gradual": _is_gradual(sums, counts, at + 1, then),
    }


def _lacks_value(days: _Days, places: Array, flags: Array) -> bool:
    counts, sums = days.sums(places, None), days.sums(places, flags)
    for length in _lengths(days.count):
        found, rows = _window_sums(sums, length)[0], _window_sums(counts, length)[0]
        past = slice(0, -length)
        usual = rows * found[past].sum() / max(1, rows[past].sum())
        ratios = (found + 1) / (usual + 1)
        is_clear = 2 * (usual[-1] ** 0.5 - found[-1] ** 0.5) > SIGMAS
        if is_clear and ratios[-1] < min(0.25, 0.5 * ratios[past].min()):
            return True
    return False


def _is_transient(flags: Array) -> bool:
    """Return whether most of the newest rows have a value that older ones hardly have. They come last."""
    sums, older = np.concatenate([[0], np.cumsum(flags)]), 4 * len(flags) // 5
    for count in (each for each in (8, 32, 128) if 20 * each <= len(flags)):
        shares = (sums[count:] - sums[:-count]) / count
        if shares[-1] >= max(0.5, 2 * shares[: older - count].max()) and sums[older] < 0.02 * older:
            return True
    return False


def lacking_in_newest(
    timeline: Timeline,
    end: int,
    times: Array,
    categories: dict[str, Array],
    numbers: dict[str, Array],
) -> list[str]:
    """List the columns whose newest rows lack a value that was always common, or have one that never was.

    That is how a state looks that rows reach only after some time, such as "refunded", or soon leave.
    A number that is often zero counts as the two states, zero and not zero.
    """
    days = _Days.if_enough("", timeline, end, False)
    if not days:
        return []
    places, found = days.places(times), []
    in_order = np.argsort(times, kind="stable")
    in_order = in_order[places[in_order] < days.count]
    flags = {name: values != 0 for name, values in numbers.items() if (values == 0).mean() > 0.3}
    for column, codes in (categories | flags).items():
        values, counts = np.unique(codes, return_counts=True)
        order = np.argsort(-counts, kind="stable")[:MOST_VALUES]
        common = values[order[counts[order] >= 0.01 * len(codes)]]
        is_state = counts[order].sum() >= 0.9 * len(codes)  # products and campaigns come and go
        newest, shares = np.unique(codes[in_order[-8:]], return_counts=True)
        transient = (codes[in_order] == each for each in newest[(shares >= 3) & (newest != 0)])
        lacking = (_lacks_value(days, places, codes == each) for each in common[common != 0])
        is_filled = 2 * np.count_nonzero(codes) > len(codes)  # unlike a column that was just added
        if is_state and (any(lacking) or (is_filled and any(map(_is_transient, transient)))):
            found.append(column)
    return found


def log_sizes(values: Array) -> tuple[Array, Array]:
    """Return which numbers have a size, being neither empty nor zero, and its logarithm."""
    sized = np.isfinite(values) & (values != 0)
    return sized, np.log(np.abs(values[sized]), dtype=float)


def find_faults(
    name: str, timeline: Timeline, end: int, steps: bool, cells: CheckedCells
) -> list[Fault]:
    """Check the days before `end`. `timeline` counts all of the table's times but its strays."""
    days = _Days.if_enough(name, timeline, end, steps)
    if not days:
        return []
    faults, places = [_missing_rows(days)], days.places(cells.times)
    flags: dict[Kind, dict[str, Array]] = {"empty": cells.empty, "unlinked": cells.unlinked}
    flags["copies"] = {} if cells.copies is None else {"": cells.copies}
    for kind, columns in flags.items():
        for column, values in columns.items():
            if values.any():
                faults.append(_shift(days, places, values.astype(float), kind, column))
    for column, values in cells.numbers.items():
        sized, sizes = log_sizes(values)
        faults.append(_shift(days, places[sized], sizes, "scale", column))
    return [each for each in faults if each]
