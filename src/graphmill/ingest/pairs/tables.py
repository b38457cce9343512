"""Parses the rows of a user's table of pairs, and appends them to the spill."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl

from graphmill.graph.snapshot import DAY, NEVER
from graphmill.ingest.columns.cell_values import as_numbers
from graphmill.ingest.ids.reading import read_ids
from graphmill.ingest.pairs.facts import Columns, PairFileFacts, PairTimes
from graphmill.ingest.pairs.names import Names
from graphmill.ingest.pairs.spill import GIVEN, Chunk, Spill
from graphmill.ingest.splits.columns import as_splits
from graphmill.ingest.splits.splitter import UNUSED
from graphmill.ingest.times.parsing import as_moments, form_of
from graphmill.runtime.arrays import Array, Rows
from graphmill.runtime.errors import InputError
from graphmill.runtime.threads import ahead, for_each
from graphmill.tables.table_file import TableFile, quoted


def pair_weights(frame: pl.DataFrame, column: str, table: TableFile, first: int) -> Rows:
    values, strays = as_numbers(frame[[column]], table, first)
    for row in [*strays.values(), *np.flatnonzero(np.abs(values) > 1e30)[:1].tolist()]:
        raise InputError(
            f"{table.place(first + row)}: the weight {quoted(frame[column][row])} in column "
            f"{quoted(column)} is not a number. Mend it, or pass --weight-column none."
        )
    return values[:, 0].astype(np.float32)


def _times(column: pl.Series, table: TableFile, first: int, form: PairTimes | None) -> Array:
    """Read times that are written as the first rows of training are. An empty one is NEVER."""
    unit = form["unit"] if form else None
    times = as_moments(column, table, first, ", or pass --time-column none", unit)
    found = form_of(column, table) if form else None
    if not (form and found):
        return times
    dated = times[times != NEVER]
    # A few placeholders, such as 0 for 1970, may fill a short batch.
    if (found["unit"] == "moment") != (unit == "moment") and len(np.unique(dated)) > 1:
        raise InputError(
            f"{table.place(first)}: of column {quoted(column.name)} from here on and the first pairs of "
            "training, one has dates and the other small numbers. Write their times alike."
        )
    if found["zoned"] != form["zoned"] and (dated % DAY).any() and form["clocks"]:
        raise InputError(
            f"{table.place(first)}: of column {quoted(column.name)} from here on and the first pairs of "
            "training, only one has a time zone. Their order is unknown, so write their times alike."
        )
    return times


@dataclass(frozen=True)
class PairSpiller:
    names: list[Names]
    spill: Spill
    form: PairTimes | None

    def _numbered(self, columns: list[pl.Series]) -> Array:
        if len(self.names) == 1:
            return self.names[0].add(*columns)
        ends = np.empty((len(columns[0]), 2), np.int32)
        for_each(lambda i: np.copyto(ends[:, i : i + 1], self.names[i].add(columns[i])), range(2))
        return ends

    def read(
        self, table: TableFile, split: str, columns: Columns, before: PairFileFacts | None
    ) -> PairFileFacts:
        """Spill those of a file's pairs that were not read `before`."""
        used = before["used"] if before else 0
        left_out = Counter(before["left_out"] if before else {})
        wanted = [str(name) for name in columns.values() if name]
        for first, frame in ahead(table.batches(wanted, skip_known=True)):
            ends = self._numbered([read_ids(frame[name], table) for name in wanted[:2]])
            tags, kept = np.full(len(frame), GIVEN[split], np.uint8), np.ones(len(frame), bool)
            times = np.empty(0, np.int64)
            weights = np.full(len(frame) if self.spill.weighted else 0, np.nan, np.float32)
            if column := columns["time"]:
                times = _times(frame[column], table, first, self.form)
            if self.spill.weighted and columns["weight"]:
                weights = pair_weights(frame, columns["weight"], table, first)
            if column := columns["split"]:
                splits = as_splits(frame[column], table, first)
                tags, kept = np.array([*GIVEN.values(), 0], np.uint8)[splits], splits != UNUSED
                left_out["in no split"] += int((~kept).sum())
            chunk = Chunk(ends, tags, times, weights)
            self.spill.append(chunk if kept.all() else chunk.where(kept))
            used += int(kept.sum())
        return {"coverage": table.coverage(), "used": used, "left_out": left_out}
