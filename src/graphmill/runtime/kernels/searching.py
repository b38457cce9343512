"""Gives kernels a binary search within one range of an array, and the length of the longest list."""

from graphmill.runtime.arrays import Array
from graphmill.runtime.kernels.jit import inline


@inline
def first_from(values: Array, start: int, stop: int, least: int) -> int:
    """Return the first place in an ascending range of `values` that holds `least` or more, or `stop`."""
    while start < stop:
        middle = (start + stop) // 2
        start, stop = (middle + 1, stop) if values[middle] < least else (start, middle)
    return start


@inline
def longest_list(offsets: Array) -> int:
    longest = 0
    for i in range(1, len(offsets)):
        longest = max(longest, offsets[i] - offsets[i - 1])
    return longest
