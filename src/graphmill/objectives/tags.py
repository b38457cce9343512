"""Holds the labels of a multi-label task sparsely, as a short list of tags for each node."""

from dataclasses import dataclass

import numpy as np

from graphmill.graph.row_copy import copy_lists
from graphmill.objectives.metrics import UNKNOWN as UNKNOWN
from graphmill.runtime.arrays import Array, Offsets, offsets_of
from graphmill.runtime.kernels.jit import kernel


@kernel
def fill_flags(offsets: Offsets, entries: Array, rows: Offsets, first: int, out: Array) -> None:
    """Set out[i, tag - first] to 1 or UNKNOWN for each entry of rows[i] that `out` has a column for.

    offsets: (nodes + 1,)   rows: (R,)   out: (R, tags), all zeros
    """
    for i in range(len(rows)):
        listed = entries[offsets[rows[i]] : offsets[rows[i] + 1]]
        for at in range(np.searchsorted(listed, 2 * first), len(listed)):
            column = listed[at] // 2 - first
            if column >= out.shape[1]:
                break
            out[i, column] = UNKNOWN if listed[at] % 2 else 1


@dataclass(frozen=True)
class Tags:
    """Node i's list is entries[offsets[i]:offsets[i + 1]], in ascending order.

    An entry is 2t if the node has tag t, and 2t + 1 if that is unknown. The node lacks every other tag.
    """

    offsets: Offsets
    entries: Array
    width: int
    """The number of tags."""

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: Array | slice) -> "Tags":
        """Return a copy of some nodes' lists, chosen as the rows of an array would be."""
        starts, lengths = self.offsets[:-1][rows], np.diff(self.offsets)[rows]
        offsets = offsets_of(lengths)
        entries = np.empty(offsets[-1], self.entries.dtype)
        copy_lists(self.entries, starts, lengths, entries, offsets)
        return Tags(offsets, entries, self.width)

    def flags(self, rows: Array | None = None, columns: slice = slice(None)) -> Array:
        """Return a matrix of 1, 0 and UNKNOWN for some nodes, or all, and a range of tags."""
        rows = np.arange(len(self)) if rows is None else rows
        first, stop, _ = columns.indices(self.width)
        out = np.zeros((len(rows), stop - first), np.int8)
        fill_flags(self.offsets, self.entries, rows.astype(np.int64, copy=False), first, out)
        return out

    def counts(self) -> Array:
        """Return how many nodes have each tag."""
        totals = np.zeros(2 * self.width, np.int64)
        np.add.at(totals, self.entries, 1)
        return totals[::2]
