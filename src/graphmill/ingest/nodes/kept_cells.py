"""What a dataset keeps of its node table beside the features, so that a later one need not read it again.

A split, a class or a task can depend on every label, so the labels are worked out anew each time from
these few columns.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from graphmill.runtime.arrays import Array

CELLS = "cells.bin"
"""For each batch of rows, this has two `.npy` arrays: its first row and length, and an Arrow file's bytes."""
LOST_ENDS = "lost_ends.npy"
"""This has the hashes of the edges' ends that named no node."""


class Cells(NamedTuple):
    first: int
    labels: pl.DataFrame
    splits: Array | None
    times: Array | None

    def packed(self) -> Array:
        columns = {f"label {name}": self.labels[name] for name in self.labels.columns}
        others = {"splits": self.splits, "times": self.times}
        frame = pl.DataFrame(columns | {x: y for x, y in others.items() if y is not None})
        return np.frombuffer(frame.write_ipc(None, compression="lz4").getbuffer(), np.uint8)

    @staticmethod
    def unpacked(first: int, packed: Array) -> "Cells":
        frame = pl.read_ipc(packed.tobytes())
        splits, times = (
            frame.drop_in_place(name).to_numpy() if name in frame.columns else None
            for name in ("splits", "times")
        )
        return Cells(first, frame.rename(lambda name: name.removeprefix("label ")), splits, times)


class CellWriter:
    def __init__(self, folder: Path) -> None:
        self._file = (folder / CELLS).open("wb")

    def append(self, cells: Cells, packed: Array | None = None) -> None:
        np.save(self._file, np.array([cells.first, len(cells.labels)]))
        np.save(self._file, cells.packed() if packed is None else packed)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()


def kept_cells(folder: Path, ranges: list[range]) -> Iterator[tuple[Cells, Array]]:
    """Yield the batches within ascending `ranges` of rows, each also as it is stored."""
    with (folder / CELLS).open("rb") as file:
        end = 0
        for rows in filter(None, ranges):
            while end < rows.stop:
                (first, count), packed = np.load(file).tolist(), np.load(file)
                end = first + count
                if first in rows:
                    yield Cells.unpacked(first, packed), packed
