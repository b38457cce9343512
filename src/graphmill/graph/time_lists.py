"""Writes to a draft a table's records as a list for each row that they link to, in time order."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from graphmill.graph.row_file import RowFile
from graphmill.graph.row_writer import write_rows
from graphmill.graph.snapshot import ALWAYS, NEVER, OFFSETS, RECORDS, ListFacts
from graphmill.runtime.arrays import Array, Offsets, cut_by_cost, offsets_of
from graphmill.runtime.direct_io import page_buffer
from graphmill.runtime.kernels.jit import address_of, kernel, no_alloc_kernel, prefetch, put_row
from graphmill.runtime.threads import for_each, over_ranges, thread_count
from graphmill.store.artifacts import Draft

SHORT_LIST, TURN_BITS = 64, 7


@no_alloc_kernel
def _count(words: Array, pairs: Array, word: int, earliest: int, counts: Array) -> None:
    for i in range(len(words)):
        if words[i, word] >= 0 and earliest <= pairs[i, 0] < NEVER:
            counts[words[i, word]] += 1


@no_alloc_kernel
def _scatter(
    words: Array,
    word: int,
    earliest: int,
    owners: tuple[int, int],
    cursors: Array,
    pairs: Array,
    out: Array,
    share: tuple[int, int],
) -> None:
    """Copy to `out` some records that link into `owners`, advancing `cursors`. `pairs` is `words` as int64.

    `share` is a thread's number and a mask. Threads take turns at the owners, since those that are new
    together have their records together.
    """
    (first, stop), (turn, mask), last = owners, share, len(words) - 1
    for i in range(len(words)):
        far, near = words[min(i + 32, last), word], words[min(i + 12, last), word]
        if first <= far < stop and far >> TURN_BITS & mask == turn:
            prefetch(address_of(cursors, far))
        if first <= near < stop and near >> TURN_BITS & mask == turn:
            prefetch(address_of(out, cursors[near]))
        target = words[i, word]
        is_own = first <= target < stop and target >> TURN_BITS & mask == turn
        if is_own and earliest <= pairs[i, 0] < NEVER:
            at = cursors[target]
            cursors[target] = at + 1
            for j in range(pairs.shape[1]):
                out[at, j] = pairs[i, j]


@kernel
def _sort_lists(start: int, stop: int, offsets: Offsets, pairs: Array) -> None:
    """Put each list in time order. Rows of one time stay in the file's order."""
    held = np.empty(pairs.shape[1], np.int64)
    for target in range(start, stop):
        first, end = offsets[target], offsets[target + 1]
        for i in range(first + 1, end):
            if pairs[i, 0] >= pairs[i - 1, 0]:
                continue
            if end - first > SHORT_LIST:
                column = np.empty(end - first, np.int64)
                put_row(column, pairs[first:end, 0])
                order = np.argsort(column, kind="mergesort")
                for j in range(pairs.shape[1]):
                    put_row(column, pairs[first:end, j])
                    for place in range(len(order)):
                        pairs[first + place, j] = column[order[place]]
                break
            at = i
            for j in range(len(held)):
                held[j] = pairs[i, j]
            while at > first and pairs[at - 1, 0] > held[0]:
                for j in range(len(held)):
                    pairs[at, j] = pairs[at - 1, j]
                at -= 1
            for j in range(len(held)):
                pairs[at, j] = held[j]


def _blocks(
    file: RowFile, word: int, earliest: int, offsets: Offsets, memory: int
) -> Iterator[Array]:
    """Yield the lists in order, in one reused buffer. Each block that fits `memory` costs a scan."""
    ranges = cut_by_cost(offsets, max(1, memory // file.row_bytes))
    longest = max((int(offsets[b] - offsets[a]) for a, b in ranges), default=0)
    buffer = page_buffer(longest * file.row_bytes)[: longest * file.row_bytes]
    block = buffer.view(np.int64).reshape(longest, file.shape[1] // 2)
    cursors = np.empty(len(offsets) - 1, np.int32)
    turns = 1 << thread_count().bit_length() - 1
    shares = [(turn, turns - 1) for turn in range(turns)]
    for first, stop in ranges:
        block_offsets = offsets[first : stop + 1] - offsets[first]
        cursors[first:stop] = block_offsets[:-1]
        owners = int(first), int(stop)
        for _, words in file.scan():
            scatter = partial(
                _scatter, words, word, earliest, owners, cursors, words.view(np.int64), block
            )
            for_each(scatter, shares)
        cost = 16 + block_offsets[-1] / (stop - first)
        over_ranges(_sort_lists, stop - first, cost, block_offsets, block)
        yield block[: block_offsets[-1]].view(np.int32)


def write_lists(
    file: RowFile, word: int, targets: int, memory: int, draft: Draft, timed: bool
) -> ListFacts:
    """Write the lists of the link in each record's `word`.

    In a `timed` table, a row whose time is unknown may lie in any example's future, so it is left out.
    """
    earliest = ALWAYS + 1 if timed else ALWAYS
    counts = np.zeros(targets, np.int32)
    for _, words in file.scan():
        _count(words, words.view(np.int64), word, earliest, counts)
    offsets, lists = offsets_of(counts), int(np.count_nonzero(counts))
    del counts
    np.save(draft / OFFSETS, offsets.astype(np.int32))
    shape = int(offsets[-1]), file.shape[1]
    write_rows(draft, RECORDS, np.int32, shape, _blocks(file, word, earliest, offsets, memory))
    return {"covers": [0, len(file)], "entries": shape[0], "lists": lists}
