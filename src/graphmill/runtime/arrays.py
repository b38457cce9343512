"""Names the arrays that pass between kernels, and cuts lists of items into ranges."""

from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
NodeIds: TypeAlias = NDArray[np.int32]
Offsets: TypeAlias = NDArray[np.int64]
Rows: TypeAlias = NDArray[np.float32]

NO_NODES: NodeIds = np.empty(0, np.int32)


def offsets_of(lengths: Array) -> Offsets:
    """Return where each of several lists starts when they lie end to end, then where the last ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def inverse(order: NodeIds, count: int | None = None) -> NodeIds:
    """inverse[order[i]] = i, and -1 for the rest of `count` places."""
    places = np.full(len(order) if count is None else count, -1, np.int32)
    places[order] = np.arange(len(order), dtype=np.int32)
    return places


def cut_by_cost(totals: Offsets, limit: int, longest: int | None = None) -> list[tuple[int, int]]:
    """Return consecutive ranges of items that cost at most `limit`. A dearer item gets its own.

    totals: (items + 1,) running cost, as `offsets_of` gives it
    longest: the most items in a range
    """
    ranges, start = [], 0
    while start < len(totals) - 1:
        stop = max(start + 1, int(np.searchsorted(totals, totals[start] + limit, "right")) - 1)
        stop = stop if longest is None else min(stop, start + longest)
        ranges.append((start, stop))
        start = stop
    return ranges


def cut_evenly(totals: Offsets, pieces: int) -> list[tuple[int, int]]:
    """Return at most `pieces` consecutive ranges that cover all items, of about equal cost."""
    inner = np.searchsorted(totals, np.arange(1, pieces) * int(totals[-1]) // pieces)
    return list(pairwise(sorted({0, *inner.tolist(), len(totals) - 1})))
