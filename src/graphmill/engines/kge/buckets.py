"""Writes training triples in buckets by their ends' partitions, and plans and reads an epoch's windows."""

from collections import Counter
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np

from graphmill.engines.kge.plan import WINDOW
from graphmill.graph.grouping import write_grouped
from graphmill.graph.row_file import RowFile
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.kernels.jit import address_of, kernel, mix, prefetch
from graphmill.runtime.progress import Bar
from graphmill.store.artifacts import Artifact, Draft

TRIPLES, OFFSETS = "train.npy", "offsets.npy"

Piece = tuple[int, int, int, int]
"""The partitions of the heads and of the tails, and a range of the bucketed triples."""


def write_buckets(index: Artifact, partitions: int, draft: Draft, source: str = TRIPLES) -> None:
    """Write a file's triples to `draft` by bucket, in their order. Entities become rows of partitions."""
    file = RowFile(index / source)
    if partitions == 1:
        draft.adopt(index, source, TRIPLES)
        np.save(draft / OFFSETS, np.array([0, len(file)]))
        return

    def chunks(bar: Bar) -> Iterator[tuple[NodeIds, NodeIds]]:
        for _, triples in file.scan(2 * WINDOW):
            rows = triples // np.int32(partitions)
            parts = triples - rows * np.int32(partitions)
            rows[:, 1] = triples[:, 1]
            yield rows, parts[:, 0] * np.int32(partitions) + parts[:, 2]
            bar.advance(len(rows))

    with Bar("bucket", 2 * len(file)) as bar:
        sizes = sum(np.bincount(keys, minlength=partitions**2) for _, keys in chunks(bar))
        np.save(draft / OFFSETS, write_grouped(draft / TRIPLES, 3, np.asarray(sizes), chunks(bar)))


def visiting_order(partitions: list[int], resident: int) -> list[list[int]]:
    """Return sets of `resident` partitions that bring every pair together, with few swaps.

    All but one stay loaded until each other partition has met them (Mohoney et al., OSDI 2021).
    """
    sets, waiting = list[list[int]](), partitions
    while len(waiting) > resident:
        staying, passing = waiting[: resident - 1], waiting[resident - 1 :]
        sets += [[*staying, partition] for partition in passing]
        waiting = passing[::-1]
    return [*sets, list(dict.fromkeys(waiting + (sets[-1] if sets else [])))[:resident]]


def _share(start: int, stop: int, number: int, shares: int) -> tuple[int, int]:
    """Cut a range into equal shares, and return one of them."""
    length = stop - start
    return start + length * number // shares, start + length * (number + 1) // shares


def plan_epoch(
    offsets: Array, partitions: int, resident: int, rng: np.random.Generator
) -> list[tuple[list[int], list[list[Piece]]]]:
    """Return each turn's resident partitions and its windows of pieces. Every triple is in one piece.

    A bucket is spread over all the sets that hold its partitions, and over all their windows.
    """
    sets = visiting_order(rng.permutation(partitions).tolist(), resident)
    all_visits = Counter(pair for each in sets for pair in product(each, each))
    visits, plan = Counter[tuple[int, int]](), []
    for loaded in sets:
        pieces: list[Piece] = []
        for pair in product(loaded, loaded):
            start, stop = offsets[pair[0] * partitions + pair[1] :][:2].tolist()
            pieces.append((*pair, *_share(start, stop, visits[pair], all_visits[pair])))
            visits[pair] += 1
        count = -(-sum(stop - start for *_, start, stop in pieces) // WINDOW)
        windows = [
            [(*piece[:2], *_share(*piece[2:], number, count)) for piece in pieces]
            for number in rng.permutation(count).tolist()
        ]
        plan.append((loaded, windows))
    return plan


@kernel
def place(triples: NodeIds, head_start: int, tail_start: int, out: NodeIds) -> None:
    """Copy (N, 3) triples to `out`, adding the first row of each end's partition in memory."""
    for i in range(len(triples)):
        out[i, 0], out[i, 1] = triples[i, 0] + head_start, triples[i, 1]
        out[i, 2] = triples[i, 2] + tail_start


@kernel
def _partner(key: np.uint64, i: int) -> int:
    """Return the random place, from 0 to i, that the shuffle swaps place i with."""
    bits = mix(key + np.uint64(i)) >> np.uint64(32)
    return np.int64(bits * np.uint64(i + 1) >> np.uint64(32))  # type: ignore[return-value]


@kernel
def shuffle(triples: NodeIds, key: np.uint64) -> None:
    """Shuffle the rows of `triples` in place."""
    for i in range(len(triples)):
        prefetch(address_of(triples, _partner(key, i + 16)))
        other = _partner(key, i)
        for j in range(3):
            triples[i, j], triples[other, j] = triples[other, j], triples[i, j]


class WindowReader:
    """Reads the bucketed triples a window at a time. A window is what is shuffled together."""

    def __init__(self, folder: Path) -> None:
        self.offsets, self._file = np.load(folder / OFFSETS), RowFile(folder / TRIPLES)
        self._buffer = self._file.buffer(WINDOW)

    def read(self, pieces: list[Piece], starts: dict[int, int], key: np.uint64) -> NodeIds:
        """Return the pieces' triples, shuffled, with entities as rows of the table in memory."""
        triples, done = np.empty((sum(stop - start for *_, start, stop in pieces), 3), np.int32), 0
        for head, tail, start, stop in pieces:
            stored = self._file.read(start, stop, self._buffer)
            place(stored, starts[head], starts[tail], triples[done:])
            done += stop - start
        shuffle(triples, key)
        return triples
