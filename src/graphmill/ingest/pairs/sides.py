"""Gives the ids of one side (users, items or nodes) their final numbers, and writes them to a draft.

On the way it joins the spellings of one id, and finds guests: ids that stand for many people.
"""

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
    """A side's final ids. `hashes` is indexed by final number, and `guests` holds final numbers."""

    name: str
    numbers: NodeIds
    """numbers[n] is the final number of the id that was numbered n while reading, or -1 if it is empty."""
    hashes: Array
    guests: Array
    unlisted: Array | None
    """If the side has a table, this is a mask of the ids that the table lacks."""
    integers: bool
    respelled: bool
    notes: list[str]


@no_alloc_kernel
def _count(ends: NodeIds, tags: Array, side: int, counts: Array, marks: Array) -> None:
    """Set TRAINED or HELD_OUT in `marks` for each pair's id at end `side`. Add sources to `counts`."""
    for i in range(len(tags)):
        marks[ends[i, side]] |= HELD_OUT if tags[i] else TRAINED
        if side == 0:
            counts[ends[i, 0]] += 1


def finish_side(read: SpilledPairs, names: Names, options: LinkOptions, draft: Draft) -> SideIds:
    """Write a side's ids and their hashes to `draft`, and each id's row and time in the side's table."""
    shared, table_rows = len(read.names) == 1, len(names.listed)
    ends = [0, 1] if shared else [SIDES.index(names.side)]
    counts = np.zeros(names.count if 0 in ends else 0, np.int64)
    marks = np.zeros(names.count, np.uint8)
    for chunk in read.spill.chunks():
        for end in ends:
            _count(chunk.ends, chunk.tags, end, counts, marks)
    ids, table = names.load(), read.tables.get(names.side, "")
    where = f"{read.title}, column {' and '.join(str(read.named[end]) for end in ends)}"
    ids.join_spellings(table_rows, marks & TRAINED > 0, where, table)
    canonical = ids.same[(marks > 0) & (ids.same >= 0)]
    if table_rows and len(canonical) and canonical.min() >= table_rows:
        given, known = ids.take(np.array([canonical[0], 0]))
        raise InputError(
            f"{where}: none of the ids, such as {quoted(given)}, is in {table}, whose ids are like "
            f"{quoted(known)}. Name that table's column of ids with --id-column, or remove the table."
        )
    guests, notes = np.empty(0, np.int64), list[str]()
    if 0 in ends:
        # The pairs of a respelled id count for the id that it was joined to.
        counts = np.bincount(ids.same + 1, counts, len(counts) + 1)[1:].astype(np.int64)
        guests, notes = find_guests(ids, counts, shared, options.guest_ids)
    order, hashes = ids.write(draft)
    final = np.full(names.count + 1, -1, np.int32)  # the last entry maps -1 to itself
    final[order] = np.arange(len(order))
    if table_rows:
        rows = np.where(order < table_rows, order, -1)
        np.save(draft / f"{names.side}-rows.npy", rows)
        np.save(draft / f"{names.side}-listed.npy", np.append(names.listed, NEVER)[rows])
        if len(order) > table_rows:
            notes.append(
                f"{len(order) - table_rows:,} of {len(order):,} {'nodes' if shared else names.side} "
                "are not in their table, and have no features."
            )
    unlisted = order >= table_rows if table_rows else None
    respelled, notes = bool(ids.notes), ids.notes + notes
    numbers, guest_ids = final[ids.same], final[guests]
    return SideIds(names.side, numbers, hashes, guest_ids, unlisted, ids.integers, respelled, notes)
