"""Groups the spilled pairs into each source's sorted list, drops repeats, and writes the lists to a draft."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from graphmill.graph.csr_build import count_ends
from graphmill.graph.pair_facts import FOLDS, PART, REVERSE, TEST, VALID, WEAK
from graphmill.graph.pair_lists import TYPES, PairEntries
from graphmill.graph.row_writer import RowWriter
from graphmill.graph.snapshot import ALWAYS, NEVER
from graphmill.ingest.pairs.spill import Chunk
from graphmill.ingest.pairs.steps import number_steps
from graphmill.runtime.arrays import Array, NodeIds, Offsets, cut_by_cost, cut_evenly, offsets_of
from graphmill.runtime.disk import require_disk
from graphmill.runtime.kernels.jit import address_of, inline, no_alloc_kernel, prefetch
from graphmill.runtime.memory import MIB
from graphmill.runtime.threads import ahead, for_each, over_ranges, thread_count
from graphmill.store.artifacts import Draft

# These index `ListCounts.counters`. MOST_REPEATS is the most that one source has in the last fold of
# training, and OF_PAIRS is that source's number of pairs there.
REPEATED, LEAKED, LAST_FOLD_REPEATS, MOST_REPEATS, OF_PAIRS = range(5)
TRAINED_SOURCES, TRAINED_TARGETS = 5, 6
FEW_SOURCES = 20
UNTRAINED, ONLY_LATE = -2, -1


@dataclass
class ListCounts:
    """What the lists hold. An undirected pair is counted at both of its ends."""

    parts: Offsets = field(default_factory=lambda: np.zeros(TEST + 1, np.int64))
    latest: Offsets = field(default_factory=lambda: np.full(TEST + 1, ALWAYS))
    earliest: Offsets = field(default_factory=lambda: np.full(1, NEVER))
    counters: Offsets = field(default_factory=lambda: np.zeros(7, np.int64))

    def share_of_repeats(self) -> float:
        """Return the share of the last fold's pairs that an earlier fold has too.

        It decides for every user whether known items are recommended, so no single one may tip it.
        """
        repeats, pairs = self.counters[LAST_FOLD_REPEATS], self.parts[FOLDS - 1]
        if self.counters[TRAINED_SOURCES] >= FEW_SOURCES:
            repeats, pairs = repeats - self.counters[MOST_REPEATS], pairs - self.counters[OF_PAIRS]
        return float(repeats / max(1, pairs))


@no_alloc_kernel
def _place(chunk: Chunk, side: int, flag: int, first: int, ends: Offsets, out: PairEntries) -> None:
    """Copy pairs into `out`, at the lists of their end `side`, for the len(ends) sources from `first`.

    ends: the next free place in each of those lists, which is advanced in place
    """
    count = len(chunk.tags)
    for i in range(count):
        later = chunk.ends[min(i + 24, count - 1), side] - first
        prefetch(address_of(ends, min(max(later, 0), len(ends) - 1)))
        later = min(max(chunk.ends[min(i + 12, count - 1), side] - first, 0), len(ends) - 1)
        prefetch(address_of(out.targets, ends[later]))
        prefetch(address_of(out.tags, ends[later]))
        prefetch(address_of(out.times, ends[later]))
        owner = chunk.ends[i, side] - first
        if 0 <= owner < len(ends):
            at = ends[owner]
            ends[owner] += 1
            out.targets[at], out.tags[at] = chunk.ends[i, 1 - side], chunk.tags[i] | flag
            if len(out.times):
                out.times[at] = chunk.times[i]
            if len(out.weights):
                out.weights[at] = chunk.weights[i]


@inline
def _rank(lists: PairEntries, at: int) -> tuple[int, int, float]:
    """Order entries by time, target, direction and part, and then the heaviest first."""
    tag = np.int64(lists.tags[at])
    key = np.int64(lists.targets[at]) << 8 | (tag & REVERSE) << 1 | (tag & PART) << 1 | tag >> 5
    time = lists.times[at] if len(lists.times) else 0
    return time, key, -lists.weights[at] if len(lists.weights) else np.float32(0)  # type: ignore[return-value]


@inline
def _swap(lists: PairEntries, a: int, b: int) -> None:
    lists.targets[a], lists.targets[b] = lists.targets[b], lists.targets[a]
    lists.tags[a], lists.tags[b] = lists.tags[b], lists.tags[a]
    if len(lists.times):
        lists.times[a], lists.times[b] = lists.times[b], lists.times[a]
    if len(lists.weights):
        lists.weights[a], lists.weights[b] = lists.weights[b], lists.weights[a]


@no_alloc_kernel
def _sort(start: int, stop: int, lists: PairEntries) -> None:
    """Sort each list in place: a Shell sort, which suits lists that are mostly short."""
    for owner in range(start, stop):
        low, high, gap = lists.offsets[owner], lists.offsets[owner + 1], 1
        while gap < (high - low) // 9:
            gap = 3 * gap + 1
        while gap:
            for i in range(low + gap, high):
                at, rank = i, _rank(lists, i)
                while at - gap >= low and _rank(lists, at - gap) > rank:
                    _swap(lists, at - gap, at)
                    at -= gap
            gap //= 3


@no_alloc_kernel
def _deduplicate(
    lists: PairEntries, first: int, last_owner: NodeIds, lengths: Offsets, tally: tuple[Array, ...]
) -> int:
    """Compact the sorted `lists` in place to one entry for each pair and time, and return how many remain.

    last_owner: (targets,) updated: each one's last source before the last fold, or UNTRAINED or ONLY_LATE
    lengths: filled with each list's new length
    tally: the arrays of `ListCounts`, which are updated
    """
    parts, latest, earliest, counters = tally
    kept, timed = 0, len(lists.times) > 0
    for owner in range(len(lengths)):
        before, is_trained, late, repeats = kept, False, 0, 0
        for at in range(lists.offsets[owner], lists.offsets[owner + 1]):
            target, tag = lists.targets[at], lists.tags[at]
            part = tag & PART
            if kept > before and lists.targets[kept - 1] == target:
                earlier = lists.tags[kept - 1]
                is_at_once = not timed or lists.times[kept - 1] == lists.times[at]
                if is_at_once and earlier & REVERSE == tag & REVERSE:
                    counters[REPEATED if earlier & PART == part else LEAKED] += not tag & REVERSE
                    continue
            if timed:
                latest[part] = max(latest[part], lists.times[at])
                earliest[0] = min(earliest[0], lists.times[at]) if part < VALID else earliest[0]
            if part < VALID and not tag & (REVERSE | WEAK):
                counters[TRAINED_TARGETS] += last_owner[target] == UNTRAINED
                is_trained = True
                if part < FOLDS - 1:
                    last_owner[target] = first + owner
                else:
                    late, repeats = late + 1, repeats + (last_owner[target] == first + owner)
                    last_owner[target] = max(last_owner[target], ONLY_LATE)
            parts[part] += not tag & (REVERSE | WEAK)
            _swap(lists, kept, at)
            kept += 1
        lengths[owner] = kept - before
        counters[TRAINED_SOURCES] += is_trained
        counters[LAST_FOLD_REPEATS] += repeats
        if repeats > counters[MOST_REPEATS]:
            counters[MOST_REPEATS], counters[OF_PAIRS] = repeats, late
    return kept


def write_lists(
    draft: Draft,
    chunks: Callable[[bool], Iterator[Chunk]],
    counts: tuple[int, int],
    reverse: int | None,
    has: tuple[bool, bool],
    memory: int,
    last_parts: list[int] | None,
) -> ListCounts:
    """Write the lists to `draft`. `chunks(tagged)` yields all pairs, with their parts if `tagged`.

    reverse: the flag of the entries that list a pair at its target too, or None if none do
    has: whether the pairs have times, and weights
    last_parts: if the times are only an order, the parts of each list's last steps, the last first
    """
    degrees, tally = np.zeros(counts[0], np.int64), ListCounts()
    for chunk in ahead(chunks(False)):
        count_ends(np.ascontiguousarray(chunk.ends[:, ::-1]), reverse is None, degrees)
    timed, weighted = has
    size = 5 + (8 if timed else 0) + (4 if weighted else 0)
    last_owner = np.full(counts[1], UNTRAINED, np.int32)
    require_disk(draft / "targets.npy", size * int(degrees.sum()), "Grouping the pairs")
    wanted = True, True, timed, weighted

    def place(
        chunk: Chunk, lists: PairEntries, first: int, ends: Offsets, lane: tuple[int, int]
    ) -> None:
        for side, flag in enumerate([0] if reverse is None else [0, reverse]):
            _place(chunk, side, flag, first + lane[0], ends[lane[0] : lane[1]], lists)

    with ExitStack() as stack:
        writers = [
            stack.enter_context(RowWriter(draft / f"{name}.npy", kind, buffer_bytes=2 * MIB))
            for name, kind in zip(PairEntries._fields[1:], TYPES, strict=True)
        ]
        for start, stop in cut_by_cost(offsets_of(size * degrees + 24), memory):
            offsets = offsets_of(degrees[start:stop])
            sizes = (offsets[-1] if is_wanted else 0 for is_wanted in wanted)
            columns = (np.empty(count, kind) for count, kind in zip(sizes, TYPES, strict=True))
            lists, ends = PairEntries(offsets, *columns), offsets[:-1].copy()
            # Each thread reads every pair and owns a range of sources, so that no two write one list.
            lanes = cut_evenly(offsets, thread_count())
            for chunk in ahead(chunks(True)):
                for_each(partial(place, chunk, lists, start, ends), lanes)
            over_ranges(_sort, stop - start, 256, lists)
            if last_parts is not None:
                over_ranges(number_steps, stop - start, 64, lists, np.array(last_parts, np.int64))
            arrays = tally.parts, tally.latest, tally.earliest, tally.counters
            kept = _deduplicate(lists, start, last_owner, degrees[start:stop], arrays)
            for writer, column in zip(writers, lists[1:], strict=True):
                writer.append(column[:kept])
            del lists, column
    np.save(draft / "offsets.npy", offsets_of(degrees))
    return tally
