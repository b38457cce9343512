"""Stores features as a file that many artifacts share, and a patch of the rows that differ or are new.

A patch holds all that has changed since the file was written, so a reader never has more than two files.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Self

import numpy as np

from graphmill.graph.facts import FEATURES, PATCH, PATCHED
from graphmill.graph.features import DiskFeatures, chunk_rows, empty_rows
from graphmill.graph.row_copy import copy_rows
from graphmill.graph.row_writer import RowWriter, write_rows
from graphmill.runtime.arrays import NO_NODES, Array, NodeIds, Rows
from graphmill.runtime.kernels.radix import sorting
from graphmill.store.artifacts import Artifact, Draft

LARGEST_SHARE = 0.25
"""Once a patch would hold this share of the rows, the whole is written again as one file."""


class PatchedFeatures(DiskFeatures):
    def __init__(self, base: DiskFeatures, rows: NodeIds, values: DiskFeatures) -> None:
        """Row i of `values` replaces row rows[i] of `base`. The sorted `rows` include all beyond its end."""
        self._base, self._rows, self._values = base, rows, values
        self.path, self.dtype, self.width = base.path, base.dtype, base.width
        self.shape, self.row_bytes = (max(len(base), int(rows[-1]) + 1), base.width), base.row_bytes
        self._is_patched = np.zeros(len(self), bool)
        self._is_patched[rows] = True

    @property
    def bytes_read(self) -> int:  # type: ignore[override]
        return self._base.bytes_read + self._values.bytes_read

    def read(self, start: int = 0, stop: int | None = None, buffer: Array | None = None) -> Array:
        stop, shared = len(self) if stop is None else stop, len(self._base)
        if stop <= shared:
            out = self._base.read(start, stop, buffer)
        else:
            out = np.empty((stop - start, self.width), self.dtype)
            if start < shared:
                out[: shared - start] = self._base.read(start, shared, buffer)
        low, high = np.searchsorted(self._rows, np.array([start, stop], np.int32)).tolist()
        patch = self._values.read(low, high)
        copy_rows(patch, np.arange(high - low), out, self._rows[low:high] - start)
        return out

    def take(self, rows: Array, out: Array, at: Array | None = None) -> None:
        if (rows[1:] < rows[:-1]).any():
            rows, order = sorting(rows)
            at = order if at is None else at[order]
        shared = int(np.searchsorted(rows, rows.dtype.type(len(self._base))))
        self._base.take(rows[:shared], out, None if at is None else at[:shared])
        found = np.flatnonzero(self._is_patched[rows])
        places = np.searchsorted(self._rows, rows[found].astype(np.int32))
        self._values.take(places, out, found if at is None else at[found])


def patched_rows(artifact: Artifact) -> NodeIds:
    return np.load(artifact / PATCHED) if (artifact / PATCHED).exists() else NO_NODES


def _with_patch(base: DiskFeatures, rows: NodeIds, values: Path) -> DiskFeatures:
    return PatchedFeatures(base, rows, DiskFeatures(values)) if len(rows) else base


def open_features(artifact: Artifact) -> DiskFeatures:
    return _with_patch(DiskFeatures(artifact / FEATURES), patched_rows(artifact), artifact / PATCH)


def blocks_at(features: DiskFeatures, rows: NodeIds) -> Iterator[tuple[NodeIds, Rows]]:
    """Yield some of `rows` at a time, with their values, which are valid until the next."""
    step = chunk_rows(features.width)
    buffer = empty_rows(step, features.width, features.dtype)
    for some in (rows[at : at + step] for at in range(0, len(rows), step)):
        features.take(some, buffer)
        yield some, buffer[: len(some)]


def _differ(old: Rows, new: Rows) -> Array:
    bits = f"u{old.itemsize}"
    return (old.view(bits) != new.view(bits)).any(axis=1)  # type: ignore[no-any-return]


def changed_rows(earlier: Artifact, later: Artifact) -> Array | None:
    """Return a mask of the rows of `later` that are new or differ, if the two share their file."""
    shared = [each.files.get(FEATURES, {"xxh3": each.key})["xxh3"] for each in (earlier, later)]
    if shared[0] != shared[1] or not (later / FEATURES).exists():
        return None
    old, new = open_features(earlier), open_features(later)
    changed = np.zeros(len(new), bool)
    changed[len(old) :] = True
    before, both = patched_rows(earlier), min(len(old), len(new))
    changed[patched_rows(later)] = True
    before = before[before < both]
    for (rows, a), (_, b) in zip(blocks_at(old, before), blocks_at(new, before), strict=True):
        changed[rows] = _differ(a, b)
    return changed


class PatchWriter:
    """Takes changed rows in order, and on exit gives a draft the new features, as a patch or whole."""

    def __init__(self, earlier: Artifact, draft: Draft) -> None:
        self._earlier, self._draft, self._path = earlier, draft, draft / "changes.npy"
        self._old, self._rows = open_features(earlier), [NO_NODES]
        self._writer = RowWriter(self._path, self._old.dtype, (self._old.width,))

    def put(self, rows: Array, values: Rows) -> None:
        self._rows.append(rows.astype(np.int32))
        self._writer.append(values)

    def put_if_changed(self, first: int, values: Rows) -> None:
        """Take consecutive rows of the earlier ones' type, and keep those that are new or differ."""
        changed, shared = np.ones(len(values), bool), min(len(values), len(self._old) - first)
        if shared > 0:
            old = self._old.read(first, first + shared)
            changed[:shared] = _differ(old, np.ascontiguousarray(values[:shared]))
        self.put(first + np.flatnonzero(changed), values if changed.all() else values[changed])

    def _finish(self) -> None:
        draft, changed = self._draft, np.concatenate(self._rows)
        new = _with_patch(self._old, changed, self._path)
        before = patched_rows(self._earlier)
        rows = np.union1d(before, changed) if len(before) else changed
        if len(changed) == len(new):
            self._path.rename(draft / FEATURES)
        elif len(rows) > LARGEST_SHARE * len(new):
            write_rows(draft, FEATURES, new.dtype, new.shape, (each for _, each in new.scan()))
        else:
            draft.adopt(self._earlier, FEATURES)
            if len(rows):
                np.save(draft / PATCHED, rows)
            if len(rows) > len(changed):
                blocks = (each for _, each in blocks_at(new, rows))
                write_rows(draft, PATCH, new.dtype, (len(rows), new.width), blocks)
            elif len(rows):
                self._path.rename(draft / PATCH)
        self._path.unlink(missing_ok=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._writer.__exit__(error)
        if error is None:
            self._finish()
