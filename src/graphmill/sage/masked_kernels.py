"""The products of one lane of the masked first layer, straight from the feature cache.

A tile of scattered rows is widened into a buffer that stays in the processor's cache, and multiplied
there. While it is, the next tile's rows are fetched a few cache lines at a time.
"""

import numpy as np

from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.jit import address_of, kernel, prefetch, widen
from graphmill.runtime.simd import STRIP
from graphmill.runtime.strips import aligned_zeros, multiply_strip

FORWARD_TILE, BACKWARD_TILE = 48, 36
DEPTH = 96
"""A strip of weights this deep fits the first-level cache, beside the tile's rows."""


@kernel
def _widen_tile(table: Array, rows: NodeIds, tile: Rows) -> None:
    for i in range(len(rows)):
        row, out = table[rows[i]], tile[i]
        for j in range(len(row)):
            out[j] = widen(row[j])


@kernel
def _list_lines(matrix: Array, rows: NodeIds, lines: Array, count: int) -> int:
    """Append the address of each cache line of matrix[rows] to the first `count` of `lines`."""
    for row in rows:
        start = address_of(matrix, row)
        for offset in range(0, matrix.strides[0], 64):
            lines[count] = start + offset
            count += 1
    return count


@kernel
def forward_lane(
    table: Array,
    rows: NodeIds,
    places: NodeIds,
    weight: Rows,
    bias: Rows,
    kept: Array,
    scale: float,
    out: Rows,
) -> None:
    """out[places, kept] = scale * relu(table[rows] @ weight[kept].T + bias[kept]); other columns zero.

    table: (U, F) float32 or float16   rows, places: (N,)   weight: (H, F)   out: (V, H)
    """
    width, strips = table.shape[1], -(-len(kept) // STRIP)
    packed, shift = aligned_zeros(strips, width * STRIP), bias[kept]
    for unit in range(len(kept)):
        for k in range(width):
            packed[unit // STRIP, k * STRIP + unit % STRIP] = weight[kept[unit], k]
    tile, sums = aligned_zeros(FORWARD_TILE, width), aligned_zeros(FORWARD_TILE, strips * STRIP)
    lines = np.empty(FORWARD_TILE * (width + len(bias) + 32) // 16, np.int64)
    for start in range(0, len(rows), FORWARD_TILE):
        stop = min(start + FORWARD_TILE, len(rows))
        _widen_tile(table, rows[start:stop], tile)
        waiting = _list_lines(table, rows[stop : stop + FORWARD_TILE], lines, 0)
        waiting = _list_lines(out, places[start:stop], lines, waiting)
        share = waiting * 6 * DEPTH // max(1, strips * width * (stop - start)) + 1
        for strip in range(strips):
            for k in range(0, width, DEPTH):
                right, depth = address_of(packed, strip) + 4 * STRIP * k, min(DEPTH, width - k)
                for i in range(0, stop - start, 6):
                    for _ in range(min(share, waiting)):
                        waiting -= 1
                        prefetch(lines[waiting])
                    left = address_of(tile, i) + 4 * k
                    target = address_of(sums, i) + 4 * STRIP * strip
                    multiply_strip(left, tile.strides[0], 4, right, depth, target, sums.strides[0])
        for i in range(stop - start):
            values, row = sums[i], out[places[start + i]]
            for j in range(len(kept)):
                value = (values[j] + shift[j]) * np.float32(scale)
                values[j] = np.float32(0) if value <= 0 else value
            for j in range(len(row)):
                row[j] = 0
            for j in range(len(kept)):
                row[kept[j]] = values[j]
            for j in range(len(values)):
                values[j] = 0


@kernel
def backward_lane(
    table: Array, rows: NodeIds, places: NodeIds, gradient: Rows, kept: Array
) -> Rows:
    """gradient[places][:, kept].T @ [table[rows], 1]: the kept units' weight and bias gradients.

    Returns (len(kept), F + 1).
    """
    width, strips = table.shape[1], -(-len(kept) // STRIP)
    tile = aligned_zeros(BACKWARD_TILE, width + 6)
    right = aligned_zeros(strips, BACKWARD_TILE * STRIP)
    sums = aligned_zeros(strips, (width + 6) * STRIP)
    tile[:, width] = 1
    lines = np.empty(BACKWARD_TILE * (width + gradient.shape[1] + 32) // 16, np.int64)
    for start in range(0, len(rows), BACKWARD_TILE):
        stop = min(start + BACKWARD_TILE, len(rows))
        _widen_tile(table, rows[start:stop], tile)
        for i in range(stop - start):
            row = gradient[places[start + i]]
            for strip in range(strips):
                values, units = right[strip, i * STRIP :], kept[strip * STRIP : (strip + 1) * STRIP]
                for j in range(len(units)):
                    values[j] = row[units[j]]
        waiting = _list_lines(table, rows[stop : stop + BACKWARD_TILE], lines, 0)
        waiting = _list_lines(gradient, places[stop : stop + BACKWARD_TILE], lines, waiting)
        share = waiting * 6 // max(1, strips * width) + 1
        for strip in range(strips):
            for k in range(0, width + 1, 6):
                for _ in range(min(share, waiting)):
                    waiting -= 1
                    prefetch(lines[waiting])
                left, target = address_of(tile, 0) + 4 * k, address_of(sums, strip) + 4 * STRIP * k
                multiply_strip(
                    left,
                    4,
                    tile.strides[0],
                    address_of(right, strip),
                    stop - start,
                    target,
                    4 * STRIP,
                )
    out = np.empty((len(kept), width + 1), np.float32)
    for unit in range(len(kept)):
        for k in range(width + 1):
            out[unit, k] = sums[unit // STRIP, k * STRIP + unit % STRIP]
    return out
