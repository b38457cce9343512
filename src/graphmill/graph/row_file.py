"""Reads a `.npy` file by rows, in bounded memory and without the page cache. Scans read ahead on a thread."""

import math
import os
import weakref
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import numpy as np

from graphmill.graph.row_copy import scatter_pieces
from graphmill.runtime.arrays import Array, Offsets
from graphmill.runtime.direct_io import PAGE, open_direct, page_buffer, read_at
from graphmill.runtime.kernels.jit import kernel
from graphmill.runtime.kernels.radix import sorting
from graphmill.runtime.memory import KIB, MIB
from graphmill.runtime.threads import ahead

CHUNK_BYTES = 8 * MIB
MERGE_GAP = 64 * KIB
"""A solid-state disk reads this much in about the time that starting one more read takes."""


@kernel
def plan_reads(
    positions: Offsets, size: int, capacity: int, starts: Offsets, reads: Offsets
) -> tuple[int, int]:
    """Cover as many of the ascending byte `positions` as fit a buffer with merged, aligned reads.

    starts: (N,) out, where each piece of `size` bytes will lie in the buffer
    reads: (N, 3) out, each read's file offset, length and place in the buffer
    Returns how many positions and how many reads were planned.
    """
    count, first, end, place = 0, 0, 0, 0
    for i in range(len(positions)):
        if count == 0 or positions[i] - end > MERGE_GAP:
            new_place = place + (end - first + PAGE - 1) // PAGE * PAGE
            if new_place + size + 2 * PAGE > capacity:
                return i, count
            place, first, count = new_place, positions[i] // PAGE * PAGE, count + 1
        elif place + positions[i] + size - first + PAGE > capacity:
            return i, count
        end = positions[i] + size
        reads[count - 1, 0], reads[count - 1, 1], reads[count - 1, 2] = first, end - first, place
        starts[i] = place + positions[i] - first
    return len(positions), count


class RowFile:
    """A row-major `.npy` file. One thread at a time may `take`; any may `read` and `scan`."""

    def __init__(self, path: Path) -> None:
        header = np.load(path, mmap_mode="r")
        self.path, self.dtype, self.shape = path, header.dtype, header.shape
        self.row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        self.bytes_read = 0
        self._start = int(header.offset)
        self._descriptor = open_direct(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self._buffers = [self.buffer(-(-self.chunk_rows // 2)) for _ in range(2)]

    def __len__(self) -> int:
        return int(self.shape[0])

    @property
    def chunk_rows(self) -> int:
        return max(1, CHUNK_BYTES // int(self.row_bytes))

    def buffer(self, rows: int) -> Array:
        """Allocate a buffer to `read` this many rows into."""
        return page_buffer(min(rows, len(self)) * self.row_bytes + 2 * PAGE)

    def _fill(self, buffer: Array, offset: int, size: int) -> None:
        try:
            read_at(self._descriptor, buffer, offset, size)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.path)) from None
        self.bytes_read += size

    def read(self, start: int = 0, stop: int | None = None, buffer: Array | None = None) -> Array:
        """Return rows start to stop, in new memory or as a view of `buffer`."""
        count = (len(self) if stop is None else stop) - start
        buffer = self.buffer(count) if buffer is None else buffer
        offset, size = self._start + start * self.row_bytes, count * self.row_bytes
        lead = offset % PAGE
        if size:
            self._fill(buffer, offset - lead, lead + size)
        values: Array = buffer[lead : lead + size].view(self.dtype)
        return values.reshape(count, *self.shape[1:])

    def read_ranges(self, ranges: list[tuple[int, int]]) -> Iterator[tuple[int, Array]]:
        """Yield (first row, rows) for each range, read one ahead. Each is valid until the next."""
        longest = max((stop - start for start, stop in ranges), default=0)
        buffers = [self.buffer(longest), self.buffer(longest)]
        return ahead(
            (start, self.read(start, stop, buffers[i % 2]))
            for i, (start, stop) in enumerate(ranges)
        )

    def scan(self, rows: int | None = None) -> Iterator[tuple[int, Array]]:
        """Run `read_ranges` over the whole file, `rows` at a time."""
        step = rows or self.chunk_rows
        ranges = [(at, min(at + step, len(self))) for at in range(0, len(self), step)]
        return self.read_ranges(ranges)

    def _pieces(self, rows: Array) -> Iterator[tuple[slice, Array, Offsets]]:
        """Yield a range of the sorted `rows`, a buffer that holds them, and where each starts in it."""
        positions = rows.astype(np.int64) * self.row_bytes + self._start
        starts, done = np.empty(len(rows), np.int64), 0
        reads = np.empty((len(self._buffers[0]) // PAGE, 3), np.int64)
        for buffer in cycle(self._buffers):
            left = starts[done:]
            taken, count = plan_reads(positions[done:], self.row_bytes, len(buffer), left, reads)
            for offset, length, place in reads[:count].tolist():
                self._fill(buffer[place:], offset, length)
            yield slice(done, done + taken), buffer, left[:taken]
            done += taken
            if done == len(rows):
                return

    def take(self, rows: Array, out: Array, at: Array | None = None) -> None:
        """out[at] = file[rows], in one ordered pass with neighboring reads merged."""
        if not len(rows):
            return
        if (rows[1:] < rows[:-1]).any():
            rows, order = sorting(rows)
            at = order if at is None else at[order]
        if rows[0] < 0 or rows[-1] >= len(self):
            raise IndexError(f"rows out of range for {self.path}")
        at, size = np.arange(len(rows)) if at is None else at, self.dtype.itemsize
        rows_read = min(int(rows[-1] - rows[0]), len(rows) * (1 + PAGE // self.row_bytes))
        pieces, long = self._pieces(rows), rows_read * self.row_bytes > 2 * CHUNK_BYTES
        for some, buffer, starts in ahead(pieces) if long else pieces:
            values, width = buffer.view(self.dtype), self.row_bytes // size
            scatter_pieces(values, starts // size, width, out, at[some])
