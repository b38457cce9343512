"""Stores a node table's labels, splits and times, so that a later dataset need not read them again.

A split, a class or a task can depend on every label, so the labels are worked out anew each time from
these few columns.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from graphmill.runtime.arrays import Array
from graphmill.tables.table_file import BATCH_BYTES, BATCH_ROWS

CELLS = "cells.bin"
"""For each batch of rows, this has two `.npy` arrays: its first row and length, and an Arrow file's bytes."""
LOST_ENDS = "lost_ends.npy"
"""This has the hashes of the edges' ends that named no node."""


class KeptCells(NamedTuple):
    first: int
    labels: pl.DataFrame
    splits: Array | None
    times: Array | None

    def packed(self) -> Array:
        columns = {f"label {name}": self.labels[name] for name in self.labels.columns}
        others = {"splits": self.splits, "times": self.times}
        present = {name: values for name, values in others.items() if values is not None}
        frame = pl.DataFrame(columns | present)
        return np.frombuffer(frame.write_ipc(None, compression="lz4").getbuffer(), np.uint8)

    @staticmethod
    def unpacked(first: int, packed: Array) -> "KeptCells":
        frame = pl.read_ipc(packed.tobytes())
        splits, times = (
            frame.drop_in_place(name).to_numpy() if name in frame.columns else None
            for name in ("splits", "times")
        )
        labels = frame.rename(lambda name: name.removeprefix("label "))
        return KeptCells(first, labels, splits, times)


class CellWriter:
    """Writes CELLS in a folder. It joins small batches of one piece, since each is slow to read back."""

    def __init__(self, folder: Path) -> None:
        self._file, self._held = (folder / CELLS).open("wb"), list[KeptCells]()

    def append(self, cells: KeptCells, piece_start: int) -> None:
        if self._held and not (
            piece_start <= self._held[0].first
            and cells.labels.schema == self._held[0].labels.schema
            and cells.first - self._held[0].first < BATCH_ROWS
            and sum(each.labels.estimated_size() for each in self._held) < BATCH_BYTES
        ):
            self._flush()
        self._held.append(cells)

    def copy(self, cells: KeptCells, packed: Array) -> None:
        """Append a batch that `kept_cells` gave."""
        self._flush()
        self._write(cells, packed)

    def _write(self, cells: KeptCells, packed: Array) -> None:
        np.save(self._file, np.array([cells.first, len(cells.labels)]))
        np.save(self._file, packed)

    def _flush(self) -> None:
        if self._held:
            firsts, labels, *others = zip(*self._held, strict=True)
            arrays = (None if each[0] is None else np.concatenate(each) for each in others)
            joined, self._held = KeptCells(firsts[0], pl.concat(labels), *arrays), []
            self._write(joined, joined.packed())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._file:
            self._flush()


def kept_cells(folder: Path, ranges: list[range]) -> Iterator[tuple[KeptCells, Array]]:
    """Yield the batches within ascending `ranges` of rows, each also as it is stored."""
    with (folder / CELLS).open("rb") as file:
        end = 0
        for rows in filter(None, ranges):
            while end < rows.stop:
                (first, count), packed = np.load(file).tolist(), np.load(file)
                end = first + count
                if first in rows:
                    yield KeptCells.unpacked(first, packed), packed
