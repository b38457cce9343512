"""Reads a few scattered rows of a `.npy` file with the least delay, for live predictions.

The reads go through the system's page cache, which is not this process's memory. The rows that it
lacks are all asked for before any is waited for, so that the disk works on them at the same time.
"""

import errno
import math
import os
import sys
import weakref
from pathlib import Path

import numpy as np
import xxhash
from numba import types

from graphmill.graph.facts import FEATURES, PATCH
from graphmill.graph.features import empty_rows
from graphmill.graph.pair_lists import find_hashes
from graphmill.graph.patches import open_features, patched_rows
from graphmill.graph.row_copy import copy_all, copy_rows
from graphmill.runtime.arrays import Array, NodeIds, Offsets, Rows, inverse
from graphmill.runtime.kernels.jit import address_of, inline, no_alloc_kernel
from graphmill.store.artifacts import Artifact

NO_WAIT, WILL_NEED = 8, 3
"""Linux calls these RWF_NOWAIT and POSIX_FADV_WILLNEED."""

_pread = types.ExternalFunction(
    "pread", types.intp(types.intc, types.intp, types.intp, types.int64)
)
_preadv = types.ExternalFunction(
    "preadv2", types.intp(types.intc, types.intp, types.intc, types.int64, types.intc)
)
_advise = types.ExternalFunction(
    "posix_fadvise", types.intc(types.intc, types.int64, types.int64, types.intc)
)


@inline
def _end_of_run(rows: Offsets, at: int) -> int:
    end = at + 1
    while end < len(rows) and rows[end] == rows[end - 1] + 1:
        end += 1
    return end


@no_alloc_kernel
def _read_cached(
    descriptor: int, first: int, rows: Offsets, out: Array, piece: Offsets, missed: Array
) -> None:
    """Read into `out` the rows that the page cache has. Mark other runs in `missed`, and prefetch them."""
    at, size = 0, out.shape[1]
    while at < len(rows):
        end, offset = _end_of_run(rows, at), first + rows[at] * size
        piece[0], piece[1] = address_of(out, at), (end - at) * size
        missed[at] = _preadv(descriptor, address_of(piece, 0), 1, offset, NO_WAIT) != piece[1]
        if missed[at]:
            _advise(descriptor, offset, piece[1], WILL_NEED)
        at = end


@no_alloc_kernel
def _read(descriptor: int, first: int, rows: Offsets, out: Array, wanted: Array) -> bool:
    """Set out[i] to the file's row rows[i], in the runs that are `wanted`. False means a short read."""
    at, size = 0, out.shape[1]
    while at < len(rows):
        end, offset = _end_of_run(rows, at), first + rows[at] * size
        count = (end - at) * size
        if wanted[at] and _pread(descriptor, address_of(out, at), count, offset) != count:
            return False
        at = end
    return True


class ScatteredRows:
    def __init__(self, path: Path, resident: bool) -> None:
        """A `resident` file is read into memory at once."""
        header = np.load(path, mmap_mode="r")
        self._path, self._first, self._dtype = path, int(header.offset), header.dtype
        self.shape, self._held = header.shape, np.load(path) if resident else None
        self.row_bytes: int = header.dtype.itemsize * math.prod(self.shape[1:])
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        if sys.platform == "linux":
            os.posix_fadvise(self._descriptor, 0, 0, os.POSIX_FADV_RANDOM)

    def take(self, rows: Array) -> Array:
        if self._held is not None:
            return self._held[rows]  # type: ignore[no-any-return]
        rows = rows.astype(np.int64, copy=False)
        out = np.empty((len(rows), self.row_bytes), np.uint8)
        given, missed = (self._descriptor, self._first, rows, out), np.ones(len(rows), bool)
        if sys.platform == "linux":
            _read_cached(*given, np.empty(2, np.int64), missed)
        if not _read(*given, missed):
            raise OSError(errno.EIO, "some of the file cannot be read", str(self._path))
        return out.view(self._dtype).reshape(len(rows), *self.shape[1:])  # type: ignore[no-any-return]


class _KeptRows:
    def __init__(self, artifact: Artifact, nodes: NodeIds) -> None:
        features = open_features(artifact)
        self.slots = inverse(nodes, len(features))
        self.rows = empty_rows(len(nodes), features.width, features.dtype)
        features.take(nodes, self.rows)


_kept_rows = weakref.WeakValueDictionary[tuple[str, int], _KeptRows]()
"""A version that is promoted on the same data takes these over, and so reads nothing under load."""


class ScatteredFeatures:
    """An artifact's features, with its patch if it has one."""

    def __init__(self, artifact: Artifact, resident: bool) -> None:
        self._base = ScatteredRows(artifact / FEATURES, resident)
        self.width, self._patched = self._base.shape[1], patched_rows(artifact)
        self._patch = ScatteredRows(artifact / PATCH, resident) if len(self._patched) else None
        self._artifact = artifact
        self._kept: _KeptRows | None = None

    @property
    def row_bytes(self) -> int:
        return self._base.row_bytes

    def keep(self, nodes: NodeIds) -> None:
        """Hold the rows of some sorted nodes in memory, which takes one ordered pass."""
        key = self._artifact.key, xxhash.xxh3_64_intdigest(nodes.data)
        self._kept = _kept_rows.get(key) or _KeptRows(self._artifact, nodes)
        _kept_rows[key] = self._kept

    def _read(self, rows: NodeIds) -> Array:
        values = self._base.take(rows.clip(max=self._base.shape[0] - 1) if self._patch else rows)
        if self._patch:
            places = find_hashes(self._patched, rows)
            found = places >= 0
            values[found] = self._patch.take(places[found])
        return values

    def take(self, rows: NodeIds, out: Rows) -> None:
        """out[i] = the features of rows[i], as float32."""
        if not self._kept:
            return copy_all(self._read(rows), out)
        slots = self._kept.slots[rows]
        hits, misses = np.flatnonzero(slots >= 0), np.flatnonzero(slots < 0)
        copy_rows(self._kept.rows, slots[hits], out, hits)
        copy_rows(self._read(rows[misses]), np.arange(len(misses)), out, misses)
