"""Defines the one interface to node features, and its dense forms: on disk, in memory and joined."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol, TypeVar, runtime_checkable

import numpy as np
from numpy.typing import DTypeLike

from graphmill.graph.row_copy import copy_all, copy_rows
from graphmill.graph.row_file import CHUNK_BYTES, RowFile
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.direct_io import page_buffer
from graphmill.runtime.kernels.jit import for_kernel, no_alloc_kernel, prefetch_row, widen

A = TypeVar("A")


class Features(Protocol):
    """A matrix with a row for each node, wherever and however it is kept."""

    @property
    def dtype(self) -> np.dtype[Any]:
        """Return float32, or float16 if that holds the values exactly, so that copies can be smaller."""

    @property
    def width(self) -> int: ...

    @property
    def bytes_read(self) -> int:
        """Return how many bytes have been read from the disk so far."""

    def __len__(self) -> int: ...

    def take(self, rows: Array, out: Rows, at: Array | None = None) -> None:
        """out[at] = features[rows]. `out` is of either type, and may be some columns of a matrix."""

    def scan(self, rows: int | None = None) -> Iterator[tuple[int, Rows]]:
        """Yield (first row, rows as `dtype`) in order, `rows` at a time. Each is valid until the next."""


@runtime_checkable
class ResidentFeatures(Features, Protocol):
    """Features held in memory, so that any row is cheap and no cache is needed."""

    def mean(self, offsets: Array, rows: NodeIds, out: Rows, column: int) -> None:
        """Put the mean of rows[offsets[i]:offsets[i + 1]] in out[i], from `column` on."""


class Coding(NamedTuple, Generic[A]):
    """A row r's block j is centroids[row_books[r] + position_books[j] + its code]. `A` is an array type."""

    row_books: A | None
    position_books: A
    centroids: A
    block_size: int
    bits: int


@runtime_checkable
class CodedFeatures(ResidentFeatures, Protocol):
    def codes(self) -> tuple[Array, Coding[Array]]:
        """Return the packed rows and their meaning, for a kernel that decodes as it goes."""


def empty_rows(count: int, width: int, dtype: DTypeLike = np.float32) -> Array:
    """Return a matrix that takes memory only as it is touched."""
    size = int(count) * width * np.dtype(dtype).itemsize
    return page_buffer(size)[:size].view(dtype).reshape(count, width)


def all_rows(features: Features) -> Rows:
    """Read every row into one float32 matrix."""
    out = np.empty((len(features), features.width), np.float32)
    for first, rows in features.scan():
        copy_all(rows, out[first:])
    return out


def chunk_rows(width: int) -> int:
    return max(1, CHUNK_BYTES // (4 * width))


@no_alloc_kernel
def gather_mean(
    start: int, stop: int, source: Rows, offsets: Array, rows: NodeIds, out: Rows, column: int
) -> None:
    """out[i, column:column + F] = mean of source[rows[offsets[i]:offsets[i + 1]]], or zero.

    source: (U, F)   offsets: (V + 1,)   out: (V, at least column + F)
    """
    width = source.shape[1]
    for i in range(start, stop):
        total = out[i, column : column + width]
        for j in range(width):
            total[j] = 0
        for edge in range(offsets[i], offsets[i + 1]):
            if edge + 3 < len(rows):
                prefetch_row(source, rows[edge + 3])
            row = source[rows[edge]]
            for j in range(width):
                total[j] += widen(row[j])
        scale = np.float32(1 / max(1, offsets[i + 1] - offsets[i]))
        for j in range(width):
            total[j] *= scale


class DiskFeatures(RowFile):
    """A float32 or float16 `.npy` file."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.width = int(self.shape[1])


class MemoryFeatures:
    """A float32 or float16 matrix in memory."""

    bytes_read = 0

    def __init__(self, matrix: Rows) -> None:
        self.matrix, self.width, self.dtype = matrix, matrix.shape[1], matrix.dtype

    def __len__(self) -> int:
        return len(self.matrix)

    def take(self, rows: Array, out: Rows, at: Array | None = None) -> None:
        copy_rows(self.matrix, rows, out, at)

    def scan(self, rows: int | None = None) -> Iterator[tuple[int, Rows]]:
        step = rows or chunk_rows(self.width)
        return ((at, self.matrix[at : at + step]) for at in range(0, len(self), step))

    def mean(self, offsets: Array, rows: NodeIds, out: Rows, column: int) -> None:
        gather_mean(0, len(offsets) - 1, for_kernel(self.matrix), offsets, rows, out, column)


class JoinedFeatures:
    """Several sets of features side by side. `scan` yields one reused buffer."""

    def __init__(self, parts: Sequence[Features]) -> None:
        self.parts, self.width = parts, sum(part.width for part in parts)
        self.dtype = np.result_type(*(part.dtype for part in parts))

    def __len__(self) -> int:
        return len(self.parts[0])

    @property
    def bytes_read(self) -> int:
        return sum(part.bytes_read for part in self.parts)

    def take(self, rows: Array, out: Rows, at: Array | None = None) -> None:
        column = 0
        for part in self.parts:
            part.take(rows, out[:, column : column + part.width], at)
            column += part.width

    def scan(self, rows: int | None = None) -> Iterator[tuple[int, Rows]]:
        step = rows or chunk_rows(self.width)
        out = empty_rows(min(step, len(self)), self.width, self.dtype)
        for chunks in zip(*(part.scan(step) for part in self.parts), strict=True):
            column = 0
            for _, chunk in chunks:
                copy_all(chunk, out[:, column : column + chunk.shape[1]])
                column += chunk.shape[1]
            yield chunks[0][0], out[: len(chunk)]
