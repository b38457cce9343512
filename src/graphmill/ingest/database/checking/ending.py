"""Finds when a database's data ends, which counts as "now", and which tables stop before that."""

import time
from dataclasses import dataclass, field

import numpy as np

from graphmill.graph.snapshot import ALWAYS, DAY
from graphmill.ingest.times.parsing import shown_time
from graphmill.ingest.times.timeline import GAP_FACTOR, NEARBY_DAYS, Timeline

FEWEST_AHEAD = 5
"""A table shows that another is stale only if it has this many rows after the other's last."""


@dataclass
class Ending:
    now: int
    complete_until: int
    """This is the present if the events reach beyond it, as bookings do, and otherwise `now`."""
    ended: dict[str, str] = field(default_factory=dict)
    """Each table that stops long before the others has a clause that says so."""
    busiest: str | None = None


def _gaps(timeline: Timeline) -> tuple[int, int]:
    """Return the usual and the longest time between a table's recent days with rows."""
    gaps = np.diff(timeline.days[-NEARBY_DAYS:]) if len(timeline.days) > 1 else np.ones(1)
    return int(np.median(gaps)) * DAY, int(gaps.max()) * DAY


def _is_schedule(timeline: Timeline, steps: bool) -> bool:
    """Return whether a table is a calendar, or lists what is planned, and so says nothing of now."""
    is_calendar = (timeline.counts == 1).all() and (np.diff(timeline.days) == 1).all()
    return bool(is_calendar or (not steps and timeline.lasts[-1] > time.time() * 1000 + DAY))


def ending_of(timelines: dict[str, Timeline], of_events: set[str], steps: bool) -> Ending:
    """Find when the busiest table of events ends, and the others that end about then.

    `of_events` has the tables that link to others. A table that reaches much further holds plans
    or strays, or else the events are stale. In each case, the later time is not the data's.
    """
    timelines = {name: each for name, each in timelines.items() if len(each.days)}
    if not timelines:
        return Ending(ALWAYS, ALWAYS)
    ends = {name: each.end() for name, each in timelines.items()}
    logs = {name for name, each in timelines.items() if not _is_schedule(each, steps)}
    busiest = max(timelines, key=lambda x: (x in of_events, x in logs, timelines[x].counts.sum()))
    reach = ends[busiest] + GAP_FACTOR * _gaps(timelines[busiest])[0]
    is_small = timelines[busiest].counts.sum() < 10 * FEWEST_AHEAD
    now = max(end for end in ends.values() if end <= reach or is_small)
    present = int(time.time() * 1000)
    is_ahead = not steps and timelines[busiest].firsts[0] < present < now
    ending = Ending(now, present if is_ahead else now, busiest=busiest)
    for name in (each for each in timelines if each in of_events):
        limit = ends[name] + GAP_FACTOR * _gaps(timelines[name])[1]
        for other in sorted(logs - {name}):
            ahead = int(timelines[other].counts[timelines[other].firsts >= ends[name]].sum())
            if ends[other] > limit and ahead >= FEWEST_AHEAD:
                last = shown_time((ends[name] - 1) // DAY * DAY, steps)
                other_last = shown_time((ends[other] - 1) // DAY * DAY, steps)
                ending.ended[name] = (
                    f"{name} ends on {last}, while {other} goes on until {other_last}, with {ahead:,} "
                    "more rows"
                )
    return ending
