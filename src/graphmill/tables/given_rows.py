"""Reads as a table the few rows that a program or a request gives. Errors name the field at fault."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from graphmill.runtime.arrays import Array
from graphmill.runtime.errors import FieldError, InputError
from graphmill.tables.in_memory import as_polars
from graphmill.tables.pieces import RowTally
from graphmill.tables.table_file import TableFile, quoted

Row = Mapping[str, Any]
_NUMBERS = {int, float}


@contextmanager
def about(field: str) -> Iterator[None]:
    """Have errors say which field was bad. Advice to pass a flag is for commands, and is dropped."""
    try:
        yield
    except FieldError:
        raise
    except pl.exceptions.PolarsError as error:
        cause = str(error).partition("\n")[0][:200]
        raise FieldError(field, f"{field} holds a value of the wrong kind: {cause}.") from None
    except InputError as error:
        cause, *advice = str(error).splitlines()
        raise FieldError(field, " ".join([cause, *(x for x in advice if "--" not in x)])) from None


def as_name(value: object, place: str) -> str:
    """Return an id as text. The number 7 and the text "7" are one id."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, str | int | float | np.integer) and not isinstance(value, bool):
        name = str(value).strip()
        if name and value == value and name.encode(errors="replace").decode() == name:
            return name
    problem = "is empty" if value in (None, "") else f"is {quoted(value)}"
    raise InputError(f"{place} {problem}. An id is a number or a text.")


def as_names(field: str, values: Any) -> list[str]:
    """Return a list of ids, or a lone one, as text."""
    with about(field):
        values = [values] if isinstance(values, str | int) else values
        return [as_name(each, f"{field}[{at}]") for at, each in enumerate(values)]


def _flat(row: Row, prefix: str = "") -> Row:
    """Give a nested object the columns `a.b`, as a file of JSON lines does."""
    if dict not in set(map(type, row.values())) and not prefix:
        return row
    flat: dict[str, Any] = {}
    for name, value in row.items():
        column = f"{prefix}{name}"
        flat |= _flat(value, f"{column}.") if isinstance(value, dict) else {column: value}
    return flat


class GivenRows(TableFile):
    """Presents a list of dictionaries, or a polars or pandas frame, as a table called `field`."""

    typed = True

    def __init__(self, field: str, given: Any) -> None:
        super().__init__(Path(field), twins=False)
        if not isinstance(given, Sequence):
            given = as_polars(given, field).lazy().collect().to_dicts()
        for at in (i for i, each in enumerate(given) if not isinstance(each, Mapping)):
            raise InputError(f"{field}[{at}] must give a value for each column, by its name.")
        self.field, self.rows = field, [_flat(each) for each in given]
        self._name_columns(list({name: 0 for row in self.rows for name in row}), text_only=False)

    def __len__(self) -> int:
        return len(self.rows)

    def rows_estimate(self) -> int:
        return len(self)

    def _place(self, parsed: int) -> str:
        return f"{self.field}[{parsed}]"

    def place(self, row: int) -> str:
        return self._place(row)

    def _batches(self, columns: list[str], rows: int, tally: RowTally) -> Iterator[pl.DataFrame]:
        yield pl.DataFrame([self.column(name) for name in columns])

    def column(self, name: str) -> pl.Series:
        cells = [row.get(name) for row in self.rows]
        try:
            column = pl.Series(name, cells, strict=False)
            if column.null_count() > sum(each is None for each in cells):
                raise TypeError
        except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
            column = pl.Series(name, [object()])
        if column.dtype == pl.Object:
            raise InputError(f"{self.field}: column {quoted(name)} mixes kinds of value.")
        return column.cast(pl.String) if column.dtype == pl.Null else column

    def names(self, column: str) -> list[str]:
        return [
            as_name(row.get(column), f"{self.field}[{at}].{column}")
            for at, row in enumerate(self.rows)
        ]

    def plain_numbers(self, columns: list[str]) -> Array | None:
        """Return some columns as a matrix if every cell is a number, which needs no parsing."""
        return as_matrix([[row.get(name) for name in columns] for row in self.rows], len(columns))


def as_matrix(lists: list[Any], width: int) -> Array | None:
    """Return lists of `width` numbers that float32 can hold as a matrix, and None for anything else."""
    if not all(
        isinstance(each, list) and len(each) == width and set(map(type, each)) <= _NUMBERS
        for each in lists
    ):
        return None
    try:
        matrix = np.array(lists, np.float64)
    except OverflowError:
        return None
    return matrix if (np.abs(matrix) < 1e30).all() else None
