"""Copying scattered rows between matrices of any type."""

import numpy as np

from graphmill.runtime.arrays import Array, Offsets
from graphmill.runtime.jit import copy_bytes, kernel, prefetch


@kernel
def copy_pieces(source: int, starts: Offsets, target: int, places: Offsets, size: int) -> None:
    """Copy `size` bytes from address source + starts[i] to address target + places[i], for each i."""
    for i in range(len(starts)):
        if i + 4 < len(starts):
            prefetch(source + starts[i + 4])
            prefetch(target + places[i + 4])
        copy_bytes(target + places[i], source + starts[i], size)


def byte_offsets(matrix: Array, rows: Array | None, count: int, row_bytes: int) -> Offsets:
    """Where `rows` (by default the first `count`) lie in a matrix. Checks what the kernel cannot."""
    rows = np.arange(count) if rows is None else rows
    if count and (len(rows) != count or rows.min() < 0 or rows.max() >= len(matrix)):
        raise IndexError(f"rows out of range for a matrix of {len(matrix)}")
    if count and (matrix[:1].nbytes != row_bytes or not matrix[:1].flags.c_contiguous):
        raise ValueError(f"expected unbroken rows of {row_bytes} bytes")
    return rows.astype(np.int64) * matrix.strides[0]


def copy_rows(source: Array, rows: Array, out: Array, at: Array | None = None) -> None:
    """out[at] = source[rows], without the GIL. Either matrix may be a range of another's columns."""
    size = source[:1].nbytes
    starts = byte_offsets(source, rows, len(rows), size)
    places = byte_offsets(out, at, len(rows), size)
    copy_pieces(source.ctypes.data, starts, out.ctypes.data, places, size)
