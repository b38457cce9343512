"""Samples a database's examples in batches, and caches those that training reads in every epoch."""

import os
from collections.abc import Iterator
from typing import IO

import numpy as np

from graphmill.engines.relational.plan import Memory, RelationalProblem
from graphmill.graph.snapshot import Snapshot
from graphmill.objectives.label_files import Labels, all_labelled, labelled
from graphmill.objectives.samples import sample_places
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.sampling.temporal.facts import ViewFacts, subjects_of
from graphmill.sampling.temporal.sampler import TemporalSample, TemporalSampler


class Feed:
    def __init__(
        self, snapshot: Snapshot, view: ViewFacts, memory: Memory, branches: bool = True
    ) -> None:
        self.sampler = TemporalSampler(snapshot, view, memory.mapped, branches)
        self._chunk = memory.chunk

    def batches(self, rows: NodeIds, times: Array, size: int) -> Iterator[TemporalSample]:
        """Yield the examples in order. Several batches are sampled at once."""
        step = size * max(1, self._chunk // size)
        for start in range(0, len(rows), step):
            sample = self.sampler.sample(rows[start : start + step], times[start : start + step])
            yield from (sample.cut(at, at + size) for at in range(0, len(sample), size))
            del sample


class CachedBatches:
    """Fixed batches. An example always sees the same rows, so each batch is sampled once, on first use.

    Those that outgrow `room` go to the file `spill`, unless the snapshot is resident, where sampling
    again costs no more than reading would.
    """

    def __init__(
        self, feed: Feed, rows: NodeIds, times: Array, size: int, room: int, spill: IO[bytes]
    ) -> None:
        self._sampler = feed.sampler
        self._rows, self._times = rows, times
        self._size = size
        self._spill = spill
        self._unsampled = feed.batches(rows, times, size)
        self._cached: list[TemporalSample | int] = []  # a batch, or its offset in `spill`
        self.room = room

    def __len__(self) -> int:
        return -(-len(self._rows) // self._size)

    def _cache(self, sample: TemporalSample) -> None:
        if self.room > 0:
            self.room -= sum(array.nbytes for array in sample.blocks)
            self._cached.append(sample)
            return
        self._cached.append(self._spill.seek(0, os.SEEK_END))
        for array in (*sample.blocks, *sample.offsets):
            np.save(self._spill, array)

    def cache_first(self, count: int) -> None:
        """Sample and cache the first `count` batches, as far as there is room."""
        while len(self._cached) < count and (self.room > 0 or not self._sampler.resident):
            self._cache(next(self._unsampled))
            if len(self._cached) == len(self):
                next(self._unsampled, None)  # which frees its last chunk

    def __getitem__(self, number: int) -> TemporalSample:
        self.cache_first(number + 1)
        if number >= len(self._cached):
            span = slice(number * self._size, (number + 1) * self._size)
            return self._sampler.sample(self._rows[span], self._times[span])
        cached = self._cached[number]
        if isinstance(cached, TemporalSample):
            return cached
        self._spill.seek(cached)
        owners = [block.owner for block in self._sampler.blocks]
        blocks, offsets = ([np.load(self._spill) for _ in owners] for _ in range(2))
        return TemporalSample(blocks, offsets, owners)


def examples_of(problem: RelationalProblem, numbers: NodeIds) -> tuple[NodeIds, Array]:
    """Return some examples as the sampler takes them, and their times."""
    rows, times = (np.load(problem.examples / x)[numbers] for x in ("rows.npy", "times.npy"))
    return subjects_of(problem.view, rows, numbers % problem.view.get("periods", 1)), times


def numbers_in(problem: RelationalProblem, split: str, most: int) -> tuple[NodeIds, Labels]:
    """Return at most `most` of a split's examples, the same ones every time, with their labels."""
    numbers, labels = labelled(problem.labelled, split)
    hashes = np.load(problem.labelled.split / f"{split}_hashes.npy")
    kept = np.sort(np.argsort(hashes, kind="stable")[:most])
    return numbers[kept], labels[kept]


def newer_sample(problem: RelationalProblem, numbers: NodeIds, most: int) -> Array:
    """Draw places among some examples. Up to half are of those that came after the training split."""
    is_old = np.isin(numbers, labelled(problem.labelled, "train")[0])
    old, new = np.flatnonzero(is_old), np.flatnonzero(~is_old)
    new = new[sample_places(len(new), most // 2)]
    return np.concatenate([old[sample_places(len(old), most - len(new))], new])


def is_in_order(problem: RelationalProblem) -> bool:
    """Return whether validation follows training in time. Otherwise there is nothing to refit on."""
    times = np.load(problem.examples / "times.npy")
    train, *valid = (
        times[labelled(problem.labelled, x)[0]] for x in ("train", "valid", "promotion")
    )
    return (
        problem.is_timed
        and any(map(len, valid))
        and bool(train.max() < np.concatenate(valid).min())
    )


def closed_examples(problem: RelationalProblem) -> Iterator[tuple[int, NodeIds, Labels]]:
    """Yield the test's start, and the time when the last label is known, each with the examples closed."""
    if not is_in_order(problem):
        return
    times, ends = (np.load(problem.examples / x) for x in ("times.npy", "ends.npy"))
    (numbers, labels), test = all_labelled(problem.labelled), labelled(problem.labelled, "test")[0]
    valid = np.concatenate([labelled(problem.labelled, each)[0] for each in ("valid", "promotion")])
    starts = [int(ends[numbers].max())]
    if len(test) and times[test].min() > times[valid].max():
        starts.insert(0, int(times[test].min()))
    for start in starts:
        if len(closed := np.flatnonzero(ends[numbers] <= start)):
            yield start, numbers[closed], labels[closed]
