"""A user's table, read a batch at a time."""

import csv
import difflib
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

import polars as pl
import pyarrow as pa

from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import MIB

MOST_COLUMNS = 50_000
BATCH_BYTES = 8 * MIB
BATCH_ROWS = 1 << 17


def quoted(value: object, most: int = 60) -> str:
    """A user's value, safe and short enough for a message."""
    text = str(value)
    return repr(text if len(text) <= most else text[: most - 3] + "...")


def listed(values: Sequence[object], between: str = ", ") -> str:
    return between.join(map(quoted, values[:8])) + ", ..." * (len(values) > 8)


def plain_name(column: str) -> str:
    """In lower case, without spaces. Neo4j's `name:type` is `name`, and `name:ID(group)` is `:id`."""
    name = re.sub(r"[ _-]", "", column.strip().lower())
    name = re.sub(r".*(:(id|startid|endid|label|ignore))(\(.*\))?$", r"\1", name)
    return re.sub(r"(?<=.):[a-z]+(\[\]|\(.*\))?$", "", name)


class TableFile(ABC):
    columns: list[str]
    typed, has_header, sure_of_header = False, True, True
    decimal_mark: str | None = "."
    doubtful_marks = ","
    """Where `decimal_mark` is None: those that could also stand between thousands."""
    day_first: bool | None = None
    skipped: Sequence[str] = ()
    """The lines above it."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @abstractmethod
    def rows_estimate(self) -> int:
        """How many rows there are, cheaply, and so only roughly for text."""

    @abstractmethod
    def reader_bytes(self) -> int:
        """What reading all the columns holds at once."""

    @abstractmethod
    def place(self, row: int) -> str:
        """Where a user finds the row with this index, such as "edges.csv, line 12"."""

    @abstractmethod
    def _batches(self, columns: list[str], rows: int) -> Iterator[pl.DataFrame]: ...

    @contextmanager
    def _reading(self, part: Path | None = None) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, UnicodeError, csv.Error, OSError) as error:
            raise InputError(
                self._explain(error).replace(str(self.path), str(part or self.path), 1)
            ) from None

    def _explain(self, error: Exception) -> str:
        return f"{self.path} cannot be read: {str(error).strip()[:300]}. Save it again."

    def _check_columns(self) -> None:
        if len(self.columns) > MOST_COLUMNS:
            raise InputError(
                f"{self.path} has {len(self.columns):,} columns, and the limit is {MOST_COLUMNS:,}. "
                "Put the features in one column of vectors, or in a matrix."
            )
        self._names = set(self.columns)
        for name, count in Counter(self.columns).items():
            if count > 1:
                raise InputError(
                    f"{self.path} has {count} columns called {quoted(name)}. Rename one."
                )

    def batches(
        self, columns: Sequence[str], rows: int = BATCH_ROWS
    ) -> Iterator[tuple[int, pl.DataFrame]]:
        """(index of the first row, about `rows` rows), with at least `columns`."""
        first = 0
        with self._reading():
            for frame in self._batches(list(dict.fromkeys(columns)), rows):
                if len(frame):
                    yield first, frame
                first += len(frame)

    def find(self, name: str) -> str | None:
        """The column called `name` or, failing that, the one whose plain name is its."""
        if name in self._names:
            return name
        alike = [each for each in self.columns if name and plain_name(each) == plain_name(name)]
        return alike[0] if len(alike) == 1 else None

    def require(self, name: str, remedy: str) -> str:
        if found := self.find(name):
            return found
        near = difflib.get_close_matches(name, self.columns, 1)
        hint = f" Did you mean {quoted(near[0])}?" if near else ""
        raise InputError(
            f"{self.path} has no column {name!r}. Its columns are {listed(self.columns)}.{hint}\n{remedy}"
        )

    def described(self, taken: dict[str, str]) -> list[dict[str, str]]:
        """What each column was taken to be, with a long run of like ones as one."""
        rows = []
        for what, run in groupby(self.columns, taken.__getitem__):
            names = list(run)
            shown = (
                [f"{names[0]} ... {names[-1]} ({len(names):,} columns)"]
                if len(names) > 5
                else names
            )
            rows += [{"file": self.path.name, "column": name, "read as": what} for name in shown]
        return rows

    def notes(self) -> list[str]:
        return [
            f"Above the table in {self.path.name}, and not read: {listed(self.skipped)}."
        ] * bool(self.skipped)
