"""Encodes an edge table's further columns, and writes a row (source, target, values) for each message."""

from collections.abc import Container

import numpy as np

from graphmill.graph.message_copies import MessageWriter
from graphmill.ingest.columns.cell_values import as_numbers
from graphmill.ingest.columns.encoders import Gaps, columns_of, encode, width_of
from graphmill.ingest.columns.profile import Profile
from graphmill.ingest.facts import ColumnEncoder, ExtraFacts
from graphmill.ingest.nodes.column_roles import chosen_columns
from graphmill.ingest.nodes.edge_table import EdgeTable
from graphmill.ingest.source import NodeSource
from graphmill.ingest.splits.times import NodeTimes
from graphmill.runtime.arrays import Array
from graphmill.runtime.errors import InputError
from graphmill.store.artifacts import Artifact, Draft
from graphmill.tables.table_file import UNNAMED, listed, plain_name

WEIGHTS = "weight", "weights", "w", "strength", "edgeweight"
WIDEST = 64
"""Unless they are asked for, columns that would make more features than this are left out."""


class EdgeCells:
    """Fits encoders to the edge columns that are neither ends nor times, and writes their values."""

    def __init__(self, edges: EdgeTable, source: NodeSource, taken: list[str]) -> None:
        """The `taken` columns hold the ends, and any times that the nodes are split by."""
        self._edges, self._table, self._source = edges, edges.table, source
        self.encoders, self.notes = list[ColumnEncoder](), list[str]()
        self.weight: str | None = None
        named = source.options.edge_columns
        if source.extras is not None:
            self.encoders, self.weight = source.extras["edges"], source.extras["weight"]
            for name in columns_of(self.encoders):
                if self._table.require(name, "The model was trained with it, so add it.") != name:
                    remedy = f"spell the column {name!r} as it was in training"
                    raise InputError(f"{self._table.path}: {remedy}.")
        elif named and named != ("none",):
            self._fit(chosen_columns(self._table, named, "--edge-columns"), requested=True)
        elif not named and self._table.has_header:
            unused = (name for name in self._table.columns if name not in taken)
            others = [name for name in unused if not name.startswith(UNNAMED)]
            try:
                self._fit(others, requested=False)
            except InputError as error:
                cause = str(error).partition("\n")[0]
                self.notes.append(
                    f"The edges' further columns are not used: {cause} To use some, pass --edge-columns."
                )
                self.encoders, self.weight = [], None

    def _fit(self, columns: list[str], requested: bool) -> None:
        table = self._table
        sample = next(table.batches(columns, 1024), (0, None))[1] if columns else None
        if sample is None:
            return
        profile = Profile(table, [sample[name] for name in columns], True, requested)
        # A date is when the edge came about, and only --time-column can heed that.
        if not requested:
            dates = [name for each in profile.encoders() for name in each.get("dates", ())]
            undated = [sample[name] for name in columns if name not in dates]
            profile = Profile(table, undated, True, requested)
        while profile.columns:
            profile.begin_again()
            for first, frame in table.batches(profile.columns):
                profile.add(first, frame)
            if not profile.misread(final=True):
                break
        self.encoders = [x for x in profile.encoders() if requested or x["width"] <= WIDEST]
        numbers = columns_of([each for each in self.encoders if each["kind"] == "numbers"])
        self.weight = next((name for name in numbers if plain_name(name) in WEIGHTS), None)

    def leave_out(self, names: Container[str]) -> None:
        columns = [name for name in columns_of(self.encoders) if name not in names]
        self.encoders, self.weight = [], None
        self._fit(columns, requested=True)

    def write(
        self, draft: Draft, times: NodeTimes | None, earlier: Artifact | None, memory: int
    ) -> ExtraFacts:
        """Write the messages to `draft`, and return the encoders. Drop those if no value ever varies."""
        table, width, varied = self._table, width_of(self.encoders), np.zeros(2, bool)
        firsts: Array | None = None
        earlier = earlier if self._edges.continues else None
        with MessageWriter(draft, width, earlier, memory) as writer:
            for first, frame, kept, pairs, dates in self._edges.batches(columns_of(self.encoders)):
                weights = np.ones((len(frame), 1))
                if self.weight:
                    weights = as_numbers(frame[[self.weight]], table, first)[0]
                    weights = np.nan_to_num(weights, nan=1)
                encoded = encode(self.encoders, frame, table, first, Gaps())
                values = np.hstack([weights, *encoded], dtype=np.float32)[kept]
                firsts = values[0] if firsts is None and len(values) else firsts
                if firsts is not None:
                    varied |= [(values[:, :1] != firsts[:1]).any(), (values != firsts).any()]
                for ends in (pairs, pairs[:, ::-1])[: 1 if self._source.options.directed else 2]:
                    rows = np.hstack([np.ascontiguousarray(ends).view(np.float32), values])
                    visible = slice(None) if times is None else times.visible(ends, dates)
                    writer.append(rows[visible], None if dates is None else dates[visible])
        if self._source.extras is None:
            self.encoders = self.encoders if varied[1] else []
            self.weight = self.weight if varied[0] else None
        if self.encoders:
            weighed = f", and the mean of its neighbors' features weighed by {self.weight!r}"
            weighed = weighed if self.weight else ""
            self.notes.append(
                f"Each node gets the mean of {listed(columns_of(self.encoders))} over its edges{weighed}. "
                "--edge-columns none turns that off."
            )
        return {"texts": {}, "edges": self.encoders, "weight": self.weight}
