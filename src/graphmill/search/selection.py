"""Selects and sorts the largest scores, in place. They are compared as 32-bit integers, which vectorizes."""

from typing import Any

import numpy as np

from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.kernels.jit import inline, no_alloc_kernel

LOWEST = -(2**31)
FEW = 96
"""Comparing with each of this many numbers, which vectorizes, is as quick as a binary search."""


@inline
def ordered(value: Any) -> Any:
    """Return an int32 that rises with a float32."""
    bits = np.float32(value).view(np.int32)
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@inline
def _count_above(keys: Array, count: int, bound: Any) -> int:
    above = np.int32(0)
    for i in range(np.uintp(count)):
        above = np.int32(above + np.int32(keys[i] > bound))
    return int(above)


@inline
def _bracket(keys: Array, count: int, wanted: int, slack: int) -> tuple[int, int, int, int]:
    """Narrow (low, high), where at least `wanted` keys exceed `low`, and fewer than that exceed `high`.

    Also returns how many exceed `low`, and how many more than those above `high` are wanted.
    """
    least, most = keys[0], keys[0]
    for i in range(np.uintp(count)):
        least, most = min(least, keys[i]), max(most, keys[i])
    low, high, above, ties = np.int64(least) - 1, np.int64(most), count, wanted
    while above > wanted + slack and high - low > 1:
        middle = (low + high) >> 1
        found = _count_above(keys, count, np.int32(middle))
        is_enough = found >= wanted
        low, above = middle if is_enough else low, found if is_enough else above
        high, ties = high if is_enough else middle, ties if is_enough else wanted - found
    return int(low), int(high), above, ties


@no_alloc_kernel
def bound_below(keys: Array, wanted: int, slack: int) -> int:
    """Return a number that the `wanted` largest keys exceed and, but for ties, at most `slack` more."""
    return _bracket(keys, len(keys), wanted, slack)[0] if len(keys) > wanted else LOWEST


@no_alloc_kernel
def keep_best(keys: Array, ids: NodeIds, count: int, wanted: int, slack: int) -> tuple[int, int]:
    """Move the `wanted` largest of the first `count` entries to the front, and at most `slack` more.

    Of equal keys the earlier are kept. Returns how many are left, and a key that a later entry must
    exceed to be among the `wanted`.
    """
    if count <= wanted:
        return count, LOWEST
    low, high, above, ties = _bracket(keys, count, wanted, slack)
    kept = np.uintp(0)
    if above <= wanted + slack:
        for i in range(np.uintp(count)):
            key = keys[i]
            keys[kept], ids[kept] = key, ids[i]
            kept += np.uintp(key > low)
        return int(np.intp(kept)), max(int(low), LOWEST)
    for i in range(np.uintp(count)):
        key = keys[i]
        keys[kept], ids[kept] = key, ids[i]
        kept += np.uintp(key > high or (key == high and ties > 0))
        ties -= key == high
    return int(np.intp(kept)), int(high)


@no_alloc_kernel
def sort_best(keys: Array, ids: NodeIds, count: int) -> None:
    """Sort the first `count` entries by falling key, and those of equal keys by rising id."""
    gap = 1
    while gap < count // 9:
        gap = 3 * gap + 1
    while gap:
        for i in range(gap, count):
            key, item, j = keys[i], ids[i], i
            while j >= gap and (
                keys[j - gap] < key or (keys[j - gap] == key and ids[j - gap] > item)
            ):
                keys[j], ids[j] = keys[j - gap], ids[j - gap]
                j -= gap
            keys[j], ids[j] = key, item
        gap //= 3


@inline
def _holds(ascending: NodeIds, value: Any) -> bool:
    """Return whether a sorted array holds a value. The search has no branch to mispredict."""
    at, size = 0, len(ascending)
    while size > 1:
        half = size >> 1
        at += half * (ascending[np.uintp(at + half)] <= value)
        size -= half
    return size > 0 and bool(ascending[np.uintp(at)] == value)


@no_alloc_kernel
def blank_out(ids: NodeIds, ascending: NodeIds) -> None:
    """Replace with -1 the ids that a sorted array holds."""
    if len(ascending) > FEW:
        for i in range(np.uintp(len(ids))):
            ids[i] = -1 if _holds(ascending, ids[i]) else ids[i]
        return
    for barred in ascending:
        for i in range(np.uintp(len(ids))):
            ids[i] |= -np.int32(ids[i] == barred)
