"""Finds nearest centroids in 16-bit fixed point, at nearly twice the speed, where that is fine enough.

It takes strips and tables as `nearest` makes them. A score carries its centroid's number in its lowest
bits, so one instruction keeps both the best and its number.
"""

import numpy as np

from graphmill.engines.quantize.kernels.nearest import distance
from graphmill.runtime.arrays import Array, Rows
from graphmill.runtime.kernels.fixed_point import LONGEST, TAGS, add_pairs, join_pairs, least
from graphmill.runtime.kernels.jit import address_of, kernel, no_alloc_kernel, prefetch_near
from graphmill.runtime.kernels.simd import load, load_one, splat, store
from graphmill.runtime.kernels.strips import STRIP_BYTES

MOST_GAPS = 100
"""If the radius is no more than this many times the least gap between centroids, rounding moves a
boundary between two by under 1% of their gap."""
NEVER = 2**31 - TAGS


@kernel
def usable_radius(radius: float, table: Rows, count: int) -> float:
    """Return `radius` if rounding within it keeps a table's `count` centroids apart, or else 0."""
    width, least_gap = table.shape[1] - 1, (radius / MOST_GAPS) ** 2
    if not (count <= TAGS and 0 < radius < 1e15):
        return 0.0
    for k in range(count):
        for other in range(k):
            if distance(address_of(table, k), address_of(table, other), width) < least_gap:
                return 0.0
    return radius


@no_alloc_kernel
def radius_of(table: Rows, count: int) -> float:
    """Return the length of the longest of a table's `count` centroids."""
    most = np.float32(0)
    for k in range(count):
        most = max(most, table[k, -1])
    return float(np.sqrt(2 * most))


@no_alloc_kernel
def longest_in(strip: Array, width: int, used: int, room: Rows) -> float:
    """Return the length of the longest of a strip's first `used` blocks. room: (STRIP,)"""
    squares, most = splat(0), np.float32(0)
    for j in range(width):
        line = load(address_of(strip, 0) + j * STRIP_BYTES)
        squares += line * line
    store(address_of(room, 0), squares)
    for i in range(used):
        most = max(most, room[i])
    return np.sqrt(most)  # type: ignore[no-any-return]


@no_alloc_kernel
def round_strip(strip: Array, width: int, radius: float) -> None:
    """Round a strip to 16 bits in place, so that line j holds the words of lines 2j and 2j + 1."""
    lines, scale = address_of(strip, 0), np.float32(LONGEST / radius)
    for j in range(0, width, 2):
        low = load(lines + j * STRIP_BYTES)
        high = load(lines + (j + 1) * STRIP_BYTES) if j + 1 < width else splat(0)
        store(lines + j // 2 * STRIP_BYTES, join_pairs(low * scale, high * scale))


@kernel
def round_table(table: Rows, count: int, radius: float) -> Array:
    """Return rows of [the words of -c, |c|^2 / 2, the row's number], or none without a radius."""
    if not radius:
        return np.empty((0, 0), np.int32)
    width, scale = table.shape[1] - 1, np.float32(LONGEST / radius)
    out = np.zeros((len(table), (width + 1) // 2 + 2), np.int32)
    halves = out.view(np.int16)
    for k in range(len(table)):
        squares = np.int64(0)
        for j in range(width if k < count else 0):
            halves[k, j] = np.int32(np.rint(table[k, j] * scale))
            squares += np.int64(halves[k, j]) ** 2
        out[k, -2], out[k, -1] = squares // 2 if k < count else NEVER, k % TAGS
    return out


@no_alloc_kernel
def find_nearest(strip: Array, table: Array, out: Rows, later: int) -> None:
    """Find each block's nearest centroid as `nearest.find_nearest` does, from the rounded strip and table."""
    depth, step, blocks = table.shape[1] - 2, table.strides[0], address_of(strip, 0)
    words = out.view(np.int32)
    words[0] = NEVER
    best, share = load_one(address_of(out, 0)), -(-depth * STRIP_BYTES // (16 * len(table))) * 64
    for k in range(0, len(table), 4):
        if later:
            prefetch_near(later + k // 4 * share, share)
        at = address_of(table, k) + 4 * depth
        a, b = load_one(at), load_one(at + step)
        c, d = load_one(at + 2 * step), load_one(at + 3 * step)
        for j in range(depth):
            line, pair = load(blocks + STRIP_BYTES * j), address_of(table, k) + 4 * j
            a, b = add_pairs(load_one(pair), line, a), add_pairs(load_one(pair + step), line, b)
            c = add_pairs(load_one(pair + 2 * step), line, c)
            d = add_pairs(load_one(pair + 3 * step), line, d)
        best = least(least(best, a, load_one(at + 4)), b, load_one(at + 4 + step))
        best = least(least(best, c, load_one(at + 4 + 2 * step)), d, load_one(at + 4 + 3 * step))
    store(address_of(out, 0), best)
    for i in range(len(out)):
        out[i] = words[i] & (TAGS - 1)
