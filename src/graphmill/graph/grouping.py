"""Sorts rows into groups on disk, in one pass. Triples are put in their buckets this way."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from graphmill.graph.row_writer import npy_header
from graphmill.runtime.arrays import Array, Offsets, offsets_of
from graphmill.runtime.direct_io import PAGE, write_at
from graphmill.runtime.disk import require_disk
from graphmill.runtime.kernels.jit import kernel


@kernel
def _arrange(rows: Array, keys: Array, starts: Offsets) -> Array:
    out, places = np.empty_like(rows), starts.copy()
    for i in range(len(rows)):
        for j in range(rows.shape[1]):
            out[places[keys[i]], j] = rows[i, j]
        places[keys[i]] += 1
    return out


def write_grouped(
    path: Path, width: int, sizes: Array, chunks: Iterable[tuple[Array, Array]]
) -> Offsets:
    """Write chunks of (int32 rows, their groups) to `path`, by group, and return the groups' offsets."""
    offsets = offsets_of(sizes)
    require_disk(path, 4 * width * int(offsets[-1]), "Sorting the triples")
    places, descriptor = offsets[:-1].copy(), os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
    try:
        write_at(descriptor, npy_header(np.dtype(np.int32), (int(offsets[-1]), width)), 0)
        for rows, keys in chunks:
            counts = np.bincount(keys, minlength=len(sizes))
            starts = offsets_of(counts)
            arranged = _arrange(rows, keys, starts)
            for group in np.flatnonzero(counts).tolist():
                piece = arranged[starts[group] : starts[group + 1]].reshape(-1).view(np.uint8)
                write_at(descriptor, piece, PAGE + 4 * width * int(places[group]))
            places += counts
    finally:
        os.close(descriptor)
    return offsets
