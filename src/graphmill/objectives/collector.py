"""Collects a model's logits on labelled nodes, and scores them exactly in bounded memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np

from graphmill.graph.features import chunk_rows
from graphmill.graph.row_file import CHUNK_BYTES
from graphmill.objectives.metrics import Figures, tag_figures
from graphmill.objectives.objective import Objective
from graphmill.objectives.tags import Tags
from graphmill.objectives.task import Task, task_of
from graphmill.runtime.arrays import Array, Rows
from graphmill.runtime.disk import require_disk

Pool = Callable[[Array], None]
"""Replaces a contiguous array by its sum over all workers, each of which has seen its own nodes."""


def _alone(values: Array) -> None:
    """With one worker there is nothing to add."""


class Collector(ABC):
    """Takes the logits of some labelled nodes in any order, and scores the nodes that it was given."""

    def __init__(self, task: Task, nodes: int) -> None:
        self._task, self._seen = task, np.zeros(nodes, np.uint8)

    def add(self, rows: Array, logits: Rows) -> None:
        """Take the logits of the nodes at these places in the labels."""
        self._seen[rows], step = 1, chunk_rows(logits.shape[1])
        for at in range(0, len(rows), step):
            self._add(rows[at : at + step], logits[at : at + step])

    def figures(self, wanted: Collection[str] = (), pool: Pool = _alone) -> Figures:
        """Score the nodes, by default with every figure. Call it once, after the last `add`."""
        pool(self._seen)
        return self._figures(self._seen > 0, wanted or [*self._task.metrics, "loss"], pool)

    def score(self) -> float | None:
        """Return the objective's metric alone, with 1 as perfect."""
        return self._task.score(self.figures([self._task.metric]).metrics)

    def validation(self, pool: Pool = _alone) -> tuple[float | None, float | None]:
        """Return the score, and the mean loss that breaks its ties."""
        figures = self.figures([self._task.metric, "loss"], pool)
        return self._task.score(figures.metrics), figures.loss

    @abstractmethod
    def _add(self, rows: Array, logits: Rows) -> None: ...

    @abstractmethod
    def _figures(self, seen: Array, wanted: Collection[str], pool: Pool) -> Figures: ...


class _NodeCollector(Collector):
    """Scores classes or amounts, for which it keeps at most three numbers a node."""

    def __init__(self, task: Task, labels: Array) -> None:
        super().__init__(task, len(labels))
        self._labels = labels
        self._summaries = np.zeros((len(labels), task.summary_width), np.float32)

    def _add(self, rows: Array, logits: Rows) -> None:
        self._summaries[rows] = self._task.summarize(logits, self._labels[rows])

    def _figures(self, seen: Array, wanted: Collection[str], pool: Pool) -> Figures:
        pool(self._summaries)
        kept = slice(None) if seen.all() else seen  # a slice copies nothing
        return self._task.figures(self._summaries[kept], self._labels[kept], wanted)


class _TagCollector(Collector):
    """Scores tags one at a time: logits go to a temporary file, and a few tags' are read back at once."""

    def __init__(self, task: Task, labels: Tags, scratch: Path | None) -> None:
        super().__init__(task, len(labels))
        if scratch:
            require_disk(scratch, 4 * len(labels) * labels.width, "Scoring the tags")
        self._labels, self._tiles = labels, list[Array]()
        folder = str(scratch) if scratch else None
        self._file = SpooledTemporaryFile(CHUNK_BYTES, dir=folder)  # noqa: SIM115

    def _add(self, rows: Array, logits: Rows) -> None:
        self._tiles.append(rows.copy())
        self._file.write(np.ascontiguousarray(logits.T, np.float32).data)

    def _columns(self, seen: Array, pool: Pool) -> Iterator[tuple[Array, Array]]:
        """Yield each tag's logits and flags."""
        nodes, width = np.flatnonzero(seen), self._labels.width
        places = [np.searchsorted(nodes, rows) for rows in self._tiles]
        step = chunk_rows(max(1, len(nodes)))
        for first in range(0, width, step):
            block, start = np.zeros((min(step, width - first), len(nodes)), np.float32), 0
            for tile_places in places:
                self._file.seek(start + 4 * first * len(tile_places))
                data = self._file.read(4 * len(block) * len(tile_places))
                piece = np.frombuffer(data, np.float32)
                block[:, tile_places] = piece.reshape(len(block), len(tile_places))
                start += 4 * width * len(tile_places)
            pool(block)
            flags = self._labels.flags(nodes, slice(first, first + step))
            yield from zip(block, np.ascontiguousarray(flags.T), strict=True)

    def _figures(self, seen: Array, wanted: Collection[str], pool: Pool) -> Figures:
        with self._file:
            return tag_figures(self._columns(seen, pool), wanted, self._task.cut)


def collector_for(objective: Objective, labels: Any, scratch: Path | None) -> Collector:
    """Start collecting. What does not fit in memory goes to `scratch`, or the temporary folder."""
    task = task_of(objective)
    if task.scored_by_tag:
        return _TagCollector(task, labels, scratch)
    return _NodeCollector(task, labels)
