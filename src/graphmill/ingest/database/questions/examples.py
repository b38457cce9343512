"""A question's examples: each is a row of the entity and a time, with a label and a split."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from graphmill.graph.snapshot import ALWAYS, NEVER
from graphmill.ingest.database.cells import open_file, scrambled
from graphmill.ingest.database.database import Database
from graphmill.ingest.database.facts import EXAMPLE_ROWS, EXAMPLE_TIMES, KEYS, ExampleFacts
from graphmill.ingest.database.linking import times_in
from graphmill.ingest.database.questions.entities import EntityFile, notes_on_early
from graphmill.ingest.database.questions.outcome import label_by_outcome
from graphmill.ingest.database.questions.periods import Periods
from graphmill.ingest.database.questions.windows import Reach, Windows
from graphmill.ingest.database.schema import time_forms
from graphmill.ingest.database.source import events_table
from graphmill.ingest.database.tables import cells_at
from graphmill.ingest.dataset import STREAM_BYTES
from graphmill.ingest.facts import Ids
from graphmill.ingest.labels.writer import LabelWriter
from graphmill.ingest.nodes.column_roles import chosen_columns
from graphmill.ingest.source import NodeSource, ReadOptions
from graphmill.ingest.splits.columns import SplitColumns, find_split
from graphmill.ingest.splits.splitter import TEST, TRAIN, UNUSED, VALID, Splitter, split_by_hash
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
    own_time: bool = False
    zoned: bool = False
    strays: Array | None = None
    periods: Periods | None = None
    notes: list[str] = field(default_factory=list)


def _split_columns(file: TableFile, named: str | None, taken: list[str]) -> SplitColumns:
    if name := file.require(named, "Mend --split-column.") if named else file.find("split"):
        return SplitColumns(name)
    others = [each for each in file.columns if each not in taken]
    sample = next(file.batches(others, 1024), (0, None))[1] if others else None
    return SplitColumns() if sample is None else find_split([sample[x] for x in others], file, True)


def _is_zoned(database: Database, table: str) -> bool:
    return any(each["zoned"] for each in time_forms(database.record.facts["schema"], table))


def _from_file(database: Database, ids: Ids, budget: Budget) -> _Examples:
    """Read `--labels`, or else the entity's own table."""
    source, facts = database.source, database.record.facts
    options, entity, path = source.options, source.entity, source.files.get("labels")
    file = open_file(path or source.tables[entity], options.spelling)
    budget.require(
        EXAMPLE_BYTES * file.rows_estimate() + STREAM_BYTES, f"the examples in {file.path.name}"
    )
    named, schema = EntityFile(file, entity, facts, ids) if path else None, facts["schema"][entity]
    taken = (
        named.columns
        if named
        else [*schema["key"], *schema["links"], *filter(None, [schema["time"]])]
    )
    labels = chosen_columns(
        file, (options.label_column,) if options.label_column else (), "--label-column"
    )
    split = _split_columns(file, options.split_column, taken + labels)
    rest = [each for each in file.columns if each not in (*taken, *split.columns)]
    labels = labels or (
        rest if len(rest) == 1 else [file.require("label", "Name it with --label-column.")]
    )
    if clash := [each for each in labels if each in taken]:
        raise InputError(
            f"{file.path}: {listed(clash)} is a key, a link or the time of {entity}, so it cannot be "
            "the label. Name another column, or set that role to false in the schema."
        )
    rows, times, splits = list[Array](), list[Array](), list[Array | None]()
    for first, frame in file.batches([*(named.columns if named else labels), *split.columns]):
        rows.append(
            named.rows(frame) if named else np.arange(first, first + len(frame), dtype=np.int32)
        )
        times.append(named.times(frame, first) if named else np.full(len(frame), NEVER))
        splits.append(split.read(frame, file, first))
    if not rows:
        raise InputError(f"{file.path} has no rows. It needs one for each example.")
    given = np.concatenate([x for x in splits if x is not None]) if split.columns else None
    made = _Examples(file, labels, np.concatenate(rows), np.concatenate(times), given)
    made.hidden = [
        x for x in schema["kinds"] if not named and file.find(x) in (*labels, *split.columns)
    ]
    if named and 2 * (made.rows < 0).sum() > len(made.rows):
        row = int(made.rows.argmin())
        raise InputError(
            f"{file.place(row)}: {cells_at(file, named.key, row)} is no key of {entity}, nor are most "
            f"others in {listed(named.key)}. Write them as {entity} does, or mend --entity."
        )
    made.notes += named.notes if named else []
    if named and named.time:
        for row in np.flatnonzero(made.times == NEVER)[:1].tolist():
            raise InputError(
                f"{file.place(row)}: the time is empty. Fill it in, or remove the row."
            )
        span = Timeline.of([made.times]).span()
        if span["strays"]:
            where = f"{file.path.name}, column {named.time}"
            made.notes.append(f"{describe_strays(span, where, facts['steps'])}. They are left out.")
            made.strays = are_strays(made.times, span)
        made.zoned = named.zoned
        made.notes += notes_on_early(database.snapshot, entity, made.rows, made.times)
    elif database.snapshot.tables[entity]["timed"]:
        made.times, made.own_time = times_in(database.snapshot.rows(entity))[made.rows], True
        made.times[made.times == ALWAYS] = NEVER
        made.zoned = _is_zoned(database, entity)
        made.notes.append(
            f"Each example is at the time of its own row of {entity}, and sees only earlier rows. For a "
            "label that is decided later, give its time in --labels."
        )
    elif database.snapshot.timed:
        made.notes.append(
            f"The labels have no time, so each example sees every row, even any that came after its "
            f"label. To prevent that, give {entity} a time, or give the times in --labels."
        )
    return made


def _has_label(made: _Examples) -> Array:
    cells = (frame[made.labels[0]] for _, frame in made.file.batches(made.labels[:1]))
    filled = (
        x.is_not_null() & (x != "") if x.dtype == pl.String else x.is_not_null() for x in cells
    )
    return np.concatenate([each.to_numpy() for each in filled])


def _split(database: Database, made: _Examples, hashes: Array) -> Array:
    """Return each example's split: by the flags, as its file says, by time, or else by its hash."""
    options, facts, file = database.source.options, database.record.facts, made.file
    starts = given_starts(options.valid_from, options.test_from, file, facts["steps"])
    dated = (made.times != NEVER) & (made.rows >= 0)
    if made.strays is not None:
        dated &= ~made.strays
    if made.splits is not None and starts == (None, None):
        # Among examples with times, one without would see the future of the others.
        made.splits[~dated & dated.any()] = UNUSED
        if not (made.splits == TRAIN).any():
            raise InputError(
                f"{file.path}: the training split has no examples. Mark some as train."
            )
        times = made.times[made.splits == TRAIN]
        if not (made.splits == VALID).any() and len(np.unique(times)) > 2:
            start = split_starts(times, (0.25, 0), (None, NEVER))[0]
            made.splits[(made.splits == TRAIN) & (made.times >= start)] = VALID
            made.notes.append(
                "The split has no validation examples, so the latest of training are held out."
            )
        return made.splits
    times = made.times[dated & _has_label(made)]
    if not made.periods and starts == (None, None) and len(np.unique(times)) < 3:
        made.notes += [
            "The examples have too few times to split by, so they are split at random."
        ] * bool(len(times))
        return split_by_hash(hashes)
    if not len(times):
        raise InputError(
            f"{file.path}: no example has both a label and a time, so there is nothing to split by time. "
            "Check the labels, or leave out --valid-from and --test-from."
        )
    periods = made.periods or Periods(
        *split_starts(times, SHARES, starts),
        Windows(options.horizon_ms),
        facts["end"],
        facts["steps"],
    )
    where = f"--outcome {options.outcome!r}" if made.periods else str(file.path)
    periods.require_examples(periods.split(times), where, int(times.min()), int(times.max()))
    made.notes.append(periods.describe())
    return np.where(dated, periods.split(made.times), np.int8(UNUSED))


def _from_outcome(
    database: Database, ids: Ids, reach: Reach, budget: Budget, scratch: Path
) -> _Examples:
    zoned = _is_zoned(database, events_table(database.source.options, database.snapshot.tables)[0])
    asked = label_by_outcome(database, ids, reach, budget, path := scratch / "outcome.parquet")
    file = open_file(path, ReadOptions())
    return _Examples(
        file,
        ["label"],
        asked.rows,
        asked.times,
        None,
        zoned=zoned,
        periods=asked.periods,
        notes=asked.notes,
    )


def _label_writer(database: Database, made: _Examples) -> LabelWriter:
    options, task = database.source.options, database.source.options.task
    if options.outcome and not task:
        values = pl.read_parquet(made.file.path)["label"].drop_nulls()
        is_amount = (
            values.dtype.is_numeric() and not values.cast(pl.Float64).is_in([0.0, 1.0]).all()
        )
        task = "regression" if is_amount else None
    read = ReadOptions(
        label_column=made.labels[0],
        task=task,
        no_label=options.no_label,
        positive_label=options.positive_label,
    )
    origin = Path(f"--outcome {options.outcome!r}") if options.outcome else made.file.path
    remedy = (
        "Check the outcome."
        if options.outcome
        else f"The labels were taken from {listed(made.labels)}."
    )
    return LabelWriter(origin, remedy, NodeSource("", {}, read))


def build_examples(
    store: Store, database: Database, ids: Ids, reach: Reach | None, budget: Budget
) -> ExampleFacts:
    with ExitStack() as stack:
        scratch = stack.enter_context(store.scratch())
        if reach:
            made = _from_outcome(database, ids, reach, budget, scratch)
        else:
            made = _from_file(database, ids, budget)
        hashes = scrambled(np.load(ids / KEYS)[made.rows] ^ scrambled(made.times))
        splits = np.where(made.rows >= 0, _split(database, made, hashes), np.int8(UNUSED))
        writer, file = _label_writer(database, made), made.file
        for first, frame in file.batches(made.labels):
            own = slice(first, first + len(frame))
            writer.add_cells(
                first, pl.Series(hashes[own]).cast(pl.String), frame[made.labels], file, splits[own]
            )
        drafts = {
            x: stack.enter_context(store.draft()) for x in ("split", "labels", "test", "examples")
        }
        splitter = Splitter(file.path, given=True)
        split, labels, test, classes = writer.finish(splitter, *list(drafts.values())[:3])
        times = np.where(made.times == NEVER, database.snapshot.end, made.times)
        np.save(drafts["examples"] / EXAMPLE_ROWS, made.rows)
        np.save(drafts["examples"] / EXAMPLE_TIMES, times)
        facts: dict[str, SomeFacts] = {"split": split, "labels": labels, "test": test}
        parts = {x: store.add(x, draft, facts.get(x)).path.name for x, draft in drafts.items()}
    valid, unknown = split["valid"] + split["promotion"], int((made.rows < 0).sum())
    used, outside = split["train"] + valid + test["test"], int((splits == UNUSED).sum()) - unknown
    left_out = Counter({"unknown entity": unknown, "in no split": outside})
    left_out["no label"] = len(splits) - used - unknown - outside
    counts = [file.row_count(used, left_out)]
    counts[0]["file"] = "the outcome" if made.periods else f"the labels in {file.path.name}"
    notes = [*made.notes, *writer.notes, *splitter.notes, *notes_on(counts)]
    notes += [f"The labels are read as for --task {labels['task']}."] * (
        labels["task"] != "classification"
    )
    trained, held_out = times[splits == TRAIN], times[(splits == VALID) | (splits == TEST)]
    windows = reach.windows if reach else Windows(database.source.options.horizon_ms)
    learned_until = windows.moved(int(trained.max()), 1)
    looks_ahead = windows.horizon and len(held_out) and learned_until <= held_out.min()
    if (splits == TEST).any() and times[splits == TEST].min() < times[splits == TRAIN].max():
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
        "hidden": made.hidden,
        "own_time": made.own_time,
        "trained_before": int(trained.max()) + 1,
        "timed": bool((made.times != NEVER).any()),
        "zoned": made.zoned,
        "learned_until": learned_until if looks_ahead else None,
        "held_out_from": int(held_out.min()) if looks_ahead else None,
    }
