"""Reads the columns that some SQL names from the user's tables, each with the type that its cells have."""

from collections.abc import Iterator

import polars as pl
import pyarrow as pa

from graphmill.graph.snapshot import NEVER
from graphmill.ingest.columns.cell_values import numbers_and_strays
from graphmill.ingest.database.guessing.columns import TablePreview
from graphmill.ingest.database.questions.expression import EXAMPLE, Expression
from graphmill.ingest.ids.reading import read_ids
from graphmill.ingest.times.parsing import read_times
from graphmill.tables.table_file import TableFile

MOST_COLUMNS = 256


def _kind(table: TablePreview, column: str) -> str | None:
    """Return what a column of text is turned into for SQL."""
    cells = table.cells(column)
    if cells.dtype != pl.String:
        return None
    if table.times_in(column) == "date":
        return "date"
    if table.file.typed:
        return None
    if not table.holds_numbers(column):
        return "text"
    return "truth" if cells.str.contains(r"(?i)^\s*(true|false)\s*$").any() else "number"


def _typed(cells: pl.Series, kind: str | None, file: TableFile, first: int) -> pl.Series:
    if kind == "date":
        times = pl.Series(read_times(cells, file, first)[0])
        return times.replace(NEVER, None).cast(pl.Datetime("ms"))
    if kind in ("number", "truth"):
        values = pl.Series(numbers_and_strays([cells], file, first)[0][:, 0])
        return values.fill_nan(None).cast(pl.Boolean if kind == "truth" else pl.Float64)
    return read_ids(cells, file) if kind else cells


def typed_batches(table: TablePreview) -> Iterator[pl.DataFrame]:
    """Yield all the rows of a table as SQL sees them: its first MOST_COLUMNS, apart from vectors."""
    types = table.sample.schema
    names = [x for x in table.columns if not types[x].is_nested() or types[x] == pl.List(pl.String)]
    kinds = {name: _kind(table, name) for name in names[:MOST_COLUMNS]}
    for first, frame in table.file.batches([*kinds]):
        yield pl.DataFrame({x: _typed(frame[x], kinds[x], table.file, first) for x in kinds})


class SqlRows:
    """The rows that an expression runs on. Of several tables, one that lacks a column has it empty.

    Making this reads only each table's first rows, and refuses an expression that cannot run on them.
    """

    def __init__(self, expression: Expression, tables: list[TablePreview]) -> None:
        self.expression, self._tables = expression, {table.name: table for table in tables}
        self.columns: dict[str, dict[str, str]] = {name: {} for name in self._tables}
        """By table, each of the expression's columns has its name in the file."""
        for alias, (named, column) in expression.columns.items():
            owners = [table for table in tables if named.lower() in ("", table.name.lower())]
            if not owners:
                raise expression.refusal(f"{named}.{column} is a column of another table")
            remedy = f"Mend {expression.flag}. Text in SQL goes between 'single' quotes."
            for table in [each for each in owners if each.file.find(column)] or owners:
                self.columns[table.name][alias] = table.file.require(column, remedy)
        self._kinds = {
            (table.name, column): _kind(table, column)
            for table in tables
            for column in self.columns[table.name].values()
        }
        samples = [self._cells(table.name, table.sample, 0).clear() for table in tables]
        try:
            self._empty = pl.concat(samples, how="diagonal_relaxed")
        except pl.exceptions.PolarsError:
            raise expression.refusal("a column has different types in those tables") from None
        self.without_rows = expression.values(self._empty.to_arrow())
        if expression.flag == "--where" and not pa.types.is_boolean(
            self.without_rows["label"].type
        ):
            raise expression.refusal("it is neither true nor false")

    def _cells(self, table: str, frame: pl.DataFrame, first: int) -> pl.DataFrame:
        cells, file = (
            {EXAMPLE: pl.zeros(len(frame), pl.Int32, eager=True)},
            self._tables[table].file,
        )
        for alias, column in self.columns[table].items():
            cells[alias] = _typed(frame[column], self._kinds[table, column], file, first)
        return pl.DataFrame(cells)

    @property
    def schema(self) -> pa.Schema:
        return self._empty.to_arrow().schema

    def blank(self, count: int) -> pl.DataFrame:
        return self._empty.clear(count)

    def batches(self, table: str) -> Iterator[tuple[int, pl.DataFrame]]:
        """Yield the first row and the cells of each batch of a table."""
        file, columns = self._tables[table].file, list(self.columns[table].values())
        for first, frame in file.batches(columns or file.columns[:1]):
            cells = pl.concat(
                [self._empty, self._cells(table, frame, first)], how="diagonal_relaxed"
            )
            yield first, cells.cast(self._empty.schema)

    def values(self) -> Iterator[pa.Table]:
        """Yield the expression's value for each row of the only table, in a column `label`."""
        (table,) = self._tables
        return (self.expression.values(cells.to_arrow()) for _, cells in self.batches(table))
