"""Reads a node table into the drafts that `build` gives it, and directs the reading of the edge table.

It writes ids, features, texts, messages and kept cells, and feeds the caller's `LabelWriter`.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from graphmill.graph.facts import FeatureFacts
from graphmill.ingest.columns.categories import UNIQUE_TEXT
from graphmill.ingest.columns.encoders import columns_of, width_of
from graphmill.ingest.columns.structure_features import ENCODER as STRUCTURE
from graphmill.ingest.columns.table_features import SAMPLE_ROWS, TableFeatures
from graphmill.ingest.dataset import VERSION
from graphmill.ingest.facts import (
    CellFacts,
    ColumnEncoder,
    DatasetFacts,
    EdgeTableFacts,
    ExtraFacts,
    ResolutionFacts,
    TextFacts,
    TimeFacts,
)
from graphmill.ingest.ids.name_index import NameIndex
from graphmill.ingest.ids.node_ids import IdWriter, all_names
from graphmill.ingest.ids.spellings import Spellings
from graphmill.ingest.labels.writer import LabelWriter
from graphmill.ingest.nodes.column_roles import node_columns, open_table
from graphmill.ingest.nodes.edge_cells import EdgeCells
from graphmill.ingest.nodes.edge_table import EdgeTable
from graphmill.ingest.nodes.kept_cells import LOST_ENDS, CellWriter, KeptCells
from graphmill.ingest.nodes.late_columns import giveaways
from graphmill.ingest.nodes.reader import Description, FeatureWriter, NodeFacts
from graphmill.ingest.nodes.row_sample import NODE_SAMPLE, HashedSample
from graphmill.ingest.nodes.screening import Screening
from graphmill.ingest.nodes.side_files import SideFiles
from graphmill.ingest.nodes.table_times import TableTimes
from graphmill.ingest.source import NodeSource
from graphmill.ingest.splits.columns import SplitColumns, find_split
from graphmill.ingest.splits.splitter import Splitter
from graphmill.ingest.splits.times import NodeTimes
from graphmill.ingest.text.files import write_texts
from graphmill.ingest.text.ngrams import hashed_width, is_prose
from graphmill.ingest.text_encoder import NONE
from graphmill.objectives.label_files import Labels
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import Bar
from graphmill.runtime.threads import ahead
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.inputs import InputFile
from graphmill.store.keys import key_of
from graphmill.tables.cells import by_name
from graphmill.tables.file_kinds import kind_of
from graphmill.tables.row_counts import TOTALS
from graphmill.tables.table_file import BATCH_BYTES, BATCH_ROWS, listed


class TableReader:
    """Call `track`, `read_nodes`, `read_extras`, `read_edges` and `leave_out_late`, in that order."""

    def __init__(self, source: NodeSource, time: str | None = None) -> None:
        """`time` is the column of times, or NO_TIME, if an earlier attempt has shown which."""
        options, self._source = source.options, source
        self._table = table = open_table(source.files["nodes"], options, of_edges=False)
        self._roles = roles = node_columns(table, options, source.labelled)
        self._edges = EdgeTable(source, table, roles.id) if "edges" in source.files else None
        self._report = Description()
        table.totals_column = None if table.typed else roles.id
        self._side_files = SideFiles(source, self._report)
        matrix = self._side_files.matrix
        self._index: NameIndex | None = None
        _, sample = next(self._batches(roles.features + roles.texts, SAMPLE_ROWS), (0, None))
        if sample is None:
            raise InputError(f"{table.path} has no rows. It needs one for each node.")
        columns = by_name(sample)
        self._split = SplitColumns(roles.split)
        if not (roles.split or options.feature_columns):
            possible = [columns[name] for name in roles.features]
            self._split = find_split(possible, table, source.labelled)
            roles.features = [name for name in roles.features if name not in self._split.columns]
            if self._split.columns and source.labelled:
                self._report.notes.append(f"The split is that of {listed(self._split.columns)}.")
        self._screening = Screening(table, source, roles, columns, time)
        candidates = [columns[name] for name in roles.features]
        self._features = TableFeatures(table, candidates, roles.kinds, source, matrix)
        self._screening.start_sample(self._features)
        self._table_times = TableTimes(table, roles.time, source)
        self._sample = columns
        self._texts, self._edge_columns = list[str](), list[str]()
        self.nodes = table.rows_estimate()
        self.splitter = Splitter(table.path, bool(self._split.columns))
        edge_bytes = self._edges.table.reader_bytes() if self._edges else 0
        self.buffer_bytes = max(table.reader_bytes(), edge_bytes)
        self.buffer_bytes += matrix.matrix.held_bytes if matrix else 0

    @property
    def encoders(self) -> list[ColumnEncoder]:
        return self._features.encoders

    def _batches(
        self, columns: list[str], rows: int | None = None, skip_known: bool = False
    ) -> Iterator[tuple[int, pl.DataFrame]]:
        rows = rows or max(1, min(BATCH_ROWS, BATCH_BYTES // (4 * width_of(self.encoders))))
        wanted, step = [self._roles.id, *self._roles.labels, *columns], 4 * rows
        for first, frame in self._table.batches(wanted, rows, skip_known):
            yield from ((first + at, frame[at : at + step]) for at in range(0, len(frame), step))

    def label_writer(self) -> LabelWriter:
        remedy = f"The labels were taken from {listed(self._roles.labels)}. "
        remedy += "Name the column of labels with --label-column."
        return LabelWriter(self._table.path, remedy, self._source)

    def track(self, files: dict[str, InputFile], cells: Draft) -> None:
        """Call this first. What the next run needs to continue this reading is later written to `cells`."""
        self._files, self._cells = files, cells
        self._table.continue_from(files["nodes"], None)

    def _earlier_part(self, name: str) -> Artifact[Any] | None:
        return None

    def _earlier_sample(self) -> HashedSample | None:
        return None

    def _track_edges(self) -> None:
        assert self._edges
        self._edges.track(self._files["edges"], None, None)

    @property
    def times(self) -> NodeTimes | None:
        return self._table_times.node_times()

    @property
    def watches_edges(self) -> bool:
        """Return whether the edges must be read for the checks, even if their graph is in the store."""
        return bool(self._edges and self._edges.history)

    @property
    def adds_edges(self) -> bool:
        """Return whether `read_edges` gives only the edges that the earlier dataset lacks."""
        return bool(self._edges and self._edges.continues)

    @property
    def _known(self) -> list[range]:
        return [each.was for each in self._table.pieces if each.known and each.was]

    @property
    def _reading(self) -> str:
        source, roles = self._source, self._roles
        kinds = {role: kind_of(source.files[role]) for role in {"nodes", "edges"} & {*source.files}}
        columns = roles.id, roles.labels, roles.time, self._split
        return key_of(source.options, kinds, *columns, VERSION)

    @property
    def _first_columns(self) -> list[str]:
        return [*self._split.columns, *filter(None, [self._roles.time]), *self._features.columns]

    def _take_batch(
        self, first: int, frame: pl.DataFrame, names: pl.Series, labels: LabelWriter | None
    ) -> KeptCells:
        """Pass a batch's labels, splits and times on to their collectors, and return them."""
        table, roles, labelled = self._table, self._roles, self._source.labelled
        splits = self._split.read(frame, table, first) if labelled else None
        time = self._table_times.column
        times = time.read(frame[time.name], first) if time else None
        cells = KeptCells(first, frame[roles.labels] if labelled else pl.DataFrame(), splits, times)
        self._take(cells, names, labels)
        self._screening.add(frame, names, cells)
        return cells

    def _take(self, cells: KeptCells, names: pl.Series, labels: LabelWriter | None) -> None:
        if labels:
            labels.add_cells(cells.first, names, cells.labels, self._table, cells.splits)
        self._times += [] if cells.times is None else [cells.times]

    def _read_rows(
        self, ids: IdWriter, features: Draft, labels: LabelWriter | None, kept: CellWriter
    ) -> FeatureFacts | None:
        """Read the nodes. Write their features too, if the first rows foretold the encoders."""
        encoding, writing = self._features, self._features.likely_settled
        with (
            Bar("read nodes", self.nodes) as bar,
            FeatureWriter(features, self.nodes, width_of(self.encoders)) as writer,
        ):
            for first, frame in ahead(self._batches(self._first_columns)):
                names = ids.add(frame[self._roles.id])
                writing = encoding.observe(first, frame) and writing
                if writing:
                    writer.append(encoding.encoded(first, frame))
                cells = self._take_batch(first, frame, names, labels)
                if labels:
                    kept.append(cells, self._table.piece_start(first))
                bar.advance(len(frame))
        return writer.facts if writing else None

    def _write_features(self, features: Draft) -> FeatureFacts | None:
        if self.encoders == [STRUCTURE]:
            features.clear()
            return None
        with (
            Bar("encode features", self.nodes) as bar,
            FeatureWriter(features, self.nodes, width_of(self.encoders)) as writer,
        ):
            for rows in bar.counting(self._features.rows(self._batches)):
                writer.append(rows)
        return writer.facts

    def read_nodes(
        self, ids: Draft, features: Draft | None, labels: LabelWriter | None, scratch: Path
    ) -> NodeFacts:
        assert features is not None
        id_writer = IdWriter(self._table, ids, self._earlier_part("ids"))
        self._times = list[Array]()
        guess = self.encoders
        with CellWriter(self._cells.path) as kept:
            written = self._read_rows(id_writer, features, labels, kept)
        self._index, self.nodes = id_writer.finish(), id_writer.count
        self._coverage = self._table.coverage()
        self._report.rows.append(self._table.row_count(self.nodes, {}))
        spellings = Spellings(lambda: all_names(ids.path, id_writer.facts), self._table.path.name)
        self._features.matrix = self._side_files.match_matrix(self._index, spellings, self.nodes)
        self._side_files.read_split(self._index, spellings, id_writer.facts, self.splitter)
        self._features.settle(self._batches)
        self.sample = self._screening.finish_sample(self.encoders, self._earlier_sample())
        self._screening.check_time(self.sample, self.splitter)
        is_written = written and self.encoders == guess != [STRUCTURE]
        facts = written if is_written else self._write_features(features)
        times, self._times = np.concatenate(self._times) if self._times else None, []
        self._table_times.take_nodes(times, self.sample, self.splitter)
        if self._edges:
            self._prepare_edges(self._edges, self._index, spellings)
        return id_writer.facts, facts

    def _prepare_edges(self, edges: EdgeTable, index: NameIndex, spellings: Spellings) -> None:
        time = self._table_times.column
        taken = edges.settle(index, spellings, time)
        self._table_times.take_edges(edges)
        taken = [*taken, edges.time.name] if time and edges.time else taken
        self._edge_cells = EdgeCells(edges, self._source, taken)
        self._track_edges()
        earlier = self._earlier_part("cells") if edges.continues else None
        self._table_times.watch_edges(self._edge_cells.encoders, self.nodes, earlier)

    def leave_out_late(
        self, features: Draft, learned: tuple[NodeIds, Labels, str] | None
    ) -> FeatureFacts | None:
        """Find the columns that were filled in later, given some nodes with their labels and the task.

        Call this last. If it leaves any out, it writes the features again, and returns their facts.
        """
        self._screening.check_lasting(self.sample, self._table_times.share_of_later_edges())
        self._faults, found = self._table_times.faults_and_late_columns(bool(learned))
        found |= giveaways(self.sample, *learned) if learned else {}
        self._screening.late |= found
        if not found or self._source.encoders:  # a model cannot do without one of its columns
            return None
        self._features.leave_out(found)
        return self._write_features(features)

    def findings(self, facts: DatasetFacts) -> DatasetFacts:
        """Add to a dataset's facts what the checks found, and which columns hold times."""
        facts = facts | {"late": self._screening.late, "faults": self._faults}
        if self._edges and self._edges.time:
            facts["edge_time"] = self._edges.time.name
        if time := self.time_facts():
            facts["time"] = time[0]
        return facts

    def time_facts(self) -> tuple[TimeFacts, ResolutionFacts] | None:
        return self._table_times.facts()

    def finish_cells(self) -> CellFacts:
        """Write the samples and the unknown edge ends to the `cells` draft, and return its facts."""
        if self._edges and (lost := self._edges.lost_ends()) is not None and len(lost):
            np.save(self._cells / LOST_ENDS, lost)
        self.sample.save(self._cells / NODE_SAMPLE)
        if self._edges and self._edges.history:
            self._edges.history.save(self._cells.path)
        return {
            "coverage": self._coverage | {"day_first": self._table.day_first},
            "reading": self._reading,
            "gaps": self._features.gap_facts(),
            "times": self._table_times.key(self.nodes),
        }

    def edge_facts(self) -> EdgeTableFacts:
        assert self._edges
        return self._edges.facts()

    def kept_rows(self) -> dict[str, int]:
        tables = [self._table, *([self._edges.table] if self._edges and self.adds_edges else [])]
        return {each.path.name: each.known_rows for each in tables if each.known_rows}

    def _text_widths(self) -> dict[str, int]:
        if self._source.extras is not None:
            return self._source.extras["texts"]
        found = [
            name
            for name, why in self._features.left_out.items()
            if why == UNIQUE_TEXT and is_prose(self._sample[name])
        ]
        wanted = [] if self._source.options.text_encoder == NONE else [*self._roles.texts, *found]
        return {name: hashed_width(self._sample[name], self.nodes) for name in wanted}

    def read_extras(
        self, texts: Draft, messages: Draft, memory: int
    ) -> tuple[ExtraFacts, TextFacts]:
        """Write any free text, and the edges' further columns."""
        widths, remedy = self._text_widths(), "The model was trained with it, so add it."
        self._texts = [self._table.require(name, remedy) for name in widths]
        batches = self._batches(self._texts, BATCH_ROWS, skip_known=True) if widths else ()
        groups = write_texts(texts, self._texts, batches, self._earlier_part("texts"), self._known)
        extras: ExtraFacts = {"texts": widths, "edges": [], "weight": None}
        if self._edges:
            cells = self._edge_cells
            if late := self._table_times.late_edge_columns():
                cells.leave_out(late)
            if cells.encoders:
                extras = cells.write(messages, self.times, self._earlier_part("messages"), memory)
            self._report.notes += cells.notes
            self._edge_columns = columns_of(extras["edges"])
        return {**extras, "texts": widths}, groups

    def read_edges(self, last: bool) -> Iterator[tuple[NodeIds, Array | None]]:
        assert self._edges
        yield from (batch[3:] for batch in self._edges.batches())
        if last:  # the graph is built next, and can use the memory
            self._index = None
            self._edges.drop_index()

    def describe_nodes(self) -> Description:
        roles, table, features = self._roles, self._table, self._features.described()
        features |= dict.fromkeys(self._texts, "free text")
        taken = {name: f"left out: {why}" for name, why in roles.left_out.items()} | features
        taken |= dict.fromkeys(self._split.columns, "split")
        taken |= {roles.id: "id", roles.time or "": "time"}
        taken |= dict.fromkeys(roles.labels, "label" if self._source.labelled else "not read")
        totals = TOTALS in self._report.rows[0]["left_out"]
        on_totals = f"The last row of {table.path.name} holds totals, and is no node."
        notes = [on_totals] if totals else []
        left_out = (name for name, what in features.items() if what.startswith("left out"))
        if unused := [name for name in left_out if name not in self._screening.late]:
            notes.append(f"Columns of {table.path.name} that are not used: {listed(unused)}.")
        notes += self._screening.notes(self.encoders)
        notes += self._features.notes(self.nodes) + self._table_times.notes()
        empty = self._features.empty_shares(self.nodes)
        return Description(table.described(taken), table.notes + notes, empty=empty) + self._report

    def describe_edges(self, distinct: int, repeated: int) -> Description:
        assert self._edges
        return self._edges.describe(distinct, repeated, self._edge_columns)
