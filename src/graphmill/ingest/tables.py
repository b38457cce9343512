"""A graph as a node table and an edge table."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from graphmill.graph.features import FEATURES
from graphmill.graph.row_writer import RowWriter
from graphmill.ingest.cells import as_names, first_true
from graphmill.ingest.labels import SPLIT_NAMES, UNUSED, LabelWriter
from graphmill.ingest.name_index import NameIndex
from graphmill.ingest.node_ids import IdWriter
from graphmill.ingest.reader import UnknownEnds
from graphmill.ingest.source import NodeSource
from graphmill.ingest.table_features import FeatureColumns
from graphmill.ingest.table_file import BATCH_BYTES, BATCH_ROWS, ParquetFile, open_table, quoted
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import Bar
from graphmill.store.artifacts import Draft, Facts

_NAME_LABELS = "Name the column of classes with --label-column."


class TableReader:
    def __init__(self, source: NodeSource) -> None:
        self._options = options = source.options
        self._nodes = nodes = open_table(source.files["nodes"])
        self._edges = edges = open_table(source.files["edges"]) if "edges" in source.files else None
        assert options.id_column and options.label_column
        self._id = nodes.require(options.id_column, "Name the column of ids with --id-column.")
        self._label = nodes.find(options.label_column)
        if source.labelled:
            self._label = nodes.require(options.label_column, _NAME_LABELS)
        self._split = nodes.find("split")
        remedy = "Call the columns of an edge's ends 'source' and 'target'."
        self._ends = [edges.require(end, remedy) for end in ("source", "target")] if edges else []
        self._taken = [name for name in (self._id, self._label, self._split) if name]
        self._features = FeatureColumns(nodes, self._taken, source.feature_columns)
        self._index: NameIndex | None = None
        self.nodes, self.width = nodes.rows_estimate(), self._features.width
        self.buffer_bytes = max(nodes.reader_bytes(), edges.reader_bytes() if edges else 0)
        self.has_split = self._split is not None
        self.notes = []
        if left_out := self._features.left_out:
            listed = ", ".join(map(quoted, left_out[:8])) + ", ..." * (len(left_out) > 8)
            self.notes.append(f"Columns of {nodes.path.name} that are not used: {listed}.")

    def label_writer(self) -> LabelWriter:
        return LabelWriter(
            self._nodes.path, f"Fill column {self._label!r} with classes. {_NAME_LABELS}"
        )

    def _splits(self, first: int, frame: pl.DataFrame) -> Array | None:
        if self._split is None:
            return None
        names = as_names(frame[self._split], self._nodes).str.to_lowercase()
        known = SPLIT_NAMES | dict.fromkeys(("", "na", "nan", "null", "none"), UNUSED)
        splits = names.fill_null("").replace_strict(known, default=None, return_dtype=pl.Int8)
        if (row := first_true(splits.is_null())) is not None:
            raise InputError(
                f"{self._nodes.place(first + row)}: split {quoted(names[row])} is not known. "
                "Write train, valid or test, or leave the cell empty."
            )
        return splits.to_numpy()

    def read_nodes(self, ids: Draft, features: Draft | None, labels: LabelWriter | None) -> Facts:
        assert features is not None
        id_writer = IdWriter(self._nodes, ids, typed=isinstance(self._nodes, ParquetFile))
        rows = max(1, min(BATCH_ROWS, BATCH_BYTES // (4 * self.width)))
        largest = 0.0
        with (
            Bar("read nodes", self.nodes) as bar,
            RowWriter(features / FEATURES, np.float32, (self.width,)) as matrix,
        ):
            for first, frame in self._nodes.batches(self._taken + self._features.names, rows):
                names = id_writer.add(frame[self._id])
                values = self._features.values(first, frame)
                matrix.append(values)
                largest = max(largest, float(values.max()), -float(values.min()))
                if labels and self._label:
                    classes = as_names(frame[self._label], self._nodes)
                    labels.add(first, names, classes, self._splits(first, frame))
                bar.advance(len(frame))
        self._index, self.nodes = id_writer.finish(), id_writer.count
        features.facts |= {"nodes": self.nodes, "width": self.width, "largest": largest}
        return {"feature_columns": self._features.names if self._features.by_name else None}

    def read_edges(self) -> Iterator[NodeIds]:
        assert self._index and self._edges
        table = self._edges
        unknown = UnknownEnds(table.path, self._options.unknown_nodes == "drop")
        with Bar("read edges", table.rows_estimate()) as bar:
            for first, frame in table.batches(self._ends):
                ends = [as_names(frame[name], table) for name in self._ends]
                pairs = np.column_stack([self._index.rows(names) for names in ends])
                lost = (pairs[:, 0] < 0) | (pairs[:, 1] < 0)
                if lost.any() and not (unknown.first or unknown.drop):
                    row, side = (int(i) for i in np.argwhere(pairs < 0)[0])
                    name, nodes = ends[side][row], self._nodes.path.name
                    problem = "is empty" if name is None else f"{quoted(name)} is not in {nodes}"
                    unknown.first = f"{table.place(first + row)}: {self._ends[side]} {problem}"
                unknown.count += int(lost.sum())
                yield pairs[~lost] if lost.any() else pairs
                bar.advance(len(frame))
        self._index = None  # the graph is built next, and can use the memory
        unknown.settle(self.notes)
