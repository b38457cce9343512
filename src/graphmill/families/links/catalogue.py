"""Stores the columns of the items' table, and reads them for `--where` and `--max-per`."""

from functools import lru_cache
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet

from graphmill.engines.links.facts import CATALOGUE
from graphmill.engines.links.pair_features import NO_CAP, Cap
from graphmill.engines.links.problem import LinkProblem
from graphmill.families.links.names import Side
from graphmill.prediction.requests import cap_of
from graphmill.runtime.arrays import Array
from graphmill.runtime.errors import InputError
from graphmill.tables.table_file import listed, quoted

REMEMBERED = 32
"""So many filters, and so many columns, are kept for the next request."""


class Catalogue:
    """Each item's row. One that the table lacks has empty cells, and every one has its id as `item`."""

    def __init__(self, problem: LinkProblem, items: Side, model: str) -> None:
        self._items, self._model, self._rows = items, model, problem.pairs / "targets-rows.npy"
        path = problem.catalogue / CATALOGUE if problem.catalogue else Path()
        self._path = path if path.is_file() else None
        own = pa.parquet.read_schema(path).names if self._path else []
        self._names: dict[str, str | None] = {each.lower(): each for each in own} | {"item": None}
        self._column = lru_cache(REMEMBERED)(self._read)
        self.matching = lru_cache(REMEMBERED)(self._matching)
        self.cap = lru_cache(REMEMBERED)(self._cap)

    def _read(self, name: str, flag: str) -> pa.Array:
        if name.lower() not in self._names:
            names = [own or usual for usual, own in self._names.items()]
            remedy = "Text in SQL goes between 'single' quotes." if flag == "--where" else ""
            if not self._path:
                remedy = "Train it with a table of items, as --items names one, for more."
            cause = (
                f"the items of {self._model} have no column {quoted(name)}, only {listed(names)}"
            )
            raise InputError(f"{flag}: {cause}. {remedy}".strip())
        if not (own := self._names[name.lower()]):
            return self._items.whole
        rows, cells = np.load(self._rows), pa.parquet.ParquetFile(self._path).read([own]).column(0)
        return cells.take(pa.array(rows, mask=rows < 0)).combine_chunks()

    def _matching(self, where: str) -> Array:
        """Flag the items that meet a condition."""
        from graphmill.ingest.database.questions.expression import EXAMPLE, ITEM_FILTER, Expression

        expression, cells = (
            Expression(ITEM_FILTER, where, ()),
            {EXAMPLE: pa.nulls(len(self._items), pa.int8())},
        )
        for alias, (table, column) in expression.columns.items():
            if table:
                raise expression.refusal(f"{table}.{column} names a table")
            cells[alias] = self._column(column, "--where")
        found = pl.Series(expression.values(pa.table(cells))["label"])
        if found.dtype != pl.Boolean:
            raise expression.refusal("it is neither true nor false")
        return found.fill_null(False).to_numpy(writable=True)

    def _cap(self, max_per: str | None) -> Cap:
        """Group the items by a column. An empty cell is in no group."""
        if max_per is None:
            return NO_CAP
        name, most = cap_of(max_per)
        cells = pl.Series(self._column(name, "--max-per"))
        if cells.dtype.is_nested():
            raise InputError(
                f"--max-per: column {quoted(name)} holds lists. Name one with a single value."
            )
        return Cap(
            cells.rank("dense").fill_null(0).cast(pl.Int32).to_numpy() - 1, min(most, len(cells))
        )
