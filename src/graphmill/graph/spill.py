"""Writes rows that are too many for memory to temporary files, which go once nothing holds them."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from uuid import uuid4

import numpy as np
from numpy.typing import DTypeLike

from graphmill.graph.features import DiskFeatures
from graphmill.graph.row_file import CHUNK_BYTES
from graphmill.graph.row_writer import RowWriter
from graphmill.runtime.arrays import Rows
from graphmill.runtime.disk import require_disk
from graphmill.runtime.threads import for_each


def write_columns(
    tiles: Iterable[Rows], paths: Sequence[Path], ends: Sequence[int], dtype: DTypeLike
) -> None:
    """Write rows as a file for each range of columns between two of `ends`."""
    with ExitStack() as stack:
        writers = [
            stack.enter_context(RowWriter(path, dtype, (width,), None, CHUNK_BYTES // len(paths)))
            for path, width in zip(paths, np.diff(ends).tolist(), strict=True)
        ]

        def append(tile: Rows, number: int) -> None:
            writers[number].append(tile[:, ends[number] : ends[number + 1]])

        for tile in tiles:
            for_each(partial(append, tile), range(len(writers)))


def spill_columns(
    tiles: Iterable[Rows], count: int, ends: Sequence[int], dtype: DTypeLike, scratch: Path
) -> list[DiskFeatures]:
    """Do as `write_columns`, for `count` rows, and return the files."""
    require_disk(scratch, count * ends[-1] * np.dtype(dtype).itemsize, "Passing over the graph")
    paths = [scratch / f"{uuid4().hex}.npy" for _ in ends[1:]]
    write_columns(tiles, paths, ends, dtype)
    files = [DiskFeatures(path) for path in paths]
    for path in paths:
        path.unlink()
    return files
