"""Reads samples of a snapshot's rows, and the events that link to them, for the checks."""

from copy import copy
from pathlib import Path

import numpy as np
import polars as pl

from graphmill.graph.row_file import RowFile
from graphmill.graph.snapshot import OFFSETS, RECORDS, RecordLayout, Snapshot, TableFacts
from graphmill.ingest.database.facts import vector_file
from graphmill.ingest.database.linking import Segments
from graphmill.ingest.hindsight.sample import SortedEvents
from graphmill.ingest.text.facts import text_file
from graphmill.runtime.arrays import Array, offsets_of
from graphmill.runtime.kernels.jit import kernel, mix

MOST_ROWS, MOST_WORDS = 200_000, 1 << 21
LONGEST_LIST, MOST_EVENT_WORDS = 256, 1 << 22
"""A longer list of events is thinned evenly, and so are shorter ones if all would take more words."""
VECTOR_VALUES, MOST_AMOUNTS, MOST_KINDS = 4, 2, 3


@kernel
def _content_hashes(words: Array, skipped: int) -> Array:
    """Hash each row of `words`, which is (rows, words), without its word at `skipped`."""
    hashes = np.empty(len(words), np.uint64)
    for i in range(len(words)):
        bits = np.uint64(1)
        for j in range(words.shape[1]):
            if j != skipped:
                bits = (bits ^ np.uint64(np.uint32(words[i, j]))) * np.uint64(0x9E3779B97F4A7C15)
        hashes[i] = mix(bits)
    return hashes


def _take(path: Path, rows: Array) -> Array:
    file = RowFile(path)
    out = np.empty((len(rows), *file.shape[1:]), file.dtype)
    file.take(rows, out)
    return out


def take_from_segments(segments: Segments, name: str, rows: Array) -> Array:
    """Return some ascending rows of the file `name`, which each segment has a part of."""
    starts = offsets_of(np.array([each.facts["rows"] for each in segments]))
    cuts = np.searchsorted(rows, starts)
    parts = zip(segments, np.split(rows, cuts)[1:], starts, strict=False)
    return np.concatenate([_take(segment / name, some - start) for segment, some, start in parts])


class Records:
    """Some of a table's rows, as (rows, words) of int32, with a view of each kind of column."""

    def __init__(self, table: TableFacts, words: Array) -> None:
        self.table, self.record, self.words = table, RecordLayout.of(table), words

    @staticmethod
    def at(snapshot: Snapshot, name: str, rows: Array) -> "Records":
        return Records(snapshot.tables[name], _take(snapshot.rows(name) / RECORDS, rows))

    @property
    def times(self) -> Array:
        return self.words.view(np.int64)[:, 0]

    @property
    def rows(self) -> Array:
        return self.words[:, self.record.row]

    def numbers(self) -> dict[str, Array]:
        floats = self.words.view(np.float32)
        return {name: floats[:, word] for name, word in self.record.numbers.items()}

    def categories(self) -> dict[str, Array]:
        return {name: self.words[:, word] for name, word in self.record.categories.items()}

    def dates(self) -> dict[str, Array]:
        longs = self.words.view(np.int64)
        return {name: longs[:, word // 2] for name, word in self.record.dates.items()}

    def links(self) -> dict[str, Array]:
        return {name: self.words[:, word] for name, word in self.record.links.items()}


class RecordSample(Records):
    """A table's rows, or some of them, drawn by their hashes.

    In a timed table that has a clock or links, only the content is hashed, so that copies stay together.
    In any other, the row's number is hashed too.
    """

    def __init__(self, snapshot: Snapshot, name: str) -> None:
        super().__init__(snapshot.tables[name], np.empty(0))
        file = RowFile(snapshot.rows(name) / RECORDS)
        most = max(2000, min(MOST_ROWS, MOST_WORDS // self.record.words))
        limit = np.uint64(min(2**64 - 1, 2**64 * most // len(file)))
        # Without a clock, many rows may be alike, and these would be drawn all or none.
        by_content = snapshot.resolution(name) == "clock" and self.table["timed"]
        by_content |= self.table["timed"] and bool(self.table["links"])
        kept, hashes = [], []
        for _, words in file.scan():
            block_hashes = _content_hashes(words, self.record.row if by_content else -1)
            drawn = np.flatnonzero(block_hashes <= limit)
            kept.append(words[drawn])
            hashes.append(block_hashes[drawn])
        self.words, self._hashes = np.concatenate(kept), np.concatenate(hashes)

    def thinned(self, most: int) -> "RecordSample":
        other = copy(self)
        step = 1 + (len(self.words) - 1) // most
        other.words, other._hashes = np.ascontiguousarray(self.words[::step]), self._hashes[::step]
        return other

    def copies(self) -> Array:
        """Flag the rows whose record equals an earlier one, or none if the rows' numbers were hashed."""
        flags = np.ones(len(self.words), bool)
        flags[np.unique(self._hashes, return_index=True)[1]] = False
        return flags

    def wide_columns(self, segments: Segments) -> dict[str, Array]:
        """Return numbers that stand for each text and vector: its length, or its first values."""
        found = {}
        for number, name in enumerate(self.table["texts"]):
            texts = pl.scan_parquet([each / text_file(number, 0) for each in segments], glob=False)
            lengths = texts.select(pl.col("text").str.len_bytes()).collect(engine="streaming")
            sizes = lengths.to_series().gather(self.rows).to_numpy()
            found[name] = np.where(sizes > 0, sizes, np.nan)
        for number, name in enumerate(self.table["vectors"]):
            pieces = np.array_split(self.rows, 1 + len(self.rows) // 512)
            values = (take_from_segments(segments, vector_file(number), rows) for rows in pieces)
            found[name] = np.concatenate([each[:, :VECTOR_VALUES].copy() for each in values])
        return found


def list_lengths(snapshot: Snapshot, table: str, link: str, owners: Array) -> tuple[Array, Array]:
    """Return where each owner's list starts among a link's lists, and how long it is."""
    offsets = np.load(snapshot.lists(table, link) / OFFSETS)
    starts = offsets[owners].astype(np.int64)
    return starts, offsets[owners + 1].astype(np.int64) - starts


def events_of(
    snapshot: Snapshot, table: str, link: str, owners: Array, longest: int = LONGEST_LIST
) -> SortedEvents:
    """Read the rows of `table` that link to some rows of another. A thinned list keeps both its ends."""
    owners = np.unique(owners[owners >= 0])
    record = RecordLayout.of(snapshot.tables[table])
    starts, lengths = list_lengths(snapshot, table, link, owners)
    while longest > 8 and lengths.clip(max=longest).sum() * record.words > MOST_EVENT_WORDS:
        longest //= 2
    counts = lengths.clip(max=longest)
    owner = np.repeat(np.arange(len(owners)), counts)
    within = np.arange(len(owner)) - offsets_of(counts)[owner]
    places = starts[owner] + within * (lengths[owner] - 1) // (counts[owner] - 1).clip(1)
    words = _take(snapshot.lists(table, link) / RECORDS, places)
    amounts = words.view(np.float32)[:, list(record.numbers.values())[:MOST_AMOUNTS]]
    for word in list(record.categories.values())[:1]:  # flag the common kinds but the commonest
        kinds, sizes = np.unique(words[:, word], return_counts=True)
        common = kinds[np.argsort(-sizes, kind="stable")[1 : 1 + MOST_KINDS]]
        amounts = np.hstack([amounts, words[:, word, None] == common])
    times = words.view(np.int64)[:, 0].copy()
    return SortedEvents(owners[owner], times, lengths[owner] / counts[owner], amounts.astype(float))
