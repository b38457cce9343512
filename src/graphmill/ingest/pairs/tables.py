"""Reading the rows of a user's tables of pairs."""

from collections import Counter

import numpy as np
import polars as pl

from graphmill.graph.snapshot import NEVER
from graphmill.ingest.columns.cell_values import as_numbers
from graphmill.ingest.pairs.facts import Columns, PairFileFacts
from graphmill.ingest.pairs.spill import GIVEN, Chunk, Names, Spill
from graphmill.ingest.sources.name_table import filled_names
from graphmill.ingest.sources.table_file import TableFile, quoted
from graphmill.ingest.splits.columns import as_splits
from graphmill.ingest.splits.splitter import UNUSED
from graphmill.ingest.times.parsing import are_steps, as_moments
from graphmill.runtime.arrays import Array, Rows
from graphmill.runtime.errors import InputError
from graphmill.runtime.threads import ahead, for_each

SELF = "links a node to itself"


def pair_times(column: pl.Series, table: TableFile, first: int) -> Array:
    times = as_moments(column, table, first, ", or pass --time-column none")
    for row in np.flatnonzero(times == NEVER)[:1].tolist():
        raise InputError(
            f"{table.place(first + row)}: column {quoted(column.name)} is empty. Give the pair a time, "
            "or remove the row."
        )
    return times


def pair_weights(frame: pl.DataFrame, column: str, table: TableFile, first: int) -> Rows:
    values, strays = as_numbers(frame[[column]], table, first)
    for row in [*strays.values(), *np.flatnonzero(np.abs(values) > 1e30)[:1].tolist()]:
        raise InputError(
            f"{table.place(first + row)}: the weight {quoted(frame[column][row])} in column "
            f"{quoted(column)} is not a number. Mend it, or pass --weight-column none."
        )
    return values[:, 0].astype(np.float32)


def _numbered(names: list[Names], columns: list[pl.Series]) -> Array:
    if len(names) == 1:
        return names[0].add(*columns)
    ends = np.empty((len(columns[0]), 2), np.int32)
    for_each(lambda i: ends[:, i : i + 1].__setitem__(..., names[i].add(columns[i])), range(2))
    return ends


def read_pairs(
    table: TableFile,
    split: str,
    columns: Columns,
    names: list[Names],
    spill: Spill,
    before: PairFileFacts | None,
) -> PairFileFacts:
    """Spill those of a file's pairs that were not read `before`."""
    used, steps = (before["used"], before["steps"]) if before else (0, None)
    left_out = Counter(before["left_out"] if before else {})
    wanted = [str(each) for each in columns.values() if each]
    for first, frame in ahead(table.batches(wanted, skip_known=True)):
        ends = _numbered(names, filled_names(table, frame, wanted[:2], first))
        tags, kept = np.full(len(frame), GIVEN[split], np.uint8), np.ones(len(frame), bool)
        times, weights = (
            np.empty(0, np.int64),
            np.full(len(frame) * spill.weighted, np.nan, np.float32),
        )
        if column := columns["time"]:
            times = pair_times(frame[column], table, first)
            steps = are_steps(times, frame[column]) if steps is None else steps
        if spill.weighted and (column := columns["weight"]):
            weights = pair_weights(frame, column, table, first)
        if column := columns["split"]:
            splits = as_splits(frame[column], table, first)
            tags, kept = np.array([*GIVEN.values(), 0], np.uint8)[splits], splits != UNUSED
            left_out["in no split"] += int((~kept).sum())
        if len(names) == 1:
            left_out[SELF] += int((loops := kept & (ends[:, 0] == ends[:, 1])).sum())
            kept &= ~loops
        arrays: list[Array] = [ends, tags, times, weights]
        spill.append(Chunk(*(x[kept] if len(x) and not kept.all() else x for x in arrays)))
        used += int(kept.sum())
    return {"coverage": table.coverage(), "used": used, "left_out": left_out, "steps": steps}
