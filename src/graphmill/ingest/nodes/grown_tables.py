"""Reads node and edge tables that the job's last run has read, parsing only what has changed.

The earlier nodes keep their numbers. If they cannot, as when a row has been removed, all is read anew.
"""

from typing import Any

import numpy as np

from graphmill.graph.facts import FeatureFacts
from graphmill.graph.patches import PatchWriter
from graphmill.ingest.columns.structure_features import ENCODER as STRUCTURE
from graphmill.ingest.facts import DatasetFacts
from graphmill.ingest.ids.node_ids import IdWriter, RenumberedError
from graphmill.ingest.labels.writer import LabelWriter
from graphmill.ingest.nodes.kept_cells import LOST_ENDS, CellWriter, kept_cells
from graphmill.ingest.nodes.reader import largest_of
from graphmill.ingest.nodes.row_sample import NODE_SAMPLE, HashedSample
from graphmill.ingest.nodes.tables import TableReader
from graphmill.ingest.source import NodeSource
from graphmill.runtime.progress import Bar
from graphmill.runtime.threads import ahead
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.inputs import InputFile
from graphmill.store.store import Store


class GrownTableReader(TableReader):
    """Writes features as a patch on those of the `earlier` dataset, and replays its stored labels."""

    def __init__(self, source: NodeSource, store: Store, earlier: Artifact[DatasetFacts]) -> None:
        super().__init__(source)
        self.earlier = earlier.facts
        self.parts: dict[str, Artifact[Any]] = {
            part: store.require(name) for part, name in earlier.facts["parts"].items()
        }

    def track(self, files: dict[str, InputFile], cells: Draft) -> None:
        """Find what has changed. Raise `RenumberedError` if the earlier reading is of no use."""
        table, earlier, self._files, self._cells = self._table, self.earlier, files, cells
        table.continue_from(files["nodes"], self.parts["cells"].facts["coverage"])
        in_order = [x.name for x in table.pieces if x.name] in ([], [*files["nodes"].parts])
        if not (
            (self.encoders, self._source.extras) == (earlier["encoders"], earlier["extras"])
            and self._reading == self.parts["cells"].facts["reading"]
            and (in_order or not self._source.split_files)  # which may go by position
        ):
            raise RenumberedError
        self._features.keep_gaps(self.parts["cells"].facts["gaps"], self._known)
        if self._table_times.column and "time" in earlier:
            self._table_times.column.clock = earlier["time"]["clock"]

    def _earlier_sample(self) -> HashedSample:
        sample = HashedSample.load(self.parts["cells"] / NODE_SAMPLE)
        bounds = sorted(each for rows in self._known for each in (rows.start, rows.stop))
        return sample.take(np.searchsorted(bounds, sample.rows, "right") % 2 == 1)

    def _read_rows(
        self, ids: IdWriter, features: Draft, labels: LabelWriter | None, kept: CellWriter
    ) -> FeatureFacts:
        table, encoding, earlier = self._table, self._features, self.parts["features"]
        stored = ahead(kept_cells(self.parts["cells"].path, self._known))
        largest = earlier.facts["largest"]

        def replay(stop: int) -> None:
            while ids.count < stop:
                cells, packed = next(stored, (None, None))
                if cells is None or packed is None or cells.first != ids.count:
                    raise RenumberedError
                self._take(cells, ids.keep(len(cells.labels)), labels)
                kept.copy(cells, packed)
                bar.advance(len(cells.labels))

        with Bar("read nodes", self.nodes) as bar, PatchWriter(earlier, features) as writer:
            for first, frame in ahead(self._batches(self._first_columns, skip_known=True)):
                replay(first)
                names = ids.add(frame[self._roles.id])
                if self.encoders != [STRUCTURE]:
                    rows = encoding.encoded(first, frame)
                    writer.put_if_changed(first, rows)
                    largest = max(largest, largest_of(rows))
                cells = self._take_batch(first, frame, names, labels)
                kept.append(cells, table.piece_start(first))
                bar.advance(len(frame))
            replay(sum(each.tally.rows for each in table.pieces))
        return {"nodes": ids.count, "width": earlier.facts["width"], "largest": largest}

    def _earlier_part(self, name: str) -> Artifact[Any] | None:
        return self.parts.get(name)

    def check_edge_times(self) -> None:
        """Raise `RenumberedError` if the new edges show that the earlier ones' times mean something else."""
        facts = self.time_facts()
        if self.adds_edges and facts and facts[1] != self.parts["times"].facts:
            raise RenumberedError

    def _track_edges(self) -> None:
        """Go on from the earlier edges only if none of their rows could now be read otherwise."""
        assert self._edges and self._index
        before = self.earlier["edges"].get("table") if "edges" in self.earlier else None
        cells = self.parts["cells"]
        nodes = self.parts["ids"].facts["nodes"]
        same = self._table_times.key(nodes) == cells.facts["times"]
        same &= self.earlier.get("edge_time") == (self._edges.time and self._edges.time.name)
        lost = np.load(cells / LOST_ENDS) if (cells / LOST_ENDS).exists() else None
        if same and before and self.nodes > nodes and (before["unknown"] or before["comments"]):
            same = lost is not None and not self._index.has_any(lost)
        self._edges.track(self._files["edges"], before if same else None, lost)
