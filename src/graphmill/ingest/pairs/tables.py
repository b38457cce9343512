"""Parses a user's table of pairs, and appends its rows to the spill: the pairs on disk, in file order."""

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
from graphmill.ingest.times.parsing import as_moments, form_of, read_times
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
    """Parse a batch's times, and refuse any written unlike `form`, that of the first training rows."""
    unit = form["unit"] if form else None
    times = as_moments(column, table, first, ", or pass --time-column none", unit)
    batch_form = form_of(column, table) if form else None
    if not (form and batch_form):
        return times
    dated = times[times != NEVER]
    unlike = f"column {quoted(column.name)} is written unlike the first training pairs from here on"
    # A few placeholders, such as 0 for 1970, may fill a short batch.
    if (batch_form["unit"] == "moment") != (unit == "moment") and len(np.unique(dated)) > 1:
        raise InputError(
            f"{table.place(first)}: {unlike}: one has dates and the other small numbers. Write them alike."
        )
    if batch_form["zoned"] != form["zoned"] and (dated % DAY).any() and form["clocks"]:
        raise InputError(
            f"{table.place(first)}: {unlike}: only one has a time zone, so their order is unknown. "
            "Write them alike."
        )
    return times


def order_keys(column: pl.Series, table: TableFile, first: int) -> Array:
    """Return integers in the order of a column of numbers or of dates. An empty cell is refused."""
    values = np.full(len(column), np.nan)
    if not column.dtype.is_temporal():
        values = as_numbers(column.to_frame(), table, first)[0][:, 0].astype(np.float64)
    if np.isnan(values).all():
        times = read_times(column, table, first)[0]
        values = np.where(times == NEVER, np.nan, times)
    for row in np.flatnonzero(~np.isfinite(values))[:1].tolist():
        cell = "an empty cell" if column[row] in (None, "") else quoted(column[row])
        raise InputError(
            f"{table.place(first + row)}: column {quoted(column.name)} gives the order, and has {cell}. "
            "Give a number or a date."
        )
    # The bits of a double rise with its size. They are halved, to stay clear of NEVER and ALWAYS.
    return (np.abs(values).view(np.int64) >> 1) * np.sign(values).astype(np.int64)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class PairSpiller:
    """Appends pairs to `spill`, and their new ids to `names`, which has one entry if both ends share ids."""

    names: list[Names]
    spill: Spill
    form: PairTimes | None
    by_order: bool

    def _numbered(self, columns: list[pl.Series]) -> Array:
        if len(self.names) == 1:
            return self.names[0].add(*columns)
        ends = np.empty((len(columns[0]), 2), np.int32)
        for_each(lambda i: np.copyto(ends[:, i : i + 1], self.names[i].add(columns[i])), range(2))
        return ends

    def read(
        self, table: TableFile, split: str, columns: Columns, before: PairFileFacts | None
    ) -> PairFileFacts:
        """Append the rows that were added since the reading `before`, and return the whole file's counts."""
        used = before["used"] if before else 0
        left_out = Counter(before["left_out"] if before else {})
        wanted = [str(name) for name in columns.values() if name]
        for first, frame in ahead(table.batches(wanted, skip_known=True)):
            ids = [read_ids(frame[name], table) for name in (columns["source"], columns["target"])]
            ends = self._numbered(ids)
            tags, in_split = np.full(len(frame), GIVEN[split], np.uint8), np.ones(len(frame), bool)
            times = np.empty(0, np.int64)
            weights = np.full(len(frame) if self.spill.weighted else 0, np.nan, np.float32)
            if (column := columns["time"]) and self.by_order:
                times = order_keys(frame[column], table, first)
            elif column:
                times = _times(frame[column], table, first, self.form)
            if self.spill.weighted and columns["weight"]:
                weights = pair_weights(frame, columns["weight"], table, first)
            if column := columns["split"]:
                splits = as_splits(frame[column], table, first)  # 0 to 2 as in GIVEN, or UNUSED (3)
                tags, in_split = np.array([*GIVEN.values(), 0], np.uint8)[splits], splits != UNUSED
                left_out["in no split"] += int((~in_split).sum())
            chunk = Chunk(ends, tags, times, weights)
            self.spill.append(chunk if in_split.all() else chunk.where(in_split))
            used += int(in_split.sum())
        return {"coverage": table.coverage(), "used": used, "left_out": left_out}
