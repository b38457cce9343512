"""Multiplies and transposes matrices by strips (runs of `simd.STRIP` numbers), writing at raw addresses."""

import numpy as np

from graphmill.runtime.arrays import Rows
from graphmill.runtime.kernels.jit import address_of, kernel
from graphmill.runtime.kernels.simd import STRIP, fma, load, load_one, splat, store, transpose_eight

STRIP_BYTES = 4 * STRIP


@kernel
def aligned_zeros(rows: int, width: int) -> Rows:
    """Return rows of zeros that start on cache lines, an odd number apart so as not to crowd one set."""
    step = 16 * ((width + 15) // 16 | 1)
    flat = np.zeros(rows * step + 16, np.float32)
    lead = -address_of(flat, 0) % 64 // 4
    return flat[lead : lead + rows * step].reshape(rows, step)


@kernel
def to_strips(source: int, step: int, rows: int, columns: int, target: int) -> None:
    """Write column j of up to STRIP rows, then zeros, to strip j of `target`, in whole eights of strips."""
    for j in range(0, columns, 8):
        for i in range(0, STRIP, 8):
            at, to = source + i * step + 4 * j, target + j * STRIP_BYTES + 4 * i
            transpose_eight(at, step, rows - i, columns - j, to, STRIP_BYTES)


@kernel
def multiply(
    left: int,
    across: int,
    along: int,
    rows: int,
    right: int,
    right_step: int,
    depth: int,
    out: int,
    step: int,
    add: bool,
) -> None:
    """out[i] = sum over k < depth of left[i, k] * right[k], or `add` that, for `rows` rounded up to four.

    left[i, k] is the number at left + i * across + k * along; right[k] is the strip at
    right + k * right_step; out[i] is the strip at out + i * step.
    """
    for i in range(0, rows, 4):
        to = out + i * step
        a = b = c = d = splat(0)
        if add:
            a, b, c, d = load(to), load(to + step), load(to + 2 * step), load(to + 3 * step)
        for k in range(depth):
            strip, at = load(right + k * right_step), left + i * across + k * along
            a, b = fma(load_one(at), strip, a), fma(load_one(at + across), strip, b)
            c = fma(load_one(at + 2 * across), strip, c)
            d = fma(load_one(at + 3 * across), strip, d)
        store(to, a)
        store(to + step, b)
        store(to + 2 * step, c)
        store(to + 3 * step, d)
