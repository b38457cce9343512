"""Which part each pair is in: a fold of training, validation or the test.

Pairs with times are cut by time. Others go by a hash of their two names, so a pair keeps its part
from night to night, and so do its repeats.
"""

from dataclasses import dataclass

import numpy as np

from graphmill.graph.pair_facts import FOLDS, PART, TEST, TRAINING, VALID, WEAK
from graphmill.graph.snapshot import DAY, NEVER
from graphmill.ingest.database.source import milliseconds_in
from graphmill.ingest.pairs.source import LinkOptions
from graphmill.ingest.pairs.spill import Chunk, Spill
from graphmill.ingest.times.parsing import shown_time
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.errors import InputError
from graphmill.runtime.kernels.jit import lean, mix
from graphmill.runtime.threads import over_ranges

SAMPLE = 1 << 22
FOLD_SHARE = 0.05
"""In time, each fold but the first has this share of the training pairs."""


@lean
def _draw(
    start: int,
    stop: int,
    ends: NodeIds,
    hashes: tuple[Array, Array],
    ordered: bool,
    shares: tuple[float, float],
    tags: Array,
) -> None:
    for i in range(start, stop):
        first, second = hashes[0][ends[i, 0]], hashes[1][ends[i, 1]]
        bits = mix(mix(first) + (second if ordered else mix(second)))
        draw = (bits >> np.uint64(11)) / 2.0**53
        if tags[i] & PART == 0:
            fold = np.int64(bits & np.uint64(0xFFFFFF)) % FOLDS
            tags[i] |= VALID if draw < shares[0] else TEST if draw > 1 - shares[1] else fold


def training_sample(spill: Spill, column: str) -> Array:
    """Return evenly spaced values of the pairs that the user has not held out, sorted."""
    kept, stride, seen = getattr(next(spill.chunks()), column)[:0], 1, 0
    for chunk in spill.chunks():
        values = getattr(chunk, column)[chunk.tags & (PART | WEAK) == 0]
        while seen + len(values) > SAMPLE * stride:
            kept, stride = kept[::2], 2 * stride
        kept, seen = np.concatenate([kept, values[-seen % stride :: stride]]), seen + len(values)
    return np.sort(kept)


def _cut(times: Array, count: float) -> int:
    """Return where the last `count` or so of some sorted times start. Equal times stay together."""
    if not count or not len(times):
        return len(times)
    at = int(np.searchsorted(times, times[-max(1, min(len(times), round(count)))]))
    return at or int(np.searchsorted(times, times[0], "right"))


def _starts(spill: Spill, options: LinkOptions, held: list[int], origin: str) -> Array:
    """Return the time at which each part after the first starts, or NEVER for one that is not cut off."""
    times, starts = training_sample(spill, "times"), np.full(TEST + 1, NEVER)
    if len(times) and times[0] == times[-1]:
        raise InputError(f"Every pair in {origin} has the same time. Pass --time-column none.")
    horizon, total = milliseconds_in(options.horizon), len(times)
    last = max(int(x.times[x.tags & PART == 0].max(initial=-NEVER)) for x in spill.chunks())
    start = last + (1 if (times % DAY).any() else DAY)
    for part in [*held[::-1], *range(FOLDS - 1, 0, -1)]:
        if part == FOLDS - 1:
            total = len(times)
        if horizon and len(times) and start - horizon > times[0]:
            start -= horizon
        elif horizon and part >= VALID:
            raise InputError(
                f"--horizon {options.horizon} is too long: the pairs in {origin} must span more than "
                f"{len(held)} times that. Shorten it."
            )
        elif (
            at := _cut(times, total * (options.holdout / 2 if part >= VALID else FOLD_SHARE))
        ) < len(times):
            start = int(times[at])
        starts[part], times = start, times[: np.searchsorted(times, start)]
    return starts[1:]


@dataclass(frozen=True)
class Parts:
    held: list[int]
    """We hold these parts out of the pairs that the user gave for training."""
    share: float
    starts: Array | None
    ordered: bool

    @staticmethod
    def of(spill: Spill, options: LinkOptions, shared: bool, origin: str) -> "Parts":
        held = [] if VALID in spill.given else [VALID] if TEST in spill.given else [VALID, TEST]
        held = held if options.holdout or options.horizon else []
        starts = _starts(spill, options, held, origin) if spill.timed else None
        return Parts(held, options.holdout / 2, starts, not shared or bool(options.directed))

    def tags(self, chunk: Chunk, hashes: tuple[Array, Array]) -> Array:
        """Return the tags of a chunk whose ends are numbered as `hashes` are."""
        tags = chunk.tags.copy()
        if self.starts is not None:
            parts = np.searchsorted(self.starts, chunk.times, "right").astype(np.uint8)
            return tags | parts * (tags & PART == 0)  # type: ignore[no-any-return]
        shares = self.share * (VALID in self.held), self.share * (TEST in self.held)
        over_ranges(_draw, len(tags), 16, chunk.ends, hashes, self.ordered, shares, tags)
        return tags

    def masks(self) -> tuple[int, int]:
        """Return what is seen when the test is predicted, and in later use.

        Pairs that we held out are the user's history, and return to it. The user's own validation
        pairs do only if they have times, and their test pairs never.
        """
        tested = TRAINING | (VALID in self.held or self.starts is not None) << VALID
        return tested, tested | (TEST in self.held) << TEST

    def describe(self, steps: bool) -> str:
        if not self.held:
            return "No pairs are held out but those that the data names."
        titles = {VALID: "validation", TEST: "the test"}
        if self.starts is None:
            each = " and ".join(f"{100 * self.share:g}% for {titles[x]}" for x in self.held)
            return f"Pairs are held out at random: {each}."
        each = ", and ".join(
            f"{titles[x]} starts at {shown_time(self.starts[x - 1], steps)}" for x in self.held
        )
        return f"The pairs are split by time: {each}."
