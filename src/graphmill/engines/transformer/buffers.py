"""Reuses large matrices once nothing refers to them, since fresh pages cost as much as the arithmetic."""

import weakref
from collections import defaultdict

import numpy as np
import torch

from graphmill.runtime.arrays import Array
from graphmill.runtime.direct_io import page_buffer


class Buffers:
    def __init__(self, most_rows: int) -> None:
        self._most_rows, self._free = most_rows, defaultdict[int, list[Array]](list)

    def take(self, rows: int, width: int) -> torch.Tensor:
        """Return an uninitialized float32 matrix. Only the pages that are touched take memory."""
        free = self._free[width]
        pages = free.pop() if free else page_buffer(4 * self._most_rows * width)
        matrix = pages[: 4 * rows * width].view(np.float32).reshape(rows, width)
        weakref.finalize(matrix, free.append, pages)
        return torch.from_numpy(matrix)
