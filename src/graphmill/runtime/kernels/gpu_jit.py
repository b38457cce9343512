"""Declares Triton kernels, their tiles and random numbers. Importing this may set TRITON_CACHE_DIR."""

from collections.abc import Callable
from typing import Any, TypeAlias

import triton
import triton.language as tl

from graphmill.runtime.user_folders import redirect_if_unwritable

redirect_if_unwritable("TRITON_CACHE_DIR", triton.knobs.cache.dir)

Pointer: TypeAlias = tl.tensor
Value: TypeAlias = tl.tensor
"""A number, or a tile of them."""

LOG2_E = tl.constexpr(1.4426950408889634)

gpu_kernel: Callable[[Callable[..., Any]], Any] = triton.jit


def tile_of(count: int, least: int = 1) -> int:
    """Return the side of the smallest tile that holds `count`."""
    return max(least, 1 << max(0, count - 1).bit_length())


def tiles_in(count: int, side: int) -> int:
    return -(-count // side)


def tiling(count: int, width: int) -> tuple[tuple[int, int], tuple[int, int, int]]:
    """Return the grid of an elementwise kernel over a matrix, and `own_cells`' last three arguments."""
    columns = min(256, tile_of(width))
    rows = 2048 // columns
    return (tiles_in(count, rows), tiles_in(width, columns)), (width, rows, columns)


@gpu_kernel
def own_cells(
    count: Value, width: tl.constexpr, tile_rows: tl.constexpr, tile_columns: tl.constexpr
) -> Value:
    """Return this program's rows and columns, and which of their cells the matrix has."""
    i = tl.program_id(0).to(tl.int64) * tile_rows + tl.arange(0, tile_rows)[:, None]
    j = tl.program_id(1) * tile_columns + tl.arange(0, tile_columns)[None, :]
    return i, j, (i < count) & (j < width)


@gpu_kernel
def mix(value: Value) -> Value:
    """Scramble a 64-bit value exactly as `jit.mix` does."""
    bits = value.to(tl.uint64) + 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)


@gpu_kernel
def dropout_factor(stream: Value, place: Value, rate: tl.constexpr) -> Value:
    """Return the same dropout factor as `jit.dropout_factor`."""
    bits = (stream.to(tl.uint32) + place.to(tl.uint32)) * 0x9E3779B1
    bits = (bits ^ (bits >> 15)) * 0x85EBCA77
    return tl.where(bits >= int(rate * 4294967296.0), 1 / (1 - rate), 0.0)
