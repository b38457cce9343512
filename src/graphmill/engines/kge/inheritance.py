"""Starts training warm: each entity and relation that the parent version had gets the parent's row."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphmill.engines.kge.plan import TableLayout
from graphmill.engines.kge.tables import STATES
from graphmill.graph.row_file import RowFile
from graphmill.runtime.arrays import Rows

PARENT_NUMBERS = "parent-entities.npy", "parent-relations.npy"
"""Each name's number in the parent, or -1."""


@dataclass(frozen=True)
class Inheritance:
    parent: Path
    index: Path

    def fill(
        self, layout: TableLayout, copies: range, partition: int | None, weights: Rows, state: Rows
    ) -> None:
        """Copy the parent's rows of a partition, or else of relations, to `weights` and Adagrad's `state`."""
        numbers = np.load(self.index / PARENT_NUMBERS[partition is None], mmap_mode="r")
        if partition is None:
            numbers = (2 * numbers[:, None] + [0, 1]).reshape(-1)
        else:
            numbers = numbers[partition :: layout.partitions]
        table = RowFile(self.parent / ("relations.npy" if partition is None else "entities.npy"))
        sums = self.parent / f"{STATES[partition is None]}.npy"
        old_state = RowFile(sums) if sums.exists() and state.shape[1] == 1 else None
        known = np.flatnonzero(numbers >= 0)
        known = known[np.argsort(numbers[known])]
        for at in range(0, len(known), table.chunk_rows):
            rows = known[at : at + table.chunk_rows]
            whole = np.empty((len(rows), layout.components, layout.copies), np.float32)
            table.take(numbers[rows], whole.reshape(len(rows), -1))
            weights[rows] = whole[:, :, copies.start : copies.stop].reshape(len(rows), -1)
            if old_state:
                old_state.take(numbers[rows], state, rows)
