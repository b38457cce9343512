"""An edge table's further columns, as a row for each message: its source, its target, and their values."""

from collections.abc import Container

import numpy as np

from graphmill.graph.message_copies import MessageWriter
from graphmill.ingest.columns.cell_values import as_numbers
from graphmill.ingest.columns.encoders import Gaps, columns_of, encode, width_of
from graphmill.ingest.columns.profile import Profile
from graphmill.ingest.facts import Encoder, ExtraFacts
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
    def __init__(self, edges: EdgeTable, source: NodeSource, taken: list[str]) -> None:
        """The `taken` columns hold the ends, and any times that the nodes keep to."""
        self._edges, self._table, self._source = edges, edges.table, source
        self.encoders, self.notes = list[Encoder](), list[str]()
        self.weight: str | None = None
        named = source.options.edge_columns
        if source.extras is not None:
            self.encoders, self.weight = source.extras["edges"], source.extras["weight"]
            for name in columns_of(self.encoders):
                if self._table.require(name, "The model was trained with it, so add it.") != name:
                    raise InputError(
                        f"{self._table.path}: spell the column {name!r} as it was in training."
                    )
        elif named and named != ("none",):
            self._fit(chosen_columns(self._table, named, "--edge-columns"), asked=True)
        elif not named and self._table.has_header:
            others = [
                x for x in self._table.columns if x not in taken and not x.startswith(UNNAMED)
            ]
            try:
                self._fit(others, asked=False)
            except InputError as error:
                cause = str(error).partition("\n")[0]
                self.notes.append(
                    f"The edges' further columns are not used: {cause} To use some, pass --edge-columns."
                )
                self.encoders, self.weight = [], None

    def _fit(self, columns: list[str], asked: bool) -> None:
        table = self._table
        sample = next(table.batches(columns, 1024), (0, None))[1] if columns else None
        if sample is None:
            return
        profile = Profile(table, [sample[name] for name in columns], True, asked)
        if not asked:  # a date is when the edge came about, and only --time-column can heed that
            dates = [name for each in profile.encoders() for name in each.get("dates", ())]
            profile = Profile(
                table, [sample[name] for name in columns if name not in dates], True, asked
            )
        while profile.columns:
            profile.begin_again()
            for first, frame in table.batches(profile.columns):
                profile.add(first, frame)
            if not profile.misread(final=True):
                break
        self.encoders = [x for x in profile.encoders() if asked or x["width"] <= WIDEST]
        numbers = [
            x for each in self.encoders if each["kind"] == "numbers" for x in each["columns"]
        ]
        self.weight = next((name for name in numbers if plain_name(name) in WEIGHTS), None)

    def leave_out(self, names: Container[str]) -> None:
        columns = [name for name in columns_of(self.encoders) if name not in names]
        self.encoders, self.weight = [], None
        self._fit(columns, asked=True)

    def write(
        self, draft: Draft, times: NodeTimes | None, earlier: Artifact | None, memory: int
    ) -> ExtraFacts:
        """Write the messages, and return what a model has to keep. Columns that never vary count as none."""
        table, width, varied = self._table, width_of(self.encoders), np.zeros(2, bool)
        firsts: Array | None = None
        with MessageWriter(
            draft, width, earlier if self._edges.continues else None, memory
        ) as writer:
            for first, frame, kept, pairs, own in self._edges.batches(columns_of(self.encoders)):
                weights = (
                    as_numbers(frame[[self.weight]], table, first)[0]
                    if self.weight
                    else np.ones((len(frame), 1))
                )
                values = np.hstack(
                    [
                        np.nan_to_num(weights, nan=1),
                        *encode(self.encoders, frame, table, first, Gaps()),
                    ],
                    dtype=np.float32,
                )[kept]
                firsts = values[0] if firsts is None and len(values) else firsts
                varied |= (
                    [(values[:, :1] != firsts[:1]).any(), (values != firsts).any()]
                    if firsts is not None
                    else False
                )
                for ends in (pairs, pairs[:, ::-1])[: 1 if self._source.options.directed else 2]:
                    rows = np.hstack([np.ascontiguousarray(ends).view(np.float32), values])
                    visible = slice(None) if times is None else times.visible(ends, own)
                    writer.append(rows[visible], None if own is None else own[visible])
        if self._source.extras is None:
            self.encoders, self.weight = (
                self.encoders * bool(varied[1]),
                self.weight if varied[0] else None,
            )
        if self.encoders:
            weighed = (
                f", and the mean of its neighbors' features weighed by {self.weight!r}"
                * bool(self.weight)
            )
            self.notes.append(
                f"Each node gets the mean of {listed(columns_of(self.encoders))} over its edges{weighed}. "
                "--edge-columns none turns that off."
            )
        return {"texts": {}, "edges": self.encoders, "weight": self.weight}
