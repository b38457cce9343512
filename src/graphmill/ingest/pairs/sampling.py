"""Draws a sample of the pairs, in which the copies of a row count once, as they do in the lists."""

from dataclasses import dataclass

import numpy as np

from graphmill.graph.pair_facts import PART, WEAK
from graphmill.graph.snapshot import ALWAYS
from graphmill.ingest.pairs.cleaning import CleanPairs
from graphmill.ingest.pairs.spill import Chunk
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.kernels.jit import inline, mix, no_alloc_kernel
from graphmill.runtime.threads import ahead, over_ranges

SAMPLE = 1 << 20
Hashes = tuple[Array, Array]
"""These are the hashes of the sources' ids and of the targets', indexed by final number."""


@inline
def pair_hash(ends: NodeIds, i: int, hashes: Hashes, ordered: bool) -> np.uint64:
    first, second = hashes[0][ends[i, 0]], hashes[1][ends[i, 1]]
    return mix(mix(first) + (second if ordered else mix(second)))  # type: ignore[no-any-return]


@no_alloc_kernel
def _hash_events(
    start: int, stop: int, chunk: Chunk, hashes: Hashes, ordered: bool, out: Array
) -> None:
    for i in range(start, stop):
        time = chunk.times[i] if len(chunk.times) else 0
        out[i] = mix(pair_hash(chunk.ends, i, hashes, ordered) + np.uint64(time))


@dataclass(frozen=True)
class PairSample:
    pairs: Chunk
    rate: int
    """One pair in `rate` was drawn."""
    last: int
    """This is the last time among all the pairs that the user has not held out."""

    @staticmethod
    def of(pairs: CleanPairs, hashes: Hashes, ordered: bool) -> "PairSample":
        """Draw by a hash of each pair and its time, so that the order of the rows changes nothing."""
        rate, last = -(-pairs.count // SAMPLE), ALWAYS
        drawn, drawn_keys = list[Chunk](), list[Array]()
        for chunk in ahead(pairs.chunks()):
            keys = np.empty(len(chunk.tags), np.uint64)
            over_ranges(_hash_events, len(keys), 16, chunk, hashes, ordered, keys)
            rows = np.flatnonzero(keys <= (2**64 - 1) // rate)
            drawn.append(chunk.where(rows))
            drawn_keys.append(keys[rows])
            if pairs.timed:
                last = int(chunk.times.max(initial=last, where=chunk.tags & PART == 0))
        found, keys = Chunk.joined(drawn), np.concatenate(drawn_keys)
        if (np.diff(np.sort(keys)) == 0).any():
            heaviest = np.argsort(-found.weights) if pairs.weighted else np.arange(len(keys))
            found = found.where(heaviest[np.unique(keys[heaviest], return_index=True)[1]])
        return PairSample(found, rate, last)

    @property
    def training(self) -> Chunk:
        """Return the pairs that count, and that the user has not held out."""
        return self.pairs.where(self.pairs.tags & (PART | WEAK) == 0)
