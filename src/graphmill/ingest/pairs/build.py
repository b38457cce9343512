"""Reads, cleans and splits the pairs, and writes each source's list and the ids to the drafts."""

from collections.abc import Iterator

import numpy as np

from graphmill.graph.pair_facts import FOLDS, PART, REVERSE, TEST, VALID
from graphmill.ingest.database.database import Database
from graphmill.ingest.dataset import LEAST_BLOCK, STREAM_BYTES
from graphmill.ingest.pairs.checks import faults_of
from graphmill.ingest.pairs.cleaning import CleanPairs
from graphmill.ingest.pairs.earlier import numbers_file
from graphmill.ingest.pairs.facts import PairFacts, RoleFacts, SpillFacts
from graphmill.ingest.pairs.lists import LEAKED, REPEATED, TRAINED_SOURCES, ListCounts, write_lists
from graphmill.ingest.pairs.parts import Parts
from graphmill.ingest.pairs.reading import PairInputs, spill_pairs
from graphmill.ingest.pairs.sampling import PairSample
from graphmill.ingest.pairs.sides import finish_side
from graphmill.ingest.pairs.spill import Chunk
from graphmill.ingest.pairs.steps import SPAN
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import release_memory
from graphmill.store.artifacts import Draft
from graphmill.store.version_facts import DataCounts
from graphmill.tables.row_counts import notes_on

NODE_BYTES = 48


def _is_one_way(pairs: CleanPairs, count: int) -> bool:
    """Return whether no node is both a source and a target in training, as with users and items."""
    roles = np.zeros((2, count), bool)
    for chunk in pairs.chunks():
        ends = chunk.ends[chunk.tags & PART == 0]
        roles[0, ends[:, 0]] = roles[1, ends[:, 1]] = True
    return not roles.all(axis=0).any()


def _notes_on_merged(pairs: CleanPairs, tally: ListCounts, each_end: int) -> list[str]:
    counters = tally.counters // each_end
    copies = "are copies of another, with its ends and its time"
    repeat = copies if pairs.timed else "repeat an earlier pair"
    weight = ", at their largest weight" if pairs.weighted else ""
    counted = {
        f"rows {repeat}, and count once{weight}": counters[REPEATED],
        "held-out pairs are also in an earlier split, and count only there": counters[LEAKED],
    }
    return [f"{count:,} {text}." for text, count in counted.items() if count]


def build_pairs(
    inputs: PairInputs, origin: RoleFacts | Database, kept: Draft, draft: Draft
) -> tuple[PairFacts, SpillFacts | None]:
    """Write the pairs as they are read to `kept`, and their ids and lists to `draft`. Return both facts."""
    options, ids, budget = inputs.source.options, inputs.ids, inputs.budget
    read = spill_pairs(inputs, origin, kept.path)
    sides = [finish_side(read, names, options, draft) for names in read.names if len(read.spill)]
    pairs, shared = CleanPairs(read, sides, options), len(sides) == 1
    if 0 not in pairs.given:
        causes = " ".join(notes_on(pairs.rows))
        raise InputError(f"{read.origin} has no pairs to train on. {causes}")
    for side in sides:
        np.save(kept / numbers_file(side.name), side.numbers)
    release_memory()
    hashes = sides[0].hashes, sides[-1].hashes
    counts = len(hashes[0]), len(hashes[1])
    directed = shared and options.directed
    if directed is None:
        directed = pairs.timed or _is_one_way(pairs, counts[0])
    # A guess at the direction may change as the data grows, and must not move a pair to another part.
    ordered = not shared or (directed if pairs.timed else bool(options.directed))
    sample = PairSample.of(pairs, hashes, ordered)
    parts = Parts.of(read, pairs, sample, options, ordered)
    weights = sample.training.weights
    weights = weights[~np.isnan(weights)]
    usual_weight = float(np.median(weights)) if len(weights) else 1.0
    faults = read.faults
    if faults is None:
        faults = faults_of(read, pairs, sides, sample) if pairs.dated else []
    del sample, weights

    def chunks(tagged: bool) -> Iterator[Chunk]:
        for chunk in pairs.chunks():
            np.nan_to_num(chunk.weights, copy=False, nan=usual_weight)
            yield chunk._replace(tags=parts.tags(chunk, hashes)) if tagged else chunk

    held_bytes = NODE_BYTES * sum(counts) + STREAM_BYTES
    budget.require(held_bytes + LEAST_BLOCK, f"{counts[0]:,} sources and {counts[1]:,} targets")
    reverse = (REVERSE if directed else 0) if shared else None
    memory = (budget.working - held_bytes) * 3 // 4
    has, last_parts = (pairs.timed, pairs.weighted), parts.held[::-1] if parts.by_steps else None
    tally = write_lists(draft, chunks, counts, reverse, has, memory, last_parts)
    each_end = 2 if reverse == 0 else 1
    by_part = (tally.parts // each_end).tolist()
    if not sum(by_part[:FOLDS]):
        cause = "Lower --min-weight." if pairs.too_light else "Add pairs, or pass --holdout 0."
        raise InputError(f"None of the pairs in {read.origin} is left to train on. {cause}")
    ends = np.zeros(TEST + 1, np.int64)
    if pairs.timed:
        ends = pairs.known_from(np.maximum.accumulate(tally.latest))
    span = max(1, int(ends[FOLDS - 1]) - int(tally.earliest[0])) if pairs.timed else 1
    sizes: DataCounts = {"nodes": counts[0]} if shared else {"users": counts[0], "items": counts[1]}
    texts = {side for side, listed in ids.items() if listed.facts["kind"] == "text"}
    tested, served = parts.masks()
    notes = [*read.notes, *notes_on(pairs.rows), *_notes_on_merged(pairs, tally, each_end)]
    facts: PairFacts = {
        "sources": counts[0],
        "targets": counts[1],
        "trained": tally.counters[TRAINED_SOURCES:].tolist(),
        "shared": shared,
        "directed": directed,
        "timed": pairs.timed,
        "ordered": parts.by_steps,
        "steps": read.steps,
        "named": read.named,
        "weighted": pairs.weighted,
        "pairs": by_part,
        "ends": ends.tolist(),
        "span": SPAN if parts.by_steps else span,
        "usual_weight": usual_weight,
        "repeats": tally.share_of_repeats(),
        "tested": tested,
        "served": served,
        "integers": {side.name: side.integers and side.name not in texts for side in sides},
        "split": parts.describe(read.steps),
        "summary": {
            **sizes,
            "pairs": sum(by_part),
            "train": sum(by_part[:FOLDS]),
            "valid": by_part[VALID],
            "test": by_part[TEST],
        },
        "notes": [*notes, *pairs.notes(), *(text for side in sides for text in side.notes)],
        "faults": faults,
        "rows": pairs.rows,
        "columns": read.columns,
        "files": {role: file.checksum for role, file in inputs.files.items()},
        "kept": read.known_rows,
    }
    # The lists do not keep the spellings that were joined, so the next job must read those rows again.
    return facts, None if any(side.respelled for side in sides) else read.facts
