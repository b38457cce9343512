"""Reads trained tables as whole rows, however they are sharded. `merge_shards` writes them to a draft."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from graphmill.engines.kge.kernels.clifford import algebra_of, make_queries
from graphmill.engines.kge.plan import TableLayout
from graphmill.graph.features import MemoryFeatures, chunk_rows
from graphmill.graph.row_file import RowFile
from graphmill.graph.row_writer import write_rows
from graphmill.runtime.arrays import Array, Rows
from graphmill.runtime.progress import Bar
from graphmill.store.artifacts import Artifact, Draft


def weight_files(layout: TableLayout) -> list[str]:
    """List a checkpoint's files, without the optimizer's state."""
    workers, partitions = range(layout.workers), range(layout.partitions)
    entities = [layout.file("entities", w, part) for w in workers for part in partitions]
    return [*entities, *(layout.file("relations", w) for w in workers), layout.file("gates")]


STATES = "entity-state", "relation-state"
"""Adagrad's sum for each row, which every worker has in full. A warm start goes on from it."""


def state_files(layout: TableLayout) -> list[str]:
    entities = [layout.file(STATES[0], 0, part) for part in range(layout.partitions)]
    return [*entities, layout.file(STATES[1])]


class EmbeddingTables:
    def __init__(self, folder: Path, layout: TableLayout) -> None:
        self._folder, self.layout = folder, layout
        self._held: Rows | None = None
        files = (folder / layout.file("relations", worker) for worker in range(layout.workers))
        self.relations = self._join([np.load(file) for file in files])
        self.algebra = algebra_of(np.load(folder / layout.file("gates"))[0], layout.p)

    def _join(self, slices: list[Rows]) -> Rows:
        """Put the workers' slices of some rows together. Each has a part of every component."""
        if len(slices) == 1:
            return slices[0]
        components = self.layout.components
        shaped = [x.reshape(len(x), components, x.shape[1] // components) for x in slices]
        return np.concatenate(shaped, axis=2).reshape(-1, self.layout.width)

    def _files(self, partition: int) -> list[RowFile]:
        names = (self.layout.file("entities", w, partition) for w in range(self.layout.workers))
        return [RowFile(self._folder / name) for name in names]

    def hold(self) -> None:
        """Read a merged table into memory."""
        self._held = self._files(0)[0].read()

    def take(self, entities: Array) -> Rows:
        if self._held is not None:
            return self._held[entities]
        out = np.empty((len(entities), self.layout.width), np.float32)
        partitions = self.layout.partitions
        for partition in np.unique(entities % partitions).tolist():
            at, slices = np.flatnonzero(entities % partitions == partition), []
            for file in self._files(partition):
                slices.append(np.empty((len(at), file.shape[1]), np.float32))
                file.take(entities[at] // partitions, slices[-1])
            out[at] = self._join(slices)
        return out

    def positions(self, entities: Array) -> Array:
        """Return each entity's position in `scan`. In a merged table, that is its id."""
        rows, partitions = np.divmod(entities.astype(np.int64), self.layout.partitions)
        return partitions * self.layout.rows_of(0) + rows  # type: ignore[no-any-return]

    def scan(self, chunks: int = 1) -> Iterator[tuple[int, Rows]]:
        """Yield (first position, rows) in ascending order. Each is valid until the next."""
        step = chunks * chunk_rows(self.layout.width)
        if self._held is not None:
            yield from MemoryFeatures(self._held).scan(step)
            return
        for partition in range(self.layout.partitions):
            for slices in zip(*(file.scan(step) for file in self._files(partition)), strict=True):
                position = partition * self.layout.rows_of(0) + slices[0][0]
                yield position, self._join([rows for _, rows in slices])

    def in_order(self) -> Iterator[Rows]:
        """Yield all rows in the order of their ids."""
        layout = self.layout
        step = max(1, 4 * chunk_rows(layout.width) // layout.partitions)
        for start in range(0, layout.rows_of(0), step):
            count = min(step * layout.partitions, layout.entities - start * layout.partitions)
            out = np.empty((count, layout.width), np.float32)
            for partition in range(layout.partitions):
                stop = min(start + step, layout.rows_of(partition))
                slices = [file.read(start, stop) for file in self._files(partition)]
                out[partition :: layout.partitions] = self._join(slices)
            yield out

    def queries(self, sources: Array, relations: Array) -> tuple[Rows, Array]:
        """Return the queries and biases. A relation's row is 2r to find tails, and 2r + 1 to find heads."""
        out = np.empty((len(sources), self.layout.width), np.float32)
        biases = np.empty(len(sources), np.float32)
        make_queries(self.take(sources), self.relations[relations], self.algebra, out, biases)
        return out, biases


def merge_shards(trained: Artifact, layout: TableLayout, draft: Draft) -> None:
    tables, whole = EmbeddingTables(trained.path, layout), layout.merged()
    np.save(draft / whole.file("relations"), tables.relations)
    np.save(draft / whole.file("gates"), tables.algebra[:1])
    *by_partition, of_relations = (trained / name for name in state_files(layout))
    if of_relations.exists():
        sums = np.empty((layout.entities, 1), np.float32)
        for partition, path in enumerate(by_partition):
            sums[partition :: layout.partitions] = np.load(path)
        np.save(draft / whole.file(STATES[0]), sums)
        np.save(draft / whole.file(STATES[1]), np.load(of_relations))
    if layout == whole:
        draft.adopt(trained, whole.file("entities"))
        return
    with Bar("merge", layout.entities) as bar:
        shape = layout.entities, layout.width
        rows = bar.counting(tables.in_order())
        write_rows(draft, whole.file("entities"), np.float32, shape, rows)
