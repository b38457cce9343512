"""Finds each block's nearest centroid in float32, on the CPU.

A strip is STRIP blocks laid out column by column, so one instruction serves many and no distance is stored.
Blocks and centroids are first moved and scaled into a frame, to within about 1 of the origin, because
|c|^2 / 2 - x.c ranks centroids as the distance does, but cancels badly far from the origin.
"""

from typing import Any

import numpy as np

from graphmill.runtime.arrays import Array, Rows
from graphmill.runtime.kernels.jit import address_of, inline, kernel, no_alloc_kernel, prefetch
from graphmill.runtime.kernels.simd import (
    LANES,
    fma,
    load,
    load_one,
    load_some,
    splat,
    splat_lanes,
    squared_gap,
    store,
    total,
    where_less,
)
from graphmill.runtime.kernels.strips import STRIP_BYTES, to_strips


@kernel
def frame_of(points: Rows) -> Rows:
    """Return B + 1 numbers: the points' mean, then a scale that brings them within one of it."""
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
    """Return rows of [-c, |c|^2 / 2] in the frame, padded to a multiple of 4 with rows that never win."""
    count, width = centroids.shape
    table = np.zeros((-(-count // 4) * 4, width + 1), np.float32)
    for k in range(len(table)):
        table[k, width] = 0 if k < count else np.inf
        for j in range(width if k < count else 0):
            table[k, j] = (frame[j] - centroids[k, j]) * frame[width]
            table[k, width] += table[k, j] * table[k, j] / 2
    return table


@no_alloc_kernel
def fill_strip(rows: Rows, column: int, frame: Rows, strip: Array) -> None:
    """Lay the blocks at `column` of up to STRIP rows out in the frame, padded with zeros.

    strip: out, with room for B lines rounded up to eight
    """
    width, lines = len(frame) - 1, address_of(strip, 0)
    present = min(width, rows.shape[1] - column)
    to_strips(address_of(rows, 0) + 4 * column, rows.strides[0], len(rows), present, lines)
    for j in range(width):
        line = load(lines + j * STRIP_BYTES) if j < present else splat(0)
        store(lines + j * STRIP_BYTES, (line - frame[j]) * frame[width])


@inline
def _keep_lower(scores: Any, centroid: int, best: Any, chosen: Any) -> tuple[Any, Any]:
    number = splat(np.float32(centroid))
    return where_less(scores, best, scores, best), where_less(scores, best, number, chosen)


@no_alloc_kernel
def find_nearest(strip: Array, table: Rows, out: Array, later: int) -> None:
    """out[i] = the row of `table` nearest to block i of the strip; the first, among equals.

    out: (STRIP,) float32, which holds such small whole numbers exactly
    later: the address of a strip to fetch meanwhile, or 0
    """
    width, step, blocks = table.shape[1] - 1, table.strides[0], address_of(strip, 0)
    best, chosen = splat(np.float32(np.inf)), splat(np.float32(0))
    share = 64 * -(-width * STRIP_BYTES // (16 * len(table))) if later else 0
    for k in range(0, len(table), 4):
        for offset in range(k // 4 * share, (k // 4 + 1) * share, 64):
            prefetch(later + offset)
        at = address_of(table, k) + 4 * width
        a, b = load_one(at), load_one(at + step)
        c, d = load_one(at + 2 * step), load_one(at + 3 * step)
        for j in range(width):
            line, at = load(blocks + STRIP_BYTES * j), address_of(table, k) + 4 * j
            a, b = fma(load_one(at), line, a), fma(load_one(at + step), line, b)
            c, d = fma(load_one(at + 2 * step), line, c), fma(load_one(at + 3 * step), line, d)
        best, chosen = _keep_lower(a, k, best, chosen)
        best, chosen = _keep_lower(b, k + 1, best, chosen)
        best, chosen = _keep_lower(c, k + 2, best, chosen)
        best, chosen = _keep_lower(d, k + 3, best, chosen)
    store(address_of(out, 0), chosen)


@inline
def distance(block: int, centroid: int, width: int) -> float:
    """Return the squared distance between the blocks at two addresses. It is 0 only if they are equal."""
    squares = splat_lanes(0)
    for j in range(0, width, LANES):
        gap = load_some(block + 4 * j, width - j) - load_some(centroid + 4 * j, width - j)
        squares += gap * gap
    found = np.float64(total(squares))
    if 1e-30 < found < 1e30:
        return found
    found = np.float64(0)
    for j in range(0, width, 8):
        found += squared_gap(block + 4 * j, centroid + 4 * j, width - j)
    return found


@inline
def distances(blocks: Rows, centroids: Rows, codes: Array) -> float:
    """Return the sum of a few blocks' squared distances from their centroids."""
    width, squares = blocks.shape[1], splat_lanes(0)
    for j in range(0, width, LANES):
        for i in range(len(blocks)):
            block, centroid = address_of(blocks, i), address_of(centroids, codes[i])
            gap = load_some(block + 4 * j, width - j) - load_some(centroid + 4 * j, width - j)
            squares += gap * gap
    found = np.float64(total(squares))
    if 1e-30 < found < 1e30:
        return found
    found = np.float64(0)
    for i in range(len(blocks)):
        found += distance(address_of(blocks, i), address_of(centroids, codes[i]), width)
    return found
