"""Writes a table's rows from its segments: each link becomes a row number, and may bring a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from graphmill.graph.row_file import RowFile
from graphmill.graph.row_writer import write_rows
from graphmill.graph.snapshot import ALWAYS, NEVER, RECORDS, RecordLayout, TableFacts, Unit
from graphmill.ingest.database.cells import KeyIndex
from graphmill.ingest.database.facts import KEYS, LINKS, TIMELINE, LinkCounts, RowsFacts
from graphmill.ingest.facts import SegmentFacts
from graphmill.ingest.ids.spellings import Respelled
from graphmill.ingest.times.timeline import Timeline, are_strays
from graphmill.runtime.arrays import Array
from graphmill.store.artifacts import Artifact, Draft

Segments = list[Artifact[SegmentFacts]]


@dataclass(frozen=True)
class LinkedTime:
    """A row takes its time from this `word` of the record that its link leads to in `rows`."""

    rows: Artifact
    word: int


@dataclass(frozen=True)
class Linking:
    """A table's segments, and what its links lead to."""

    table: TableFacts
    unit: Unit | None
    segments: Segments
    targets: dict[str, Segments]
    linked_times: dict[str, LinkedTime]
    respelled: dict[str, Respelled]
    """These join the cells of a link that are spelled otherwise than their keys."""


def times_in(rows: Artifact, word: int = 0) -> Array:
    """Return each row's time, or its date at another `word`."""
    file = RowFile(rows / RECORDS)
    times = np.empty(len(file), np.int64)
    for first, words in file.scan():
        times[first : first + len(words)] = words.view(np.int64)[:, word // 2]
    return times


def keys_in(artifacts: Iterable[Artifact]) -> Iterator[Array]:
    """Yield the hashes of the keys in some segments or ids. Each piece is valid until the next."""
    return (codes for each in artifacts for _, codes in RowFile(each / KEYS).scan())


def index_keys(artifacts: Iterable[Artifact], rows: int) -> KeyIndex:
    index = KeyIndex(rows)
    for codes in keys_in(artifacts):
        index.add(codes)
    return index


def _timeline(segments: Segments, word: int, unit: Unit | None) -> Timeline:
    blocks = (words for each in segments for _, words in RowFile(each / RECORDS).scan())
    return Timeline.of((words.view(np.int64)[:, word // 2] for words in blocks), unit)


class _Resolver:
    def __init__(self, linking: Linking) -> None:
        self._linking, self._record = linking, RecordLayout.of(linking.table)
        self._indexes = {
            name: index_keys(segments, sum(segment.facts["rows"] for segment in segments))
            for name, segments in linking.targets.items()
        }
        times = linking.linked_times
        self._times = {link: times_in(time.rows, time.word) for link, time in times.items()}
        links = self._record.links
        self.counts = {link: LinkCounts(resolved=0, empty=0, dangling=0) for link in links}
        self.first_dangling: dict[str, int] = {}

    def resolve(self, words: Array, codes: Array, first: int) -> None:
        """Fill in the links and times of the records `words`, given their links' `codes`: (rows, links)."""
        times = words.view(np.int64)[:, 0]
        for i, (link, target) in enumerate(self._linking.table["links"].items()):
            rows = self._indexes[target].rows(codes[:, i])
            if respelled := self._linking.respelled.get(link):
                rows[rows < 0] = respelled.rows_of_hashes(codes[rows < 0, i])
            words[:, self._record.links[link]] = rows
            unmatched = np.flatnonzero(rows < 0)
            dangling, counts = unmatched[codes[unmatched, i] != 0], self.counts[link]
            counts["resolved"] += len(rows) - len(unmatched)
            counts["dangling"] += len(dangling)
            counts["empty"] += len(unmatched) - len(dangling)
            if len(dangling):
                self.first_dangling.setdefault(link, first + int(dangling[0]))
            if link in self._times:
                brought = self._times[link][rows]
                brought[unmatched], brought[dangling] = ALWAYS, NEVER
                np.maximum(times, brought, out=times)


def write_table(linking: Linking, draft: Draft) -> RowsFacts:
    """Write the records. A row whose time would come through a dangling link is seen by no example.

    A stray time is written as an empty one, and so is a placeholder among the other dates.
    `draft` gets two files, RECORDS and TIMELINE. The segments' own files are only read: the records are
    edited in the reader's buffers. A record is a row of int32 words, of which the first two are its time.
    """
    table, segments, resolver = linking.table, linking.segments, _Resolver(linking)
    record, undated, unseen = RecordLayout.of(table), 0, 0
    timeline = _timeline(segments if table["own_time"] else [], 0, linking.unit)
    span = timeline.span()
    dates = {name: _timeline(segments, at, None).span(True) for name, at in record.dates.items()}

    def blocks() -> Iterator[Array]:
        nonlocal undated, unseen
        done = 0
        for segment in segments:
            codes = RowFile(segment / LINKS) if table["links"] else None
            for first, words in RowFile(segment / RECORDS).scan():
                words[:, record.row] = np.arange(done, done + len(words))
                longs = words.view(np.int64)
                if span["strays"]:
                    longs[are_strays(longs[:, 0], span), 0] = ALWAYS
                for name in (each for each in dates if dates[each]["strays"]):
                    at = record.dates[name] // 2
                    longs[are_strays(longs[:, at], dates[name]), at] = NEVER
                if codes:
                    resolver.resolve(words, codes.read(first, first + len(words)), done)
                undated += int((longs[:, 0] == ALWAYS).sum())
                unseen += int((longs[:, 0] == NEVER).sum())
                done += len(words)
                yield words

    write_rows(draft, RECORDS, np.int32, (table["rows"], record.words), blocks())
    if linking.linked_times:
        written = (words.view(np.int64)[:, 0] for _, words in RowFile(draft / RECORDS).scan())
        timeline = Timeline.of(written, linking.unit)
        span = timeline.span() | {"strays": 0}
    timeline.without_strays().save(draft / TIMELINE)
    return {
        "links": resolver.counts,
        "first_dangling": resolver.first_dangling,
        "undated": undated,
        "unseen": unseen,
        "span": span,
        "resolution": span["resolution"],
        "dates": dates,
    }
