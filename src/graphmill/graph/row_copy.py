"""Copies scattered lists and rows into a given `out`, converting between float16 and float32 on the way."""

import numpy as np

from graphmill.runtime.arrays import Array, Offsets
from graphmill.runtime.kernels.jit import (
    address_of,
    for_kernel,
    no_alloc_kernel,
    prefetch,
    prefetch_bytes,
)
from graphmill.runtime.kernels.moves import move
from graphmill.runtime.threads import over_ranges

BYTES_AHEAD = 2048
"""Scattered rows are asked for about this far ahead of the one that is copied."""


@no_alloc_kernel
def copy_lists(source: Array, starts: Array, lengths: Array, out: Array, places: Array) -> None:
    """Copy list i, `lengths[i]` entries from source[starts[i]], to out[places[i]]."""
    for i in range(len(starts)):
        prefetch(address_of(out, places[min(i + 8, len(starts) - 1)]))
        piece, target = source[starts[i] :], out[places[i] :]
        for j in range(lengths[i]):
            target[j] = piece[j]


@no_alloc_kernel
def copy_pieces(source: Array, starts: Offsets, out: Array, places: Offsets, width: int) -> None:
    """Copy `width` values from source[starts[i]] to out[places[i]], for each i. All are flat."""
    lead = max(3, BYTES_AHEAD // max(64, width * source.itemsize))
    for i in range(len(starts)):
        later = min(i + lead, len(starts) - 1)
        prefetch_bytes(address_of(source, starts[later]), width * source.itemsize)
        prefetch_bytes(address_of(out, places[later]), width * out.itemsize)
        move(source, address_of(source, starts[i]), out, address_of(out, places[i]), width)


@no_alloc_kernel
def copy_block(
    start: int, stop: int, source: Array, step: int, out: Array, out_step: int, width: int
) -> None:
    """Do as `copy_pieces` for pieces that lie `step` values apart, and go `out_step` apart."""
    for i in range(start, stop):
        move(source, address_of(source, i * step), out, address_of(out, i * out_step), width)


def _flat(matrix: Array, width: int) -> tuple[Array, int]:
    """Return a matrix's memory as a flat array, and how far apart its rows lie in that."""
    if matrix[:1].size != width or not matrix[:1].flags.c_contiguous:
        raise ValueError(f"expected unbroken rows of {width} values")
    if matrix.flags.c_contiguous:
        return matrix.reshape(-1), width
    step = matrix.strides[0] // matrix.itemsize
    span = (len(matrix) - 1) * step + width
    return np.lib.stride_tricks.as_strided(matrix, (span,), (matrix.itemsize,)), step


def _locate(matrix: Array, rows: Array | None, count: int, width: int) -> tuple[Array, Offsets]:
    """Return a matrix's memory as a flat array, and where `rows` (by default the first) start in it."""
    rows = np.arange(count) if rows is None else rows
    if len(rows) != count or rows.min() < 0 or rows.max() >= len(matrix):
        raise IndexError(f"rows out of range for a matrix of {len(matrix)}")
    flat, step = _flat(matrix, width)
    return flat, np.multiply(rows, step, dtype=np.int64)


def _typed(source: Array, out: Array) -> tuple[Array, Array]:
    if source.dtype == out.dtype:
        # Only the size of a value matters here, and each type costs a compilation.
        return source.view(f"u{out.itemsize}"), out.view(f"u{out.itemsize}")
    if {source.dtype.char, out.dtype.char} != {"e", "f"}:
        raise TypeError(f"cannot copy {source.dtype} to {out.dtype}")
    return for_kernel(source), for_kernel(out)


def scatter_pieces(
    source: Array, starts: Offsets, width: int, out: Array, at: Array | None
) -> None:
    """out[at[i]] = source[starts[i]:starts[i] + width], for a flat `source`."""
    flat, places = _locate(out, at, len(starts), width)
    source, flat = _typed(source, flat)
    copy_pieces(source, starts, flat, places, width)


def copy_rows(source: Array, rows: Array, out: Array, at: Array | None = None) -> None:
    """out[at] = source[rows], without the GIL. Either matrix may be a range of another's columns."""
    if len(rows):
        width = source[:1].size
        scatter_pieces(*_locate(source, rows, len(rows), width), width, out, at)


def copy_all(source: Array, out: Array) -> None:
    """out[:len(source)] = source, on all threads."""
    if len(out) < len(source):
        raise IndexError(f"{len(source)} rows do not fit a matrix of {len(out)}")
    if source.size:
        width = source[:1].size
        (flat, step), (target, out_step) = _flat(source, width), _flat(out, width)
        flat, target = _typed(flat, target)
        over_ranges(copy_block, len(source), width / 4, flat, step, target, out_step, width)
