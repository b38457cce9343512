"""Reads the spill, drops its unusable pairs and gives the ids their final numbers. It writes no file."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from graphmill.graph.pair_facts import WEAK
from graphmill.graph.resolution import known_from
from graphmill.graph.snapshot import DAY, NEVER
from graphmill.ingest.pairs.reading import SpilledPairs
from graphmill.ingest.pairs.sides import SideIds
from graphmill.ingest.pairs.source import LinkOptions
from graphmill.ingest.pairs.spill import Chunk
from graphmill.ingest.times.timeline import Timeline, describe_strays
from graphmill.runtime.arrays import Array
from graphmill.runtime.errors import InputError
from graphmill.tables.facts import RowCount

NO_END, GUEST, SELF = "no user or no item", "guest id", "links a node to itself"


class CleanPairs:
    """Passes over the spill once to count what is left out, and then gives the rest as often as asked."""

    def __init__(self, read: SpilledPairs, sides: list[SideIds], options: LinkOptions) -> None:
        self._read, self._sides, self._least = read, sides, options.min_weight
        self.timed, self.weighted = read.spill.timed, read.spill.weighted
        self.dated = self.timed and not options.order_column
        self.rows: list[RowCount] = []
        self.given: set[int] = set()
        """These are the parts (0 for training, VALID or TEST) for which the user gave pairs."""
        self.count = self.too_light = self._unweighted = self._undated = 0
        timeline = Timeline.of(
            (each.times[: None if self.dated else 0] for each in self._counted()), read.unit
        )
        self.span = timeline.span()
        if 2 * self._undated > self.count:
            raise InputError(
                f"{self._undated:,} of the {self.count:,} pairs in {read.origin} have no time. Fill them "
                "in, or pass --time-column none."
            )
        is_mixed = self.span["resolution"] == "day" and (timeline.lasts % DAY).any()
        starts_the_day = timeline.firsts % DAY == 0
        self._whole_days = timeline.days[starts_the_day & is_mixed & (not read.steps)]
        """These days have pairs without a clock beside some with one, so their order is unknown."""

    def numbered(self, chunk: Chunk) -> Chunk:
        """Give a chunk of the spill its final numbers, in place."""
        for end in (0, -1):
            chunk.ends[:, end] = self._sides[end].numbers.take(chunk.ends[:, end])
        return chunk

    def _kept(self, chunk: Chunk, left_out: Counter[str]) -> Chunk:
        sources, targets = self.numbered(chunk).ends.T
        reasons = {NO_END: (sources < 0) | (targets < 0)}
        if len(self._sides[0].guests):
            reasons[GUEST] = np.isin(sources, self._sides[0].guests)
        if len(self._sides) == 1:
            reasons[SELF] = sources == targets
        kept = np.ones(len(sources), bool)
        for reason, rows in reasons.items():
            left_out[reason] += int(np.count_nonzero(rows & kept))
            kept &= ~rows
        return chunk if kept.all() else chunk.where(kept)

    def _are_light(self, weights: Array) -> Array:
        return weights < self._least if self._least else weights <= 0

    def _counted(self) -> Iterator[Chunk]:
        """Yield the usable pairs, and add them up in `count`, `given`, `rows` and the other counters."""
        start = 0
        for rows in self._read.rows:
            left_out, before = Counter(rows["left_out"]), self.count
            for chunk in self._read.spill.chunks(start, start + rows["used"]):
                chunk = self._kept(chunk, left_out)
                self.count += len(chunk.tags)
                self.given |= set(np.flatnonzero(np.bincount(chunk.tags)).tolist())
                self._undated += int(np.count_nonzero(chunk.times == NEVER))
                if self.weighted:
                    self.too_light += int(self._are_light(chunk.weights).sum())
                    self._unweighted += int((np.isnan(chunk.weights) & (chunk.tags == 0)).sum())
                yield chunk
            start += rows["used"]
            self.rows.append(rows | {"used": self.count - before, "left_out": dict(+left_out)})

    def chunks(self) -> Iterator[Chunk]:
        """Yield the usable pairs. A light or undated one is tagged WEAK: known, but not learned or scored."""
        for chunk in self._read.spill.chunks():
            _, tags, times, weights = chunk = self._kept(chunk, Counter())
            if self.weighted:
                tags |= np.uint8(WEAK) * self._are_light(weights)
            if self._undated or self.span["strays"]:
                unknown = (times < self.span["first"]) | (times > self.span["last"])
                tags[unknown] |= WEAK
                times[unknown] = self.span["first"]
            if len(self._whole_days):
                times -= times % DAY * np.isin(times // DAY, self._whole_days)
            yield chunk

    def known_from(self, times: Array) -> Array:
        """Return the first moment at which each time is known. A date is known when its day is over."""
        if not self.dated:
            return times + 1
        ends = known_from(times, self.span["resolution"])
        return np.where(times % DAY == 0, ends, known_from(times, "clock"))

    def notes(self) -> list[str]:
        unused = "learned or predicted, and count only as known"
        counted = {
            f"pairs weigh too little to be {unused}": self.too_light,
            "pairs have no weight, and get the usual one": self._unweighted,
            f"pairs have no time. They are not {unused}": self._undated,
        }
        notes = [f"{count:,} {text}." for text, count in counted.items() if count]
        if self.span["strays"]:
            strays = describe_strays(self.span, self._read.title, self._read.steps)
            notes.append(f"{strays}. Those pairs are not {unused}.")
        if len(self._whole_days):
            notes.append(
                f"On {len(self._whole_days):,} days some pairs have a clock and others only a date, so "
                "the pairs of each such day are taken to be at one time."
            )
        return notes
