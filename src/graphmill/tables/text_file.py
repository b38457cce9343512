"""Reads delimited text, or a spreadsheet's first sheet, as a table.

pyarrow cuts it into cells, because its reader holds a bounded amount and maps nothing. Every cell is
read as text; what a column means is decided by the caller. Blank lines, comments and titles are
skipped. Parsing wraps `sys.unraisablehook`, which still gets every failure but ours.
"""

import io
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv

from graphmill.runtime.arrays import Array
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import MIB
from graphmill.store.inputs import InputFile
from graphmill.tables.file_kinds import compression_of, kind_of
from graphmill.tables.header_evidence import header_evidence
from graphmill.tables.pieces import Piece, RowTally
from graphmill.tables.row_counts import BLANK, COMMENTS, TITLES, TOTALS
from graphmill.tables.spreadsheet import sheet_as_csv
from graphmill.tables.table_file import UNNAMED, TableFile, listed, not_text, open_bytes, quoted
from graphmill.tables.text_layout import (
    COMMENT,
    MARKED,
    WHITESPACE,
    choose_delimiter,
    cut,
    decimal_mark,
    first_row,
    given_delimiter,
    is_blank,
    is_parsed_as_csv,
)
from graphmill.tables.text_lines import (
    LONGEST_LINE,
    TextRecord,
    check_joined_lines,
    lines_of,
    records_of,
)

SAMPLE_LINES = 500
WIDE, WIDE_CELLS = 4096, 3 << 19
"""pyarrow spends a kilobyte on each column of each block, so a wider table is cut by the csv module."""


def _has_line_breaks(batch: pa.RecordBatch) -> bool:
    texts = (bytes(column.buffers()[2] or b"") for column in batch.columns)
    return any(b"\n" in text or b"\r" in text for text in texts)


def _hush_undecodable_rows() -> None:
    """Wrap `sys.unraisablehook`, to hide pyarrow's traceback for a row that it cannot decode."""
    hook = sys.unraisablehook
    if getattr(hook, "__module__", None) == __name__:
        return

    def filtered(failure: Any) -> None:
        ours = getattr(failure.object, "__module__", None) == __name__
        if not (ours and isinstance(failure.exc_value, UnicodeError)):
            hook(failure)

    sys.unraisablehook = filtered


class TextFile(TableFile):
    def __init__(
        self,
        path: Path,
        encoding: str | None,
        is_header: Callable[[list[str]], bool],
        twins: bool,
        separator: str | None = None,
    ) -> None:
        """`is_header` knows a header by its names. Call `use_header` before reading."""
        super().__init__(path, twins)
        self._sheet, self._ready, self._quotes_checked = None, False, False
        if path.suffix.lower() == ".xlsx":
            self._sheet, self._notes = sheet_as_csv(path)
        self._encoding = "utf-8" if self._sheet or not encoding else encoding
        with self._reading():
            self._sample, self._whole = self._read_sample()
            if is_blank(self._sample):
                raise InputError(f"{path} is empty: it has no line of text.")
            if self._sheet:
                self.delimiter, self._quotes = ",", True
            elif given := given_delimiter(self._sample, separator):
                self.delimiter, self._quotes = given, is_parsed_as_csv(given)
            else:
                self.delimiter, self._quotes = self._dialect(self._sample)
            # _starts[0] lines lie above the table, and _starts[1] above its second row.
            *self._starts, cells = first_row(self._sample, self.delimiter, self._quotes, is_header)
            # A stray quote in a title or the header would hide the rows that it swallows.
            next(self._records(self._starts[1] - 1), None)
        self.doubtful_marks = ",." if self.delimiter == ";" else ","
        self._titles = [line.strip() for line in self._sample[: self._starts[0]] if line.strip()]
        self._titles = [line for line in self._titles if line.strip(self.delimiter)]
        if self._titles:
            titles = listed(self._titles)
            self._notes.append(f"Above the table in {path.name}, and not read: {titles}.")
        # Spreadsheets and pandas leave some columns unnamed.
        self.first_line = [name.strip() or f"Unnamed: {i}" for i, name in enumerate(cells)]
        self.columns, self.has_header = self.first_line, True

    def use_header(self, has_header: bool) -> None:
        """Say whether the first line is a header. Without one, the columns are called 1, 2, 3..."""
        self.has_header, self._ready = has_header, True
        numbers = [str(i + 1) for i in range(len(self.first_line))]
        self._name_columns(self.first_line if has_header else numbers, text_only=True)

    @cached_property
    def header_evidence(self) -> int:
        """This is above 0 if the first line's cells look like names, and below 0 if they look like data."""
        rows = cut(self._sample[self._starts[1] :], self.delimiter, self._quotes)
        cells = ["" if each.startswith(UNNAMED) else each for each in self.first_line]
        return header_evidence(cells, [row for row in rows if len(row) == len(cells)])

    def keep_first_row(self) -> None:
        """Take the first line for a header, unless it looks like data."""
        if self.sure_of_header:
            return
        self.use_header(self.header_evidence >= 0)
        self.sure_of_header = True
        if not self.has_header:
            self._notes.append(
                f"The first line of {self.path.name} is like the others, so it is read as a row, and "
                "the columns are called 1, 2, 3... To name them, add a header."
            )

    def _dialect(self, lines: list[str]) -> tuple[str, bool]:
        """Return the delimiter, and whether quotes enclose cells."""
        delimiter = choose_delimiter(lines, kind_of(self.path))
        return delimiter, is_parsed_as_csv(delimiter)

    def _bytes(self) -> pa.NativeFile:
        return open_bytes(self.path) if self._sheet is None else pa.BufferReader(self._sheet)

    @contextmanager
    def _text(self) -> Iterator[TextIO]:
        try:
            with io.TextIOWrapper(self._bytes(), self._encoding, newline="") as text:
                yield text
        except UnicodeError:
            raise not_text(self.path, self._encoding) from None

    def _read_sample(self) -> tuple[list[str], bool]:
        """Return the first lines, and whether they are all."""
        lines, size = list[str](), 0
        with self._text() as text:
            for line in lines_of(self.path, text):
                if "\0" in line and not lines:
                    raise not_text(self.path, self._encoding)
                if len(lines) == SAMPLE_LINES or (size > MIB and len(lines) > 2):
                    return lines, False
                lines.append(line)
                size += len(line)
        return lines, True

    @cached_property
    def decimal_mark(self) -> str | None:  # type: ignore[override]
        return "." if self._sheet else decimal_mark(self._sample, self.delimiter)

    @cached_property
    def _comment(self) -> str:
        """Return the pattern of a comment among the lines that do not fit the table.

        Where ids begin with # or the like, such a line is more likely a broken row.
        """
        rows = cut(self._sample[self._starts[1] :], self.delimiter, self._quotes)
        firsts = (cells[0] for cells in rows if len(cells) == len(self.first_line))
        marked_ids = any(re.match(MARKED, each) and not re.match(COMMENT, each) for each in firsts)
        return COMMENT if marked_ids else MARKED

    def _reason_to_skip(self, line: str) -> str | None:
        """Say why a line with the wrong number of cells is no row, or return None if it is a broken one."""
        if not line.replace(self.delimiter, "").strip():
            return BLANK
        one_line = not re.search("[\r\n]", line.strip())
        return COMMENTS if one_line and re.match(self._comment, line) else None

    def _records(self, above: int) -> Iterator[TextRecord]:
        """Yield the records that end after line `above`. It is slow, so it is kept for checks."""
        with self._text() as text:
            found = records_of(self.path, text, self.delimiter, self._quotes)
            yield from (each for each in found if each.line + len(each.lines) > above + 1)

    def _rows(self, tally: RowTally) -> Iterator[TextRecord]:
        """Yield the records that `_batches` does, and refuse a broken one."""
        for record in self._records(self._starts[self.has_header]):
            line = "".join(record.lines)
            if len(record.cells) == len(self.columns):
                if self.delimiter != WHITESPACE or not re.match(COMMENT, line):
                    yield record
                else:
                    tally.unparsed[COMMENTS] += 1
            elif reason := self._reason_to_skip(line):
                tally.unparsed[reason] += bool(line.strip("\r\n"))
            else:
                rule = "needs quotes" if self._quotes else "cannot be read"
                spanned = len(record.lines)
                joined = f" Its quotes join {spanned:,} lines." if spanned > 1 else ""
                raise InputError(
                    f"{self.path}, line {record.line}: {len(record.cells)} cells, but the table has "
                    f"{len(self.columns)} columns.{joined}\nMend the line; a cell that holds "
                    f"{self.delimiter!r} {rule}."
                )

    def _check_lines(self) -> None:
        count, some = 0, list[TextRecord]()
        for record in (each for each in self._rows(RowTally()) if len(each.lines) > 1):
            count, some = count + 1, [*some, record][:20]
        if count:
            check_joined_lines(self.path, some, self.delimiter)
            self._remarks["line breaks"] = (
                f"Rows of {self.path.name} with a line break inside a quoted cell: {count:,}. "
                f"The first begins on line {some[0].line}."
            )
        self._quotes_checked = True

    def _diagnose(self) -> None:
        if self._ready:
            with suppress(OSError, pa.ArrowException):  # the caller reports these
                self._check_lines()

    def rows_estimate(self) -> int:
        lines = self._sample[self._starts[1] :] or self._sample
        size = len(self._sheet or b"") or self.path.stat().st_size
        estimate = 0 if self._whole else size * len(lines) // sum(map(len, lines))
        return max(len(lines), estimate)

    def reader_bytes(self) -> int:
        read_ahead = min(self.path.stat().st_size, 32 * LONGEST_LINE)
        return 4 * len(self._sheet or b"") + read_ahead + 2000 * len(self.columns)

    def _place(self, parsed: int) -> str:
        return f"{self.path}, line {next(islice(self._rows(RowTally()), parsed, None)).line}"

    def _without_data(self, frame: pl.DataFrame) -> dict[str, Array]:
        """Find the rows that hold no data. Spreadsheets write a blank row as its delimiters."""
        blank = np.arange(len(frame))
        for column in map(frame.to_series, range(frame.width)):
            cells = column if len(blank) == len(frame) else column.gather(blank)
            if not len(blank := blank[cells.str.contains(r"^\s*$").arg_true().to_numpy()]):
                break
        return super()._without_data(frame) | {BLANK: blank}

    def _split(self, lines: pl.Series, tally: RowTally) -> pl.DataFrame:
        """Cut lines at whitespace or at a longer delimiter, which pyarrow cannot do."""
        spaced = self.delimiter == WHITESPACE
        cells = lines.str.extract_all(r"\S+") if spaced else lines.str.split(self.delimiter)
        fitting = cells.list.len() == len(self.columns)
        if spaced:
            fitting &= ~lines.str.contains(COMMENT)
        for line in lines.filter(~fitting):
            if not (reason := self._reason_to_skip(line)):
                raise pa.ArrowInvalid("a line has another number of cells")
            tally.unparsed[reason] += 1
        cells = cells.filter(fitting)
        return pl.DataFrame({name: cells.list.get(i) for i, name in enumerate(self.columns)})

    def _form(self) -> list[object]:
        return [*super()._form(), self.delimiter, self._quotes, self.decimal_mark, self._comment]

    def _cut(self, file: InputFile, earlier: list[Piece], size: int) -> list[Piece]:
        """Cut the file in two if it begins with what was read before, and lines were added to that."""
        plain = not (self._sheet or self._whole or compression_of(self.path))
        if not (plain and len(earlier) == 1 and len(self.columns) <= WIDE):
            return super()._cut(file, earlier, size)
        (old,) = earlier
        if old.tally.dropped[TOTALS] or not file.adds_lines_to(old.checksum, size, self._encoding):
            return super()._cut(file, earlier, size)
        old.span = 0, size
        return [old, Piece(span=(size, file.size - size))]

    def _source(self, span: tuple[int, int] | None) -> tuple[pa.NativeFile, int, str]:
        """Return the bytes to parse, the number of lines above their rows, and their encoding."""
        above = self._starts[self.has_header] if not (span and span[0]) else 0
        # pyarrow refuses a file without rows, and a lone row that no line break ends.
        if self._whole:
            return pa.BufferReader("".join([*self._sample[above:], "\n"]).encode()), 0, "utf-8"
        source = pa.OSFile(str(self.path)).get_stream(*span) if span else self._bytes()
        if span and span[1] < LONGEST_LINE:
            source = pa.BufferReader(source.read(span[1]) + b"\n")
        return source, above, self._encoding

    def _parsed(self, names: list[str], piece: Piece) -> Iterator[pa.RecordBatch]:
        def on_invalid_row(row: pa.csv.InvalidRow) -> str:
            if reason := self._reason_to_skip(row.text):
                piece.tally.unparsed[reason] += 1
            return "skip" if reason else "error"

        _hush_undecodable_rows()
        source, above, encoding = self._source(piece.span)
        try:
            with pa.csv.open_csv(
                source,
                pa.csv.ReadOptions(
                    block_size=LONGEST_LINE, skip_rows=above, column_names=names, encoding=encoding
                ),
                pa.csv.ParseOptions(
                    delimiter=self.delimiter if is_parsed_as_csv(self.delimiter) else "\x1f",
                    quote_char='"' if self._quotes else False,
                    newlines_in_values=self._quotes,
                    invalid_row_handler=on_invalid_row,
                ),
                pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            ) as reader:
                yield from reader
        except UnicodeError:
            raise not_text(self.path, self._encoding) from None

    def _note_remarks(self, firsts: pl.Series) -> None:
        if "#" not in self._remarks and len(found := firsts.filter(firsts.str.starts_with("# "))):
            self._remarks["#"] = (
                f"A line of {self.path.name} that begins {quoted(found[0])} has a cell for each "
                "column, so it is not taken for a comment. If it is one, remove it."
            )

    def _wide_batches(self, tally: RowTally) -> Iterator[pl.DataFrame]:
        records, width = self._rows(tally), len(self.columns)
        while rows := [self._cells(each) for each in islice(records, WIDE_CELLS // width)]:
            frame = pl.DataFrame({str(at): row for at, row in enumerate(rows)})
            yield frame.transpose(column_names=self.columns)

    def _cells(self, record: TextRecord) -> pl.Series:
        if len(record.lines) > 1 and not self._quotes_checked:
            self._check_lines()
        return pl.Series(record.cells, dtype=pl.String)

    def _batches(self, columns: list[str], rows: int, tally: RowTally) -> Iterator[pl.DataFrame]:
        return self._batches_of(Piece(tally=tally), columns, rows)

    def _batches_of(self, piece: Piece, columns: list[str], rows: int) -> Iterator[pl.DataFrame]:
        by_line, tally = not is_parsed_as_csv(self.delimiter), piece.tally
        tally.unparsed[TITLES] = 0 if piece.span and piece.span[0] else len(self._titles)
        if len(self.columns) > WIDE:
            yield from self._wide_batches(tally)
            return
        for batch in self._parsed(["line"] if by_line else self.columns, piece):
            # pyarrow lets an open quote take the rest of the file, as one cell with line breaks.
            if self._quotes and not self._quotes_checked and _has_line_breaks(batch):
                self._check_lines()
            frame = pl.DataFrame(batch)
            self._note_remarks(frame.to_series().clear() if by_line else frame.to_series())
            yield self._split(frame["line"], tally) if by_line else frame
