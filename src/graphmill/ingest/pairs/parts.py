"""Decides which part each pair is in: a fold of training, validation or the test.

Pairs with times are cut by time. Others go by a hash of their two names, so a pair keeps its part
from night to night, and so do its repeats. Those that have only an order get their parts in `steps.py`.
"""

from dataclasses import dataclass

import numpy as np

from graphmill.graph.pair_facts import FOLDS, PART, TEST, TRAINING, VALID
from graphmill.graph.snapshot import NEVER
from graphmill.ingest.database.source import milliseconds_in
from graphmill.ingest.pairs.cleaning import CleanPairs
from graphmill.ingest.pairs.reading import SpilledPairs
from graphmill.ingest.pairs.sampling import Hashes, PairSample, pair_hash
from graphmill.ingest.pairs.source import LinkOptions
from graphmill.ingest.pairs.spill import Chunk
from graphmill.ingest.times import cutoffs
from graphmill.ingest.times.parsing import shown_time
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.errors import InputError
from graphmill.runtime.kernels.jit import no_alloc_kernel
from graphmill.runtime.threads import over_ranges

FOLD_SHARE = 0.05
"""In time, each fold but the first has this share of the training pairs."""


@no_alloc_kernel
def _draw(
    start: int,
    stop: int,
    ends: NodeIds,
    hashes: Hashes,
    ordered: bool,
    shares: tuple[float, float],
    tags: Array,
) -> None:
    """Add to each tag that the user left for training a part, drawn by the hash of the pair."""
    for i in range(start, stop):
        bits = pair_hash(ends, i, hashes, ordered)
        draw = (bits >> np.uint64(11)) / 2.0**53
        if tags[i] & PART == 0:
            fold = np.int64(bits & np.uint64(0xFFFFFF)) % FOLDS
            tags[i] |= VALID if draw < shares[0] else TEST if draw > 1 - shares[1] else fold


def _shares(share: float, held: list[int]) -> tuple[float, float]:
    return share if VALID in held else 0.0, share if TEST in held else 0.0


def _check_given(read: SpilledPairs, held: list[int], first: int, last: int) -> None:
    """Refuse a start of validation or of the test that would leave a split empty, or replace the user's."""
    flags = "--valid-from", "--test-from"
    for flag, part, start in zip(flags, (VALID, TEST), read.starts, strict=True):
        if start is not None and part not in held:
            raise InputError(f"The pairs come with a split of their own. Leave out {flag}.")
        if start is not None and not first < start <= last:
            shown = [shown_time(each, read.steps) for each in (start, first, last)]
            raise InputError(
                f"{flag} is {shown[0]}, but the pairs in {read.origin} run from {shown[1]} to "
                f"{shown[2]}. Give a time between those."
            )


def _held_starts(
    read: SpilledPairs, times: Array, end: int, options: LinkOptions, held: list[int]
) -> tuple[int, int]:
    """Return where validation and the test start, or NEVER for one that is not cut off."""
    horizon, (valid, test) = milliseconds_in(options.horizon), read.starts
    if not (horizon and held):
        return cutoffs.split_starts(times, _shares(options.holdout / 2, held), read.starts)
    if test is None:
        test = end - horizon if TEST in held else NEVER
    if valid is None:
        valid = min(test, end) - horizon
    if valid <= times[0]:
        raise InputError(
            f"--horizon {options.horizon} is too long: the pairs in {read.origin} must span more than "
            f"{len(held)} times that. Shorten it."
        )
    cutoffs.check_order(valid, test, read.steps)
    return valid, test


def _starts(
    read: SpilledPairs, pairs: CleanPairs, sample: PairSample, options: LinkOptions, held: list[int]
) -> Array:
    """Return the time at which each part after the first starts, or NEVER for one that is not cut off."""
    times, starts = np.sort(sample.training.times), np.full(TEST + 1, NEVER)
    if not len(times):
        return starts[1:]
    if times[0] == times[-1]:
        raise InputError(f"Every pair in {read.origin} has the same time. Pass --time-column none.")
    _check_given(read, held, times[0], sample.last)
    end = int(pairs.known_from(np.array([sample.last]))[0])
    horizon = milliseconds_in(options.horizon)
    starts[VALID:] = _held_starts(read, times, end, options, held)
    start = min(end, int(starts[VALID]))
    size = FOLD_SHARE * np.searchsorted(times, start)
    for fold in range(FOLDS - 1, 0, -1):
        if horizon and start - horizon > times[0]:
            start -= horizon
        else:
            earlier = times[: np.searchsorted(times, start)]
            start = min(start, cutoffs.start_of_latest(earlier, size))
        starts[fold] = start
    return starts[1:]


@dataclass(frozen=True)
class Parts:
    """Assigns pairs to parts: by the times at which the parts start or, without `starts`, by hash."""

    held: list[int]
    """These parts (VALID, TEST) are taken out of the pairs that the user gave for training."""
    share: float
    starts: Array | None
    ordered: bool
    by_steps: bool

    @staticmethod
    def of(
        read: SpilledPairs,
        pairs: CleanPairs,
        sample: PairSample,
        options: LinkOptions,
        ordered: bool,
    ) -> "Parts":
        held = [] if VALID in pairs.given else [VALID] if TEST in pairs.given else [VALID, TEST]
        if not (options.holdout or options.horizon or read.starts != (None, None)):
            held = []
        starts = _starts(read, pairs, sample, options, held) if pairs.dated else None
        return Parts(held, options.holdout / 2, starts, ordered, bool(options.order_column))

    def tags(self, chunk: Chunk, hashes: Hashes) -> Array:
        """Return the tags of a chunk whose ends are numbered as `hashes` are."""
        tags = chunk.tags.copy()
        if self.by_steps:
            return tags
        if self.starts is not None:
            parts = np.searchsorted(self.starts, chunk.times, "right").astype(np.uint8)
            return tags | parts * (tags & PART == 0)  # type: ignore[no-any-return]
        shares = _shares(self.share, self.held)
        over_ranges(_draw, len(tags), 16, chunk.ends, hashes, self.ordered, shares, tags)
        return tags

    def masks(self) -> tuple[int, int]:
        """Return the parts that a model sees when it predicts the test, and in later use.

        Both are bit masks. Pairs that we held out are seen again afterwards. The validation pairs
        that the user gave are seen only if they have times, and their test pairs never.
        """
        tested = (
            TRAINING | (VALID in self.held or self.by_steps or self.starts is not None) << VALID
        )
        return tested, tested | (TEST in self.held) << TEST

    def describe(self, steps: bool) -> str:
        if not self.held:
            return "Only the pairs that the data marks as valid or test are held out."
        titles = {VALID: "validation", TEST: "the test"}
        if self.by_steps:
            first = "Each user's last step is held out for the test, and the one before it for validation."
            return (
                first
                if TEST in self.held
                else "Each user's last step of training is held out for validation."
            )
        if self.starts is None:
            shares = " and ".join(f"{100 * self.share:g}% for {titles[part]}" for part in self.held)
            return f"Pairs are held out at random: {shares}."
        starts = cutoffs.describe_starts(self.starts[-2], self.starts[-1], steps)
        return f"The pairs are split by time. {starts}"
