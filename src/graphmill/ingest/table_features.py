"""Which columns of a node table are features, and their values."""

import numpy as np
import polars as pl

from graphmill.ingest.cells import as_numbers, first_true
from graphmill.ingest.table_file import TableFile, TextFile, quoted
from graphmill.runtime.arrays import Rows
from graphmill.runtime.errors import InputError

SAMPLE_ROWS = 1024
_ROW_NUMBERS = ("Unnamed: ", "__index_level_")


class FeatureColumns:
    """Every column of numbers or of lists of numbers, apart from those `taken` for something else."""

    def __init__(
        self, table: TableFile, taken: list[str], expected: tuple[str, ...] | None
    ) -> None:
        self._table = table
        others = [name for name in table.columns if name not in taken]
        sample = next(table.batches(table.columns, SAMPLE_ROWS), (0, None))[1]
        if sample is None:
            raise InputError(f"{table.path} has no rows. It needs one for each node.")
        if expected is None:
            self.names = [
                name
                for name in self._numeric(sample.select(others))
                if not name.startswith(_ROW_NUMBERS)
            ]
        else:
            remedy = "The model was trained with it, so add it."
            self.names = [table.require(name, remedy) for name in expected]
        chosen = set(self.names)
        self.left_out = [name for name in others if name not in chosen]
        self._lists = {
            name: len(next(iter(sample[name].drop_nulls()), ()))
            for name in self.names
            if sample[name].dtype.is_nested()
        }
        self.width = len(self.names) - len(self._lists) + sum(self._lists.values())
        if not self.width:
            seen = (
                f" ({', '.join(map(quoted, self.left_out[:5]))} are not)" if self.left_out else ""
            )
            raise InputError(
                f"{table.path} has no features. Add columns of numbers{seen}, "
                "or a Parquet column of lists of numbers."
            )

    @property
    def by_name(self) -> bool:
        """Whether each feature has a column, and so a name, of its own."""
        return not self._lists

    def _numeric(self, sample: pl.DataFrame) -> list[str]:
        if isinstance(self._table, TextFile):
            # One number makes a column numeric, so that its other cells are errors, not ignored.
            number = r"^\s*[-+]?[0-9.,]*[0-9][0-9.,]*([eE][-+]?[0-9]+)?\s*$"
            found = sample.select(pl.all().str.contains(number).any())
            return [column.name for column in found if column[0]]
        inner = {name: getattr(dtype, "inner", dtype) for name, dtype in sample.schema.items()}
        return [name for name, dtype in inner.items() if dtype.is_numeric() or dtype == pl.Boolean]

    def _list_values(self, first: int, column: pl.Series) -> pl.Series:
        width = self._lists[column.name]
        lengths = column.list.len() if column.dtype == pl.List else column.arr.len()
        if (row := first_true(lengths.ne_missing(width))) is not None:
            raise InputError(
                f"{self._table.place(first + row)}: column {column.name!r} has "
                f"{lengths[row] or 0} values, but the first row has {width}.\n"
                "Give every node the same number of features."
            )
        return column.cast(pl.Array(pl.Float32, width))

    def values(self, first: int, frame: pl.DataFrame) -> Rows:
        """The features of a batch that starts at row `first`. Refuses all but finite numbers."""
        if self.by_name:
            matrix = as_numbers(frame.select(self.names)).to_numpy(order="c")
        else:
            matrix = np.column_stack(
                [
                    self._list_values(first, frame[name]).to_numpy()
                    if name in self._lists
                    else as_numbers(frame.select(name)).to_numpy()
                    for name in self.names
                ]
            )
        if not np.isfinite(matrix).all():
            row, column = (int(i) for i in np.argwhere(~np.isfinite(matrix))[0])
            raise InputError(
                f"{self._table.place(first + row)}: {self._describe(frame, row, column)}.\n"
                "Features must be finite numbers, with '.' for the decimal point. Mend or fill the cell."
            )
        return matrix

    def _describe(self, frame: pl.DataFrame, row: int, column: int) -> str:
        for name in self.names:
            if column < self._lists.get(name, 1):
                break
            column -= self._lists.get(name, 1)
        cell, where = frame[name][row], f"column {name!r}"
        if name in self._lists:
            cell, where = cell[column], f"value {column} of {where}"
        return f"{where} is " + (
            "empty" if cell in (None, "") else "NaN" if cell != cell else quoted(cell)
        )
