"""Uses the nodes' and edges' times to hide later neighbors, and to find faults and late columns.

It changes the caller's array of times in place, and sets the `Splitter`'s times and the edges' history.
"""

import numpy as np
import xxhash

from graphmill.graph.resolution import end_of
from graphmill.graph.snapshot import ALWAYS, NEVER, TimeSpan
from graphmill.ingest.facts import ColumnEncoder, ResolutionFacts, TimeFacts
from graphmill.ingest.nodes.edge_history import EdgeHistory
from graphmill.ingest.nodes.edge_table import EdgeTable
from graphmill.ingest.nodes.late_columns import (
    faults_in,
    lacking_values,
    late_by_hindsight,
    watched,
)
from graphmill.ingest.nodes.row_sample import HashedSample
from graphmill.ingest.nodes.time_choice import undated_are_another_kind
from graphmill.ingest.soundness import Fault, fills_in_later
from graphmill.ingest.source import NO_TIME, NodeSource
from graphmill.ingest.splits.splitter import Splitter
from graphmill.ingest.splits.time_column import TimeColumn
from graphmill.ingest.splits.times import NodeTimes
from graphmill.ingest.times.cutoffs import given_starts
from graphmill.ingest.times.timeline import Timeline, are_strays, describe_strays
from graphmill.runtime.arrays import Array
from graphmill.runtime.errors import InputError
from graphmill.store.artifacts import Artifact
from graphmill.tables.table_file import BATCH_ROWS, TableFile, quoted

GRADUAL = "the newest rows do not have its final values yet"


class TableTimes:
    """Call `take_nodes`, `take_edges` and `watch_edges` in turn, and the rest after a pass over the edges."""

    def __init__(self, table: TableFile, name: str | None, source: NodeSource) -> None:
        self._table, self._source, trained = table, source, source.time
        is_as_trained = name and trained and table.find(trained["column"]) == name
        self._trained = trained if is_as_trained else None
        clock = self._trained["clock"] if self._trained else None
        self.column = TimeColumn(table, name, clock) if name else None
        self._times: Array | None = None
        self._span: TimeSpan | None = None
        self._edges: EdgeTable | None = None
        self._undated_are_seen, self._undated, self._notes = False, 0, list[str]()

    def take_nodes(self, times: Array | None, sample: HashedSample, splitter: Splitter) -> None:
        """Set the strays in `times` to NEVER in place, and give `splitter` the times and its starts."""
        options, self._sample = self._source.options, sample
        starts = (options.valid_from, options.test_from) if self._source.labelled else (None, None)
        if times is None or not self.column:
            if any(starts):
                raise InputError(
                    f"--valid-from and --test-from split the nodes by their times, and none were found "
                    f"in {self._table.path}. Name their column with --time-column."
                )
            return
        blocks = (times[at : at + BATCH_ROWS] for at in range(0, len(times), BATCH_ROWS))
        self._timeline, self._times = Timeline.of(blocks, self.column.unit), times
        self._span, self._undated = self._timeline.span(), int((times == NEVER).sum())
        self._strays = np.flatnonzero(are_strays(times, self._span))
        times[self._strays] = NEVER
        splitter.times, splitter.steps = times, self.column.steps
        splitter.starts = given_starts(*starts, self._table, self.column.steps)

    def take_edges(self, edges: EdgeTable) -> None:
        """Decide whether nodes without a time are visible. An edge's time shows that its ends existed."""
        self._edges = edges
        if self._times is None or not self._undated:
            self._undated_are_seen = bool(self._trained and self._trained["undated_are_seen"])
        elif self._trained and self._trained["undated_are_seen"]:
            self._undated_are_seen = True
        elif self._source.labelled or not self._trained:
            self._undated_are_seen = bool(edges.time) or undated_are_another_kind(self._sample)
        if self._times is not None and self._undated_are_seen:
            self._times[self._times == NEVER] = ALWAYS
            self._times[self._strays] = NEVER

    def watch_edges(
        self, encoders: list[ColumnEncoder], nodes: int, earlier: Artifact | None
    ) -> None:
        edges = self._edges
        if edges and (edges.time or self.column):
            mask = np.zeros(nodes, bool)
            mask[watched(self._sample).rows] = self._source.labelled
            history = EdgeHistory(edges.table, encoders, mask, earlier.path if earlier else None)
            edges.watch(history, self._times)

    def key(self, nodes: int) -> str | None:
        """Return a hash of all that the first `nodes` decide about which edges carry a message."""
        if self._times is None or not self._span:
            return None
        return xxhash.xxh3_128_hexdigest(self._times[:nodes].data) + self._span["resolution"]

    @property
    def _edge_span(self) -> TimeSpan | None:
        """Return the span of the edges' own times, if they have any."""
        edges = self._edges
        return edges.history.span if edges and edges.time and edges.history else None

    def node_times(self) -> NodeTimes | None:
        if self._times is None or not self._span:
            return None
        edges = self._edge_span
        edge_resolution = edges["resolution"] if edges else "clock"
        return NodeTimes(self._times, self._span["resolution"], edge_resolution)

    def facts(self) -> tuple[TimeFacts, ResolutionFacts] | None:
        if not (self.column and self._span):
            return None
        span = self._edge_span
        read: TimeFacts = {
            "column": self.column.name,
            "clock": self.column.clock,
            "undated_are_seen": self._undated_are_seen,
        }
        return read, {
            "resolution": self._span["resolution"],
            "first": self._span["first"],
            "edge_resolution": span["resolution"] if span else "clock",
            "edge_first": span["first"] if span else NEVER,
        }

    @property
    def _steps(self) -> bool:
        column = self.column or (self._edges and self._edges.time)
        return bool(column and column.steps)

    def _edge_faults(self) -> list[Fault]:
        if not (self._edges and (history := self._edges.history)):
            return []
        end = max(end_of(each) for each in (history.span, self._span) if each)
        name = self._edges.table.path.name
        return faults_in(name, history.sample, history.timeline, end, self._steps, True)

    def share_of_later_edges(self) -> float:
        """Return the share of the watched nodes' edges that come after the node's own time."""
        if self._times is None or not (self._edges and self._edges.time and self._edges.history):
            return 0
        later = [each.times > self._times[each.owners] for each in self._edges.history.events()]
        return float(sum(map(np.sum, later)) / max(1, sum(map(len, later))))

    def late_edge_columns(self) -> list[str]:
        """Return the edges' columns that are filled in later, if the nodes have times."""
        if not self.column or self._source.extras is not None:
            return []
        found = [each["column"] for each in self._edge_faults() if fills_in_later(each)]
        found = [name for name in found if name not in (self._source.options.edge_columns or ())]
        self._notes += [
            f"The edges' column {quoted(name)} is left out, since {GRADUAL}. To trust it, name it in "
            "--edge-columns."
            for name in dict.fromkeys(found)
        ]
        return found

    def _late_columns(self, faults: list[Fault]) -> dict[str, str]:
        sample, history = self._sample, self._edges.history if self._edges else None
        late = {each["column"]: GRADUAL for each in faults if fills_in_later(each)}
        # On a broken night, values vanish with rows.
        if self._span and all(map(fills_in_later, faults)):
            late |= dict.fromkeys(lacking_values(sample, self._timeline), GRADUAL)
        late |= late_by_hindsight(sample, self._span, history, self._steps)
        # A sudden break can look like hindsight. Only a date shows by itself that it comes later.
        broken = {each["column"] for each in faults if not fills_in_later(each)}
        return {x: why for x, why in late.items() if x not in broken or sample.kinds[x] == "date"}

    def faults_and_late_columns(self, for_training: bool) -> tuple[list[str], dict[str, str]]:
        """Return the faults and the late columns. Outside training, a late column is a fault too."""
        found, sample, name = list[Fault](), self._sample, self._table.path.name
        if self._span:
            found = faults_in(name, sample, self._timeline, end_of(self._span), self._steps, False)
        trusted = sample.trusted
        found = [each for each in found if not (fills_in_later(each) and each["column"] in trusted)]
        late = self._late_columns(found) if for_training else {}
        faults = [each for each in found if each["column"] not in late]
        faults += [each for each in self._edge_faults() if not fills_in_later(each)]
        return [each["text"] for each in faults], late

    def notes(self) -> list[str]:
        if not (self.column and self._span):
            return []
        name, notes = self._table.path.name, [*self._notes]
        where, edges = f"column {quoted(self.column.name)} of {name}", self._edges
        if self._source.labelled and not self._source.options.time_column:
            notes.append(
                f"The nodes' time is {where}, so each sees only what was known by then. To use every "
                f"edge, pass --time-column {NO_TIME}."
            )
        if self._span["strays"]:
            notes.append(f"{describe_strays(self._span, where, self._steps)}. They count as empty.")
        if self._undated:
            fate = "may be later than their neighbors, so none that has a time sees them"
            if self._undated_are_seen:
                fate = "are seen by their neighbors, and see none that has a time"
            notes.append(f"Nodes without a time ({self._undated:,}) {fate}.")
        if edges and edges.time and edges.history and edges.time.clock:
            where = f"column {quoted(edges.time.name)} of {edges.table.path.name}"
            if (span := edges.history.span)["strays"]:
                notes.append(f"{describe_strays(span, where, self._steps)}. They count as empty.")
            if count := edges.history.undated:
                notes.append(
                    f"Edges without a time in {where} ({count:,}) reach no node that has one."
                )
        return notes
