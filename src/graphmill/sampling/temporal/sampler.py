"""From examples to blocks of encoded rows. Each example has its own cutoff at every step."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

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
from graphmill.sampling.temporal.mapped import Held, MappedFile, map_files


@dataclass(frozen=True)
class Sample:
    """The blocks of some examples, in the order of `blocks_of`."""

    blocks: list[Rows]
    offsets: list[NodeIds]
    """For each block, these say where the rows of each of its owner's rows start."""
    owners: list[int]

    def __len__(self) -> int:
        return len(self.blocks[0])

    def cut(self, start: int, stop: int) -> "Sample":
        """Return a range of the examples, which shares this sample's memory."""
        ranges, offsets = [(start, min(stop, len(self)))], [self.offsets[0]]
        for own, owner in zip(self.offsets[1:], self.owners[1:], strict=True):
            part = own[ranges[owner][0] : ranges[owner][1] + 1]
            ranges.append((int(part[0]), int(part[-1])))
            offsets.append(part - part[0])
        blocks = [block[a:b] for block, (a, b) in zip(self.blocks, ranges, strict=True)]
        return Sample(blocks, offsets, self.owners)


def spans_before(counts: int) -> list[int]:
    """Return how long before its cutoff each count of a list ends or, after the first, begins."""
    return [days * DAY for days in (0, *RECENT_DAYS[: counts - 1])]


def _each_alone(count: int) -> NodeIds:
    return np.arange(count + 1, dtype=np.int32)


class TemporalSampler:
    """With `branches` off it makes only the root's block, which holds the summaries."""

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

    def _holding(self, file: Held, places: NodeIds) -> tuple[Held, NodeIds]:
        """Return where to find some rows of a file. An overlay has some that the file lacks."""
        return file, places

    def _folder(self, visit: Visit) -> Path:
        if visit["kind"] in ("root", "join"):
            return self._snapshot.rows(visit["table"]).path
        return self._snapshot.lists(visit["table"], visit["link"]).path

    def _paths(self, visit: Visit) -> Iterator[Path]:
        yield self._folder(visit) / RECORDS
        yield from [self._folder(visit) / OFFSETS] * bool(visit["rows"])
        for column in self._encodings[visit["table"]].vectors:
            yield self._snapshot.vectors(visit["table"], column) / VECTORS
        if self._branches or visit["kind"] != "branch":
            for step in visit["next"]:
                yield from self._paths(step)

    def sample(self, rows: NodeIds, times: Array) -> Sample:
        """Return what these rows of the entity see at these times."""
        sample = Sample([], [], [each.owner for each in self.blocks])
        # The entity's own row is the one row that is seen at its own time.
        file = self._files[self._folder(root := self._view["root"]) / RECORDS]
        self._block(sample, root, file, _each_alone(0), rows, times, times + 1)
        if self._view["calendar"]:
            turns = 2 * np.pi * np.column_stack([times % DAY / DAY, times % (7 * DAY) / (7 * DAY)])
            sample.blocks[0][:, -CALENDAR:] = np.hstack([np.sin(turns), np.cos(turns)])
        return sample

    def _block(
        self,
        sample: Sample,
        visit: Visit,
        file: Held,
        owned: NodeIds,
        places: NodeIds,
        cutoffs: Array,
        own_cutoffs: Array,
    ) -> None:
        out = np.zeros((len(places), self._widths[len(sample.blocks)]), np.float32)
        sample.blocks.append(out)
        sample.offsets.append(owned)
        alone = _each_alone(len(places))
        at, found = self._encode(visit, file, alone, places, own_cutoffs, out, 0, True)
        self._go_on(sample, visit, alone, found, cutoffs, out, at)

    def _encode(
        self,
        visit: Visit,
        file: Held,
        offsets: NodeIds,
        places: NodeIds,
        cutoffs: Array,
        out: Rows,
        at: int,
        vectors: bool,
    ) -> tuple[int, dict[str | None, NodeIds]]:
        """Add each item's mean row to `out`.

        Returns the next free column, and for each place the row that each of the visit's links leads
        to. Under None is the place's own row number.
        """
        table, items = visit["table"], len(out)
        encoding, (file, places) = self._encodings[table], self._holding(file, places)
        wanted: dict[str | None, tuple[int, int]] = {
            step["link"]: (encoding.record.links[step["link"]], encoding.gates[step["link"]])
            for step in visit["next"]
            if step["kind"] == "join"
        }
        if (vectors and encoding.vectors) or len(wanted) < len(visit["next"]):
            wanted[None] = encoding.record.row, 0
        for column in (x for x in encoding.vectors if vectors and encoding.gates[x]):
            wanted[column] = encoding.record.row, encoding.gates[column]
        is_root = visit["kind"] == "root"
        cutoffs = cutoffs if is_root else self._known_before(table, cutoffs)
        found = np.full((len(wanted), len(places)), -1, np.int32)
        views = file.rows, file.rows.view(np.int64), file.rows.view(np.float32)
        each = len(places) / max(1, items)
        words = np.array([*wanted.values()], np.uint32).reshape(-1, 2)
        rest = int(is_root), *encoding.arguments, out, at, words, found
        for window in file.windows():
            arguments = *window, *views, offsets, places, cutoffs, *rest
            over_ranges(kernels.add_records, items, 16 * each, *arguments)
        linked, end = dict(zip(wanted, found, strict=True)), at + self._scalars[table]
        if vectors and encoding.vectors:
            ungated = _in_order(offsets, linked[None])
            for column, (first, width, gain) in encoding.vectors.items():
                rows = _in_order(offsets, linked[column]) if encoding.gates[column] else ungated
                part = self._snapshot.vectors(table, column)
                (file, own), end = (
                    self._holding(self._files[part / VECTORS], rows),
                    at + first + width,
                )
                forms = [file.rows.view(kind) for kind in (np.float32, np.uint16, np.int8)]
                tail = part.facts["type"] == "int8", offsets, own, out, at + first, width, gain
                for window in file.windows():
                    over_ranges(
                        kernels.add_vectors, items, each * width / 8, *window, *forms, *tail
                    )
        return end, linked

    def _lists_at(
        self, visit: Visit, rows: NodeIds, cutoffs: Array, counts: Rows
    ) -> tuple[Held, NodeIds, NodeIds]:
        """Fill in the `counts` of each row's list. Return records, and where each list lies in them.

        From a file that is not resident, the records that are wanted are copied in the same pass.
        """
        folder, most = self._folder(visit), max(visit["rows"])
        file, lists = self._files[folder / RECORDS], self._lists[folder / OFFSETS]
        spans = spans_before(counts.shape[1])
        firsts, sizes, *ends = np.zeros((2 + len(spans), len(rows)), np.int32)
        copied = np.empty(
            (0 if file.is_resident else most * len(rows), file.rows.shape[1]), np.int32
        )
        starts, done = np.zeros(len(rows), np.int32), 0
        for low, high in file.windows():
            for span, own in zip(spans, ends, strict=True):
                rest = file.rows.view(np.int64), rows, cutoffs, span, firsts, own, sizes
                over_ranges(kernels.find_ends, len(rows), 32, low, high, lists, *rest)
            if not file.is_resident:
                here = np.flatnonzero((firsts >= low) & (firsts < high))
                owned, places = kernels.choose_rows(
                    firsts[here], ends[0][here], most, self._is_timed(visit)
                )
                over_ranges(kernels.copy_records, len(places), 16, file.rows, places, copied[done:])
                starts[here], done = done + owned[:-1], done + len(places)
        for column, since in enumerate([firsts, *ends[1:]]):
            counts[:, column] = np.log1p(ends[0] - since, dtype=np.float32)
        if file.is_resident:
            return file, firsts, ends[0]
        return Held(copied[:done]), starts, starts + np.minimum(ends[0] - firsts, most)

    def _known_before(self, table: str, cutoffs: Array) -> Array:
        """Move cutoffs back for a table whose times are days or months, or are in another zone."""
        if not (encoder := self._view["encoders"][table])["timed"]:
            return cutoffs
        return known_before(cutoffs - encoder.get("lag", 0), self._snapshot.resolution(table))

    def _is_timed(self, visit: Visit) -> bool:
        return self._view["encoders"][visit["table"]]["timed"]

    def _go_on(
        self,
        sample: Sample,
        visit: Visit,
        offsets: NodeIds,
        found: dict[str | None, NodeIds],
        cutoffs: Array,
        out: Rows,
        at: int,
    ) -> int:
        """Take the steps that follow a visit, and return the next free column of `out`."""
        for step in visit["next"]:
            if step["kind"] == "join":
                file, places = (
                    self._files[self._folder(step) / RECORDS],
                    _in_order(offsets, found[step["link"]]),
                )
                at, linked = self._encode(step, file, offsets, places, cutoffs, out, at, True)
                at = self._go_on(sample, step, offsets, linked, cutoffs, out, at)
            else:
                at = self._follow_lists(sample, step, found[None], cutoffs, out, at)
        return at

    def _follow_lists(
        self, sample: Sample, step: Visit, rows: NodeIds, cutoffs: Array, out: Rows, at: int
    ) -> int:
        counts = out[:, at : (at := at + counts_of(step, self._view["encoders"]))]
        records, firsts, ends = self._lists_at(
            step, rows, self._known_before(step["table"], cutoffs), counts
        )
        for most in step["rows"] if self._branches or step["kind"] != "branch" else ():
            owned, places = kernels.choose_rows(firsts, ends, most, self._is_timed(step))
            if step["kind"] == "branch":
                own = np.repeat(cutoffs, np.diff(owned))
                self._block(sample, step, records, owned, places, own, own)
            else:
                vectors = has_vectors(step, most)
                at, linked = self._encode(step, records, owned, places, cutoffs, out, at, vectors)
                at = self._go_on(sample, step, owned, linked, cutoffs, out, at)
        return at


def _in_order(offsets: NodeIds, places: NodeIds) -> NodeIds:
    if len(places) == len(offsets) - 1 and (offsets[1:] > offsets[:-1]).all():
        return places
    places = places.copy()
    over_ranges(kernels.sort_places, len(offsets) - 1, 64, offsets, places)
    return places
