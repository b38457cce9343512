"""Maps a snapshot's files into memory, and keeps what is resident of them within an allowance."""

import mmap
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from graphmill.runtime.arrays import Array


class RowSource:
    """Rows that kernels read a window at a time. These are in memory, so one window has them all."""

    def __init__(self, rows: Array) -> None:
        self.rows = rows

    def windows(self, start: int = 0, stop: int | None = None) -> Iterator[tuple[int, int]]:
        yield 0, len(self.rows) + 1


class MappedFile(RowSource):
    """A `.npy` file of rows. If it has a `window` of bytes, no more than that stays resident."""

    def __init__(self, path: Path, window: int | None) -> None:
        header = np.load(path, mmap_mode="r")
        with path.open("rb") as file:
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        super().__init__(np.ndarray(header.shape, header.dtype, self._map, header.offset))
        self._step = None if window is None else max(1, window // max(1, header.strides[0]))

    @property
    def is_resident(self) -> bool:
        return self._step is None

    def windows(self, start: int = 0, stop: int | None = None) -> Iterator[tuple[int, int]]:
        """Yield ranges that cover some rows. Read only the rows of the latest, which are then let go."""
        if self._step is None:
            yield 0, len(self.rows) + 1
            return
        for first in range(start, min(stop or sys.maxsize, len(self.rows) + 1), self._step):
            yield first, first + self._step
            self.release()

    def release(self) -> None:
        self._map.madvise(mmap.MADV_DONTNEED)


def map_files(
    paths: Iterable[Path], memory: int, readers: int = 1
) -> tuple[dict[Path, MappedFile], bool]:
    """Map the files, and say whether they all fit in `memory`.

    If they do not, the smallest stay resident, and the others share a quarter of it, in a window for
    each of the `readers` that go through them at once.
    """
    sizes = {path: path.stat().st_size for path in paths}
    fits = sum(sizes.values()) <= memory
    room, files = memory if fits else memory - memory // 4, {}
    for path in sorted(sizes, key=sizes.__getitem__):
        room -= sizes[path]
        files[path] = MappedFile(path, None if room >= 0 else memory // 4 // readers)
    return files, fits
