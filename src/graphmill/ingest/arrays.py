"""A graph as arrays: x, y, edge_index and the split's indices. A node's id is its row."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from graphmill.graph.features import FEATURES, DiskFeatures, chunk_rows
from graphmill.graph.row_writer import write_rows
from graphmill.ingest.array_file import ArrayFile, open_array
from graphmill.ingest.labels import UNUSED, LabelWriter
from graphmill.ingest.reader import MOST_NODES, UnknownEnds
from graphmill.ingest.source import SPLITS, NodeSource
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import Bar
from graphmill.store.artifacts import Draft, Facts

STEP = 1 << 19


def _refuse_shape(array: ArrayFile, expected: str) -> InputError:
    return InputError(
        f"{array.path} holds {array.dtype} of shape {array.shape}. Save it as {expected}."
    )


def _finite_rows(x: ArrayFile, facts: Facts) -> Iterator[Rows]:
    """Checked chunks of rows. The largest magnitude is left in `facts`."""
    step = chunk_rows(x.shape[1])
    chunks = ((at, x[at : at + step]) for at in range(0, x.shape[0], step))
    with Bar("read features", x.shape[0]) as bar:
        for first, chunk in DiskFeatures(x.path).scan() if x.is_plain_float32 else chunks:
            with np.errstate(over="ignore"):
                rows = np.ascontiguousarray(chunk, np.float32)
            largest = float(np.maximum(rows.max(), -rows.min()))
            if not np.isfinite(largest):
                row, column = np.argwhere(~np.isfinite(rows))[0]
                value = "NaN" if np.isnan(chunk[row, column]) else chunk[row, column]
                raise InputError(
                    f"{x.path}, row {first + row}, column {column}: the feature is {value}.\n"
                    "Features must be finite float32 numbers. Mend or fill the value."
                )
            facts["largest"] = max(largest, facts.get("largest", 0.0))
            yield rows
            bar.advance(len(rows))


class ArrayReader:
    buffer_bytes = 0

    def __init__(self, source: NodeSource) -> None:
        self._arrays = arrays = {role: open_array(path) for role, path in source.files.items()}
        self._drop = source.options.unknown_nodes == "drop"
        x, edges, y = arrays["x"], arrays.get("edge_index"), arrays.get("y")
        if len(x.shape) != 2 or 0 in x.shape or x.shape[0] > MOST_NODES or x.dtype.kind == "U":
            raise _refuse_shape(x, "a matrix of numbers with a row for each node")
        self.nodes, self.width = x.shape
        if edges and (
            len(edges.shape) != 2
            or 2 not in edges.shape
            or (edges.dtype.kind not in "iu" and 0 not in edges.shape)
        ):
            raise _refuse_shape(edges, "integers of shape (2, edges)")
        if y and y.shape not in ((self.nodes,), (self.nodes, 1)):
            raise _refuse_shape(
                y, f"one class for each of the {self.nodes:,} rows of {x.path.name}"
            )
        self.has_split = any(f"{split}_idx" in arrays for split in SPLITS)
        self.notes: list[str] = []

    def label_writer(self) -> LabelWriter:
        remedy = "Give classes as whole numbers; a negative number or NaN means no label."
        return LabelWriter(self._arrays["y"].path, remedy)

    def _split_rows(self, array: ArrayFile) -> Array:
        rows = array[...].reshape(-1)
        if rows.dtype == bool and len(rows) == self.nodes:
            return np.flatnonzero(rows)
        if rows.dtype.kind not in "iu" and len(rows):
            raise _refuse_shape(array, "row numbers, or a boolean for each node")
        if len(outside := np.flatnonzero((rows < 0) | (rows >= self.nodes))):
            raise InputError(
                f"{array.path}, entry {outside[0]}: there is no node {rows[outside[0]]}. "
                f"Use row numbers from 0 to {self.nodes - 1}."
            )
        return rows.astype(np.int64)

    def _splits(self) -> Array | None:
        if not self.has_split:
            return None
        splits = np.full(self.nodes, UNUSED, np.int8)
        for which, split in enumerate(SPLITS):
            if array := self._arrays.get(f"{split}_idx"):
                rows = self._split_rows(array)
                if len(both := rows[splits[rows] != UNUSED]):
                    raise InputError(
                        f"{array.path}: node {both[0]} is also in {SPLITS[splits[both[0]]]}_idx. "
                        "Put each node in one split at most."
                    )
                splits[rows] = which
        return splits

    def _read_labels(self, labels: LabelWriter) -> None:
        y, splits = self._arrays["y"], self._splits()
        for first in range(0, self.nodes, STEP):
            values = y[first : first + STEP].reshape(-1)
            if values.dtype.kind == "U":
                known = values != ""
            else:
                known = values >= 0
                whole = np.where(known & np.isfinite(values), values, 0).astype(np.int64)
                if len(odd := np.flatnonzero(known & (whole != values))):
                    raise InputError(
                        f"{y.path}, row {first + odd[0]}: {values[odd[0]]} is not a class. "
                        "Give classes as whole numbers."
                    )
                values = whole
            names = pl.Series(values).cast(pl.String).set(pl.Series(~known), None)
            ids = pl.int_range(first, first + len(values), eager=True).cast(pl.String)
            labels.add(first, ids, names, None if splits is None else splits[first : first + STEP])

    def read_nodes(self, ids: Draft, features: Draft | None, labels: LabelWriter | None) -> Facts:
        ids.facts |= {"nodes": self.nodes, "kind": "rows"}
        if labels:
            self._read_labels(labels)
        if features:
            x = self._arrays["x"]
            features.facts |= {"nodes": self.nodes, "width": self.width}
            if x.is_plain_float32:
                features.facts["in_place"] = True
                for _ in _finite_rows(x, features.facts):
                    pass
            else:
                write_rows(features, FEATURES, np.float32, x.shape, _finite_rows(x, features.facts))
        return {"feature_columns": None}

    def read_edges(self) -> Iterator[NodeIds]:
        edges = self._arrays["edge_index"]
        by_column = edges.shape[0] == 2
        unknown, count = UnknownEnds(edges.path, self._drop), edges.shape[by_column]
        with Bar("read edges", count) as bar:
            for first in range(0, count, STEP):
                pairs = (
                    edges[:, first : first + STEP].T if by_column else edges[first : first + STEP]
                )
                if pairs.min() < 0 or pairs.max() >= self.nodes:
                    outside = (pairs < 0) | (pairs >= self.nodes)
                    edge, side = np.argwhere(outside)[0]
                    unknown.first = unknown.first or (
                        f"{edges.path}, edge {first + edge}: node {pairs[edge, side]} is not among "
                        f"the {self.nodes:,} rows of {self._arrays['x'].path.name}"
                    )
                    unknown.count += int(outside.any(axis=1).sum())
                    pairs = pairs[~outside.any(axis=1)]
                yield np.ascontiguousarray(pairs, np.int32)
                bar.advance(STEP)
        unknown.settle(self.notes)
