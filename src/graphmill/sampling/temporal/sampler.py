"""Turns examples into blocks of encoded rows, reading a snapshot's files through memory maps.

Each example has its own cutoff, and at no step along the links does it see a row from that time on.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from graphmill.graph.resolution import known_before
from graphmill.graph.snapshot import DAY, OFFSETS, RECORDS, VECTORS, Snapshot
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.threads import over_ranges
from graphmill.sampling.temporal import kernels
from graphmill.sampling.temporal.encoders import Encoding
from graphmill.sampling.temporal.facts import (
    CALENDAR,
    RECENT_DAYS,
    ViewFacts,
    Visit,
    blocks_of,
    counts_of,
    has_vectors,
    spans_of,
    width_of,
)
from graphmill.sampling.temporal.mapped import MappedFile, RowSource, map_files


@dataclass(frozen=True)
class TemporalSample:
    """The blocks of some examples, in the order of `blocks_of`."""

    blocks: list[Rows]
    offsets: list[NodeIds]
    """For each block, these say where the rows of each of its owner's rows start."""
    owners: list[int]

    def __len__(self) -> int:
        return len(self.blocks[0])

    def examples(self) -> list[Array]:
        """Return, for each block, the example that each of its rows belongs to."""
        found = [np.arange(len(self))]
        for offsets, owner in zip(self.offsets[1:], self.owners[1:], strict=True):
            found.append(found[owner].repeat(np.diff(offsets)))
        return found

    def cut(self, start: int, stop: int) -> "TemporalSample":
        """Return a range of the examples, which shares this sample's memory."""
        ranges, offsets = [(start, min(stop, len(self)))], [self.offsets[0]]
        for block_offsets, owner in zip(self.offsets[1:], self.owners[1:], strict=True):
            part = block_offsets[ranges[owner][0] : ranges[owner][1] + 1]
            ranges.append((int(part[0]), int(part[-1])))
            offsets.append(part - part[0])
        blocks = [block[a:b] for block, (a, b) in zip(self.blocks, ranges, strict=True)]
        return TemporalSample(blocks, offsets, self.owners)


class Selection(NamedTuple):
    """Item i is the mean of those of source.rows[places[offsets[i]:offsets[i + 1]]] before cutoffs[i]."""

    source: RowSource
    offsets: NodeIds
    places: NodeIds
    cutoffs: Array


Linked = dict[str | None, NodeIds]
"""For each selected row, the row that each link leads to. Under None is its own row number."""


def spans_before(counts: int) -> list[int]:
    """Return how long before the cutoff to search each list: 0 for its end, then each of RECENT_DAYS."""
    return [days * DAY for days in (0, *RECENT_DAYS[: counts - 1])]


def _one_row_each(count: int) -> NodeIds:
    return np.arange(count + 1, dtype=np.int32)


class TemporalSampler:
    """Samples a view of a snapshot. Without `branches`, it makes only the root's block of summaries."""

    def __init__(
        self, snapshot: Snapshot, view: ViewFacts, memory: int, branches: bool = True
    ) -> None:
        self._snapshot, self._view, self._branches = snapshot, view, branches
        self.blocks = blocks_of(view)[: None if branches else 1]
        self._widths = [width_of(each.spans) for each in self.blocks]
        self._encodings = {
            name: Encoding.of(encoder, snapshot.tables[name])
            for name, encoder in view["encoders"].items()
        }
        self._scalars = {
            name: width_of([x for x in spans_of(name, encoder) if x.kind != "vector"])
            for name, encoder in view["encoders"].items()
        }
        paths = set(self._paths(view["root"]))
        lists = {path for path in paths if path.name == OFFSETS}
        self._lists = {path: np.load(path) for path in lists}
        room = max(1 << 20, memory - sum(each.nbytes for each in self._lists.values()))
        self._files, self.resident = self._map(sorted(paths - lists), room)

    def _map(self, paths: Iterable[Path], memory: int) -> tuple[dict[Path, MappedFile], bool]:
        return map_files(paths, memory)

    def _locate(self, file: RowSource, places: NodeIds) -> tuple[RowSource, NodeIds]:
        """Return where to find some rows of a file. An overlay has some that the file lacks."""
        return file, places

    def _folder(self, visit: Visit) -> Path:
        if visit["kind"] in ("root", "join"):
            return self._snapshot.rows(visit["table"]).path
        return self._snapshot.lists(visit["table"], visit["link"]).path

    def _paths(self, visit: Visit) -> Iterator[Path]:
        yield self._folder(visit) / RECORDS
        if visit["rows"]:
            yield self._folder(visit) / OFFSETS
        for column in self._encodings[visit["table"]].vectors:
            yield self._snapshot.vectors(visit["table"], column) / VECTORS
        if self._branches or visit["kind"] != "branch":
            for step in visit["next"]:
                yield from self._paths(step)

    def sample(self, rows: NodeIds, times: Array) -> TemporalSample:
        """Return what these rows of the entity see at these times. They come from `subjects_of`."""
        if count := self._view.get("periods"):
            rows, periods = (rows // count).astype(np.int32), rows % count
        sample = TemporalSample([], [], [each.owner for each in self.blocks])
        root = self._view["root"]
        self._add_block(sample, root, self._records(root), _one_row_each(0), rows, times)
        if self._view["calendar"]:
            turns = 2 * np.pi * np.column_stack([times % DAY / DAY, times % (7 * DAY) / (7 * DAY)])
            sample.blocks[0][:, -CALENDAR:] = np.hstack([np.sin(turns), np.cos(turns)])
        if count:
            sample.blocks[0][:, -count - 1] = periods / count
            sample.blocks[0][:, -count:] = periods[:, None] == np.arange(count)
        return sample

    def _records(self, visit: Visit) -> MappedFile:
        return self._files[self._folder(visit) / RECORDS]

    def _add_block(
        self,
        sample: TemporalSample,
        visit: Visit,
        source: RowSource,
        owned: NodeIds,
        places: NodeIds,
        cutoffs: Array,
    ) -> None:
        """Append a block with a row for each of `places`. `owned` groups them by their owner's rows."""
        out = np.zeros((len(places), self._widths[len(sample.blocks)]), np.float32)
        sample.blocks.append(out)
        sample.offsets.append(owned)
        rows = Selection(source, _one_row_each(len(places)), places, cutoffs)
        # The entity's own row is the one row that is seen at its own time.
        seen = rows._replace(cutoffs=cutoffs + 1) if visit["kind"] == "root" else rows
        at, linked = self._encode(visit, seen, out, 0)
        self._follow_steps(sample, visit, rows, linked, out, at)

    def _encode(
        self, visit: Visit, selection: Selection, out: Rows, at: int, vectors: bool = True
    ) -> tuple[int, Linked]:
        """Add each item's mean row to `out`, from column `at` on. Also returns the next free column."""
        table, items, offsets = visit["table"], len(out), selection.offsets
        encoding, cutoffs = self._encodings[table], selection.cutoffs
        file, places = self._locate(selection.source, selection.places)
        wanted: dict[str | None, tuple[int, int]] = {
            step["link"]: (encoding.record.links[step["link"]], encoding.gates[step["link"]])
            for step in visit["next"]
            if step["kind"] == "join"
        }
        if (vectors and encoding.vectors) or len(wanted) < len(visit["next"]):
            wanted[None] = encoding.record.row, 0
        for column in (name for name in encoding.vectors if vectors and encoding.gates[name]):
            wanted[column] = encoding.record.row, encoding.gates[column]
        is_root = visit["kind"] == "root"
        cutoffs = cutoffs if is_root else self._known_before(table, cutoffs)
        found = np.full((len(wanted), len(places)), -1, np.int32)
        views = file.rows, file.rows.view(np.int64), file.rows.view(np.float32)
        per_item = len(places) / max(1, items)
        words = np.array([*wanted.values()], np.uint32).reshape(-1, 2)
        rest = int(is_root), *encoding.arguments, out, at, words, found
        for window in file.windows():
            arguments = *window, *views, offsets, places, cutoffs, *rest
            over_ranges(kernels.add_records, items, 16 * per_item, *arguments)
        linked, end = dict(zip(wanted, found, strict=True)), at + self._scalars[table]
        if vectors and encoding.vectors:
            ungated = _sorted_lists(offsets, linked[None])
            for column, (first, width, gain) in encoding.vectors.items():
                rows = _sorted_lists(offsets, linked[column]) if encoding.gates[column] else ungated
                part = self._snapshot.vectors(table, column)
                file, located = self._locate(self._files[part / VECTORS], rows)
                end = at + first + width
                forms = [file.rows.view(kind) for kind in (np.float32, np.uint16, np.int8)]
                tail = part.facts["type"] == "int8", offsets, located, out, at + first, width, gain
                cost = per_item * width / 8
                for window in file.windows():
                    over_ranges(kernels.add_vectors, items, cost, *window, *forms, *tail)
        return end, linked

    def _lists_at(
        self, visit: Visit, rows: NodeIds, cutoffs: Array, counts: Rows
    ) -> tuple[RowSource, NodeIds, NodeIds]:
        """Fill in the `counts` of each row's list. Return records, and where each list lies in them.

        From a file that is not resident, the records that are wanted are copied in the same pass.
        """
        most, is_timed = max(visit["rows"]), self._is_timed(visit)
        file, lists = self._records(visit), self._lists[self._folder(visit) / OFFSETS]
        spans = spans_before(counts.shape[1])
        firsts, sizes, *ends = np.zeros((2 + len(spans), len(rows)), np.int32)
        room = 0 if file.is_resident else most * len(rows)
        copied = np.empty((room, file.rows.shape[1]), np.int32)
        starts, done = np.zeros(len(rows), np.int32), 0
        for low, high in file.windows():
            for span, span_ends in zip(spans, ends, strict=True):
                rest = file.rows.view(np.int64), rows, cutoffs, span, firsts, span_ends, sizes
                over_ranges(kernels.find_ends, len(rows), 32, low, high, lists, *rest)
            if not file.is_resident:
                here = np.flatnonzero((firsts >= low) & (firsts < high))
                owned, places = kernels.choose_rows(firsts[here], ends[0][here], most, is_timed)
                over_ranges(kernels.copy_records, len(places), 16, file.rows, places, copied[done:])
                starts[here], done = done + owned[:-1], done + len(places)
        for column, since in enumerate([firsts, *ends[1:]]):
            counts[:, column] = np.log1p(ends[0] - since, dtype=np.float32)
        if file.is_resident:
            return file, firsts, ends[0]
        return RowSource(copied[:done]), starts, starts + np.minimum(ends[0] - firsts, most)

    def _known_before(self, table: str, cutoffs: Array) -> Array:
        """Move cutoffs back for a table whose times are days or months, or are in another zone."""
        encoder = self._view["encoders"][table]
        if not encoder["timed"]:
            return cutoffs
        return known_before(cutoffs - encoder.get("lag", 0), self._snapshot.resolution(table))

    def _is_timed(self, visit: Visit) -> bool:
        return self._view["encoders"][visit["table"]]["timed"]

    def _follow_steps(
        self,
        sample: TemporalSample,
        visit: Visit,
        rows: Selection,
        linked: Linked,
        out: Rows,
        at: int,
    ) -> int:
        """Encode into `out` or new blocks the steps after a visit, and return `out`'s next free column."""
        for step in visit["next"]:
            if step["kind"] == "join":
                places = _sorted_lists(rows.offsets, linked[step["link"]])
                joined = Selection(self._records(step), rows.offsets, places, rows.cutoffs)
                at, onward = self._encode(step, joined, out, at)
                at = self._follow_steps(sample, step, joined, onward, out, at)
            else:
                at = self._follow_lists(sample, step, linked[None], rows.cutoffs, out, at)
        return at

    def _follow_lists(
        self, sample: TemporalSample, step: Visit, rows: NodeIds, cutoffs: Array, out: Rows, at: int
    ) -> int:
        """Count and encode the rows that link to `rows`, and return the next free column of `out`."""
        first, at = at, at + counts_of(step, self._view["encoders"])
        known = self._known_before(step["table"], cutoffs)
        records, firsts, ends = self._lists_at(step, rows, known, out[:, first:at])
        for most in step["rows"] if self._branches or step["kind"] != "branch" else ():
            offsets, places = kernels.choose_rows(firsts, ends, most, self._is_timed(step))
            if step["kind"] == "branch":
                row_cutoffs = np.repeat(cutoffs, np.diff(offsets))
                self._add_block(sample, step, records, offsets, places, row_cutoffs)
            else:
                chosen = Selection(records, offsets, places, cutoffs)
                at, linked = self._encode(step, chosen, out, at, has_vectors(step, most))
                at = self._follow_steps(sample, step, chosen, linked, out, at)
        return at


def _sorted_lists(offsets: NodeIds, places: NodeIds) -> NodeIds:
    if len(places) == len(offsets) - 1 and (offsets[1:] > offsets[:-1]).all():
        return places
    places = places.copy()
    over_ranges(kernels.sort_places, len(offsets) - 1, 64, offsets, places)
    return places
