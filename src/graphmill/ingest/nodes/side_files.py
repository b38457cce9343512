"""Matches a matrix of features and split files to a node table's rows. The split is set on a `Splitter`."""

from collections.abc import Callable

import polars as pl

from graphmill.ingest.columns.keyed_features import KeyedFeatures, NotByIdError
from graphmill.ingest.columns.matrix_features import MatrixFeatures
from graphmill.ingest.facts import IdFacts
from graphmill.ingest.ids.name_index import NameIndex
from graphmill.ingest.ids.spellings import Spellings
from graphmill.ingest.nodes.reader import Description
from graphmill.ingest.nodes.split_files import SplitFiles
from graphmill.ingest.source import NodeSource
from graphmill.ingest.splits.splitter import Splitter
from graphmill.runtime.arrays import NodeIds
from graphmill.runtime.errors import InputError
from graphmill.tables.array_file import open_matrix
from graphmill.tables.file_kinds import kind_of, stem_of
from graphmill.tables.table_file import listed


class SideFiles:
    def __init__(self, source: NodeSource, description: Description) -> None:
        """Open any matrix. This object appends its notes and counts of rows to `description`."""
        self._source, self._description = source, description
        self.matrix: MatrixFeatures | None = None
        path = source.files.get("x")
        trained = next((each for each in source.encoders or () if each["kind"] == "matrix"), None)
        if path and kind_of(path) != ".json":
            self.matrix = MatrixFeatures(open_matrix(path))
        elif path and (trained or not source.encoders):
            try:
                self.matrix = MatrixFeatures(KeyedFeatures(path, source.options.encoding, trained))
            except NotByIdError as error:
                self._skip_unrelated(error)

    def _skip_unrelated(self, error: NotByIdError) -> None:
        """Skip a `features.json` that is not keyed by id, since it may be about something else."""
        if stem_of(self._source.files["x"]) != "features" or self._source.encoders:
            raise error
        self._description.notes.append(f"{error} So it is not read.")

    def _lookup(
        self, index: NameIndex, spellings: Spellings, where: str
    ) -> Callable[[pl.Series], NodeIds]:
        def rows_of(names: pl.Series) -> NodeIds:
            rows, notes = spellings.complete(names, index.rows(names), where)
            if len(names) > 1:  # a lone name may be a header's
                self._description.notes += notes
            return rows

        return rows_of

    def match_matrix(
        self, index: NameIndex, spellings: Spellings, nodes: int
    ) -> MatrixFeatures | None:
        """Return the features with a row for each of the table's nodes, or None if there are none."""
        matrix = self.matrix.matrix if self.matrix else None
        if isinstance(matrix, KeyedFeatures):
            try:
                count = matrix.align(self._lookup(index, spellings, matrix.path.name), nodes)
            except NotByIdError as error:
                self._skip_unrelated(error)
                return None
            self._description.rows.append(count)
            self._description.notes += matrix.notes
        elif matrix and matrix.shape[0] != nodes:
            raise InputError(
                f"{matrix.path} has {matrix.shape[0]:,} rows, but {self._source.files['nodes'].name} has "
                f"{nodes:,}. Give one for each node, in the table's order."
            )
        return self.matrix

    def read_split(
        self, index: NameIndex, spellings: Spellings, ids: IdFacts, splitter: Splitter
    ) -> None:
        """Give `splitter` the split in any files, unless it has one from the table already."""
        files, description = self._source.split_files, self._description
        names = listed([path.name for path in files.values()])
        if files and splitter.given:
            description.notes.append(f"The node table has a split, so these are not read: {names}.")
        elif files:
            rows_of = self._lookup(index, spellings, names)
            reader = SplitFiles(ids["nodes"], rows_of, ids["kind"] == "rows", self._source.options)
            found = reader.into(splitter, files)
            description.notes += found.notes
            description.rows += found.rows
