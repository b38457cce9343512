"""Writes a question's examples: each is a row of the entity and a time, with a label and a split."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet

from graphmill.graph.snapshot import ALWAYS, NEVER
from graphmill.ingest.database.cells import open_file, scrambled
from graphmill.ingest.database.database import Database
from graphmill.ingest.database.facts import (
    EXAMPLE_ENDS,
    EXAMPLE_ROWS,
    EXAMPLE_TIMES,
    KEYS,
    ExampleFacts,
)
from graphmill.ingest.database.linking import times_in
from graphmill.ingest.database.questions.entities import ExampleFile, notes_on_early
from graphmill.ingest.database.questions.expression import checked
from graphmill.ingest.database.questions.outcome import OutcomeExamples, label_by_outcome
from graphmill.ingest.database.questions.periods import Periods
from graphmill.ingest.database.questions.population import Population, sql_rows
from graphmill.ingest.database.questions.windows import EventExtent, Fold, Windows
from graphmill.ingest.database.schema import time_forms
from graphmill.ingest.database.tables import cells_at
from graphmill.ingest.dataset import STREAM_BYTES
from graphmill.ingest.facts import Ids
from graphmill.ingest.labels.writer import LabelWriter
from graphmill.ingest.nodes.column_roles import chosen_columns
from graphmill.ingest.source import NodeSource, ReadOptions
from graphmill.ingest.splits.columns import SplitColumns, find_split
from graphmill.ingest.splits.splitter import (
    TEST,
    TRAIN,
    UNUSED,
    VALID,
    Splitter,
    split_by_hash,
)
from graphmill.ingest.times.cutoffs import given_starts, split_starts
from graphmill.ingest.times.timeline import Timeline, are_strays, describe_strays
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import Budget
from graphmill.store.artifacts import SomeFacts
from graphmill.store.store import Store
from graphmill.tables.row_counts import notes_on
from graphmill.tables.table_file import TableFile, listed

EXAMPLE_BYTES = 72
_COMPUTED = "labels.parquet"
SHARES = 0.2, 0.2
"""Validation and the test get these shares of examples that are split by time."""


@dataclass
class _Examples:
    """There is one for each row of `file`. Those with the row -1 are left out."""

    file: TableFile
    labels: list[str]
    rows: NodeIds
    times: Array
    """An example without a time has NEVER."""
    splits: Array | None
    hidden: list[str] = field(default_factory=list)
    label_inputs: list[str] = field(default_factory=list)
    own_time: bool = False
    zoned: bool = False
    strays: Array | None = None
    unasked: int = 0
    """`--where` and `--active` have left out this many."""
    periods: Periods | None = None
    notes: list[str] = field(default_factory=list)


def _split_columns(file: TableFile, named: str | None, taken: list[str]) -> SplitColumns:
    if name := file.require(named, "Mend --split-column.") if named else file.find("split"):
        return SplitColumns(name)
    others = [each for each in file.columns if each not in taken]
    sample = next(file.batches(others, 1024), (0, None))[1] if others else None
    return SplitColumns() if sample is None else find_split(list(sample[others]), file, True)


def _is_zoned(database: Database, table: str) -> bool:
    return any(each["zoned"] for each in time_forms(database.record.facts["schema"], table))


def _write_labels(database: Database, out: Path) -> list[str]:
    """Write the value of `--label` for each of the entity's rows, and return the columns that it reads."""
    entity = database.source.entity
    rows = sql_rows(database, "--label", str(database.source.options.label), (entity,))
    with pyarrow.parquet.ParquetWriter(out, rows.without_rows.schema) as writer:
        for values in rows.values():
            writer.write_table(values)
    return list(rows.columns[entity].values())


def _from_file(database: Database, ids: Ids, budget: Budget, scratch: Path) -> _Examples:
    """Read `--labels`, or else the entity's own table."""
    source, facts = database.source, database.record.facts
    options, entity, path = source.options, source.entity, source.files.get("labels")
    file = open_file(path or source.tables[entity], options.spelling)
    needed = EXAMPLE_BYTES * file.rows_estimate() + STREAM_BYTES
    budget.require(needed, f"the examples in {file.path.name}")
    schema = facts["schema"][entity]
    named = ExampleFile(file, entity, facts, ids) if path else None
    structural = [*schema["key"], *schema["links"], *filter(None, [schema["time"]])]
    taken = named.columns if named else structural
    label_columns = (options.label_column,) if options.label_column else ()
    labels = chosen_columns(file, label_columns, "--label-column")
    split = _split_columns(file, options.split_column, taken + labels)
    rest = [each for each in file.columns if each not in (*taken, *split.columns)]
    if not labels and options.label is None:
        labels = rest if len(rest) == 1 else [file.require("label", "Name it with --label-column.")]
    if clash := [each for each in labels if each in taken]:
        raise InputError(
            f"{file.path}: {listed(clash)} is a key, a link or the time of {entity}, so it cannot be "
            "the label. Name another column, or set that role to false in the schema."
        )
    rows, times, splits = list[Array](), list[Array](), list[Array]()
    read = [*(named.columns if named else labels), *split.columns]
    for first, frame in file.batches(read or file.columns[:1]):
        numbers = np.arange(first, first + len(frame), dtype=np.int32)
        rows.append(named.rows(frame) if named else numbers)
        times.append(named.times(frame, first) if named else np.full(len(frame), NEVER))
        batch_splits = split.read(frame, file, first)
        splits += [] if batch_splits is None else [batch_splits]
    if not rows:
        raise InputError(f"{file.path} has no rows. It needs one for each example.")
    given = np.concatenate(splits) if splits else None
    examples = _Examples(file, labels, np.concatenate(rows), np.concatenate(times), given)
    answers = () if named else (*labels, *split.columns)
    examples.hidden = [name for name in schema["kinds"] if file.find(name) in answers]
    if options.label is not None:
        inputs = _write_labels(database, scratch / _COMPUTED)
        examples.file, examples.labels = open_file(scratch / _COMPUTED, ReadOptions()), ["label"]
        parts = {name: [name] for name in schema["kinds"]}
        parts |= {name: link["columns"] for name, link in schema["links"].items()}
        examples.label_inputs = [
            name for name in parts if {*map(file.find, parts[name])} & {*inputs}
        ]
        if examples.label_inputs:
            shown = listed(examples.label_inputs)
            examples.notes.append(f"--label reads {shown}, which no example sees in its own row.")
    if named and 2 * (examples.rows < 0).sum() > len(examples.rows):
        row = int(examples.rows.argmin())
        raise InputError(
            f"{file.place(row)}: {cells_at(file, named.key, row)} is no key of {entity}, nor are most "
            f"others in {listed(named.key)}. Write them as {entity} does, or mend --entity."
        )
    examples.notes += named.notes if named else []
    if named and named.time:
        for row in np.flatnonzero(examples.times == NEVER)[:1].tolist():
            raise InputError(
                f"{file.place(row)}: the time is empty. Fill it in, or remove the row."
            )
        span = Timeline.of([examples.times]).span()
        if span["strays"]:
            where = f"{file.path.name}, column {named.time}"
            strays = describe_strays(span, where, facts["steps"])
            examples.notes.append(f"{strays}. They are left out.")
            examples.strays = are_strays(examples.times, span)
        examples.zoned = named.zoned
        examples.notes += notes_on_early(database.snapshot, entity, examples.rows, examples.times)
    elif database.snapshot.tables[entity]["timed"]:
        examples.times = times_in(database.snapshot.rows(entity))[examples.rows]
        examples.times[examples.times == ALWAYS] = NEVER
        examples.own_time, examples.zoned = True, _is_zoned(database, entity)
        examples.notes.append(
            f"Each example is at the time of its own row of {entity}, and sees only earlier rows. For a "
            "label that is decided later, give its time in --labels."
        )
    elif database.snapshot.timed:
        examples.notes.append(
            f"The labels have no time, so each example sees every row, even any that came after its "
            f"label. To prevent that, give {entity} a time, or give the times in --labels."
        )
    return examples


def _leave_out_unasked(examples: _Examples, population: Population) -> None:
    known = np.flatnonzero(examples.rows >= 0)
    times = np.where(examples.times == NEVER, population.snapshot.end, examples.times)
    unasked = known[~population.includes(examples.rows[known], times[known])]
    if len(unasked) == len(known):
        raise population.nobody("to train on")
    examples.rows[unasked], examples.unasked = -1, len(unasked)


def _origin(database: Database, examples: _Examples) -> str:
    """Say where the labels come from: the SQL that computes them, or else their file."""
    options = database.source.options
    if options.outcome:
        return f"--outcome {options.outcome!r}"
    return f"--label {options.label!r}" if options.label else str(examples.file.path)


def _has_label(examples: _Examples) -> Array:
    flags = []
    for _, frame in examples.file.batches(examples.labels[:1]):
        cells = frame[examples.labels[0]]
        filled = cells.fill_null("") != "" if cells.dtype == pl.String else cells.is_not_null()
        flags.append(filled.to_numpy())
    return np.concatenate(flags)


def _split(database: Database, examples: _Examples, hashes: Array) -> Array:
    """Return each example's split: by the flags, as its file says, by time, or else by its hash."""
    options, facts, file = database.source.options, database.record.facts, examples.file
    starts = given_starts(options.valid_from, options.test_from, file, facts["steps"])
    origin = _origin(database, examples)
    dated = (examples.times != NEVER) & (examples.rows >= 0)
    if examples.strays is not None:
        dated &= ~examples.strays
    if examples.splits is not None and starts == (None, None) and not examples.periods:
        # Among examples with times, one without would see the future of the others.
        examples.splits[~dated & dated.any()] = UNUSED
        if not (examples.splits == TRAIN).any():
            raise InputError(f"{origin}: the training split has no examples. Mark some as train.")
        times = examples.times[examples.splits == TRAIN]
        if not (examples.splits == VALID).any() and len(np.unique(times)) > 2:
            start = split_starts(times, (0.25, 0), (None, NEVER))[0]
            examples.splits[(examples.splits == TRAIN) & (examples.times >= start)] = VALID
            examples.notes.append(
                "The split has no validation examples, so the latest of training are held out."
            )
        return examples.splits
    labelled = dated & _has_label(examples)
    times = examples.times[labelled]
    if not examples.periods and starts == (None, None) and len(np.unique(times)) < 3:
        note = "The examples have too few times to split by, so they are split at random."
        examples.notes += [note] if len(times) else []
        return split_by_hash(hashes)
    if not len(times):
        raise InputError(
            f"{origin}: no example has both a label and a time, so there is nothing to split by time. "
            "Check the labels, or leave out --valid-from and --test-from."
        )
    windows, end, steps = Windows(options.horizon_ms), facts["end"], facts["steps"]
    periods = examples.periods or Periods(*split_starts(times, SHARES, starts), windows, end, steps)
    splits = examples.splits if examples.periods else periods.split(examples.times)
    assert splits is not None
    periods.require_examples(splits[labelled], origin, int(times.min()), int(times.max()))
    examples.notes.append(periods.describe())
    return np.where(dated, splits, np.int8(UNUSED))


def _in_fold(database: Database, examples: _Examples, fold: Fold) -> Array:
    """Cut the later half of the examples into parts. One is tested, and the one before it validates."""
    dated = (examples.times != NEVER) & (examples.rows >= 0) & _has_label(examples)
    dated &= True if examples.strays is None else ~examples.strays
    times, origin = examples.times[dated], _origin(database, examples)
    shares = 1 - (fold.back + np.array([2, 1, 0])) / (2 * (fold.count + 1))
    starts = (
        np.quantile(times, shares, method="lower").astype(np.int64).tolist() if len(times) else []
    )
    if (
        len({*starts[:2], starts[2] + (not fold.back)} if starts else ()) < 3
        or starts[0] == times.min()
    ):
        raise InputError(f"{origin}: the examples have too few times for --backtest {fold.count}.")
    facts, windows = database.record.facts, Windows(database.source.options.horizon_ms)
    periods = Periods(starts[0], starts[1], windows, facts["end"], facts["steps"])
    is_kept = dated & (examples.times < (starts[2] if fold.back else NEVER))
    splits = np.where(is_kept, periods.split(examples.times), np.int8(UNUSED))
    periods.require_examples(splits, origin, int(times.min()), int(times.max()))
    return splits


def _from_outcome(
    database: Database, outcome: OutcomeExamples, events: str, path: Path
) -> _Examples:
    count = outcome.periods.windows.periods
    rows, times, splits = (
        np.repeat(x, count) for x in (outcome.rows, outcome.times, outcome.splits)
    )
    examples = _Examples(open_file(path, ReadOptions()), ["label"], rows, times, splits)
    examples.zoned, examples.periods = _is_zoned(database, events), outcome.periods
    examples.notes = outcome.notes
    return examples


def _label_writer(database: Database, examples: _Examples) -> LabelWriter:
    """A number that SQL computes is an amount, unless it is a flag of 0 or 1. A count always is one.

    The positive class of a flag is the one for which the SQL holds, however common that is.
    """
    options, task = database.source.options, database.source.options.task
    is_computed = bool(options.outcome or options.label)
    if options.outcome and not (task or options.positive_label):
        task = "regression" if checked("--outcome", options.outcome).is_count else None
    positive = options.positive_label
    if is_computed and task in (None, "classification"):
        values = pl.read_parquet(examples.file.path)["label"].drop_nulls()
        is_number = values.dtype.is_numeric()
        if values.dtype == pl.Boolean or (
            is_number and values.cast(pl.Float64).is_in([0.0, 1.0]).all()
        ):
            positive = positive or ("1" if is_number else "true")
        elif is_number:
            task = task or "regression"
    read = ReadOptions(
        label_column=examples.labels[0],
        task=task,
        no_label=options.no_label,
        positive_label=positive,
    )
    remedy = (
        "Check the SQL."
        if is_computed
        else f"The labels were taken from {listed(examples.labels)}."
    )
    return LabelWriter(Path(_origin(database, examples)), remedy, NodeSource("", {}, read))


def build_examples(
    store: Store,
    database: Database,
    ids: Ids,
    population: Population,
    extent: EventExtent | None,
    budget: Budget,
    fold: Fold | None = None,
) -> ExampleFacts:
    """Store the examples, their split and their labels. `extent` is given for an outcome.

    With a `fold`, they are those of a backtest. An outcome's `extent` then ends where the fold does.
    """
    options = database.source.options
    with ExitStack() as stack:
        scratch = stack.enter_context(store.scratch())
        if extent:
            outcome = label_by_outcome(
                database, ids, population, extent, budget, scratch / _COMPUTED
            )
            examples = _from_outcome(
                database, outcome, population.events[0].table, scratch / _COMPUTED
            )
        else:
            examples = _from_file(database, ids, budget, scratch)
            if population.conditions:
                _leave_out_unasked(examples, population)
        periods = np.arange(len(examples.rows)) % (options.periods or 1)
        moments = scrambled(examples.times + periods)
        hashes = scrambled(np.load(ids / KEYS)[examples.rows] ^ moments)
        splits = (
            _split(database, examples, hashes)
            if extent or not fold
            else _in_fold(database, examples, fold)
        )
        splits = np.where(examples.rows >= 0, splits, np.int8(UNUSED))
        writer, file = _label_writer(database, examples), examples.file
        for first, frame in file.batches(examples.labels):
            batch = slice(first, first + len(frame))
            names = pl.Series(hashes[batch]).cast(pl.String)
            writer.add_cells(first, names, frame[examples.labels], file, splits[batch])
        roles = "split", "labels", "test", "examples"
        drafts = {role: stack.enter_context(store.draft()) for role in roles}
        splitter = Splitter(Path(_origin(database, examples)), given=True)
        split, labels, test, classes = writer.finish(splitter, *list(drafts.values())[:3])
        times = np.where(examples.times == NEVER, database.snapshot.end, examples.times)
        np.save(drafts["examples"] / EXAMPLE_ROWS, examples.rows)
        np.save(drafts["examples"] / EXAMPLE_TIMES, times)
        windows = extent.windows if extent else Windows(options.horizon_ms)
        np.save(drafts["examples"] / EXAMPLE_ENDS, np.maximum(windows.ends(times), times + 1))
        facts: dict[str, SomeFacts] = {"split": split, "labels": labels, "test": test}
        parts = {role: store.add(role, drafts[role], facts.get(role)).path.name for role in roles}
        between = store.require(parts["test"]) / "between_nodes.npy"
        refitted = len(np.load(between, mmap_mode="r")) if between.exists() else 0
    valid, unknown = split["valid"] + split["promotion"], int((examples.rows < 0).sum())
    used, outside = (
        split["train"] + valid + test["test"] + refitted,
        int((splits == UNUSED).sum()) - unknown,
    )
    left_out = Counter({"unknown entity": unknown - examples.unasked, "in no split": outside})
    left_out["not asked about"] = examples.unasked
    left_out["no label"] = len(splits) - used - unknown - outside
    counts = [file.row_count(used, left_out)]
    holder = options.entity if options.label else file.path.name
    counts[0]["file"] = "the outcome" if examples.periods else f"the labels in {holder}"
    notes = [*examples.notes, *writer.notes, *splitter.notes, *notes_on(counts)]
    if labels["task"] != "classification":
        notes.append(f"The labels are read as for --task {labels['task']}.")
    trained, held_out = times[splits == TRAIN], times[(splits == VALID) | (splits == TEST)]
    learned_until = int(windows.ends(trained.max(keepdims=True))[0])
    looks_ahead = windows.horizon and len(held_out) and learned_until <= held_out.min()
    if (splits == TEST).any() and times[splits == TEST].min() < trained.max():
        notes.append(
            "The split is not by time: some test examples come before some training examples."
        )
    return {
        "parts": parts,
        "summary": {
            "classes": classes,
            "train": split["train"],
            "valid": valid,
            "test": test["test"],
        },
        "notes": notes,
        "rows": counts,
        "hidden": examples.hidden,
        "label_inputs": examples.label_inputs,
        "own_time": examples.own_time,
        "first_time": int(trained.min()),
        "trained_before": int(trained.max()) + 1,
        "tested_from": int(times[splits == TEST].min()) if test["test"] else None,
        "timed": bool((examples.times != NEVER).any()),
        "zoned": examples.zoned,
        "learned_until": learned_until if looks_ahead else None,
        "held_out_from": int(held_out.min()) if looks_ahead else None,
    }
