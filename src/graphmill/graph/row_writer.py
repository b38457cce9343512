"""Writing a `.npy` file by rows, in bounded memory."""

import math
import os
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import xxhash
from numpy.typing import DTypeLike

from graphmill.graph.direct_io import PAGE, open_direct, page_buffer, round_up, write_at
from graphmill.graph.row_file import CHUNK_BYTES
from graphmill.runtime.arrays import Array
from graphmill.store.artifacts import Draft


def _header(dtype: np.dtype[np.generic], shape: tuple[int, ...]) -> Array:
    """A version 1 header, padded so that the rows start on a page."""
    text = repr({"descr": dtype.str, "fortran_order": False, "shape": shape})
    lead = b"\x93NUMPY\x01\x00" + (PAGE - 10).to_bytes(2, "little")
    page = page_buffer(PAGE)
    page[:] = np.frombuffer(lead + text.ljust(PAGE - 11).encode() + b"\n", np.uint8)
    return page


class RowWriter:
    """Appends rows through two buffers: one fills while another thread writes the other.

    Given the number of `rows` in advance, it also has the file's `checksum` at the end.
    An existing file is overwritten in place, which is faster than making a new one.
    """

    def __init__(
        self, path: Path, dtype: DTypeLike, row_shape: tuple[int, ...] = (), rows: int | None = None
    ) -> None:
        self.rows, self.checksum = 0, ""
        self._dtype, self._expected = np.dtype(dtype), rows
        self._row_shape = tuple(map(int, row_shape))
        self._digest = xxhash.xxh3_128()
        if rows is not None:
            self._digest.update(_header(self._dtype, (int(rows), *self._row_shape)))
        self._descriptor = open_direct(path, os.O_WRONLY | os.O_CREAT)
        self._buffers = [page_buffer(CHUNK_BYTES), page_buffer(CHUNK_BYTES)]
        self._filled, self._offset = 0, PAGE
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="graphmill-write")
        self._writing: Future[None] | None = None

    def append(self, rows: Array) -> None:
        if rows.shape[1:] != self._row_shape:
            raise ValueError(f"expected rows of shape {self._row_shape}, got {rows.shape[1:]}")
        data = np.ascontiguousarray(rows, self._dtype).reshape(-1).view(np.uint8)
        self.rows += len(rows)
        while len(data):
            count = min(len(data), CHUNK_BYTES - self._filled)
            self._buffers[0][self._filled : self._filled + count] = data[:count]
            self._filled, data = self._filled + count, data[count:]
            if self._filled == CHUNK_BYTES:
                self._flush()

    def _flush(self) -> None:
        buffer = self._buffers[0]
        if self._expected is not None:
            self._digest.update(buffer[: self._filled])
        if self._writing:
            self._writing.result()
        padded = buffer[: round_up(self._filled)]
        self._writing = self._thread.submit(write_at, self._descriptor, padded, self._offset)
        self._offset, self._filled = self._offset + self._filled, 0
        self._buffers.reverse()

    def _finish(self) -> None:
        if self._expected not in (None, self.rows):
            raise ValueError(f"expected {self._expected} rows, got {self.rows}")
        self._flush()
        assert self._writing is not None
        self._writing.result()
        write_at(self._descriptor, _header(self._dtype, (self.rows, *self._row_shape)), 0)
        size = self.rows * math.prod(self._row_shape) * self._dtype.itemsize
        os.ftruncate(self._descriptor, PAGE + size)
        if self._expected is not None:
            self.checksum = self._digest.hexdigest()

    def __enter__(self) -> "RowWriter":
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
    with RowWriter(draft / name, dtype, shape[1:], shape[0]) as writer:
        for block in blocks:
            writer.append(block)
    draft.checksums[name] = writer.checksum
