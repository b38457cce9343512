"""Makes the examples of `--outcome`: each entity at each cutoff, labelled by its events after that."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet

from graphmill.graph.row_file import RowFile
from graphmill.graph.snapshot import ALWAYS, DAY, NEVER, RECORDS, RecordLayout
from graphmill.ingest.database.cells import open_file
from graphmill.ingest.database.database import Database
from graphmill.ingest.database.facts import KEYS
from graphmill.ingest.database.linking import times_in
from graphmill.ingest.database.questions.events import tables_of
from graphmill.ingest.database.questions.expression import EXAMPLE
from graphmill.ingest.database.questions.periods import Periods, cutoffs_of, outcome_periods
from graphmill.ingest.database.questions.population import Population, sql_rows
from graphmill.ingest.database.questions.sql_rows import SqlRows
from graphmill.ingest.database.questions.windows import EventExtent, Windows
from graphmill.ingest.database.source import DatabaseOptions
from graphmill.ingest.facts import Ids
from graphmill.ingest.splits.splitter import BETWEEN, TEST, TRAIN, VALID
from graphmill.ingest.times.cutoffs import given_starts
from graphmill.runtime.arrays import Array, NodeIds, offsets_of
from graphmill.runtime.errors import InputError
from graphmill.runtime.kernels.jit import kernel, mix, no_alloc_kernel
from graphmill.runtime.kernels.radix import sorting
from graphmill.runtime.kernels.searching import first_from
from graphmill.runtime.memory import Budget
from graphmill.runtime.threads import ahead

SHARES = {TRAIN: 0.8, VALID: 0.1, TEST: 0.1}
"""The splits share `--max-examples` like this."""
_PURPOSES = {TRAIN: "to train on", VALID: "to validate on", TEST: "to test on"}
ENTITY_BYTES = 40
MOST_PAIRS = 1 << 28
"""With many entities, only so many of the latest cutoffs are tried."""
ENOUGH_EXAMPLES, MOST_OVERLAP = 120_000, 4
"""With fewer examples than this, windows start up to so many times for each horizon."""


class OutcomeExamples(NamedTuple):
    """Each of these has a label for each of `--periods`."""

    rows: NodeIds
    times: Array
    splits: Array
    periods: Periods
    notes: list[str]


@no_alloc_kernel
def _note_firsts(words: Array, longs: Array, word: int, firsts: Array) -> None:
    """Lower each entity's time in `firsts` to that of its earliest event. `longs` is `words` as int64."""
    for i in range(len(words)):
        if words[i, word] >= 0 and longs[i, 0] != ALWAYS:
            firsts[words[i, word]] = min(firsts[words[i, word]], longs[i, 0])


@kernel
def _drawn(keys: Array, asked: Array, cutoff: int, share: float) -> NodeIds:
    """Return a share of the entities that `asked` flags, by the hash of their key and the cutoff."""
    rows, count, salt = np.empty(len(keys), np.int32), 0, mix(cutoff)
    for i in range(len(keys)):
        rows[count] = i
        count += asked[i] & (mix(keys[i] ^ salt) >> np.uint64(11) < share * 2.0**53)
    return rows[:count].copy()


@kernel
def _in_window(rows: NodeIds, times: Array, offsets: Array, starts: Array, ends: Array) -> Array:
    """List in two rows each event and each example whose window has it.

    rows, times: (E,) events    offsets: (entities + 1,) each one's range of `starts` and `ends`
    """
    found, count = np.empty((2, len(rows)), np.int32), 0
    for i in range(len(rows)):
        if rows[i] >= 0 and times[i] != NEVER:
            last = offsets[rows[i] + 1]
            at = first_from(ends, offsets[rows[i]], last, times[i] + 1)
            while at < last and starts[at] <= times[i]:
                if count == found.shape[1]:
                    found = np.concatenate((found, found), axis=1)
                found[0, count], found[1, count] = i, at
                count, at = count + 1, at + 1
    return found[:, :count]


def _first_events(population: Population) -> Array:
    snapshot, firsts = population.snapshot, np.full(population.size, NEVER)
    for table, link in population.events:
        word = RecordLayout.of(snapshot.tables[table]).links[link]
        for _, words in RowFile(snapshot.rows(table) / RECORDS).scan():
            _note_firsts(words, words.view(np.int64), word, firsts)
    return firsts


def _require_history(options: DatabaseOptions, extent: EventExtent, events: str) -> None:
    """Refuse windows that are so long that not even one example's fit into the events."""
    extent.windows.check(options, events)
    if extent.windows.ends(np.array([extent.first]))[0] >= extent.end:
        more = [name for name in ("delay", "periods") if getattr(options, name)]
        flags = " with ".join(f"--{name} {getattr(options, name)}" for name in ("horizon", *more))
        raise InputError(
            f"{flags} is longer than the history: the events in {events} span only "
            f"{(extent.end - extent.first) / DAY:.4g} days. Training, validation and the test each need "
            "that much, so shorten it, or give more history."
        )


def _draw_examples(
    database: Database, ids: Ids, population: Population, extent: EventExtent, budget: Budget
) -> OutcomeExamples:
    """Choose the cutoffs, and draw the entities that get an example at each."""
    source, steps = database.source, database.record.facts["steps"]
    options, entity, tables = source.options, source.entity, tables_of(population.events)
    file, known_from = (
        open_file(source.tables[tables[0]], options.spelling),
        _first_events(population),
    )
    first = int(known_from.min())
    if first == NEVER:
        raise InputError(f"{file.path}: no row has both a time and a link to {entity}.")
    if database.snapshot.tables[entity]["timed"]:
        row_times = times_in(database.snapshot.rows(entity))
        known_from = np.where(row_times == ALWAYS, known_from, row_times)
    given = given_starts(options.valid_from, options.test_from, file, steps)
    _require_history(options, extent, " and ".join(tables))
    periods = outcome_periods(
        extent.windows, extent.first, extent.end, given, extent.held_out, steps
    )
    most_windows = min(5000, max(24, MOST_PAIRS // len(known_from)))
    each_has, keys = extent.windows.periods, np.load(ids / KEYS)
    most = options.max_examples / each_has

    def asked_at(cutoffs: Array, splits: Array) -> Callable[[int], Array]:
        """Return a function that flags the entities which are asked about at one of the cutoffs."""
        if options.active:
            what = f"--active at {len(cutoffs):,} times"
            budget.require((ENTITY_BYTES + len(cutoffs) // 8) * len(known_from), what)
        bits = population.at_cutoffs(cutoffs, np.isin(splits, (TRAIN, BETWEEN)))
        flags = partial(np.unpackbits, count=len(known_from), bitorder="little")
        return lambda at: flags(bits[at]).view(bool) & (known_from < cutoffs[at])

    overlap, cutoffs = 1, np.empty(0, np.int64)
    for _ in range(2):  # the first count decides how far the windows overlap
        before, (cutoffs, splits) = cutoffs, cutoffs_of(periods, first, most_windows, overlap)
        periods.require_examples(
            splits[cutoffs > known_from.min()], str(file.path), first, extent.end - 1
        )
        if len(cutoffs) != len(before):
            asked = asked_at(cutoffs, splits)
            counts = np.array([np.count_nonzero(asked(at)) for at in range(len(cutoffs))])
        wanted = min(most, ENOUGH_EXAMPLES / each_has) / max(1, counts.sum())
        is_short = np.count_nonzero(splits == TRAIN) < MOST_OVERLAP
        overlap = min(MOST_OVERLAP, max(round(wanted), 2 if is_short else 1))
    for split in (each for each in SHARES if not counts[splits == each].any()):
        raise population.nobody(_PURPOSES[split])
    groups = np.where(splits == BETWEEN, TRAIN, splits)
    shares = {split: most * SHARES[split] / counts[groups == split].sum() for split in SHARES}
    drawn = [_drawn(keys, asked(i), at, shares[groups[i]]) for i, at in enumerate(cutoffs.tolist())]
    rows, sizes = np.concatenate(drawn), list(map(len, drawn))
    since = "its own time" if database.snapshot.tables[entity]["timed"] else "its first event"
    meeting = f" that meets {population.conditions}," if population.conditions else ""
    notes = [
        f"The outcome is asked at {len(cutoffs):,} times from {periods.shown(cutoffs[0])}, for each row "
        f"of {entity}{meeting} after {since}."
    ]
    if len(rows) < counts.sum():
        notes[0] += (
            f" Of {each_has * counts.sum():,} examples, --max-examples keeps {each_has * len(rows):,}."
        )
    if extent.held_out:
        notes.append(
            f"Only {extent.held_out} windows are held out, since earlier versions learned from those before."
        )
    return OutcomeExamples(
        rows, np.repeat(cutoffs, sizes), np.repeat(splits, sizes), periods, notes
    )


def _with_cells(
    population: Population, table: str, sql: SqlRows
) -> Iterator[tuple[Array, pl.DataFrame]]:
    """Yield a table's stored records, with the cells that the outcome reads from the user's file."""
    file = RowFile(population.snapshot.rows(table) / RECORDS)
    if sql.columns[table]:
        return ((file.read(at, at + len(cells)), cells) for at, cells in ahead(sql.batches(table)))
    return ((words, sql.blank(len(words))) for _, words in file.scan())


def _in_windows(
    population: Population, sql: SqlRows, entities: NodeIds, times: Array, windows: Windows
) -> Iterator[pl.DataFrame]:
    """Yield an event for each window that it lies in, with the number of that window's label."""
    rows, order = sorting(entities)
    offsets = offsets_of(np.bincount(rows, minlength=population.size)).astype(np.int32)
    cutoffs = times[order]
    for table, link in population.events:
        word = RecordLayout.of(population.snapshot.tables[table]).links[link]
        starts = [windows.starts(cutoffs, period) for period in range(windows.periods + 1)]
        for words, cells in _with_cells(population, table, sql):
            events = words[:, word], words.view(np.int64)[:, 0], offsets
            for period in range(windows.periods):
                places, at = _in_window(*events, starts[period], starts[period + 1])
                labels = pl.Series(EXAMPLE, order[at] * windows.periods + period, pl.Int32)
                yield cells[places].with_columns(labels)


def outcome_sql(database: Database, population: Population) -> SqlRows:
    outcome = str(database.source.options.outcome)
    return sql_rows(database, "--outcome", outcome, tables_of(population.events))


def outcome_labels(
    sql: SqlRows,
    population: Population,
    examples: tuple[NodeIds, Array],
    windows: Windows,
    budget: Budget,
    scratch: Path,
) -> pa.Table:
    """Return the `label` of each of some (rows, times), with periods side by side. A row's times rise."""
    failures = list[InputError]()

    def batches() -> Iterator[pa.RecordBatch]:
        try:
            for frame in _in_windows(population, sql, *examples, windows):
                yield from frame.to_arrow().to_batches()
        except InputError as error:  # DuckDB would pass it on as an error of its own
            failures.append(error)

    reader = pa.RecordBatchReader.from_batches(sql.schema, batches())
    found = sql.expression.by_example(reader, scratch, budget.working // 2)
    for error in failures:
        raise error
    places = np.full(len(examples[0]) * windows.periods, len(found))
    places[found[EXAMPLE].to_numpy()] = np.arange(len(found))
    return pa.concat_tables([found.select(["label"]), sql.without_rows]).take(places)


def label_by_outcome(
    database: Database,
    ids: Ids,
    population: Population,
    extent: EventExtent,
    budget: Budget,
    out: Path,
) -> OutcomeExamples:
    """Return the examples, and write their labels to the Parquet file `out`."""
    options, entities = database.source.options, ids.facts["nodes"]
    budget.require(ENTITY_BYTES * entities, f"the {entities:,} rows of {options.entity}")
    sql, drawn = (
        outcome_sql(database, population),
        _draw_examples(database, ids, population, extent, budget),
    )
    labels = outcome_labels(sql, population, drawn[:2], extent.windows, budget, out.parent)
    pa.parquet.write_table(labels, out)
    return drawn
