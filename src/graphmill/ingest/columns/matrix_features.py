"""Checks and scales features that come as a matrix file, with a row for each node in order."""

from collections.abc import Iterator

import numpy as np

from graphmill.graph.features import DiskFeatures, chunk_rows
from graphmill.ingest.columns.keyed_features import KeyedFeatures
from graphmill.ingest.columns.scaling import Moments, scaled
from graphmill.ingest.facts import ColumnEncoder
from graphmill.runtime.arrays import Array, Rows
from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import Bar
from graphmill.tables.array_file import ArrayFile, SparseFile

LARGEST = float(np.finfo(np.float32).max)


class MatrixFeatures:
    def __init__(self, matrix: ArrayFile | SparseFile | KeyedFeatures) -> None:
        if len(matrix.shape) != 2 or 0 in matrix.shape or matrix.dtype.kind == "U":
            raise InputError(
                f"{matrix.path} holds {matrix.dtype} of shape {matrix.shape}. "
                "Save it as a matrix of numbers with a row for each node."
            )
        self.matrix, self.width = matrix, int(matrix.shape[1])
        self.largest = 0.0
        """The largest absolute value, which is known once `fit` has run."""

    @property
    def nodes(self) -> int:
        return int(self.matrix.shape[0])

    def _chunks(self) -> Iterator[tuple[int, Array]]:
        matrix, step = self.matrix, chunk_rows(self.width)
        plain = ((at, matrix[at : at + step]) for at in range(0, self.nodes, step))
        chunks = DiskFeatures(matrix.path).scan() if matrix.is_plain_float32 else plain
        with Bar("read features", self.nodes) as bar:
            for first, chunk in chunks:
                yield first, chunk if chunk.dtype == np.float32 else chunk.astype(np.float64)
                bar.advance(len(chunk))

    def fit(self, scale: bool | None) -> ColumnEncoder:
        """Check every number, and return the encoder."""
        moments = Moments(self.width)
        for first, chunk in self._chunks():
            moments.add(chunk)
            self.largest = float(moments.largest.max())
            if self.largest > LARGEST or moments.counts.min() < moments.rows:
                row, column = np.argwhere(~(abs(chunk) <= LARGEST))[0]
                value = "NaN" if np.isnan(chunk[row, column]) else chunk[row, column]
                raise InputError(
                    f"{self.matrix.path}, row {first + row}, column {column}: the feature is {value}.\n"
                    "Features must be finite float32 numbers. Mend or fill the value."
                )
        return {**self.encoder(), **moments.scaler(scale)}

    def encoder(self) -> ColumnEncoder:
        found: ColumnEncoder = {"kind": "matrix", "columns": [], "width": self.width}
        found["center"] = found["scale"] = None
        names = self.matrix.names if isinstance(self.matrix, KeyedFeatures) else None
        return found | {"names": names} if names else found

    def rows(self, encoder: ColumnEncoder) -> Iterator[Rows]:
        return (scaled(chunk, encoder) for _, chunk in self._chunks())
