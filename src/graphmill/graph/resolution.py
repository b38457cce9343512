"""Works out when a time is known. A date is known once its day is over, and a month or a year likewise."""

import numpy as np

from graphmill.graph.snapshot import ALWAYS, DAY, NEVER, Resolution, TimeSpan
from graphmill.runtime.arrays import Array

_CALENDAR = {"month": "M8[M]", "year": "M8[Y]"}


def period_numbers(times: Array, resolution: Resolution) -> Array:
    """Return the day, month or year of each time, counted from 1970. Times with a clock give days."""
    if resolution in _CALENDAR:
        return np.asarray(times).view("M8[ms]").astype(_CALENDAR[resolution]).view(np.int64)
    return times // DAY


def period_starts(numbers: Array, resolution: Resolution) -> Array:
    """Return the first moment of each period that `period_numbers` gave."""
    if resolution in _CALENDAR:
        return np.asarray(numbers).view(_CALENDAR[resolution]).astype("M8[ms]").view(np.int64)
    return numbers * DAY


def known_before(cutoffs: Array, resolution: Resolution) -> Array:
    """Move each cutoff back, so that every time before it is of a period that is over."""
    if resolution == "clock":
        return cutoffs
    return period_starts(period_numbers(cutoffs, resolution), resolution)


def known_from(times: Array, resolution: Resolution) -> Array:
    """Return the first cutoff at which each time is known. ALWAYS and NEVER stay as they are."""
    dated = (times != ALWAYS) & (times != NEVER)
    last_moments = np.where(dated, times, 0)
    if resolution != "clock":
        last_moments = period_starts(period_numbers(last_moments, resolution) + 1, resolution) - 1
    return np.where(dated, last_moments + 1, times)


def end_of(span: TimeSpan) -> int:
    """Return when a column's times end. A last day without a clock counts whole."""
    return int(known_from(np.array([span["last"]]), span["resolution"])[0])
