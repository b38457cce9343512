"""Reads the Open Graph Benchmark's raw layout for node tasks, by unpacking it to scratch `.npy` files."""

import gzip
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from graphmill.graph.row_writer import RowWriter
from graphmill.ingest.columns.structure_features import ENCODER as STRUCTURE
from graphmill.ingest.labels.writer import LabelWriter
from graphmill.ingest.nodes.arrays import ArrayReader
from graphmill.ingest.nodes.reader import NodeFacts
from graphmill.ingest.source import NodeSource
from graphmill.ingest.splits.splitter import Splitter
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import MIB
from graphmill.store.artifacts import Draft

_ARCHIVED = {"x": "node_feat.npy", "edge_index": "edge_index.npy", "y": "node_label.npy"}
_BAD_ARCHIVE = zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (*_BAD_ARCHIVE, pl.exceptions.PolarsError, KeyError, ValueError) as error:
        raise InputError(f"{path} is not as OGB writes it: {str(error).splitlines()[0]}") from None


def _unpack(role: str, path: Path, target: Path) -> None:
    if path.suffix == ".npz":
        with (
            zipfile.ZipFile(path) as archive,
            archive.open(_ARCHIVED[role]) as packed,
            target.open("wb") as out,
        ):
            shutil.copyfileobj(packed, out, 8 * MIB)
        return
    dtype: Any = {"x": np.float32, "y": np.float64}.get(role, np.int64)
    with gzip.open(path) as text:
        width = text.readline().count(b",") + 1
        text.seek(0)
        schema = {str(i): pl.Series(np.empty(0, dtype)).dtype for i in range(width)}
        with RowWriter(target, dtype, (width,)) as writer:
            while lines := text.readlines(8 * MIB):
                frame = pl.read_csv(b"".join(lines), has_header=False, schema=schema)
                writer.append(frame.to_numpy())
    if role == "edge_index" and writer.rows == 2:  # a 2 x 2 array is read by column
        np.save(target, np.load(target).T.copy())


def _shape(role: str, path: Path) -> tuple[int, ...]:
    """Return an array's shape. For a text file only the width is known."""
    if path.suffix != ".npz":
        with gzip.open(path) as text:
            return 0, text.readline().count(b",") + 1
    with zipfile.ZipFile(path) as archive, archive.open(_ARCHIVED[role]) as member:
        newer = np.lib.format.read_magic(member)[0] > 1
        npy = np.lib.format
        return (npy.read_array_header_2_0 if newer else npy.read_array_header_1_0)(member)[0]


class OgbReader(ArrayReader):
    """Knows only the graph's shape until `read_nodes` has unpacked the files into the scratch folder."""

    def __init__(self, source: NodeSource) -> None:
        self._packed, self.encoders, self.nodes = source, [STRUCTURE], 1
        self._source, self.splitter = source, Splitter(source.files.get("y", Path()), False)
        if path := source.files.get("x"):
            with _reading(path):
                self.nodes, width = _shape("x", path)
            self.encoders = [{"kind": "matrix", "columns": [], "width": width}]
        if path := source.files.get("count"):
            with _reading(path):
                self.nodes = int(gzip.decompress(path.read_bytes()))

    def read_nodes(
        self, ids: Draft, features: Draft | None, labels: LabelWriter | None, scratch: Path
    ) -> NodeFacts:
        files = {role: scratch / f"{role}.npy" for role in self._packed.files if role != "count"}
        for role, target in files.items():
            with _reading(self._packed.files[role]):
                _unpack(role, self._packed.files[role], target)
        super().__init__(replace(self._packed, files=files), self.nodes, in_place=False)
        return super().read_nodes(ids, features, labels, scratch)
