"""Makes the examples of `--outcome`: each entity at each cutoff, labelled by its events after that."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet

from graphmill.graph.row_file import RowFile
from graphmill.graph.snapshot import ALWAYS, NEVER, RECORDS, RecordLayout
from graphmill.ingest.columns.cell_values import numbers_and_strays
from graphmill.ingest.database.cells import KeyIndex, scrambled
from graphmill.ingest.database.database import Database
from graphmill.ingest.database.facts import KEYS
from graphmill.ingest.database.guessing.columns import TablePreview
from graphmill.ingest.database.linking import times_in
from graphmill.ingest.database.questions.outcome_sql import EXAMPLE, checked_outcome
from graphmill.ingest.database.questions.periods import Periods, cutoffs_of, outcome_periods
from graphmill.ingest.database.questions.windows import EventExtent
from graphmill.ingest.database.source import events_table
from graphmill.ingest.facts import Ids
from graphmill.ingest.ids.reading import read_ids
from graphmill.ingest.splits.splitter import TEST, TRAIN, VALID
from graphmill.ingest.times.cutoffs import given_starts
from graphmill.ingest.times.parsing import read_times
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.errors import InputError
from graphmill.runtime.kernels.jit import kernel, mix, no_alloc_kernel
from graphmill.runtime.memory import Budget
from graphmill.tables.table_file import listed

SHARES = {TRAIN: 0.8, VALID: 0.1, TEST: 0.1}
"""The splits share `--max-examples` like this."""
MOST_PAIRS = 1 << 28
"""With many entities, only so many of the latest cutoffs are tried."""


class OutcomeExamples(NamedTuple):
    rows: NodeIds
    times: Array
    periods: Periods
    notes: list[str]


def events_link(database: Database) -> tuple[str, str]:
    """Return the table of `--events`, and its link to the entity."""
    options, entity = database.source.options, database.source.entity
    name, link = events_table(options, database.snapshot.tables)
    table = database.snapshot.tables[name]
    links = [via for via, to in table["links"].items() if to == entity and link in ("", via)]
    if not links:
        raise InputError(
            f"--events {options.events}: table {name} has no such link to {entity}. Its links are "
            f"{listed(list(table['links'])) or 'none'}. Name a table that has one, or add it in the schema."
        )
    if len(links) > 1:
        choices = " or ".join(f"{name}.{each}" for each in links)
        raise InputError(f"Table {name} links to {entity} more than once. Pass --events {choices}.")
    if not table["timed"]:
        raise InputError(f"--events {name}: that table has no time. Give it one in the schema.")
    return name, links[0]


@no_alloc_kernel
def _note_firsts(words: Array, longs: Array, word: int, firsts: Array) -> None:
    """Lower each entity's time in `firsts` to that of its earliest event. `longs` is `words` as int64."""
    for i in range(len(words)):
        if words[i, word] >= 0 and longs[i, 0] != ALWAYS:
            firsts[words[i, word]] = min(firsts[words[i, word]], longs[i, 0])


@kernel
def _drawn(keys: Array, known_from: Array, cutoff: int, share: float) -> NodeIds:
    """Return a share of the entities that are known before the cutoff, by the hash of the two."""
    rows, count, salt = np.empty(len(keys), np.int32), 0, mix(cutoff)
    for i in range(len(keys)):
        rows[count] = i
        count += (known_from[i] < cutoff) & (mix(keys[i] ^ salt) >> np.uint64(11) < share * 2.0**53)
    return rows[:count].copy()


class _OutcomeEvents:
    def __init__(self, database: Database) -> None:
        self.name, link = events_link(database)
        source, snapshot = database.source, database.snapshot
        self.table = TablePreview(self.name, source.tables[self.name], source.options.spelling)
        self._file = RowFile(snapshot.rows(self.name) / RECORDS)
        self._word = RecordLayout.of(snapshot.tables[self.name]).links[link]
        self.firsts = np.full(snapshot.tables[source.entity]["rows"], NEVER)
        for _, words in self._file.scan():
            _note_firsts(words, words.view(np.int64), self._word, self.firsts)

    def _kind(self, column: str) -> str | None:
        """Return what a column of text is turned into for SQL."""
        cells = self.table.cells(column)
        if cells.dtype != pl.String:
            return None
        if self.table.times_in(column) == "date":
            return "date"
        if self.table.file.typed:
            return None
        if not self.table.holds_numbers(column):
            return "text"
        return "truth" if cells.str.contains(r"(?i)^\s*(true|false)\s*$").any() else "number"

    def _typed(self, cells: pl.Series, kind: str | None, first: int) -> pl.Series:
        if kind == "date":
            times = pl.Series(read_times(cells, self.table.file, first)[0])
            return times.replace(NEVER, None).cast(pl.Datetime("ms"))
        if kind in ("number", "truth"):
            values = pl.Series(numbers_and_strays([cells], self.table.file, first)[0][:, 0])
            return values.fill_nan(None).cast(pl.Boolean if kind == "truth" else pl.Float64)
        return read_ids(cells, self.table.file) if kind else cells

    def _batches(self, columns: list[str]) -> Iterator[tuple[int, Array, pl.DataFrame]]:
        """Yield each batch's first row, its stored records, and its `columns` from the user's file."""
        if not columns:
            return ((first, words, pl.DataFrame()) for first, words in self._file.scan())
        frames = self.table.file.batches(columns)
        return ((at, self._file.read(at, at + len(frame)), frame) for at, frame in frames)

    def in_windows(self, columns: list[str], examples: OutcomeExamples) -> Iterator[pa.Table]:
        """Yield the events that lie in some example's window, each with that example's number."""
        file, cutoffs = self.table.file, np.unique(examples.times)
        ends = examples.periods.windows.after(cutoffs)
        remedy = "Mend --outcome. Text in SQL goes between 'single' quotes."
        found = {name: file.require(name, remedy) for name in columns}
        kinds = {name: self._kind(column) for name, column in found.items()}
        pairs = np.searchsorted(cutoffs, examples.times) << 32 | examples.rows
        index = KeyIndex(len(pairs)).add(scrambled(pairs))
        for first, words, frame in self._batches(list(found.values())):
            times, rows = words.view(np.int64)[:, 0], words[:, self._word]
            windows = np.searchsorted(cutoffs, times, "right") - 1
            numbers = index.rows(scrambled(windows << 32 | rows))
            kept = (numbers >= 0) & (times < ends[windows])
            cells = {name: self._typed(frame[found[name]], kinds[name], first) for name in found}
            yield pl.DataFrame({EXAMPLE: numbers, **cells}).filter(kept).to_arrow()


def _draw_examples(
    database: Database, ids: Ids, events: _OutcomeEvents, extent: EventExtent
) -> OutcomeExamples:
    """Choose the cutoffs, and draw the entities that get an example at each."""
    source, steps = database.source, database.record.facts["steps"]
    options, entity = source.options, source.entity
    first = int(events.firsts.min())
    if first == NEVER:
        raise InputError(
            f"{events.table.file.path}: no row has both a time and a link to {entity}."
        )
    known_from = events.firsts
    if database.snapshot.tables[entity]["timed"]:
        row_times = times_in(database.snapshot.rows(entity))
        known_from = np.where(row_times == ALWAYS, known_from, row_times)
    given = given_starts(options.valid_from, options.test_from, events.table.file, steps)
    extent.windows.check(str(options.horizon), events.name)
    periods = outcome_periods(
        extent.windows, extent.first, extent.end, given, extent.held_out, steps
    )
    cutoffs = cutoffs_of(periods, first, min(5000, max(24, MOST_PAIRS // len(known_from))))
    splits, counts = periods.split(cutoffs), np.searchsorted(np.sort(known_from), cutoffs)
    periods.require_examples(splits[counts > 0], f"{events.table.file.path}", first, extent.end - 1)
    most, keys = options.max_examples, np.load(ids / KEYS)
    shares = {split: most * SHARES[split] / counts[splits == split].sum() for split in SHARES}
    drawn = [_drawn(keys, known_from, at, shares[splits[i]]) for i, at in enumerate(cutoffs)]
    rows = np.concatenate(drawn)
    since = "its own time" if database.snapshot.tables[entity]["timed"] else "its first event"
    notes = [
        f"The outcome is asked at {len(cutoffs):,} times from {periods.shown(cutoffs[0])}, for each row "
        f"of {entity} after {since}."
    ]
    if len(rows) < counts.sum():
        notes[0] += f" Of {counts.sum():,} examples, --max-examples keeps {len(rows):,}."
    if extent.held_out:
        notes.append(
            f"Only {extent.held_out} windows are held out, since earlier versions learned from those before."
        )
    return OutcomeExamples(rows, np.repeat(cutoffs, list(map(len, drawn))), periods, notes)


def label_by_outcome(
    database: Database, ids: Ids, extent: EventExtent, budget: Budget, out: Path
) -> OutcomeExamples:
    """Return the examples, and write their labels to the Parquet file `out`."""
    entities = ids.facts["nodes"]
    budget.require(40 * entities, f"the {entities:,} rows of {database.source.entity}")
    events = _OutcomeEvents(database)
    outcome = checked_outcome(str(database.source.options.outcome), events.name)
    examples, failures = _draw_examples(database, ids, events, extent), list[InputError]()
    tables = events.in_windows(outcome.columns, examples)
    first = next(tables)

    def batches() -> Iterator[pa.RecordBatch]:
        try:
            for table in chain([first], tables):
                yield from table.cast(first.schema).to_batches()
        except InputError as error:  # DuckDB would pass it on as an error of its own
            failures.append(error)

    reader = pa.RecordBatchReader.from_batches(first.schema, batches())
    found, without_events = outcome.run(reader, out.parent, budget.working // 2)
    for error in failures:
        raise error
    places = np.full(len(examples.rows), len(found))
    places[found[EXAMPLE].to_numpy()] = np.arange(len(found))
    labels = pa.concat_tables([found.select(["label"]), without_events]).take(places)
    if pa.types.is_decimal(labels["label"].type):
        labels = labels.cast(pa.schema({"label": pa.float64()}), safe=False)
    pa.parquet.write_table(labels, out)
    return examples
