"""Sorts whole numbers by radix, in a time that depends on neither their order nor the processor.

numpy's own sort is as fast on some processors, and several times slower on others.
"""

import numpy as np

from graphmill.runtime.arrays import Array, Offsets
from graphmill.runtime.kernels.jit import no_alloc_kernel

DIGIT_BITS = 11


@no_alloc_kernel
def _by_digit(values: Offsets, shift: int, places: Offsets, out: Offsets) -> None:
    """Write `values` to `out`, stably sorted by one digit. `places` is zeroed scratch, one per digit."""
    mask, start = len(places) - 1, 0
    for value in values:
        places[np.uintp(value >> shift & mask)] += 1
    for digit in range(len(places)):
        places[digit], start = start, start + places[digit]
    for value in values:
        place = np.uintp(value >> shift & mask)
        out[np.uintp(places[place])] = value
        places[place] += 1


def sorting(keys: Array) -> tuple[Offsets, Offsets]:
    """Sort whole numbers from zero, and return them with where each was. Equal ones keep their order."""
    packed, order = keys.astype(np.int64), np.arange(len(keys))
    if (keys[:-1] <= keys[1:]).all():
        return packed, order
    low, high = len(keys).bit_length(), int(keys.max()).bit_length()
    if low + high > 63:
        order = np.argsort(keys, kind="stable")
        return packed[order], order
    packed <<= low
    packed |= order  # each key carries its place
    width = -(-high // -(-high // DIGIT_BITS))
    for shift in range(low, low + high, width):
        _by_digit(packed, shift, np.zeros(1 << width, np.int64), order)
        packed, order = order, packed
    np.bitwise_and(packed, (1 << low) - 1, out=order)
    packed >>= low
    return packed, order
