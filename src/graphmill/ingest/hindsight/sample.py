"""Holds the input of the hindsight tests: some rows of a table, and the events that concern them."""

from dataclasses import dataclass, field

import numpy as np

from graphmill.graph.snapshot import ALWAYS, DAY, NEVER
from graphmill.runtime.arrays import Array


@dataclass(frozen=True)
class SortedEvents:
    """Timed events, sorted by their owners and then by their times."""

    owners: Array
    times: Array
    weights: Array | None = None
    """An event of a thinned list stands for this many."""
    amounts: Array | None = None
    """These are a few of the events' own numbers, as (events, columns)."""

    @staticmethod
    def of(owners: Array, times: Array, amounts: Array | None = None) -> "SortedEvents":
        """Sort some events, and leave out those without an owner or a time."""
        kept = np.flatnonzero((owners >= 0) & (times != ALWAYS) & (times != NEVER))
        kept = kept[np.lexsort((times[kept], owners[kept]))]
        amounts = None if amounts is None else amounts[kept]
        return SortedEvents(owners[kept], times[kept], amounts=amounts)

    def since(self, start: int) -> "SortedEvents":
        kept = self.times >= start
        rest = (None if each is None else each[kept] for each in (self.weights, self.amounts))
        return SortedEvents(self.owners[kept], self.times[kept], *rest)

    def ranges(self, owners: Array) -> tuple[Array, Array]:
        return np.searchsorted(self.owners, owners), np.searchsorted(self.owners, owners, "right")

    def _stops_at(self, starts: Array, stops: Array, cutoff: int) -> Array:
        before = np.concatenate([[0], np.cumsum(self.times < cutoff)])
        return starts + before[stops] - before[starts]  # type: ignore[no-any-return]

    def summaries(self, owners: Array, cutoff: int, span: int) -> Array:
        """Return what was known of each owner's events at a cutoff, as (owners, features)."""
        starts, stops = self.ranges(owners)
        ends = self._stops_at(starts, stops, cutoff)
        weights = np.ones(len(self.times)) if self.weights is None else self.weights
        counts, times = np.concatenate([[0], np.cumsum(weights)]), np.append(self.times, 0)
        features = [counts[ends] - counts[starts]]
        for share in (4, 16):
            since = self._stops_at(starts, stops, cutoff - span // share)
            features.append(counts[ends] - counts[since])
        for place in (starts, ends - 1):
            features.append(np.where(ends > starts, (cutoff - times[place]) / DAY, np.inf))
        for amount in () if self.amounts is None else self.amounts.T:
            finite = np.nan_to_num(amount, posinf=0, neginf=0)
            sums = np.concatenate([[0], np.cumsum(finite * weights)])
            total = sums[ends] - sums[starts]
            features += [total, total / features[0].clip(1)]
        return np.column_stack(features)


@dataclass(frozen=True)
class Activity:
    """The events of the tested rows themselves, or those of the rows that one of their links leads to."""

    title: str
    """This names the events in a sentence, such as "its later orders"."""
    owners: Array
    """Each tested row has its owner among the events', or -1."""
    events: list[SortedEvents]
    is_own: bool = True


@dataclass(frozen=True)
class TableSample:
    """Rows that were drawn without regard to their times. Some thousands are enough."""

    times: Array
    """A row without a time has ALWAYS."""
    end: int
    """The export was taken at this time."""
    numbers: dict[str, Array] = field(default_factory=dict)
    """An empty cell is NaN. A column of vectors may be given as (rows, a few of its values)."""
    categories: dict[str, Array] = field(default_factory=dict)
    """Each value has an integer, and an empty cell has 0."""
    dates: dict[str, Array] = field(default_factory=dict)
    """An empty cell is NEVER."""
    links: dict[str, Array] = field(default_factory=dict)
    """These flag the rows in which each link is filled."""
    activities: list[Activity] = field(default_factory=list)

    def creation_times(self) -> Array:
        """Return each row's time or, where it has none, that of its first event. The rest have NEVER."""
        firsts = np.full(len(self.times), NEVER)
        for activity in (each for each in self.activities if each.is_own):
            for events in activity.events:
                starts, stops = events.ranges(activity.owners)
                first = np.where(stops > starts, np.append(events.times, 0)[starts], NEVER)
                firsts = np.minimum(firsts, first)
        return np.where(self.times == ALWAYS, firsts, self.times)
