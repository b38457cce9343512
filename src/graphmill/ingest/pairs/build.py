"""From the user's pairs to lists on disk, with each pair's part."""

from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np

from graphmill.graph.pair_facts import FOLDS, PART, REVERSE, SIDES, TEST, VALID
from graphmill.graph.snapshot import ALWAYS, NEVER
from graphmill.ingest.database.database import Database
from graphmill.ingest.dataset import LEAST_BLOCK, STREAM_BYTES
from graphmill.ingest.facts import Ids
from graphmill.ingest.ids.node_ids import all_names
from graphmill.ingest.pairs.earlier import EarlierPairs, numbers_file
from graphmill.ingest.pairs.facts import PairFacts, RoleFacts, SpillFacts
from graphmill.ingest.pairs.lists import (
    LAST_FOLD_REPEATS,
    LEAKED,
    REPEATED,
    TRAINED_SOURCES,
    Tally,
    write_lists,
)
from graphmill.ingest.pairs.parts import Parts, training_sample
from graphmill.ingest.pairs.reading import SpilledPairs, from_database, from_files
from graphmill.ingest.pairs.source import LinkSource
from graphmill.ingest.pairs.spill import Chunk, Names, Spill
from graphmill.ingest.sources.row_counts import notes_on
from graphmill.runtime.arrays import inverse
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import Budget, release_memory
from graphmill.store.artifacts import Draft
from graphmill.store.inputs import InputFile
from graphmill.store.version_facts import DataCounts

NODE_BYTES = 40


def _is_one_way(spill: Spill, count: int) -> bool:
    """Return whether no node is both a source and a target in training, as with users and items."""
    roles = np.zeros((2, count), bool)
    for chunk in spill.chunks():
        ends = chunk.ends[chunk.tags & PART == 0]
        roles[0, ends[:, 0]] = roles[1, ends[:, 1]] = True
    return not roles.all(axis=0).any()


def _notes(read: SpilledPairs, tally: Tally, each_end: int) -> list[str]:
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
    files: dict[str, InputFile],
    earlier: EarlierPairs | None,
    budget: Budget,
    kept: Draft,
    draft: Draft,
) -> tuple[PairFacts, SpillFacts | None]:
    """`ids` has, by side, the ids in a table of that side's own. The pairs are spilled into `kept`."""
    options, stack, scratch = source.options, ExitStack(), kept.path.parent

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
            read = from_database(options, origin, names_of, scratch)
        else:
            read = from_files(source, origin, files, earlier, names_of, kept.path)
        spill, shared = read.spill, len(read.names) == 1
        if 0 not in spill.given:
            raise InputError(
                f"{read.origin} has no pairs to train on. {' '.join(notes_on(read.rows))}"
            )
        numbers, hashes = [], []
        for names in read.names:
            order, own = names.finish(draft)
            numbers.append(inverse(order))
            np.save(kept / numbers_file(names.side), numbers[-1])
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
    facts: PairFacts = {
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
        "files": {role: file.checksum for role, file in files.items()},
        "kept": read.known_rows,
    }
    return facts, read.facts
