"""16-bit fixed-point products for one lane of a `MaskedLayer`: the rows that share one dropout mask.

A tile of scattered rows is rounded into a buffer that stays in the processor's cache, and multiplied
there. While it is, the next tile's rows are fetched a few cache lines at a time. Each row has a scale
of its own, so a product is off by about 1/5000 of its usual size.
"""

import numpy as np

from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.kernels.fixed_point import LONGEST, join_pairs, multiply_pairs
from graphmill.runtime.kernels.jit import (
    address_of,
    inline,
    kernel,
    no_alloc_kernel,
    prefetch,
    widen,
)
from graphmill.runtime.kernels.searching import first_from
from graphmill.runtime.kernels.simd import (
    LANES,
    STRIP,
    load,
    load_lanes,
    load_some,
    permute,
    splat,
    splat_lanes,
    sqrt,
    store,
    store_some,
    total,
    where_id,
    where_less,
)
from graphmill.runtime.kernels.strips import STRIP_BYTES, aligned_zeros, to_strips

FORWARD_TILE, BACKWARD_TILE = 48, 96
DEPTH = 128
"""A strip of weights this many words deep fits the first-level cache, beside the tile's rows."""
LONGEST_GRADIENT = int(2 * LONGEST / BACKWARD_TILE**0.5)
"""A unit's column of a tile is at most this long. A feature's column may be LONGEST in every row."""
FLOOR = np.float32(1e-35)
"""Added to a sum of squares, for those too small for float32."""


@inline
def _strips(count: int) -> int:
    return -(-count // STRIP)


@no_alloc_kernel
def _widen_row(row: Array, out: Rows) -> np.float32:
    """Copy a row to `out` as float32, padded with zeros to whole strips, and return its length."""
    for j in range(len(row)):
        out[j] = widen(row[j])
    squares = splat(0)
    for j in range(0, len(row), STRIP):
        squares += load(address_of(out, j)) * load(address_of(out, j))
    return np.sqrt(total(squares) + FLOOR)  # type: ignore[no-any-return]


@no_alloc_kernel
def _round_rows(table: Array, rows: NodeIds, wide: Rows, words: Rows, factors: Rows) -> None:
    """table[rows[i]] = factors[i] * words[i], where a word holds two numbers that lay LANES apart."""
    for i in range(len(rows)):
        factors[i] = _widen_row(table[rows[i]], wide) / np.float32(LONGEST)
        scale = np.float32(1) / factors[i]
        for j in range(0, table.shape[1], 2 * LANES):
            low, high = load_lanes(address_of(wide, j)), load_lanes(address_of(wide, j + LANES))
            store(address_of(words, i) + 2 * j, join_pairs(low * scale, high * scale))


@kernel
def _masks_of(kept: NodeIds, units: int) -> tuple[Array, Array, Array]:
    """Return, for each LANES units, the bytes of earlier kept ones, and how to pack and spread its own."""
    count = -(-units // LANES)
    starts = np.empty(count, np.int64)
    for group in range(count):
        starts[group] = 4 * first_from(kept, 0, len(kept), group * LANES)
    packing, spreading = np.zeros((count, LANES), np.int32), np.full((count, LANES), -1, np.int32)
    for i in range(len(kept)):
        group, lane = divmod(kept[i], LANES)
        place = i - starts[group] // 4
        packing[group, place], spreading[group, lane] = lane, place
    return starts, packing, spreading


@no_alloc_kernel
def _list_lines(matrix: Array, rows: NodeIds, lines: Array, count: int) -> int:
    """Ask for the first cache line of each of matrix[rows], and list the others after `count` of `lines`.

    Finding a page stalls the processor, but it finds several at once.
    """
    for row in rows:
        prefetch(address_of(matrix, row))
    for row in rows:
        start = address_of(matrix, row)
        for offset in range(64, matrix.strides[0], 64):
            lines[count] = start + offset
            count += 1
    return count


@kernel
def forward_lane(
    table: Array,
    rows: NodeIds,
    places: NodeIds,
    weight: Rows,
    kept: NodeIds,
    bias: Rows,
    floor: float,
    scale: float,
    out: Rows,
) -> None:
    """out[places, kept] = scale * max(floor, table[rows] @ weight[kept].T + bias[kept]); the rest zero.

    table: (U, F) float32 or float16   rows, places: (N,)   weight: (H, F)   out: (V, H)
    """
    width, strips = table.shape[1], _strips(len(kept))
    starts, _, spreading = _masks_of(kept, len(bias))
    depth, wide = -(-width // (2 * LANES)) * LANES, aligned_zeros(1, _strips(width) * STRIP)[0]
    words, packed = aligned_zeros(STRIP, depth), aligned_zeros(strips, depth * STRIP)
    unit_factors, shifts = aligned_zeros(2, strips * STRIP)
    for i in range(len(kept)):
        shifts[i] = bias[kept[i]]
    for strip in range(strips):
        units = kept[strip * STRIP : (strip + 1) * STRIP]
        _round_rows(weight, units, wide, words, unit_factors[strip * STRIP :])
        to = address_of(packed, strip)
        to_strips(address_of(words, 0), words.strides[0], len(units), depth, to)
    tile, sums = aligned_zeros(FORWARD_TILE, depth), aligned_zeros(FORWARD_TILE, strips * STRIP)
    factors, step, lowest = np.zeros(FORWARD_TILE, np.float32), tile.strides[0], splat(floor)
    lines = np.empty(FORWARD_TILE * (width + len(bias) + 32) // 16, np.int64)
    for start in range(0, len(rows), FORWARD_TILE):
        stop = min(start + FORWARD_TILE, len(rows))
        _round_rows(table, rows[start:stop], wide, tile, factors)
        waiting = _list_lines(out, places[start:stop], lines, 0)
        waiting = _list_lines(table, rows[stop : stop + FORWARD_TILE], lines, waiting)
        share, done = waiting * 6 // max(1, strips * -(-depth // DEPTH) * (stop - start)) + 1, 0
        for strip in range(strips):
            for k in range(0, depth, DEPTH):
                right, some = address_of(packed, strip) + STRIP_BYTES * k, min(DEPTH, depth - k)
                for i in range(0, stop - start, 6):
                    later, done = lines[done:waiting][:share], done + share
                    left = address_of(tile, i) + 4 * k
                    to = address_of(sums, i) + STRIP_BYTES * strip
                    factor = address_of(factors, i)
                    multiply_pairs(left, step, 4, factor, right, some, to, sums.strides[0], later)
        for i in range(stop - start):
            values, row = address_of(sums, i), address_of(out, places[start + i])
            for j in range(0, len(kept), STRIP):
                value = load(values + 4 * j) * load(address_of(unit_factors, j))
                value += load(address_of(shifts, j))
                store(values + 4 * j, where_less(value, lowest, lowest, value) * scale)
            for j in range(len(starts)):
                order = load_lanes(address_of(spreading, j))
                apart = permute(load_lanes(values + starts[j]), order)
                apart = where_id(order, np.int32(-1), splat_lanes(0), apart)
                store_some(row + 4 * LANES * j, len(bias) - LANES * j, apart)
            for j in range(0, len(kept), STRIP):
                store(values + 4 * j, splat(0))


@no_alloc_kernel
def _round_pair(
    table: Array, rows: NodeIds, wide: Rows, lengths: Rows, words: int, step: int
) -> None:
    """Write up to two rows, each as long as LONGEST, as strips of words that lie `step` apart."""
    for i in range(len(rows)):
        lengths[i] = _widen_row(table[rows[i]], wide[i])
    first = np.float32(LONGEST) / lengths[0]
    second = np.float32(LONGEST) / lengths[1] if len(rows) > 1 else np.float32(0)
    for strip in range(_strips(table.shape[1])):
        low = address_of(wide, 0) + STRIP_BYTES * strip
        high = address_of(wide, 1) + STRIP_BYTES * strip
        store(words + strip * step, join_pairs(load(low) * first, load(high) * second))


@no_alloc_kernel
def _round_gradients(values: Rows, count: int, lengths: Rows, factors: Rows, bias: Rows) -> None:
    """Add the first `count` rows of `values` to `bias`, and turn each two into words in the first's place.

    They make up for the scale of the features' rows, which had `lengths`.
    """
    for j in range(0, len(bias) - STRIP + 1, STRIP):
        squares, sums = splat(FLOOR), load(address_of(bias, j))
        for i in range(count):
            value = load(address_of(values, i) + 4 * j)
            sums, value = sums + value, value * lengths[i]
            squares += value * value
        scale = splat(LONGEST_GRADIENT) / sqrt(squares)
        store(address_of(bias, j), sums)
        store(address_of(factors, j), splat(1 / LONGEST) / scale)
        for i in range(0, count, 2):
            low, high = address_of(values, i) + 4 * j, address_of(values, i + 1) + 4 * j
            second = lengths[i + 1] if i + 1 < count else np.float32(0)
            store(low, join_pairs(load(low) * lengths[i] * scale, load(high) * second * scale))


@kernel
def backward_lane(
    table: Array, rows: NodeIds, places: NodeIds, gradient: Rows, kept: NodeIds
) -> tuple[Rows, Rows]:
    """Return g.T @ table[rows] and the sum of g, for g = gradient[places][:, kept]. Both are padded."""
    width, units = table.shape[1], gradient.shape[1]
    strips, padded = _strips(width), _strips(len(kept)) * STRIP
    starts, packing, _ = _masks_of(kept, units)
    wide = aligned_zeros(2, strips * STRIP)
    right = aligned_zeros(strips, BACKWARD_TILE // 2 * STRIP)
    values = aligned_zeros(BACKWARD_TILE, padded)
    sums = aligned_zeros(len(kept) + 6, strips * STRIP)
    (factors, bias), lengths = aligned_zeros(2, padded), np.zeros(BACKWARD_TILE, np.float32)
    lines = np.empty(BACKWARD_TILE * (width + units + 32) // 16, np.int64)
    for start in range(0, len(rows), BACKWARD_TILE):
        stop = min(start + BACKWARD_TILE, len(rows))
        for i in range(0, stop - start, 2):
            words = address_of(right, 0) + i // 2 * STRIP_BYTES
            _round_pair(table, rows[start + i :][:2], wide, lengths[i:], words, right.strides[0])
        for i in range(stop - start):
            row = address_of(gradient, places[start + i])
            for j in range(len(starts)):
                some = load_some(row + 4 * LANES * j, units - LANES * j)
                some = permute(some, load_lanes(address_of(packing, j)))
                store(address_of(values, i) + starts[j], some)
            for j in range(len(kept), padded, LANES):
                store(address_of(values, i) + 4 * j, splat_lanes(0))
        _round_gradients(values, stop - start, lengths, factors, bias)
        waiting = _list_lines(table, rows[stop : stop + BACKWARD_TILE], lines, 0)
        waiting = _list_lines(gradient, places[stop : stop + BACKWARD_TILE], lines, waiting)
        share, done = waiting * 6 // max(1, strips * len(kept)) + 1, 0
        for strip in range(strips):
            for unit in range(0, len(kept), 6):
                later, done = lines[done:waiting][:share], done + share
                left, factor = address_of(values, 0) + 4 * unit, address_of(factors, unit)
                words, depth = address_of(right, strip), (stop - start + 1) // 2
                to = address_of(sums, unit) + STRIP_BYTES * strip
                multiply_pairs(
                    left, 4, 2 * values.strides[0], factor, words, depth, to, sums.strides[0], later
                )
    return sums, bias


@no_alloc_kernel
def add_lane(sums: Rows, bias: Rows, kept: NodeIds, weight_out: Rows, bias_out: Rows) -> None:
    """Add what `backward_lane` returned to the `kept` units' rows of `weight_out` and `bias_out`."""
    for i in range(len(kept)):
        row, part = weight_out[kept[i]], sums[i]
        for j in range(len(row)):
            row[j] += part[j]
        bias_out[kept[i]] += bias[i]
