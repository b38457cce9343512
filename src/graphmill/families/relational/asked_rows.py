"""The entities and times that a relational model is asked about, and the columns that name them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from graphmill.graph.snapshot import DAY, NEVER
from graphmill.ingest.database.cells import open_file
from graphmill.ingest.database.facts import SnapshotFacts
from graphmill.ingest.database.questions.entities import ExampleFile, joined_ids
from graphmill.ingest.database.source import DatabaseOptions
from graphmill.ingest.facts import Ids
from graphmill.ingest.ids.node_ids import ids_at
from graphmill.prediction.id_columns import IdReader
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import note
from graphmill.sampling.temporal.facts import ViewFacts, subjects_of
from graphmill.tables.table_file import quoted
from graphmill.tables.writing.result_file import Columns


def _time_column(times: Array, form: str | None) -> Columns:
    if not form:
        return {}
    return {"time": pa.array(times / DAY if form == "step" else times.view("M8[ms]"))}


@dataclass(frozen=True)
class AskedRows:
    rows: NodeIds
    times: Array
    ids: Callable[[int, int], pa.Array]
    """`ids(first, count)` returns the ids of those rows. It must be called for the ranges in order."""
    form: str | None = None
    """Times are written as a "date" or a "step", or not at all."""
    periods: int | None = None
    """If this is set, each entity is listed so many times in a row, once for each period."""

    def at(self, places: Array) -> "AskedRows":
        ids = self.ids(0, len(self.rows)).take(places)
        return replace(self, rows=self.rows[places], times=self.times[places], ids=ids.slice)

    def for_periods(self, periods: int | None) -> "AskedRows":
        if not periods:
            return self
        return replace(self.at(np.arange(len(self.rows)).repeat(periods)), periods=periods)

    def subjects(self, view: ViewFacts) -> Array:
        """Return the rows as the sampler takes them. Without `periods`, each is asked about the first."""
        return subjects_of(view, self.rows, np.arange(len(self.rows)) % (self.periods or 1))

    def named(self, chunks: Iterable[Columns]) -> Iterator[Columns]:
        done = 0
        for chunk in chunks:
            count = len(next(iter(chunk.values())))
            columns = {"id": self.ids(done, count)}
            columns |= _time_column(self.times[done : done + count], self.form)
            if self.periods:
                columns["period"] = pa.array(np.arange(done, done + count) % self.periods + 1)
            yield columns | chunk
            done += count


def every_entity(ids: Ids) -> AskedRows:
    count, reader = ids.facts["nodes"], IdReader(ids)
    rows, times = np.arange(count, dtype=np.int32), np.full(count, NEVER)
    return AskedRows(rows, times, lambda _, size: reader.take(size))


def named_entities(
    path: Path, options: DatabaseOptions, facts: SnapshotFacts, ids: Ids
) -> AskedRows:
    """Read `--ids`. An id that the database lacks is refused."""
    file = open_file(path, options.spelling)
    named = ExampleFile(file, str(options.entity), facts, ids)
    rows, times, names = list[Array](), list[Array](), list[pl.Series]()
    for first, frame in file.batches(named.columns):
        rows.append(named.rows(frame))
        times.append(named.times(frame, first))
        names.append(joined_ids([frame[name] for name in named.key], file))
        for row in np.flatnonzero(rows[-1] < 0)[:1].tolist():
            raise InputError(
                f"{file.place(first + row)}: {quoted(names[-1][row] or '')} is no key of {options.entity}. "
                "Remove the row, or pass a database that has it with --data."
            )
    if not rows:
        raise InputError(f"{path} has no rows. It needs one for each prediction.")
    if named.notes:  # the outputs carry each id as the entity's table spells it
        note(named.notes[0])
        names = [pl.Series(ids_at(ids, np.concatenate(rows))).cast(pl.String)]
    id_type = pa.string() if ids.facts["kind"] == "text" else pa.int64()
    own = pl.concat(names).to_arrow().cast(id_type)
    return AskedRows(np.concatenate(rows), np.concatenate(times), own.slice)
