"""Defines the base class of all table readers, which give a user's table a batch of rows at a time.

A pass drops repeated headers and, given `totals_column`, a last row of totals. It updates the row counts.
"""

import csv
import difflib
import re
import unicodedata
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from itertools import groupby
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from graphmill.runtime.arrays import Array
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import MIB
from graphmill.store.inputs import InputFile
from graphmill.store.keys import key_of
from graphmill.tables.facts import Coverage, RowCount
from graphmill.tables.file_kinds import compression_of
from graphmill.tables.pieces import Piece, RowTally, pieces_of
from graphmill.tables.row_counts import HEADERS, TOTALS, row_count

MOST_COLUMNS = 50_000
BATCH_BYTES = 8 * MIB
BATCH_ROWS = 1 << 17
UNNAMED = ("Unnamed: ", "__index_level_")
"""How the columns begin that pandas and spreadsheets left without a name."""
_TOTALS = "total", "totals", "grand total", "sum"
_HEADER_CELLS = 4
"""A row repeats the header if this many of its cells do."""


def quoted(value: object, most: int = 60) -> str:
    """Return a user's value, safe and short enough for a message."""
    text = str(value)
    return repr(text if len(text) <= most else text[: most - 3] + "...")


def listed(values: Sequence[object], between: str = ", ") -> str:
    return between.join(map(quoted, values[:8])) + (", ..." if len(values) > 8 else "")


@lru_cache(MOST_COLUMNS)
def plain_name(column: str) -> str:
    """Return a name in lower case, without spaces. Neo4j's `a:type` is `a`, and `a:ID(group)` is `:id`."""
    name = re.sub(r"[ _-]", "", unicodedata.normalize("NFC", column).strip().lower())
    name = re.sub(r".*(:(id|startid|endid|label|ignore))(\(.*\))?$", r"\1", name)
    return re.sub(r"(?<=.):[a-z]+\d*(\[\]|\(.*\))?$", "", name)


def open_bytes(path: Path) -> pa.NativeFile:
    """Open a file, uncompressing it as its suffix says."""
    return pa.input_stream(path, compression_of(path))


def not_text(path: Path, encoding: str) -> InputError:
    return InputError(
        f"{path} is not {encoding.upper()} text. Save it as UTF-8, or name its "
        "encoding, as in --encoding cp1252 or --encoding utf-16."
    )


class TableFile(ABC):
    """Reads a table in pieces (see `pieces`), and counts every row. A subclass parses one format."""

    columns: list[str]
    typed, has_header, sure_of_header = False, True, True
    decimal_mark: str | None = "."
    doubtful_marks = ","
    """If `decimal_mark` is None, these marks could also stand between thousands."""
    day_first: bool | None = None
    usual_day_first: bool | None = None
    """The order to assume where no date shows one. A model brings it from its training data."""
    totals_column: str | None = None
    """A last row is left out if it has a word such as Total in this column."""

    def __init__(self, path: Path, twins: bool) -> None:
        """With `twins`, two columns may share a name, as an edge's ends often do."""
        self.path, self._twins, self.pieces = path, twins, [Piece()]
        self._notes: list[str] = []
        self._remarks: dict[str, str] = {}
        """These are notes, by kind, on what reading has met."""
        self._earlier_rows: int | None = None
        self._firsts = [0]
        self.twin_columns: list[str] = []

    @property
    def notes(self) -> list[str]:
        return [*self._notes, *self._remarks.values()]

    @abstractmethod
    def rows_estimate(self) -> int:
        """Count the rows cheaply, and so only roughly for text."""

    def piece_sizes(self) -> list[int]:
        """Do as `rows_estimate` for each Parquet part, or for the whole of another table."""
        return [self.rows_estimate()]

    def reader_bytes(self) -> int:
        """Return the memory that reading all the columns holds at once."""
        return 0

    def use_formats(self, decimal_comma: bool | None, day_first: bool | None) -> None:
        """Read numbers and dates as the user's flags say, where those are given."""
        self.day_first = day_first
        if decimal_comma is not None:
            self.decimal_mark = "," if decimal_comma else "."

    @abstractmethod
    def _place(self, parsed: int) -> str:
        """Say where the row lies that `_batches` gives at this index."""

    @abstractmethod
    def _batches(self, columns: list[str], rows: int, tally: RowTally) -> Iterator[pl.DataFrame]:
        """Parse the file, and count in `tally.unparsed` each line that is passed over."""

    def _batches_of(self, piece: Piece, columns: list[str], rows: int) -> Iterator[pl.DataFrame]:
        return self._batches(columns, rows, piece.tally)

    def _form(self) -> list[object]:
        """Return all that decides how a piece's bytes become rows."""
        return [self.columns, self.has_header, self.typed, self.totals_column]

    def _cut(self, file: InputFile, earlier: list[Piece], size: int) -> list[Piece]:
        """Cut the file into pieces, given those of an earlier reading that covered `size` bytes."""
        if len(earlier) == 1 and earlier[0].checksum == file.checksum:
            return earlier
        was = range(sum(each.tally.rows for each in earlier)) if earlier else None
        return [Piece(checksum=file.checksum, was=was)]

    def continue_from(self, file: InputFile, earlier: Coverage | None) -> None:
        """Find which pieces an earlier reading covered. Call it, even with none, before `coverage`."""
        earlier = earlier if earlier and earlier["form"] == key_of(self._form()) else None
        before, self._file = pieces_of(earlier) if earlier else [], file
        self._earlier_rows = sum(each.tally.rows for each in before) if earlier else None
        self._firsts = [0]
        self.pieces = self._cut(file, before, earlier["bytes"] if earlier else 0)
        if earlier and any(each.known for each in self.pieces):
            self._remarks = earlier["remarks"] | self._remarks
            self.day_first = earlier["day_first"] if self.day_first is None else self.day_first

    @property
    def only_added(self) -> bool:
        """Return whether every row of the earlier reading is still there as it was."""
        return self.known_rows == self._earlier_rows

    @property
    def known_rows(self) -> int:
        return sum(each.tally.rows for each in self.pieces if each.known)

    def coverage(self) -> Coverage:
        """Describe the pieces, once each has been read or is known."""
        pieces = self.pieces
        if pieces[0].span:  # a text file's are one from now on
            pieces = [Piece(checksum=self._file.checksum, tally=self._tally)]
        return {
            "form": key_of(self._form()),
            "bytes": self._file.size,
            "pieces": [each.facts() for each in pieces],
            "day_first": self.day_first,
            "remarks": self._remarks,
        }

    @property
    def _tally(self) -> RowTally:
        return sum((each.tally for each in self.pieces), RowTally())

    @contextmanager
    def _reading(self, part: Path | None = None) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, pl.exceptions.PolarsError, csv.Error, OSError) as error:
            self._diagnose()
            cause = str(error).strip().partition("\n")[0][:300]
            path = part or self.path
            raise InputError(f"{path} cannot be read: {cause}. Save it again.") from None

    def _diagnose(self) -> None:  # noqa: B027
        """After the fast parser has failed, raise an error that names the line, if one can be found."""

    def _name_columns(self, names: list[str], text_only: bool) -> None:
        """Set `columns`. Only a table that is `text_only` can hold its own header as a row."""
        if len(names) > MOST_COLUMNS:
            raise InputError(
                f"{self.path} has {len(names):,} columns, and the limit is {MOST_COLUMNS:,}. "
                "Put the features in one column of vectors, or in a matrix."
            )
        self.columns, self.twin_columns = list(names), []
        for name, count in Counter(names).items():
            if count == 2 and self._twins and (second := f"{name} (2)") not in names:
                self.columns[names.index(name, names.index(name) + 1)] = second
                self.twin_columns = self.twin_columns or [name, second]
            elif count > 1:
                problem = f"has {count} columns called {quoted(name)}"
                raise InputError(f"{self.path} {problem}. Rename one.")
        self._names, self._alike = set(self.columns), defaultdict[str, list[str]](list)
        for name in self.columns:
            self._alike[plain_name(name)].append(name)
        cells = zip(self.columns, names, strict=True) if text_only and self.has_header else ()
        named = [(column, cell) for column, cell in cells if not cell.startswith(UNNAMED)]
        self._header = dict(named[:_HEADER_CELLS])

    def _without_data(self, frame: pl.DataFrame) -> dict[str, Array]:
        """Return, by reason, the rows that hold no data. Joining files end to end repeats the header."""
        rows = np.arange(len(frame) if self._header else 0)
        for column, name in self._header.items():
            cells = frame[column] if len(rows) == len(frame) else frame[column].gather(rows)
            pattern = rf'(?i)^[\s\u{{feff}}#%"]*{pl.escape_regex(name)}[\s"]*$'
            rows = rows[cells.cast(pl.String).str.contains(pattern).arg_true().to_numpy()]
            if not len(rows):
                break
        return {HEADERS: rows}

    def _data_rows(self, frame: pl.DataFrame, tally: RowTally) -> Array:
        kept = np.ones(len(frame), bool)
        for reason, rows in self._without_data(frame).items():
            kept[rows] = False
            tally.dropped[reason] += len(rows)
        tally.parsed += len(frame)
        return kept

    def batches(
        self, columns: Sequence[str], rows: int = BATCH_ROWS, skip_known: bool = False
    ) -> Iterator[tuple[int, pl.DataFrame]]:
        """Yield (index of the first row, about `rows` rows), with at least `columns`."""
        first = 0
        for piece in (each for each in self.pieces if not each.known):
            piece.tally = RowTally()
        for number, piece in enumerate(self.pieces):
            self._firsts[number : number + 1] = [first]
            if not (skip_known and piece.known):
                yield from self.piece_batches(piece, first, columns, rows)
            first += piece.tally.rows

    def piece_start(self, row: int) -> int:
        """Return the first row of the piece in which `batches` has given this row."""
        return self._firsts[bisect_right(self._firsts, row) - 1]

    def piece_batches(
        self, piece: Piece, first: int, columns: Sequence[str], rows: int = BATCH_ROWS
    ) -> Iterator[tuple[int, pl.DataFrame]]:
        """Do as `batches` for one piece, whose first row has the index `first`."""
        totals, held = self.totals_column if piece is self.pieces[-1] else None, None
        wanted = [*columns, *self._header, *filter(None, [self.totals_column])]
        tally = RowTally()
        reading = replace(piece, tally=tally)
        piece.tally = piece.tally if piece.known else tally
        with self._reading():
            for frame in self._batches_of(reading, list(dict.fromkeys(wanted)), rows):
                kept = self._data_rows(frame, tally)
                frame = frame if kept.all() else frame.filter(kept)
                if len(frame) and held is not None:
                    frame, held = pl.concat([held, frame], how="vertical_relaxed"), None
                if len(frame) and totals and str(frame[totals][-1]).strip(" :").lower() in _TOTALS:
                    frame, held = frame[:-1], frame[-1:]
                if len(frame):
                    yield first, frame
                first += len(frame)
        tally.dropped[TOTALS] += held is not None

    def place(self, row: int) -> str:
        """Say where a user finds the row with this index, as in "edges.csv, line 12"."""
        tally = RowTally()
        with self._reading():
            for frame in self._batches([*self._header] or self.columns[:1], BATCH_ROWS, tally):
                kept = np.flatnonzero(self._data_rows(frame, tally))
                if row < len(kept):
                    return self._place(tally.parsed - len(frame) + int(kept[row]))
                row -= len(kept)
        return str(self.path)

    def row_count(self, used: int, left_out: Mapping[str, int]) -> RowCount:
        """Account for the latest pass, given what the caller did with the rows that it got."""
        tally = self._tally
        reasons = tally.unparsed + tally.dropped + Counter(left_out)
        return row_count(self.path, tally.parsed + tally.unparsed.total(), used, reasons)

    def find(self, name: str) -> str | None:
        """Return the column called `name` or, failing that, the one with the same plain name."""
        if name in self._names:
            return name
        alike = self._alike.get(plain_name(name), []) if name else []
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
        """Say what each column was taken to be, with a long run of like columns as one entry."""
        rows = []
        for what, run in groupby(self.columns, taken.__getitem__):
            names = list(run)
            if len(names) > 5:
                names = [f"{names[0]} ... {names[-1]} ({len(names):,} columns)"]
            rows += [{"file": self.path.name, "column": name, "read as": what} for name in names]
        return rows
