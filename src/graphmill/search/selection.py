"""Choosing the largest of some scores. Scores are compared as 32-bit integers, which vectorizes."""

from typing import Any

import numpy as np

from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.kernels.jit import inline, lean

LOWEST = -(2**31)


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


@lean
def keep_best(keys: Array, ids: NodeIds, count: int, wanted: int, slack: int) -> tuple[int, int]:
    """Close up the first `count` entries to the `wanted` largest, and at most `slack` more.

    Of equal keys the earlier are kept. Returns how many are left, and a key that a later entry must
    exceed to be among the `wanted`.
    """
    if count <= wanted:
        return count, LOWEST
    least, most = keys[0], keys[0]
    for i in range(np.uintp(count)):
        least, most = min(least, keys[i]), max(most, keys[i])
    # At least `wanted` keys exceed `low`, and fewer than that exceed `high`.
    low, high, above, ties = np.int64(least) - 1, np.int64(most), count, wanted
    while above > wanted + slack and high - low > 1:
        middle = (low + high) >> 1
        found = _count_above(keys, count, np.int32(middle))
        if found >= wanted:
            low, above = middle, found
        else:
            high, ties = middle, wanted - found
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


@lean
def sort_best(keys: Array, ids: NodeIds, count: int) -> None:
    """Sort the first `count` entries by falling key, and those of equal keys by rising id."""
    gap = 1
    while gap < count // 9:
        gap = 3 * gap + 1
    while gap:
        for i in range(gap, count):
            key, own, j = keys[i], ids[i], i
            while j >= gap and (
                keys[j - gap] < key or (keys[j - gap] == key and ids[j - gap] > own)
            ):
                keys[j], ids[j] = keys[j - gap], ids[j - gap]
                j -= gap
            keys[j], ids[j] = key, own
        gap //= 3


@inline
def holds(ascending: NodeIds, start: int, stop: int, value: Any) -> bool:
    """Return whether a sorted range holds a value. The search has no branch to mispredict."""
    at, size = start, stop - start
    while size > 1:
        half = size >> 1
        at += half * (ascending[np.uintp(at + half)] <= value)
        size -= half
    return size > 0 and bool(ascending[np.uintp(at)] == value)
