"""Decides where validation and the test start, by one rule wherever data is split by time."""

import numpy as np
import polars as pl

from graphmill.graph.snapshot import NEVER
from graphmill.ingest.times.parsing import are_steps, read_times, shown_time, unit_like
from graphmill.runtime.arrays import Array
from graphmill.runtime.errors import InputError
from graphmill.tables.table_file import TableFile

Given = tuple[int | None, int | None]
"""These are the times of `--valid-from` and `--test-from`."""


def _given_time(flag: str, text: str | None, table: TableFile, steps: bool) -> int | None:
    if text is None:
        return None
    cell = pl.Series(flag, [text])
    unit = unit_like(cell, table, steps)
    times = read_times(cell, table, 0, unit)[0]
    if times[0] == NEVER or are_steps(times, cell, unit) != steps:
        wanted = "a number, as the data's times are" if steps else "a date, such as 2024-01-31"
        raise InputError(f"{flag} is {text!r}, but must be {wanted}.")
    return int(times[0])


def given_starts(
    valid_from: str | None, test_from: str | None, table: TableFile, steps: bool
) -> Given:
    """Read `--valid-from` and `--test-from` as cells of `table` would be read."""
    valid = _given_time("--valid-from", valid_from, table, steps)
    test = _given_time("--test-from", test_from, table, steps)
    if valid is not None and test is not None:
        check_order(valid, test, steps)
    return valid, test


def check_order(valid_from: int, test_from: int, steps: bool) -> None:
    if valid_from >= test_from:
        raise InputError(
            f"Validation starts at {shown_time(valid_from, steps)}, which is not before the test, at "
            f"{shown_time(test_from, steps)}. Mend --valid-from or --test-from."
        )


def start_of_latest(times: Array, count: float, spared: int = 1) -> int:
    """Return the time at which about the last `count` of `times` start, or NEVER if none can be cut off.

    Equal times stay together, and the `spared` earliest different times stay before the cut.
    """
    distinct, counts = np.unique(times, return_counts=True)
    if not count or len(distinct) <= spared:
        return NEVER
    sizes = np.cumsum(counts[spared:][::-1])
    return int(distinct[-1 - np.abs(sizes - count).argmin()])


def split_starts(times: Array, shares: tuple[float, float], given: Given) -> tuple[int, int]:
    """Return where validation and the test start, with NEVER for one that gets nothing.

    A start that is not given is chosen so that its split has about its share of `times`, which
    may be a sample. If only validation's start is given, what follows it is cut by the shares.
    """
    valid, test = given
    if test is None and valid is None:
        test = start_of_latest(times, shares[1] * len(times), 2 if shares[0] else 1)
    elif test is None:
        later = times[times >= valid]
        test = start_of_latest(later, len(later) * shares[1] / (sum(shares) or 1))
    if valid is None:
        earlier = times[times < test]
        valid = start_of_latest(earlier, len(earlier) * shares[0] / (1 - shares[1]))
    return min(valid, test), test


def describe_starts(valid_from: int, test_from: int, steps: bool) -> str:
    starts = {"validation": valid_from} if valid_from < test_from else {}
    starts |= {"the test": test_from} if test_from != NEVER else {}
    parts = [f"{name} starts at {shown_time(time, steps)}" for name, time in starts.items()]
    text = ", and ".join(parts) or "nothing is held out"
    return f"{text[0].upper()}{text[1:]}."
