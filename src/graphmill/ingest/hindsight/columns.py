"""Which of a table's columns hold their value as of the export, and not as of their row's time.

Take the rows that existed at some past cutoff. If their events after it explain a column much
better than those before it, the column may know the future. But an honest column can foretell the
future too. So the newest rows are the control: an overwritten column fits their events so far as
closely as it fits the older rows' whole lives, and an honest one does not.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from graphmill.graph.snapshot import ALWAYS
from graphmill.ingest.hindsight.dates import YOUNG, filled_with, is_late, is_set_once
from graphmill.ingest.hindsight.fitting import Errors, errors_of, ranks_of
from graphmill.ingest.hindsight.sample import Activity, TableSample
from graphmill.runtime.arrays import Array

GAIN, LOW_GAIN = 0.1, 0.03
"""Hindsight must remove this share of a column's error, or the lower one if there is another sign."""
SIGMAS = 3
FITTED_ROWS, FEWEST_GROUPS = 3000, 40
MOST_VALUES, FEWEST_CELLS = 8, 10
"""A category's commonest values are each tested, if they have so many cells."""
_MOVING = r"last|latest|updated?|modified|edit(ed)?|changed|current|recent"
_RUNNING = r"total|count|num|status|state|score|lifetime|ltv|balance|views|votes|avg|average|active"


@dataclass
class LateColumns:
    overwritten: dict[str, str] = field(default_factory=dict)
    """No past example may see these columns. Each has the reason."""
    known_after: dict[str, str] = field(default_factory=dict)
    """Each of these columns gets its value at the date in another."""


def _has_word(name: str, words: str) -> bool:
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+", " ", name).lower()
    return bool(re.search(rf"\b({words})\b", spaced))


def is_named_as_moving(name: str) -> bool:
    return _has_word(name, _MOVING)


def _targets(sample: TableSample) -> Iterator[tuple[str, Array]]:
    """Yield each column as one or more that can be fitted: ranks, and flags of values and of gaps."""
    flags = list[tuple[str, Array]]()
    for name, cells in sample.numbers.items():
        columns = cells.reshape(len(cells), -1).T
        flags.append((name, np.isnan(columns[0])))
        for values in columns[:, ~flags[-1][1]]:
            ranks = np.zeros(len(cells))
            ranks[~flags[-1][1]] = ranks_of(values)
            yield name, ranks
    for name, codes in sample.categories.items():
        values, counts = np.unique(codes, return_counts=True)
        commonest = values[np.argsort(-counts, kind="stable")[:MOST_VALUES]]
        flags += [(name, codes == each) for each in commonest[: 1 if len(values) == 2 else None]]
    for name, own in flags:
        if FEWEST_CELLS <= own.sum() <= len(own) - FEWEST_CELLS:
            yield name, own.astype(float)


def _some(rows: Array) -> Array:
    return rows[:: 1 + len(rows) // FITTED_ROWS]


def _gains(share: Array, noise: Array) -> Array:
    """Return the share of the error that is removed, or 0 where that could be luck."""
    return np.where(1 - share > SIGMAS * noise, 1 - share, 0)


class _Tests:
    def __init__(self, sample: TableSample, births: Array, targets: Array) -> None:
        self._sample, self._births, self._targets, end = sample, births, targets, sample.end
        self._span = end - int(np.quantile(births[births < end], 0.01, method="lower"))
        self._cutoff = end - int(YOUNG * self._span)
        self._old = np.flatnonzero(births < self._cutoff)
        self._once_young = self._old[births[self._old] >= 2 * self._cutoff - end]
        self._young = np.flatnonzero((births >= self._cutoff) & (births < end))

    def _errors(self, rows: Array, activity: Activity, *cutoffs: int) -> Errors:
        """Fit the rows' columns to their age, and to what was known of their events at the cutoffs."""
        owners, features = activity.owners[rows], [self._births[rows, None].astype(float)]
        for events in activity.events:
            features += [events.summaries(owners, each, self._span) for each in cutoffs]
        return errors_of(np.hstack(features), self._targets[rows], owners)

    def maturing(self) -> Array:
        """Flag the targets that depend on a row's age among the newest rows, as they did not before."""
        gains = []
        for rows in map(_some, (self._young, self._once_young)):
            if len(rows) < FEWEST_GROUPS:
                return np.zeros(self._targets.shape[1], bool)
            own, ages = self._targets[rows], self._births[rows, None].astype(float)
            gains.append(errors_of(ages, own, rows).share_of(errors_of(None, own, rows)))
        return _gains(*gains[0]) > np.maximum(0.005, 3 * (1 - gains[1][0]))  # type: ignore[no-any-return]

    def hindsight(self, activity: Activity, bars: Array, maturing: Array) -> Array:
        """Return the share of each target's error that hindsight removes, or 0 if it seems honest."""
        cutoff, end = self._cutoff, self._sample.end
        old, once_young, young = (
            _some(rows[activity.owners[rows] >= 0])
            for rows in (self._old, self._once_young, self._young)
        )

        def is_enough(rows: Array) -> bool:
            return len(np.unique(activity.owners[rows])) >= FEWEST_GROUPS

        if not is_enough(old):
            return np.zeros(len(bars))
        before = self._errors(old, activity, cutoff)
        gains = _gains(*self._errors(old, activity, cutoff, end).share_of(before))
        # An event's columns are mostly as old as it is, so without a control they are trusted.
        is_event = not activity.is_own and (self._sample.times != ALWAYS).any()
        if not (is_enough(once_young) and is_enough(young)):
            return np.where((gains >= bars) & (not is_event), gains, 0)
        by_age, before = (self._errors(once_young, activity, *x) for x in ([], [cutoff]))
        after = self._errors(once_young, activity, cutoff, end)
        gains = np.maximum(gains, young_gains := _gains(*after.share_of(before)))
        if not (gains >= bars).any():
            return np.zeros(len(bars))
        then, then_noise = before.share_of(by_age)
        now, noise = self._errors(young, activity, end).share_of(self._errors(young, activity))
        lead = then - after.share_of(by_age)[0]
        fits_now = then - now > np.maximum(
            lead / 2, (2 if is_event else 1) * np.hypot(noise, then_noise)
        )
        is_slow = (young_gains == 0) & (gains >= 3 * bars) & (not is_event)
        return np.where((gains >= bars) & (fits_now | maturing | is_slow), gains, 0)


def _test_dates(sample: TableSample, births: Array, found: LateColumns) -> None:
    for name, dates in sample.dates.items():
        if not is_late(births, dates, sample.end):
            continue
        moves = is_named_as_moving(name) or not is_set_once(births, dates, sample.end)
        if moves:
            found.overwritten[name] = (
                "it comes after its row's time, and seems to move with each change"
            )
        for other in filled_with(sample, births, dates):
            if moves:
                found.overwritten.setdefault(other, f"it is filled in together with {name}")
            else:
                found.known_after.setdefault(other, name)


def find_late_columns(sample: TableSample) -> LateColumns:
    found, births = LateColumns(), sample.births()
    if not (births < sample.end).any():
        return found
    _test_dates(sample, births, found)
    targets = [each for each in _targets(sample) if each[0] not in found.known_after]
    if targets:
        names = [name for name, _ in targets]
        tests = _Tests(sample, births, np.column_stack([values for _, values in targets]))
        named = np.array([_has_word(name, f"{_MOVING}|{_RUNNING}") for name in names])
        maturing = tests.maturing()
        bars = np.where(named | maturing, LOW_GAIN, GAIN)
        for activity in sample.activities:
            gains = tests.hindsight(activity, bars, maturing)
            for at in np.argsort(-gains)[: np.count_nonzero(gains)]:
                reason = (
                    f"{activity.title} that came later explain it, with {gains[at]:.0%} less error"
                )
                found.overwritten.setdefault(names[at], reason)
        for at in np.flatnonzero(named & maturing):
            reason = "it is named as a running value, and the newest rows' differ from the others'"
            found.overwritten.setdefault(names[at], reason)
    found.known_after = {x: y for x, y in found.known_after.items() if x not in found.overwritten}
    return found
