"""Writes a `.npy` file by rows, in bounded memory and without the page cache."""

import math
import os
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Self

import numpy as np
import xxhash
from numpy.typing import DTypeLike

from graphmill.graph.row_copy import copy_all
from graphmill.graph.row_file import CHUNK_BYTES
from graphmill.runtime.arrays import Array
from graphmill.runtime.direct_io import PAGE, open_direct, page_buffer, round_up, write_at
from graphmill.runtime.disk import require_disk
from graphmill.store.artifacts import Draft


def npy_header(dtype: np.dtype[np.generic], shape: tuple[int, ...]) -> Array:
    """Return a version 1 header, padded so that the rows start on a page."""
    text = repr({"descr": dtype.str, "fortran_order": False, "shape": shape})
    lead = b"\x93NUMPY\x01\x00" + (PAGE - 10).to_bytes(2, "little")
    page = page_buffer(PAGE)
    page[:] = np.frombuffer(lead + text.ljust(PAGE - 11).encode() + b"\n", np.uint8)
    return page


class RowWriter:
    """Appends rows through two buffers: one fills while another thread writes the other.

    If the right number of `rows` is given beforehand, `checksum` holds the file's hash after exit.
    An existing file is overwritten in place, which is faster than making a new one.
    """

    def __init__(
        self,
        path: Path,
        dtype: DTypeLike,
        row_shape: tuple[int, ...] = (),
        rows: int | None = None,
        buffer_bytes: int = CHUNK_BYTES,
    ) -> None:
        self.rows, self.checksum = 0, ""
        self._dtype, self._expected = np.dtype(dtype), rows
        self._row_shape = tuple(map(int, row_shape))
        self._digest = xxhash.xxh3_128()
        if rows is not None:
            self._digest.update(npy_header(self._dtype, (int(rows), *self._row_shape)).data)
        self._descriptor = open_direct(path, os.O_WRONLY | os.O_CREAT)
        self._row_bytes = math.prod(self._row_shape) * self._dtype.itemsize
        size = max(buffer_bytes, 2 * (self._row_bytes + PAGE))
        self._buffers = [page_buffer(size), page_buffer(size)]
        self._filled, self._offset = 0, PAGE
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="graphmill-write")
        self._writing: Future[None] | None = None

    def room(self) -> Array:
        """Return room for at least one more row. Fill some, then call `advance`: this saves a copy."""
        count = (len(self._buffers[0]) - self._filled) // self._row_bytes
        span = self._buffers[0][self._filled : self._filled + count * self._row_bytes]
        return span.view(self._dtype).reshape(count, *self._row_shape)

    def advance(self, count: int) -> None:
        self.rows += count
        self._filled += count * self._row_bytes
        if 2 * self._filled >= len(self._buffers[0]):
            self.flush()

    def flush(self) -> None:
        """Start writing all whole pages, which leaves nearly a buffer of room."""
        if self._filled >= PAGE:
            self._flush(self._filled // PAGE * PAGE)

    def append(self, rows: Array) -> None:
        while len(rows):
            room = self.room()[: len(rows)]
            if room.dtype == rows.dtype:
                room[:] = rows[: len(room)]
            else:
                copy_all(rows[: len(room)], room)
            self.advance(len(room))
            rows = rows[len(room) :]

    def _flush(self, size: int) -> None:
        """Start writing `size` bytes, and carry the rest over to the other buffer."""
        buffer, other = self._buffers
        if self._expected is not None:
            self._digest.update(buffer[:size].data)
        if self._writing:
            self._writing.result()
        pages = buffer[: round_up(size)]
        self._writing = self._thread.submit(write_at, self._descriptor, pages, self._offset)
        other[: self._filled - size] = buffer[size : self._filled]
        self._offset, self._filled = self._offset + size, self._filled - size
        self._buffers.reverse()

    def _finish(self) -> None:
        self._flush(self._filled)
        assert self._writing is not None
        self._writing.result()
        write_at(self._descriptor, npy_header(self._dtype, (self.rows, *self._row_shape)), 0)
        os.ftruncate(self._descriptor, PAGE + self.rows * self._row_bytes)
        if self._expected == self.rows:
            self.checksum = self._digest.hexdigest()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        try:
            if error is None:
                self._finish()
        finally:
            self._thread.shutdown()
            os.close(self._descriptor)
            self._buffers.clear()


def write_rows(
    draft: Draft, name: str, dtype: DTypeLike, shape: tuple[int, ...], blocks: Iterable[Array]
) -> None:
    """Write a file of an artifact from consecutive blocks of rows."""
    require_disk(draft / name, math.prod(shape) * np.dtype(dtype).itemsize, f"Writing {name}")
    with RowWriter(draft / name, dtype, shape[1:], shape[0]) as writer:
        for block in blocks:
            writer.append(block)
            del block  # or it would be held while the next is made
    if writer.rows != shape[0]:
        raise ValueError(f"expected {shape[0]} rows, got {writer.rows}")
    draft.checksums[name] = writer.checksum


def write_aligned(path: Path, pages: Array, rows: Array, checksum: bool) -> str:
    """Write `rows`, a view of the start of `pages`, to `path`. Returns the checksum, if asked for."""
    header = npy_header(rows.dtype, rows.shape)
    descriptor = open_direct(path, os.O_WRONLY | os.O_CREAT)
    try:
        write_at(descriptor, header, 0)
        write_at(descriptor, pages, PAGE)
        os.ftruncate(descriptor, PAGE + rows.nbytes)
    finally:
        os.close(descriptor)
    if not checksum:
        return ""
    digest = xxhash.xxh3_128(header.data)
    digest.update(pages[: rows.nbytes].data)
    return digest.hexdigest()
