"""Finding each block's nearest centroid.

A strip of blocks is laid out column by column, so one instruction serves many blocks and no matrix
of distances is ever stored. Blocks and centroids are first moved and scaled to about zero and one:
|c|^2 / 2 - x.c ranks centroids as the distance does, but cancels badly far from the origin.
"""

import numpy as np

from graphmill.runtime.arrays import Array, Rows
from graphmill.runtime.jit import address_of, kernel
from graphmill.runtime.simd import STRIP, fma, load, load_one, splat, store, where_less


@kernel
def frame_of(points: Rows) -> Rows:
    """(B + 1,): the points' mean, then a scale that brings them within one of it."""
    width = points.shape[1]
    mean, reach, frame = np.zeros(width), 1e-30, np.empty(width + 1, np.float32)
    for point in points:
        for j in range(width):
            mean[j] += point[j] / len(points)
    for point in points:
        for j in range(width):
            reach = max(reach, abs(point[j] - mean[j]))
    for j in range(width):
        frame[j] = mean[j]
    frame[width] = 1 / reach if reach > 1e-30 else 1
    return frame


@kernel
def score_table(centroids: Rows, frame: Rows) -> Rows:
    """Rows of [-c, |c|^2 / 2] in the frame, padded to a multiple of four with rows that never win."""
    count, width = centroids.shape
    table = np.zeros((-(-count // 4) * 4, width + 1), np.float32)
    for k in range(len(table)):
        table[k, width] = 0 if k < count else np.inf
        for j in range(width if k < count else 0):
            table[k, j] = (frame[j] - centroids[k, j]) * frame[width]
            table[k, width] += table[k, j] * table[k, j] / 2
    return table


@kernel
def fill_strip(rows: Rows, column: int, frame: Rows, strip: Array) -> None:
    """Lay the blocks at `column` of up to STRIP rows out in the frame, padded with zeros.

    strip: (at least B * STRIP,) out
    """
    width = len(frame) - 1
    for j in range(width):
        center, scale, line = frame[j], frame[width], strip[j * STRIP :]
        if column + j < rows.shape[1]:
            for i in range(len(rows)):
                line[i] = (rows[i, column + j] - center) * scale
        else:
            for i in range(len(rows)):
                line[i] = -center * scale


@kernel
def nearest(strip: Array, table: Rows, out: Array) -> None:
    """out[i] = the row of `table` nearest to block i of the strip; the first, among equals.

    out: (STRIP,) float32, which holds such small whole numbers exactly
    """
    width, step, blocks = table.shape[1] - 1, table.strides[0], address_of(strip, 0)
    best, chosen = splat(np.float32(np.inf)), splat(np.float32(0))
    for k in range(0, len(table), 4):
        at = address_of(table, k) + 4 * width
        a = load_one(at)
        b = load_one(at + step)
        c = load_one(at + 2 * step)
        d = load_one(at + 3 * step)
        for j in range(width):
            line, at = load(blocks + 4 * STRIP * j), address_of(table, k) + 4 * j
            a, b = fma(load_one(at), line, a), fma(load_one(at + step), line, b)
            c, d = fma(load_one(at + 2 * step), line, c), fma(load_one(at + 3 * step), line, d)
        chosen = where_less(a, best, splat(np.float32(k)), chosen)
        best = where_less(a, best, a, best)
        chosen = where_less(b, best, splat(np.float32(k + 1)), chosen)
        best = where_less(b, best, b, best)
        chosen = where_less(c, best, splat(np.float32(k + 2)), chosen)
        best = where_less(c, best, c, best)
        chosen = where_less(d, best, splat(np.float32(k + 3)), chosen)
        best = where_less(d, best, d, best)
    store(address_of(out, 0), chosen)


@kernel
def distance(row: Array, column: int, centroid: Array) -> float:
    """The squared distance from the block at `column` of a row, over the columns that the row has."""
    total = 0.0
    for j in range(min(len(centroid), len(row) - column)):
        gap = np.float64(row[column + j]) - centroid[j]
        total += gap * gap
    return total
