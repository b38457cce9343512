"""Copying scattered lists and rows, and converting rows between float16 and float32."""

import numpy as np

from graphmill.runtime.arrays import Array, Offsets
from graphmill.runtime.kernels.jit import (
    address_of,
    convert,
    for_kernel,
    kernel,
    prefetch,
    prefetch_bytes,
)
from graphmill.runtime.threads import over_ranges


@kernel
def copy_lists(source: Array, starts: Array, lengths: Array, out: Array, places: Array) -> None:
    """Copy list i, `lengths[i]` entries from source[starts[i]], to out[places[i]]."""
    for i in range(len(starts)):
        prefetch(address_of(out, places[min(i + 8, len(starts) - 1)]))
        piece, target = source[starts[i] :], out[places[i] :]
        for j in range(lengths[i]):
            target[j] = piece[j]


@kernel
def _piece(source: Array, starts: Offsets, i: int, width: int) -> Array:
    """Return piece i, and prefetch a later one."""
    if i + 3 < len(starts):
        prefetch_bytes(address_of(source, starts[i + 3]), width * source.itemsize)
    return source[starts[i] : starts[i] + width]


@kernel
def copy_pieces(source: Array, starts: Offsets, out: Array, places: Offsets, width: int) -> None:
    """Copy `width` values from source[starts[i]] to out[places[i]], for each i. All are flat."""
    for i in range(len(starts)):
        piece, target = _piece(source, starts, i, width), _piece(out, places, i, width)
        for j in range(width):
            target[j] = convert(piece[j], out)


def _locate(matrix: Array, rows: Array | None, count: int, width: int) -> tuple[Array, Offsets]:
    """Return a matrix's memory as a flat array, and where `rows` (by default the first) start in it."""
    rows = np.arange(count) if rows is None else rows
    if len(rows) != count or rows.min() < 0 or rows.max() >= len(matrix):
        raise IndexError(f"rows out of range for a matrix of {len(matrix)}")
    if matrix[:1].size != width or not matrix[:1].flags.c_contiguous:
        raise ValueError(f"expected unbroken rows of {width} values")
    step = matrix.strides[0] // matrix.itemsize
    span = (len(matrix) - 1) * step + width
    flat = np.lib.stride_tricks.as_strided(matrix, (span,), (matrix.itemsize,))
    return flat, rows.astype(np.int64) * step


def scatter_pieces(
    source: Array, starts: Offsets, width: int, out: Array, at: Array | None
) -> None:
    """out[at[i]] = source[starts[i]:starts[i] + width], for a flat `source`."""
    flat, places = _locate(out, at, len(starts), width)
    if source.dtype == out.dtype:
        # Only the size of a value matters here, and each type costs a compilation.
        source, flat = (each.view(f"u{each.itemsize}") for each in (source, flat))
    elif {source.dtype.char, out.dtype.char} != {"e", "f"}:
        raise TypeError(f"cannot copy {source.dtype} to {out.dtype}")
    copy_pieces(for_kernel(source), starts, for_kernel(flat), places, width)


def copy_rows(source: Array, rows: Array, out: Array, at: Array | None = None) -> None:
    """out[at] = source[rows], without the GIL. Either matrix may be a range of another's columns."""
    if len(rows):
        width = source[:1].size
        scatter_pieces(*_locate(source, rows, len(rows), width), width, out, at)


def copy_all(source: Array, out: Array) -> None:
    """out[:len(source)] = source, on all threads."""

    def copy(start: int, stop: int) -> None:
        copy_rows(source, np.arange(start, stop), out[start:stop])

    over_ranges(copy, len(source), source.shape[1] / 8)
