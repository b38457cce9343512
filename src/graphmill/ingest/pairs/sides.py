"""Finalizes each side's ids once all pairs are read: joins spellings, finds guests, and writes them."""

from dataclasses import dataclass

import numpy as np

from graphmill.graph.pair_facts import SIDES
from graphmill.graph.snapshot import NEVER
from graphmill.ingest.pairs.guests import find_guests
from graphmill.ingest.pairs.names import Names
from graphmill.ingest.pairs.reading import SpilledPairs
from graphmill.ingest.pairs.source import LinkOptions
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.errors import InputError
from graphmill.runtime.kernels.jit import no_alloc_kernel
from graphmill.store.artifacts import Draft
from graphmill.tables.table_file import quoted

TRAINED, HELD_OUT = 1, 2


@dataclass(frozen=True)
class SideIds:
    name: str
    numbers: NodeIds
    """This leads from the numbers in the spill to those in the lists, or to -1 for an empty id."""
    hashes: Array
    guests: Array
    unlisted: Array | None
    """If the side has a table, this is a mask of the ids that the table lacks."""
    integers: bool
    respelled: bool
    notes: list[str]


@no_alloc_kernel
def _count(ends: NodeIds, tags: Array, side: int, counts: Array, marks: Array) -> None:
    """Count the pairs at their sources, and mark at this `side` whether they are for training."""
    for i in range(len(tags)):
        marks[ends[i, side]] |= HELD_OUT if tags[i] else TRAINED
        if side == 0:
            counts[ends[i, 0]] += 1


def finish_side(read: SpilledPairs, names: Names, options: LinkOptions, draft: Draft) -> SideIds:
    """Write a side's names, and the row and the time of each in the side's table."""
    shared, listed = len(read.names) == 1, len(names.listed)
    ends = [0, 1] if shared else [SIDES.index(names.side)]
    counts = np.zeros(names.count if 0 in ends else 0, np.int64)
    marks = np.zeros(names.count, np.uint8)
    for chunk in read.spill.chunks():
        for end in ends:
            _count(chunk.ends, chunk.tags, end, counts, marks)
    ids, table = names.load(), read.tables.get(names.side, "")
    where = f"{read.title}, column {' and '.join(str(read.named[end]) for end in ends)}"
    ids.join_spellings(listed, marks & TRAINED > 0, where, table)
    canonical = ids.same[(marks > 0) & (ids.same >= 0)]
    if listed and len(canonical) and canonical.min() >= listed:
        given, known = ids.take(np.array([canonical[0], 0]))
        raise InputError(
            f"{where}: none of the ids, such as {quoted(given)}, is in {table}, whose ids are like "
            f"{quoted(known)}. Name that table's column of ids with --id-column, or remove the table."
        )
    guests, notes = np.empty(0, np.int64), list[str]()
    if 0 in ends:
        counts = np.bincount(ids.same + 1, counts, len(counts) + 1)[1:].astype(np.int64)
        guests, notes = find_guests(ids, counts, shared, options.guest_ids)
    order, hashes = ids.write(draft)
    places = np.full(names.count + 1, -1, np.int32)
    places[order] = np.arange(len(order))
    if listed:
        rows = np.where(order < listed, order, -1)
        np.save(draft / f"{names.side}-rows.npy", rows)
        np.save(draft / f"{names.side}-listed.npy", np.append(names.listed, NEVER)[rows])
        if len(order) > listed:
            notes.append(
                f"{len(order) - listed:,} of {len(order):,} {'nodes' if shared else names.side} are not "
                "in their table, and have no features."
            )
    unlisted = order >= listed if listed else None
    respelled, notes = bool(ids.notes), ids.notes + notes
    numbers, guest_ids = places[ids.same], places[guests]
    return SideIds(names.side, numbers, hashes, guest_ids, unlisted, ids.integers, respelled, notes)
