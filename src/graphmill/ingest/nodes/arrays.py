"""Reads a graph from arrays: x, y, edge_index and the split's indices. A node's id is its row.

It writes the features to a draft unless they can be used in place, and feeds the caller's `LabelWriter`.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from graphmill.graph.facts import FeatureFacts
from graphmill.ingest.columns.encoders import columns_of
from graphmill.ingest.columns.matrix_features import MatrixFeatures
from graphmill.ingest.columns.structure_features import ENCODER as STRUCTURE
from graphmill.ingest.columns.table_features import in_this_form
from graphmill.ingest.facts import ColumnEncoder, IdFacts
from graphmill.ingest.ids.node_ids import all_names
from graphmill.ingest.ids.spellings import loose_form
from graphmill.ingest.labels.writer import LabelWriter
from graphmill.ingest.nodes.reader import (
    MOST_NODES,
    Description,
    FeatureWriter,
    NodeFacts,
    UnknownEnds,
)
from graphmill.ingest.nodes.split_files import SplitFiles
from graphmill.ingest.source import NodeSource
from graphmill.ingest.splits.splitter import Splitter
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import Bar
from graphmill.store.artifacts import Draft
from graphmill.tables.array_file import open_array, open_matrix, wrong_shape
from graphmill.tables.row_counts import REPEATS, UNKNOWN, row_count
from graphmill.tables.table_file import listed

STEP = 1 << 19


class ArrayReader:
    """Implements `Reader` for arrays. With `in_place`, a plain float32 `x` is used where it lies."""

    buffer_bytes = 0
    times = None

    def __init__(self, source: NodeSource, nodes: int | None = None, in_place: bool = True) -> None:
        """`nodes` is needed only with neither features nor labels."""
        files, self._source, self._in_place = source.files, source, in_place
        self._arrays = arrays = {
            role: open_array(path) for role, path in files.items() if role in ("y", "edge_index")
        }
        self._x = x = MatrixFeatures(open_matrix(files["x"])) if "x" in files else None
        edges, y = arrays.get("edge_index"), arrays.get("y")
        self.nodes = x.nodes if x else y.shape[0] if y and y.shape else nodes or 0
        self.buffer_bytes, self._report = x.matrix.held_bytes if x else 0, Description()
        self.encoders = self._trained_or([x.encoder() if x else STRUCTURE])
        if not 0 < self.nodes <= MOST_NODES:
            raise InputError(
                f"{next(iter(files.values()))} has {self.nodes:,} rows. The limit is {MOST_NODES:,}."
            )
        if edges and (
            len(edges.shape) != 2
            or 2 not in edges.shape
            or (edges.dtype.kind not in "iu" and 0 not in edges.shape)
        ):
            raise wrong_shape(edges, "integers of shape (2, edges)")
        if y and (y.shape[:1] != (self.nodes,) or len(y.shape) > 2):
            name = files.get("x", y.path).name
            raise wrong_shape(y, f"a label for each of the {self.nodes:,} rows of {name}")
        self.splitter = Splitter(files.get("y", Path()), False)

    def _trained_or(self, fitted: list[ColumnEncoder]) -> list[ColumnEncoder]:
        given = self._source.encoders
        if not given or given == [STRUCTURE]:
            return given or fitted
        if found := in_this_form(given, fitted):
            return found
        raise InputError(
            f"{next(iter(self._source.files.values())).parent} holds arrays, which lack the features that "
            f"the model was trained on ({listed(columns_of(given)) or 'x'}). Give them as they were."
        )

    def label_writer(self) -> LabelWriter:
        remedy = "Give classes as whole numbers; a negative number or NaN means no label."
        return LabelWriter(self._source.files["y"], remedy, self._source)

    def _rows_of(self, ids: pl.Series) -> NodeIds:
        rows = loose_form(ids).cast(pl.Int32, strict=False).fill_null(-1).to_numpy()
        return np.where(rows < self.nodes, rows, -1)

    def read_nodes(
        self, ids: Draft, features: Draft | None, labels: LabelWriter | None, scratch: Path
    ) -> NodeFacts:
        id_facts: IdFacts = {"nodes": self.nodes, "kind": "rows"}
        files, first = self._source.split_files, 0
        if files:
            read = SplitFiles(self.nodes, self._rows_of, True, self._source.options)
            self._report = read.into(self.splitter, files)
        for names in all_names(ids.path, id_facts) if labels else ():
            span, first = slice(first, first + len(names)), first + len(names)
            assert labels
            labels.add_array(span, names, self._arrays["y"], None)
        if not (features and (x := self._x)) or self.encoders == [STRUCTURE]:
            return id_facts, None
        fitted = x.fit(self._source.options.scale)
        (encoder,) = self.encoders = self.encoders if self._source.encoders else [fitted]
        if x.matrix.is_plain_float32 and self._in_place and not encoder["scale"]:
            facts: FeatureFacts = {"nodes": self.nodes, "width": x.width, "largest": x.largest}
            return id_facts, facts | {"in_place": True}
        with FeatureWriter(features, self.nodes, x.width) as writer:
            for rows in x.rows(encoder):
                writer.append(rows)
        return id_facts, writer.facts

    def describe_nodes(self) -> Description:
        scaled = self.encoders[0].get("scale")
        notes = ["The features are on different scales, so each is standardized."] if scaled else []
        return Description(notes=notes) + self._report

    def describe_edges(self, distinct: int, repeated: int) -> Description:
        edges = self._arrays["edge_index"]
        left_out = {UNKNOWN: self._unknown.count, REPEATS: repeated}
        count = row_count(edges.path, edges.shape[edges.shape[0] == 2], distinct, left_out)
        return Description(notes=self._unknown.notes, rows=[count])

    def read_edges(self, last: bool) -> Iterator[tuple[NodeIds, Array | None]]:
        edges = self._arrays["edge_index"]
        by_column = edges.shape[0] == 2
        drop, count = self._source.options.unknown_nodes == "drop", edges.shape[by_column]
        self._unknown = unknown = UnknownEnds(edges.path, drop)
        with Bar("read edges", count) as bar:
            for first in range(0, count, STEP):
                span = slice(first, first + STEP)
                pairs = edges[:, span].T if by_column else edges[span]
                if pairs.min() < 0 or pairs.max() >= self.nodes:
                    outside = (pairs < 0) | (pairs >= self.nodes)
                    edge, side = np.argwhere(outside)[0]
                    unknown.first = unknown.first or (
                        f"{edges.path}, edge {first + edge}: node {pairs[edge, side]} is not among "
                        f"the {self.nodes:,} nodes"
                    )
                    unknown.count += int(outside.any(axis=1).sum())
                    pairs = pairs[~outside.any(axis=1)]
                yield np.ascontiguousarray(pairs, np.int32), None
                bar.advance(STEP)
        unknown.settle()
