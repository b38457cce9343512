"""Adds to predictions the column `reasons`, which names the inputs that weigh most in each."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import polars as pl
import pyarrow as pa

from graphmill.objectives.task import Task
from graphmill.runtime.arrays import NodeIds, Rows
from graphmill.runtime.kernels.jit import no_alloc_kernel
from graphmill.runtime.threads import over_ranges
from graphmill.tables.writing.result_file import Columns


@no_alloc_kernel
def pick_largest(start: int, stop: int, parts: Rows, found: NodeIds, sizes: Rows) -> None:
    """Fill each row of `found` with the columns of its largest parts by size, and `sizes` with those.

    parts: (rows, columns)   found, sizes: (rows, wanted), which start as -1 and as zero
    """
    last = found.shape[1] - 1
    for i in range(start, stop):
        for column in range(parts.shape[1]):
            size, at = abs(parts[i, column]), last
            if size > sizes[i, last]:
                while at and size > sizes[i, at - 1]:
                    found[i, at], sizes[i, at], at = found[i, at - 1], sizes[i, at - 1], at - 1
                found[i, at], sizes[i, at] = column, size


def as_text(
    task: Task, names: Sequence[str], parts: Rows, values: Rows | None, count: int
) -> pa.Array:
    """Write each row's `count` largest parts, as in `age = 41 (for); plan (against)`."""
    found, sizes = np.full((len(parts), count), -1, np.int32), np.zeros((len(parts), count), "f4")
    over_ranges(pick_largest, len(parts), parts.shape[1], parts, found, sizes)
    is_amount = "rmse" in task.metrics
    words = pl.Series([" (lowers it)", " (raises it)"] if is_amount else [" (against)", " (for)"])
    every, titles, texts = np.arange(len(parts)), pl.Series([*names, None], dtype=pl.String), []
    for columns in found.T:
        pieces = [pl.lit(titles.gather(columns))]
        if values is not None:
            cells = pl.lit(pl.Series(values[every, columns])).fill_nan(None).cast(pl.Float64)
            cells = cells.round_sig_figs(4).cast(pl.String).str.strip_suffix(".0")
            pieces += [pl.lit(" = "), cells.fill_null("none")]
        pieces.append(pl.lit(words.gather((parts[every, columns] > 0).view(np.int8))))
        texts.append(pl.concat_str(pieces))
    joined = pl.select(pl.concat_str(texts, separator="; ", ignore_nulls=True)).to_series()
    return joined.rechunk().to_arrow().cast(pa.string())


class ReasonColumn:
    """Finds the reasons as the logits pass, and gives them to the chunks that are made of those."""

    def __init__(self, explain: Callable[[slice, Rows], Iterable[pa.Array]] | None) -> None:
        """`explain` takes a range of the rows and their logits. With None, nothing is added."""
        self._explain, self._waiting = explain, list[pa.Array]()

    def passing(self, tiles: Iterable[Rows]) -> Iterator[Rows]:
        done = 0
        for tile in tiles:
            some = slice(done, done := done + len(tile))
            self._waiting += self._explain(some, tile) if self._explain else ()
            yield tile

    def taken_from(self, chunks: Iterable[Columns]) -> Iterator[Rows]:
        """Do as `passing`, for chunks that have their logits as `embedding`, and any reasons already."""
        for chunk in chunks:
            self._waiting += [chunk["reasons"]] if "reasons" in chunk else []
            logits = chunk["embedding"]
            yield logits.flatten().to_numpy().reshape(len(logits), -1).copy()

    def added_to(self, chunks: Iterable[Columns]) -> Iterator[Columns]:
        for chunk in chunks:
            if self._waiting:
                texts, count = pa.concat_arrays(self._waiting), len(next(iter(chunk.values())))
                chunk, self._waiting = chunk | {"reasons": texts[:count]}, [texts[count:]]
            yield chunk
