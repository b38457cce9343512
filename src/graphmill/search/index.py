"""Searches vectors no longer than 1, which are grouped in lists around centers. A score is product + bias."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphmill.runtime.arrays import NO_NODES, Array, NodeIds, Offsets, Rows, offsets_of
from graphmill.runtime.memory import MIB
from graphmill.runtime.threads import for_each, thread_count
from graphmill.search import scan
from graphmill.search.scan import LENGTH, MOST_BIAS, PADDING, PIECE, TILE, TiledLists

Blocks = Callable[[], Iterable[Rows]]
"""Gives the same vectors, in consecutive blocks, each time it is called."""
Known = tuple[Offsets, NodeIds]
"""Each query has a sorted list of ids that it must not get."""

STATE_BYTES = 16 * MIB
"""A thread searches for as many queries at once as keep their best ids in this much."""


@dataclass(frozen=True)
class TileLayout:
    """Says where each vector lies in the tiles. `members` has each place's id, or -1 if it is empty."""

    places: Offsets
    biases: Array
    members: NodeIds
    starts: Offsets

    @staticmethod
    def of(ids: NodeIds, biases: Rows, lists: NodeIds | None, count: int) -> "TileLayout":
        """Lay out the vectors of `count` lists, or cut them into pieces. The largest biases come first."""
        order = np.argsort(-biases, kind="stable")
        if lists is None:
            sizes = np.diff(np.append(np.arange(0, len(ids), PIECE), len(ids)))
        else:
            order = order[np.argsort(lists[order], kind="stable")]
            sizes = np.bincount(lists, minlength=count)
        starts, places = offsets_of(-(-sizes // TILE)), np.empty(len(ids), np.int64)
        shifts = TILE * starts[:-1] - offsets_of(sizes)[:-1]
        places[order] = np.arange(len(ids)) + np.repeat(shifts, sizes)
        whole = np.full(TILE * starts[-1], PADDING, np.int32)
        members = np.full(len(whole), -1, np.int32)
        whole[places] = np.rint(biases.clip(-MOST_BIAS, MOST_BIAS) * LENGTH**2)
        members[places] = ids
        return TileLayout(places, whole, members, starts)

    def tiles(self, blocks: Blocks, width: int, memory: int | None = None) -> Iterator[Array]:
        """Yield the tiles in runs of `memory` bytes. Each run takes one pass over the vectors."""
        pairs, total = -(-width // 2), int(self.starts[-1])
        step = max(1, total if memory is None else memory // (4 * TILE * pairs))
        for first in range(0, max(1, total), step):
            tiles, done = np.zeros((min(step, total - first), pairs, TILE), np.int32), 0
            for rows in blocks():
                rounded = np.zeros((len(rows), 2 * pairs), np.int16)
                scan.round_rows(rows, rounded)
                places = self.places[done : done + len(rows)]
                scan.fill_tiles(rounded.view(np.int32), places, first, tiles)
                done += len(rows)
            yield tiles


@dataclass(frozen=True)
class Index:
    """Holds lists of vectors, in tiles. With `probes`, a query reads only that many of the lists."""

    lists: TiledLists
    centers: "Index | None" = None
    """An index of the lists' centers, which finds the lists that a query should read."""
    probes: int = 0

    @staticmethod
    def exact(blocks: Blocks, width: int, ids: NodeIds, biases: Rows) -> "Index":
        layout = TileLayout.of(ids, biases, None, 0)
        tiles = next(layout.tiles(blocks, width))
        return Index(TiledLists(tiles, layout.biases, layout.members, layout.starts))

    @staticmethod
    def of_rows(rows: Rows, biases: Rows | None = None, ids: NodeIds | None = None) -> "Index":
        """Return an exact index of some rows. Their ids are their numbers, unless `ids` are given."""
        biases = np.zeros(len(rows), np.float32) if biases is None else biases
        ids = np.arange(len(rows), dtype=np.int32) if ids is None else ids
        return Index.exact(lambda: [rows], rows.shape[1], ids, biases)

    @staticmethod
    def open(folder: Path, probes: int) -> "Index":
        """Map a stored index, so that a search reads only the lists that it probes."""
        files = (folder / f"index-{name}.npy" for name in TiledLists._fields)
        lists = TiledLists(*(np.asarray(np.load(file, mmap_mode="c")) for file in files))
        centers = np.load(folder / "index-centers.npy")
        finder = Index.of_rows(np.ascontiguousarray(centers[:, :-1]), centers[:, -1])
        return Index(lists, finder, probes)

    def only(self, allowed: Array) -> "Index":
        """Return an exact index that shares these tiles, and finds only the ids that `allowed` flags."""
        biases = np.where(allowed[self.lists.members], self.lists.biases, np.int32(PADDING))
        return Index(self.lists._replace(biases=biases))

    def search(
        self, queries: Rows, top: int, known: Known | None = None, in_order: bool = True
    ) -> tuple[NodeIds, Rows]:
        """Return each query's `top` ids, with -1 where there are no more, and their scores."""
        count = len(queries)
        found, scores = np.empty((count, top), np.int32), np.empty((count, top), np.float32)
        offsets, ids = known or (np.zeros(count + 1, np.int64), NO_NODES)
        probes = np.empty((count, 0), np.int32)
        if self.probes and self.centers:
            probes = self.centers.search(queries, self.probes)[0]
        most = STATE_BYTES // (12 * top + 12 * TILE) // (1 if self.probes else 16)
        pieces = thread_count() * -(-count // (thread_count() * max(1, most)))
        step = max(4 * scan.TOGETHER, -(-count // max(1, pieces)))

        def run(start: int) -> None:
            some, excluded = slice(start, start + step), (offsets[start : start + step + 1], ids)
            out = found[some], scores[some]
            scan.search_lists(self.lists, queries[some], probes[some], excluded, in_order, *out)

        for_each(run, range(0, count, step))
        return found, scores
