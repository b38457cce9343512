"""From the user's pairs to lists on disk, with each pair's part."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from graphmill.graph.pair_facts import FOLDS, PART, REVERSE, SIDES, TEST, VALID
from graphmill.graph.snapshot import ALWAYS, NEVER
from graphmill.ingest.database.database import Database
from graphmill.ingest.database.linking import times_in
from graphmill.ingest.dataset import LEAST_BLOCK, STREAM_BYTES
from graphmill.ingest.facts import Ids, RowCount
from graphmill.ingest.ids.node_ids import all_names
from graphmill.ingest.pairs.events import Events
from graphmill.ingest.pairs.facts import PairFacts, RoleFacts
from graphmill.ingest.pairs.lists import (
    LAST_FOLD_REPEATS,
    LEAKED,
    REPEATED,
    TRAINED_SOURCES,
    Tally,
    write_lists,
)
from graphmill.ingest.pairs.parts import Parts, training_sample
from graphmill.ingest.pairs.roles import open_pairs
from graphmill.ingest.pairs.source import LinkOptions, LinkSource
from graphmill.ingest.pairs.spill import Chunk, Names, Spill
from graphmill.ingest.pairs.tables import read_pairs
from graphmill.ingest.sources.row_counts import notes_on
from graphmill.runtime.arrays import inverse
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import Budget, release_memory
from graphmill.store.artifacts import Draft
from graphmill.store.version_facts import DataCounts

NODE_BYTES = 40


@dataclass
class _Read:
    """The pairs once they are spilled."""

    spill: Spill
    names: list[Names]
    origin: str
    rows: list[RowCount] = field(default_factory=list)
    columns: list[dict[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    steps: bool = False
    named: list[str | None] = field(default_factory=list)


NamesOf = Callable[[bool], list[Names]]
"""Given whether the ends share their ids, it returns each side's names, starting with its table's."""


def _from_files(source: LinkSource, roles: RoleFacts, names_of: NamesOf, scratch: Path) -> _Read:
    train, options = roles["columns"]["train"], source.options
    with Spill(scratch, bool(train["time"]), bool(train["weight"]), options.min_weight) as spill:
        read = _Read(spill, names_of(roles["shared"]), str(source.files["train"]))
        read.named = [train["source"], train["target"], train["time"]]
        for split, path in source.pair_files.items():
            table, columns = (
                open_pairs(path, options, roles["headers"][split]),
                roles["columns"][split],
            )
            count, steps = read_pairs(table, split, columns, read.names, spill)
            if split != "train" and steps not in (None, read.steps):
                raise InputError(
                    f"Of {path} and {read.origin}, one has dates and the other small numbers. Write "
                    "their times alike."
                )
            read.steps = bool(steps) if split == "train" else read.steps
            read.rows.append(count)
            taken = {str(name): role for role, name in columns.items() if name}
            read.columns += table.described(dict.fromkeys(table.columns, "not read") | taken)
            read.notes += table.notes
    return read


def _from_database(
    options: LinkOptions, database: Database, names_of: NamesOf, scratch: Path
) -> _Read:
    events, shared = Events.of(database.snapshot, options), options.entity == options.item
    with Spill(
        scratch, events.time is not None, events.weight is not None, options.min_weight
    ) as spill:
        read = _Read(spill, names_of(shared), f"the table {events.table}")
        read.rows.append(events.read(spill, shared))
    read.steps = database.record.facts["steps"]
    read.named = [events.chains[0][-1][1], events.chains[1][-1][1], None]
    for names, table in zip(read.names, (options.entity, options.item), strict=False):
        names.listed = times_in(database.snapshot.rows(str(table))).clip(max=NEVER - 1)
    return read


def _is_one_way(spill: Spill, count: int) -> bool:
    """Return whether no node is both a source and a target in training, as with users and items."""
    roles = np.zeros((2, count), bool)
    for chunk in spill.chunks():
        ends = chunk.ends[chunk.tags & PART == 0]
        roles[0, ends[:, 0]] = roles[1, ends[:, 1]] = True
    return not roles.all(axis=0).any()


def _notes(read: _Read, tally: Tally, each_end: int) -> list[str]:
    spill, events = read.spill, tally.events // each_end
    counted = {
        "repeat an earlier pair, and count once, at their largest weight": events[REPEATED],
        "held-out pairs are also in an earlier split, and count only there": events[LEAKED],
        "pairs weigh too little to be learned or predicted, and count only as known": spill.weak,
        "pairs have no weight, and get the usual one": spill.unweighed,
    }
    notes = [
        f"{count:,} {'rows ' * text.startswith('repeat')}{text}."
        for text, count in counted.items()
        if count
    ]
    if not spill.weighted:
        notes = [each.replace(", at their largest weight", "") for each in notes]
    for names in read.names:
        if len(names.listed) and (missing := names.count - len(names.listed)):
            what = "nodes" if len(read.names) == 1 else names.side
            notes.append(
                f"{missing:,} of {names.count:,} {what} are not in their table, and have no features."
            )
    return read.notes + notes_on(read.rows) + notes


def build_pairs(
    source: LinkSource,
    origin: RoleFacts | Database,
    ids: dict[str, Ids],
    checksums: dict[str, str],
    budget: Budget,
    scratch: Path,
    draft: Draft,
) -> PairFacts:
    """`ids` has, by side, the ids in a table of that side's own."""
    options, stack = source.options, ExitStack()

    def names_of(shared: bool) -> list[Names]:
        found = [
            Names(stack, scratch, side, budget.holding(STREAM_BYTES)) for side in SIDES[shared:]
        ]
        for names in (each for each in found if each.side in ids):
            for batch in all_names(ids[names.side].path, ids[names.side].facts):
                names.add(batch)
            names.listed = np.full(names.count, ALWAYS)
        return found

    with stack:
        if isinstance(origin, Database):
            read = _from_database(options, origin, names_of, scratch)
        else:
            read = _from_files(source, origin, names_of, scratch)
        spill, shared = read.spill, len(read.names) == 1
        if 0 not in spill.given:
            raise InputError(
                f"{read.origin} has no pairs to train on. {' '.join(notes_on(read.rows))}"
            )
        numbers, hashes = [], []
        for names in read.names:
            order, own = names.finish(draft)
            numbers.append(inverse(order))
            hashes.append(own)
            if len(names.listed):
                rows = np.where(order < len(names.listed), order, -1)
                np.save(draft / f"{names.side}-rows.npy", rows)
                np.save(draft / f"{names.side}-listed.npy", np.append(names.listed, NEVER)[rows])
    release_memory()
    counts, parts = (len(hashes[0]), len(hashes[-1])), Parts.of(spill, options, shared, read.origin)
    directed = shared and options.directed
    if directed is None:
        directed = spill.timed or _is_one_way(spill, counts[0])
    weights = training_sample(spill, "weights") if spill.weighted else np.empty(0)
    usual = float(np.median(known)) if len(known := weights[~np.isnan(weights)]) else 1.0

    def chunks(tagged: bool) -> Iterator[Chunk]:
        for chunk in spill.chunks():
            for side in (0, -1):
                chunk.ends[:, side] = numbers[side].take(chunk.ends[:, side])
            np.nan_to_num(chunk.weights, copy=False, nan=usual)
            yield (
                chunk._replace(tags=parts.tags(chunk, (hashes[0], hashes[-1]))) if tagged else chunk
            )

    held = NODE_BYTES * sum(counts) + STREAM_BYTES
    budget.require(held + LEAST_BLOCK, f"{counts[0]:,} sources and {counts[1]:,} targets")
    reverse = REVERSE * directed if shared else None
    has, memory = (spill.timed, spill.weighted), (budget.working - held) * 3 // 4
    tally = write_lists(draft, chunks, counts, reverse, has, memory)
    each_end = 2 if reverse == 0 else 1
    pairs = (tally.parts // each_end).tolist()
    if not sum(pairs[:FOLDS]):
        cause = "Lower --min-weight." if spill.weak else "Add pairs, or pass --holdout 0."
        raise InputError(f"None of the pairs in {read.origin} is left to train on. {cause}")
    ends = np.maximum.accumulate(tally.latest) + 1 if spill.timed else np.zeros(TEST + 1, np.int64)
    sizes: DataCounts = {"nodes": counts[0]} if shared else {"users": counts[0], "items": counts[1]}
    tested, served = parts.masks()
    return {
        "sources": counts[0],
        "targets": counts[1],
        "trained": tally.events[TRAINED_SOURCES:].tolist(),
        "shared": shared,
        "directed": directed,
        "timed": spill.timed,
        "steps": read.steps,
        "named": read.named,
        "weighted": spill.weighted,
        "pairs": pairs,
        "ends": ends.tolist(),
        "span": max(1, int(ends[FOLDS - 1]) - int(tally.earliest[0])) if spill.timed else 1,
        "usual_weight": usual,
        "repeats": float(tally.events[LAST_FOLD_REPEATS] / max(1, tally.parts[FOLDS - 1])),
        "tested": tested,
        "served": served,
        "integers": {
            x.side: x.integers and (x.side not in ids or ids[x.side].facts["kind"] != "text")
            for x in read.names
        },
        "split": parts.describe(read.steps),
        "summary": {
            **sizes,
            "pairs": sum(pairs),
            "train": sum(pairs[:FOLDS]),
            "valid": pairs[VALID],
            "test": pairs[TEST],
        },
        "notes": _notes(read, tally, each_end),
        "rows": read.rows,
        "columns": read.columns,
        "files": checksums,
    }
