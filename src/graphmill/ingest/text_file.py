"""A table as text, or as a spreadsheet's first sheet.

pyarrow cuts it into cells, because its reader holds a bounded amount and maps nothing. Every cell is
read as text; what a column means is decided by the caller.
"""

import csv
import io
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.csv

from graphmill.ingest.table_file import TableFile
from graphmill.ingest.text_layout import (
    COMMENT,
    WHITESPACE,
    Record,
    choose_delimiter,
    decimal_mark,
    first_row,
    is_blank,
)
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import MIB, format_size

LONGEST_LINE = 2 * MIB
SAMPLE_LINES = 500
csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))


def _sheet_as_csv(path: Path) -> bytes:
    import fastexcel

    try:
        sheet = fastexcel.read_excel(path).load_sheet(
            0, header_row=None, skip_rows=0, dtypes="string"
        )
    except fastexcel.FastExcelError as error:
        raise InputError(
            f"{path} cannot be read as a spreadsheet: {str(error).splitlines()[0]}."
        ) from None
    return sheet.to_polars().write_csv(include_header=False).encode()


class TextFile(TableFile):
    def __init__(
        self, path: Path, encoding: str | None, is_header: Callable[[list[str]], bool]
    ) -> None:
        """`is_header` knows a header by its names. Call `use_header` before reading."""
        super().__init__(path)
        self._sheet = _sheet_as_csv(path) if path.suffix.lower() == ".xlsx" else None
        self._encoding = "utf-8" if self._sheet or not encoding else encoding
        with self._reading():
            self._sample, self._whole = self._read_sample()
            if is_blank(self._sample):
                raise InputError(f"{path} is empty: it has no line of text.")
            self.delimiter, self._quotes = (
                (",", True) if self._sheet else self._dialect(self._sample)
            )
            *self._starts, cells = first_row(self._sample, self.delimiter, self._quotes, is_header)
        self.doubtful_marks = ",." if self.delimiter == ";" else ","
        self.skipped = [line.strip() for line in self._sample[: self._starts[0]] if line.strip()]
        # Spreadsheets and pandas leave some columns unnamed.
        self.first_line = [name.strip() or f"Unnamed: {i}" for i, name in enumerate(cells)]
        self.columns, self.has_header = self.first_line, True

    def use_header(self, has_header: bool) -> None:
        """Without one, the columns are called 1, 2, 3..."""
        self.has_header = has_header
        self.columns = (
            self.first_line if has_header else [str(i + 1) for i in range(len(self.first_line))]
        )
        self._check_columns()

    def _dialect(self, lines: list[str]) -> tuple[str, bool]:
        """The delimiter, and whether quotes enclose cells."""
        delimiter = choose_delimiter(lines)
        return delimiter, delimiter != WHITESPACE

    def _bytes(self) -> pa.NativeFile:
        return pa.input_stream(pa.py_buffer(self._sheet) if self._sheet is not None else self.path)

    def _open(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(self._bytes(), self._encoding, newline="")

    def _read_sample(self) -> tuple[list[str], bool]:
        """The first lines, and whether they are all."""
        lines, size = list[str](), 0
        with self._open() as text:
            while len(lines) < SAMPLE_LINES and (size < MIB or len(lines) < 3):
                if not (line := text.readline(LONGEST_LINE)):
                    return lines, True
                if len(line) == LONGEST_LINE:
                    raise pa.ArrowInvalid("straddling")
                if "\0" in line and not lines:
                    raise UnicodeError
                lines.append(line if lines else line.removeprefix("\ufeff"))
                size += len(line)
        return lines, False

    @cached_property
    def decimal_mark(self) -> str | None:  # type: ignore[override]
        return "." if self._sheet else decimal_mark(self._sample, self.delimiter)

    def _records(self) -> Iterator[Record]:
        """The data's rows. Slow, so kept for messages."""
        above = self._starts[self.has_header]
        with self._open() as text:
            lines = (line.removeprefix("\ufeff") for line in islice(text, above, None))
            if self.delimiter == WHITESPACE:
                found = (
                    (i, line.split())
                    for i, line in enumerate(lines, above + 1)
                    if not COMMENT.match(line)
                )
            else:
                quoting = csv.QUOTE_MINIMAL if self._quotes else csv.QUOTE_NONE
                reader = csv.reader(lines, delimiter=self.delimiter, quoting=quoting)  # type: ignore[arg-type]
                found = ((above + reader.line_num, cells) for cells in reader)
            for line, cells in found:
                if not is_blank(cells) and (
                    len(cells) == len(self.columns) or not COMMENT.match(cells[0])
                ):
                    yield line, cells

    def rows_estimate(self) -> int:
        lines = self._sample[self._starts[1] :] or self._sample
        size = len(self._sheet or b"") or self.path.stat().st_size
        return (
            len(lines)
            if self._whole
            else max(len(lines), size * len(lines) // sum(map(len, lines)))
        )

    def reader_bytes(self) -> int:
        return 4 * len(self._sheet or b"") + min(
            self.path.stat().st_size, 32 * LONGEST_LINE
        )  # read ahead

    def place(self, row: int) -> str:
        with self._reading():
            return f"{self.path}, line {next(islice(self._records(), row, None), (0,))[0]}"

    def _explain(self, error: Exception) -> str:
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            return (
                f"{self.path} is not {self._encoding.upper()} text. Save it as UTF-8, or name its "
                "encoding, as in --encoding cp1252 or --encoding utf-16."
            )
        if "straddl" in str(error):
            return (
                f"{self.path} has a line of over {format_size(LONGEST_LINE)}, the limit, or a quote that "
                "is never closed. Mend it, or use Parquet."
            )
        if "columns, got" in str(error):
            with self._reading():
                for line, cells in self._records():
                    if len(cells) != len(self.columns):
                        rule = "needs quotes" if self._quotes else "cannot be read"
                        return (
                            f"{self.path}, line {line}: {len(cells)} cells, but the table has "
                            f"{len(self.columns)} columns.\nMend the line; a cell that holds "
                            f"{self.delimiter!r} {rule}."
                        )
        return super()._explain(error)

    def _skip_if_no_data(self, row: pa.csv.InvalidRow) -> str:
        return (
            "error"
            if row.text.replace(self.delimiter, "").strip() and not COMMENT.match(row.text)
            else "skip"
        )

    def _split(self, lines: pl.Series) -> pl.DataFrame:
        lines = lines.filter(~lines.str.contains(r"^\s*(#|%|//|$)"))
        cells = lines.str.extract_all(r"\S+")
        if (cells.list.len() != len(self.columns)).any():
            raise pa.ArrowInvalid("expected other columns, got these")
        return pl.DataFrame({name: cells.list.get(i) for i, name in enumerate(self.columns)})

    def _batches(self, columns: list[str], rows: int) -> Iterator[pl.DataFrame]:
        if self._whole and len(few := list(islice(self._records(), 2))) < 2:
            if few and len(few[0][1]) != len(self.columns):
                raise pa.ArrowInvalid("expected other columns, got these")
            # pyarrow refuses a lone line that no line break ends.
            yield pl.DataFrame([cells for _, cells in few], self.columns, orient="row")
            return
        spaced = self.delimiter == WHITESPACE
        names = ["line"] if spaced else self.columns
        with pa.csv.open_csv(
            self._bytes(),
            pa.csv.ReadOptions(
                block_size=LONGEST_LINE,
                skip_rows=self._starts[self.has_header],
                column_names=names,
                encoding=self._encoding,
            ),
            pa.csv.ParseOptions(
                delimiter="\x1f" if spaced else self.delimiter,
                quote_char='"' if self._quotes else False,
                newlines_in_values=self._quotes,
                invalid_row_handler=self._skip_if_no_data,
            ),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        ) as reader:
            for frame in map(pl.DataFrame, reader):
                if spaced:
                    yield self._split(frame["line"])
                elif (frame[columns[0]].str.strip_chars() == "").any():
                    # Spreadsheets write a blank row as its delimiters.
                    yield frame.filter(pl.any_horizontal(pl.all().str.strip_chars() != ""))
                else:
                    yield frame
