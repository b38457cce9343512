"""Finds the columns that hold their value as of the export, and not as of their row's time.

Take the rows that existed at some past cutoff. If their events after it explain a column much
better than those before it, the column may know the future. But an honest column can foretell the
future too. So the newest rows are the control: an overwritten column fits their events so far as
closely as it fits the older rows' whole lives, and an honest one does not.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from graphmill.graph.snapshot import ALWAYS
from graphmill.ingest.hindsight.dates import YOUNG, filled_with, is_late, is_set_once
from graphmill.ingest.hindsight.fitting import Errors, errors_of, fitting_side_by_side, ranks_of
from graphmill.ingest.hindsight.sample import Activity, TableSample
from graphmill.runtime.arrays import Array
from graphmill.runtime.threads import map_on_threads

GAIN, LOW_GAIN = 0.1, 0.03
"""Hindsight must remove this share of a column's error, or the lower one if there is another sign."""
TRAIT_GAIN = 1.25 * YOUNG
"""More events of the same kind tell more of a lasting trait too, but remove no more error than this."""
SIGMAS = 3
FITTED_ROWS, FEWEST_GROUPS = 3000, 40
MOST_VALUES, FEWEST_CELLS = 8, 10
"""A category's commonest values are each tested, if they have so many cells."""
_CHANGING = r"last|latest|updated?|modified|edit(ed)?|changed|current|recent"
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


def is_named_as_changing(name: str) -> bool:
    return _has_word(name, _CHANGING)


def _targets(sample: TableSample) -> Iterator[tuple[str, Array]]:
    """Yield each column as one or more that can be fitted: ranks, and flags of values and of gaps."""
    flags = list[tuple[str, Array]]()
    for name, cells in sample.numbers.items():
        columns = cells.reshape(len(cells), -1).T
        is_empty = np.isnan(columns[0])
        flags.append((name, is_empty))
        for values in columns[:, ~is_empty]:
            ranks = np.zeros(len(cells))
            ranks[~is_empty] = ranks_of(values)
            yield name, ranks
    for name, codes in sample.categories.items():
        values, counts = np.unique(codes, return_counts=True)
        commonest = values[np.argsort(-counts, kind="stable")[:MOST_VALUES]]
        flags += [(name, codes == each) for each in commonest[: 1 if len(values) == 2 else None]]
    for name, flagged in flags:
        if FEWEST_CELLS <= flagged.sum() <= len(flagged) - FEWEST_CELLS:
            yield name, flagged.astype(float)


def _some(rows: Array) -> Array:
    return rows[:: 1 + len(rows) // FITTED_ROWS]


def _gains(share: Array, noise: Array) -> Array:
    """Return the share of the error that is removed, or 0 where that could be luck."""
    return np.where(1 - share > SIGMAS * noise, 1 - share, 0)


class _HindsightTests:
    """Compares fits of `targets`, (rows, targets), to the events before and after one past cutoff.

    Rows made before the cutoff are old, and later ones young. The once-young were as young at the
    cutoff as the young are now. `named` flags the targets whose names suggest a running value.
    """

    def __init__(self, sample: TableSample, created: Array, targets: Array, named: Array) -> None:
        self._sample, self._created, self._targets = sample, created, targets
        end = sample.end
        self._span = end - int(np.quantile(created[created < end], 0.01, method="lower"))
        self._cutoff = end - int(YOUNG * self._span)
        self._old = np.flatnonzero(created < self._cutoff)
        self._once_young = self._old[created[self._old] >= 2 * self._cutoff - end]
        self._young = np.flatnonzero((created >= self._cutoff) & (created < end))
        self._named, self._maturing = named, self._find_maturing()
        self._thresholds = np.where(named | self._maturing, LOW_GAIN, GAIN)

    def _errors(self, rows: Array, activity: Activity, *cutoffs: int) -> Errors:
        """Fit the rows' columns to their age, and to what was known of their events at the cutoffs."""
        owners, features = activity.owners[rows], [self._created[rows, None].astype(float)]
        for events in activity.events:
            known = [events.summaries(owners, each, self._span) for each in cutoffs]
            features += [*known, *(later[:, :1] - known[0][:, :1] for later in known[1:])]
        return errors_of(np.hstack(features), self._targets[rows], owners)

    def _find_maturing(self) -> Array:
        """Flag the targets that depend on a row's age among the newest rows, as they did not before."""
        gains = []
        for rows in map(_some, (self._young, self._once_young)):
            if len(rows) < FEWEST_GROUPS:
                return np.zeros(self._targets.shape[1], bool)
            targets, ages = self._targets[rows], self._created[rows, None].astype(float)
            gains.append(errors_of(ages, targets, rows).share_of(errors_of(None, targets, rows)))
        return _gains(*gains[0]) > np.maximum(0.005, 3 * (1 - gains[1][0]))  # type: ignore[no-any-return]

    def _young_differ(self) -> Array:
        """Flag the targets whose mean among the newest rows is not that of the older ones."""
        newest, older = self._young[np.argsort(-self._created[self._young])], self._once_young
        spread, differ = self._targets.std(axis=0), np.zeros(self._targets.shape[1], bool)
        # Of rows that are dated by their first event, the newest are just those that took long to have one.
        is_dated = (self._sample.times != ALWAYS).any()
        for rows in (newest, newest[: len(newest) // 5]) if is_dated else (newest,):
            gap = np.abs(self._targets[rows].mean(axis=0) - self._targets[older].mean(axis=0))
            differ |= gap > spread * max(0.1, SIGMAS * (1 / len(rows) + 1 / len(older)) ** 0.5)
        return differ

    def _is_no_trait(self, rows: Array, activity: Activity, gains: Array) -> Array:
        """Flag the targets that cannot be lasting traits, where there are no new rows to compare with.

        Early and late events tell equally of a trait.
        """
        end = self._sample.end
        middle = end - self._span // 2
        late = replace(activity, events=[each.since(middle) for each in activity.events])
        share, noise = self._errors(rows, late, end).share_of(self._errors(rows, activity, middle))
        return self._named | (gains > TRAIT_GAIN) | (share < 1 - np.maximum(GAIN, 2 * noise))  # type: ignore[no-any-return]

    def hindsight(self, activity: Activity) -> Array:
        """Return the share of each target's error that hindsight removes, or 0 if it seems honest."""
        cutoff, end, thresholds = self._cutoff, self._sample.end, self._thresholds
        old, once_young, young = (
            _some(rows[activity.owners[rows] >= 0])
            for rows in (self._old, self._once_young, self._young)
        )

        def is_enough(rows: Array) -> bool:
            return len(np.unique(activity.owners[rows])) >= FEWEST_GROUPS

        if not is_enough(old):
            return np.zeros(len(thresholds))
        before = self._errors(old, activity, cutoff)
        gains = _gains(*self._errors(old, activity, cutoff, end).share_of(before))
        # An event's columns are mostly as old as it is, so they are left out only on clear evidence.
        is_event = not activity.is_own and (self._sample.times != ALWAYS).any()
        if not (is_enough(once_young) and is_enough(young)):
            is_high = gains >= thresholds
            if is_event or not is_high.any():
                return np.zeros(len(thresholds))
            return np.where(is_high & self._is_no_trait(old, activity, gains), gains, 0)
        before = self._errors(once_young, activity, cutoff)
        after = self._errors(once_young, activity, cutoff, end)
        young_gains = _gains(*after.share_of(before))
        gains = np.maximum(gains, young_gains)
        if not (gains >= thresholds).any():
            return np.zeros(len(thresholds))

        by_age = self._errors(once_young, activity)
        then, then_noise = before.share_of(by_age)
        now, now_noise = self._errors(young, activity, end).share_of(self._errors(young, activity))
        lead, noise = then - after.share_of(by_age)[0], np.hypot(then_noise, now_noise)
        is_late = self._maturing | (then - now > np.maximum(lead / 2, 2 * noise))
        if not is_event:
            is_slow = (young_gains == 0) & (gains >= 3 * thresholds)
            is_large = gains > TRAIT_GAIN
            is_unclear = self._young_differ() | (is_large & (then - now > lead / 2))
            is_late |= is_slow | (is_unclear & (lead >= LOW_GAIN)) | (self._named & (gains >= GAIN))
        return np.where((gains >= thresholds) & is_late, gains, 0)


def find_late_dates(sample: TableSample) -> LateColumns:
    """Test only the dates, and the columns that are filled in with them."""
    found, created = LateColumns(), sample.creation_times()
    for name, dates in sample.dates.items():
        if not is_late(created, dates, sample.end):
            continue
        moves = is_named_as_changing(name) or not is_set_once(created, dates, sample.end)
        if moves:
            reason = "it comes after its row's time, and seems to move with each change"
            found.overwritten[name] = reason
        for other in filled_with(sample, created, dates):
            if moves:
                found.overwritten.setdefault(other, f"it is filled in together with {name}")
            else:
                found.known_after.setdefault(other, name)
    return found


def find_late_columns(sample: TableSample, dates: LateColumns | None = None) -> LateColumns:
    """Test all columns. `dates`, from `find_late_dates` on a larger sample, is extended in place."""
    found, created = dates or find_late_dates(sample), sample.creation_times()
    if not (created < sample.end).any():
        return found
    targets = [each for each in _targets(sample) if each[0] not in found.known_after]
    if targets:
        names = [name for name, _ in targets]
        named = np.array([_has_word(name, f"{_CHANGING}|{_RUNNING}") for name in names])
        matrix = np.column_stack([values for _, values in targets])
        with fitting_side_by_side():
            tests = _HindsightTests(sample, created, matrix, named)
            all_gains = map_on_threads(tests.hindsight, sample.activities)
        for activity, gains in zip(sample.activities, all_gains, strict=True):
            for at in np.argsort(-gains)[: np.count_nonzero(gains)]:
                reason = f"{activity.title} explain it with {gains[at]:.0%} less error"
                found.overwritten.setdefault(names[at], reason)
    for name in found.overwritten:
        found.known_after.pop(name, None)
    return found
