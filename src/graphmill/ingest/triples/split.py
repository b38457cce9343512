"""Drops repeated triples, orders the rest by hash, holds some out, and writes each split to the draft.

Timed records are held out by their times, as `time_split` describes. Scratch files go beside `raw`.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from graphmill.graph.grouping import write_grouped
from graphmill.graph.row_file import RowFile
from graphmill.graph.row_writer import RowWriter
from graphmill.graph.snapshot import NEVER
from graphmill.ingest.source import SPLITS
from graphmill.ingest.splits.splitter import UNUSED
from graphmill.ingest.times.timeline import FEW_ROWS, FEW_SHARE, Timeline
from graphmill.ingest.triples import time_split
from graphmill.ingest.triples.earlier import EarlierSplit
from graphmill.ingest.triples.layout import LEARNED, PARTS, TIMES, UNDATED
from graphmill.ingest.triples.records import BIN_SHIFT, BINS, HASH_BITS
from graphmill.ingest.triples.time_split import TimeRule
from graphmill.runtime.arrays import Array, NodeIds, cut_by_cost, offsets_of
from graphmill.runtime.kernels.jit import address_of, kernel, prefetch
from graphmill.runtime.kernels.radix import sorting
from graphmill.runtime.progress import Bar
from graphmill.store.artifacts import Draft

PILE = 1 << 20
"""This many records are sorted together."""
_NONE = np.empty(0, np.int64)


@kernel
def drop_repeats(
    records: NodeIds, order: Array, uses: NodeIds, entities: int, leaks: Array
) -> NodeIds:
    """Return the distinct records, in `order`, which is by tag.

    uses: (entities + relations,) is increased by how often training has each
    leaks: (records,) is given each distinct record's split if training has it too, and otherwise 0
    """
    out, count = np.empty_like(records), 0
    for i in order:
        subject, relation, tail, tag = records[i, 0], records[i, 1], records[i, 2], records[i, 3]
        repeated = leaked = False
        for j in range(count - 1, -1, -1):
            if out[j, 3] >> 2 != tag >> 2:
                break
            if out[j, 0] == subject and out[j, 1] == relation and out[j, 2] == tail:
                repeated, leaked = repeated or out[j, 3] == tag, leaked or out[j, 3] & 3 == 0
        if not repeated:
            for word in range(records.shape[1]):
                out[count, word] = records[i, word]
            leaks[count], count = (tag & 3) * leaked, count + 1
    for j in range(count):
        prefetch(address_of(uses, out[min(j + 16, count - 1), 0]))
        prefetch(address_of(uses, out[min(j + 16, count - 1), 2]))
        if out[j, 3] & 3 == 0:
            uses[out[j, 0]] += 1
            uses[out[j, 2]] += 1
            uses[entities + out[j, 1]] += 1
    return out[:count]


@kernel
def hold_out(records: NodeIds, uses: NodeIds, entities: int, limit: int, wanted: Array) -> Array:
    """Return each record's split. A triple leaves training only if its entities and relation stay.

    Those with a hash below `limit` go to a split by its lowest bit. Others go to one that is still empty.
    uses, wanted: changed in place; wanted[split] is 0 if it takes none, 1 while it is empty, then 2
    """
    splits = np.empty(len(records), np.int8)
    for i in range(len(records)):
        subject = records[i, 0]
        relation = entities + records[i, 1]
        tail = records[i, 2]
        tag = records[i, 3]
        splits[i] = tag & 3
        empty = 1 if wanted[1] == 1 else 2 * (wanted[2] == 1)
        split = 1 + (tag >> 2 & 1) if tag >> 2 < limit else empty
        if (
            tag & 3 == 0
            and wanted[split]
            and min(uses[subject], uses[tail]) > 1 + (subject == tail)
            and uses[relation] > 1
        ):
            splits[i], wanted[split] = split, 2
            uses[subject] -= 1
            uses[tail] -= 1
            uses[relation] -= 1
    return splits


def _piles(raw: Path, bins: Array, earlier: list[EarlierSplit], bar: Bar) -> Iterator[NodeIds]:
    """Yield the records, with any `earlier` ones, in rising ranges of their hashes. This deletes `raw`."""
    file, totals, path = RowFile(raw), offsets_of(bins), raw.with_name("piles.npy")
    expected = totals + np.arange(BINS + 1) * sum(map(len, earlier)) // BINS
    cuts = np.array([start for start, _ in cut_by_cost(expected, PILE)] + [BINS])
    pile_of_bin = np.repeat(np.arange(len(cuts) - 1, dtype=np.int32), np.diff(cuts))
    chunks = (
        (rows, pile_of_bin[rows[:, 3] >> BIN_SHIFT])
        for rows in bar.counting(each for _, each in file.scan(PILE))
    )
    offsets = write_grouped(path, file.shape[1], np.diff(totals[cuts]), chunks).tolist()
    raw.unlink()
    ranges = RowFile(path).read_ranges(list(pairwise(offsets)))
    for end, (_, rows) in zip(cuts[1:].tolist(), ranges, strict=True):
        old = [piece for each in earlier for piece in each.take_below(end)]
        yield np.concatenate([*old, rows]) if old else rows
    path.unlink()


def _order(records: NodeIds, timed: bool) -> Array:
    """Order records by tag and then by time, so that a repeated triple keeps its earliest time."""
    if not timed:
        return sorting(records[:, 3])[1]
    by_time = np.argsort(time_split.times_of(records))
    return by_time.take(sorting(records[by_time, 3])[1])


class Splits(NamedTuple):
    """Holds what `write_splits` found. `uses_of_first` counts the uses of the first triple's names."""

    sizes: dict[str, int]
    distinct: Array
    leaks: dict[str, int]
    """Each given split had this many triples that training has too."""
    mended: list[str]
    """These splits had so many that they are left out."""
    untrained: int
    uses_of_first: list[int]
    boundaries: time_split.Boundaries | None
    """They are set if triples were held out by time."""
    unseen: dict[str, int]
    """After a split by time, each held-out split has this many triples with a name that training lacks."""
    timeline: Timeline | None
    """This counts the times at which the triples first appear."""
    undated: int
    """This many triples are in no split, since they have no time."""


def write_splits(
    raw: Path,
    bins: Array,
    earlier: list[EarlierSplit],
    entities: int,
    relations: int,
    holdout: float,
    held: list[str],
    rule: TimeRule | None,
    draft: Draft,
) -> Splits:
    """Write train.npy, valid.npy and test.npy, moving triples from the first to those in `held`.

    Validation is also written in two halves: `stopping` picks the epoch, and `promotion` judges a version.
    The file of records, `raw`, is deleted.
    """
    uses, leaked = np.zeros(entities + relations, np.int32), {split: [_NONE] for split in (1, 2)}
    distinct, given = raw.with_name("distinct.npy"), np.zeros(3, np.int64)
    wanted = np.array([split in held for split in SPLITS], np.int64)
    words, starts, timeline = RowFile(raw).shape[1], None, None
    steps = 3 * int(bins.sum()) + 2 * sum(map(len, earlier))
    with Bar("split", steps) as bar, ExitStack() as stack:
        with RowWriter(distinct, np.int32, (words,)) as writer:
            for records in _piles(raw, bins, earlier, bar):
                order = _order(records, bool(rule))
                first, leaks = writer.rows, np.zeros(len(records), np.int8)
                writer.append(kept := drop_repeats(records, order, uses, entities, leaks))
                given += np.bincount(kept[:, 3] & 3, minlength=3)
                for split, places in leaked.items():
                    places.append(first + np.flatnonzero(leaks == split))
                bar.advance(len(records))
        counts = {split: sum(map(len, places)) for split, places in leaked.items()}
        # A few learned triples cannot move a score, so a given split that has only those stays whole.
        leaky = [at for at in counts if counts[at] > max(FEW_ROWS, FEW_SHARE * given[at])]
        dropped = np.concatenate([_NONE, *(each for number in leaky for each in leaked[number])])
        given[leaky] -= np.array([counts[split] for split in leaky], np.int64)
        if rule:
            timeline = time_split.timeline_of(RowFile(distinct), rule.unit)
        if rule and timeline and held:
            shares = holdout / 2 * ("valid" in held), holdout / 2 * ("test" in held)
            file, span = RowFile(distinct), timeline.span()
            chosen = time_split.choose_boundaries(file, relations, span, shares, rule.given)
            is_split = chosen.valid < chosen.test and (chosen.test != NEVER or "test" not in held)
            starts = chosen if is_split or rule.is_requested else None
        # Each part that has times takes the records with one number.
        numbers = {name: number for number, name in enumerate(SPLITS)}
        numbers |= {UNDATED: UNUSED} if starts and starts.doubtful.any() else {}
        numbers |= {name: -split for name, split in LEARNED.items() if split in leaky}
        writers = {
            split: stack.enter_context(RowWriter(draft / f"{split}.npy", np.int32, (3,)))
            for split in dict.fromkeys([*PARTS, *numbers])
        }
        dates = {
            split: stack.enter_context(RowWriter(draft / TIMES.format(split), np.int64))
            for split in (numbers if rule else ())
        }
        for first, records in RowFile(distinct).scan():
            if starts:
                splits = time_split.hold_out_latest(records, uses, entities, starts)
            else:
                splits = hold_out(records, uses, entities, int(holdout * 2**HASH_BITS), wanted)
            splits[dropped[(first <= dropped) & (dropped < first + len(records))] - first] *= -1
            masks = {name: splits == number for name, number in numbers.items()}
            for half, name in enumerate(PARTS[len(SPLITS) :]):
                masks[name] = masks["valid"] & (records[:, 3] >> 3 & 1 == half)
            for name, each in writers.items():
                each.append(records.compress(masks[name], axis=0)[:, :3])
            for name, each in dates.items():
                each.append(time_split.times_of(records)[masks[name]])
            bar.advance(len(records))
    files = {split: RowFile(draft / f"{split}.npy") for split in SPLITS[1:] if starts}
    unseen = {split: time_split.count_unseen(each, uses, entities) for split, each in files.items()}
    return Splits(
        {split: writers[split].rows for split in PARTS},
        given,
        {SPLITS[split]: count for split, count in counts.items()},
        [SPLITS[split] for split in leaky],
        int((uses[:entities] == 0).sum()),
        uses[[0, min(1, entities - 1), entities]].tolist(),
        starts,
        unseen,
        timeline,
        writers[UNDATED].rows if UNDATED in writers else 0,
    )
