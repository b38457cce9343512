"""Keeps pairs on disk as they were read, before they are grouped by source. That is the spill."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np

from graphmill.graph.pair_facts import TEST, VALID
from graphmill.graph.pair_lists import TYPES
from graphmill.graph.row_file import RowFile
from graphmill.graph.row_writer import RowWriter
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.memory import MIB

CHUNK_ROWS = 1 << 19
GIVEN = {"train": 0, "valid": VALID, "test": TEST}


class Chunk(NamedTuple):
    """Some pairs. `times` and `weights` are empty if there are none. An empty cell is NEVER or NaN."""

    ends: NodeIds
    tags: Array
    """Each tag is a value of GIVEN: the split in which the user put the pair."""
    times: Array
    weights: Rows

    @staticmethod
    def joined(chunks: list["Chunk"]) -> "Chunk":
        return Chunk._make(map(np.concatenate, zip(*chunks, strict=True)))

    def where(self, rows: Array) -> "Chunk":
        return Chunk._make(column[rows] if len(column) else column for column in self)


def _paths(folder: Path) -> list[Path]:
    return [folder / f"spilled-{name}.npy" for name in Chunk._fields]


def spilled(folder: Path, start: int, end: int) -> Iterator[Chunk]:
    files = [RowFile(path) for path in _paths(folder)]
    for at in range(start, end, CHUNK_ROWS):
        stop = min(end, at + CHUNK_ROWS)
        yield Chunk(*(f.read(at, stop) if len(f) else np.empty(0, f.dtype) for f in files))


class Spill:
    """Writes chunks to four .npy files in `folder` until it is closed, and then reads them back."""

    def __init__(self, folder: Path, timed: bool, weighted: bool) -> None:
        self.timed, self.weighted = timed, weighted
        self._folder, self._stack = folder, ExitStack()
        self._writers = [
            self._stack.enter_context(RowWriter(path, kind, shape, buffer_bytes=2 * MIB))
            for path, kind, shape in zip(_paths(folder), TYPES, [(2,), (), (), ()], strict=True)
        ]

    def append(self, chunk: Chunk) -> None:
        for writer, column in zip(self._writers, chunk, strict=True):
            writer.append(column)

    def __len__(self) -> int:
        return self._writers[0].rows

    def __enter__(self) -> "Spill":
        return self

    def __exit__(self, *error: object) -> None:
        self._stack.__exit__(*error)  # type: ignore[arg-type]

    def chunks(self, start: int = 0, stop: int | None = None) -> Iterator[Chunk]:
        return spilled(self._folder, start, len(self) if stop is None else stop)
