"""Turns the logits of a model of nodes or of a database into the columns of a file of predictions."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from graphmill.graph.features import chunk_rows
from graphmill.objectives.footprint import beyond_allowance
from graphmill.objectives.objective import Objective
from graphmill.objectives.ranges import range_bounds
from graphmill.objectives.task import task_of
from graphmill.runtime.arrays import Rows
from graphmill.tables.writing.result_file import Columns

MOST_CHUNK_ROWS = 1 << 17
GROUP_COLUMN_BYTES = 1400
"""A Parquet writer keeps about this much about each column of each group of rows, until the file ends."""
PROBABILITY_BYTES = 28
"""A writer holds three groups of rows at once, with their lists of tags, and encodes one of them."""


def in_chunks(blocks: Iterator[Rows]) -> Iterator[Rows]:
    for block in blocks:
        step = min(chunk_rows(block.shape[1]), MOST_CHUNK_ROWS)
        yield from (block[at : at + step] for at in range(0, len(block), step))


def in_groups(tiles: Iterable[Rows]) -> Iterator[Rows]:
    """Join small tiles, since each becomes a group of rows in a Parquet file."""
    held, rows = [], 0
    for tile in tiles:
        held.append(tile)
        rows += len(tile)
        if rows >= min(chunk_rows(tile.shape[1]), MOST_CHUNK_ROWS):
            yield np.concatenate(held)
            held, rows = [], 0
    yield from [np.concatenate(held)] if held else []


@dataclass(frozen=True)
class Predictions:
    """The results for all `nodes` of a graph, with or without a probability for each class."""

    objective: Objective
    classes: list[int] | list[str]
    nodes: int
    probabilities: bool
    interval: float | None = None
    """With a level, each amount gets the `lower` and the `upper` end of its range."""

    @property
    def _group_rows(self) -> int:
        """Return the length of row group that takes least memory. Long ones cost, and so do many short."""
        balanced = math.isqrt(self.nodes * GROUP_COLUMN_BYTES // PROBABILITY_BYTES)
        return max(balanced, min(chunk_rows(self.objective.outputs), MOST_CHUNK_ROWS))

    @property
    def held_bytes(self) -> int:
        """Return the memory that writing the results takes beyond a stage's usual buffers."""
        rows = min(self._group_rows, self.nodes)
        each = PROBABILITY_BYTES * rows + GROUP_COLUMN_BYTES * math.ceil(self.nodes / rows)
        return beyond_allowance(each * len(self.classes)) if self.probabilities else 0

    def _decide(self, logits: Rows) -> tuple[Columns, Rows]:
        columns, odds = task_of(self.objective).columns(logits, self.classes, self.probabilities)
        if self.interval is not None:
            assert self.objective.ranges
            amounts = columns["prediction"].to_numpy()
            lower, upper = range_bounds(self.objective.ranges, amounts, self.interval)
            columns |= {"lower": pa.array(lower), "upper": pa.array(upper)}
        return columns, odds

    def _with_probabilities(self, chunks: Iterator[Rows]) -> Iterator[Columns]:
        names, waiting = [f"probability_{name}" for name in self.classes], next(chunks)
        for start in range(0, self.nodes, self._group_rows):
            rows, filled, pieces = min(self._group_rows, self.nodes - start), 0, []
            table = np.empty((len(names), rows), np.float32)
            while filled < rows:
                waiting = waiting if len(waiting) else next(chunks)
                columns, odds = self._decide(waiting[: rows - filled])
                table[:, filled : filled + len(odds)] = odds.T
                filled, waiting = filled + len(odds), waiting[len(odds) :]
                pieces.append(columns)
            decided = {name: pa.concat_arrays([each[name] for each in pieces]) for name in columns}
            yield decided | dict(zip(names, map(pa.array, table), strict=True))
        next(chunks, None)  # lets their source finish, and clean up

    def of_few(self, logits: Rows) -> Columns:
        return next(self.columns(iter([logits])))

    def columns(self, chunks: Iterator[Rows]) -> Iterator[Columns]:
        """Turn the nodes' logits, which come in order, into groups of rows."""
        if self.probabilities and self.classes:
            return self._with_probabilities(chunks)
        return (self._decide(logits)[0] for logits in chunks)
