"""A user's CSV, TSV or Parquet file, read a batch at a time.

pyarrow does the reading, because its readers hold a bounded amount and map nothing. Every text
cell is read as text; what a column means is decided by the caller, never guessed from its first rows.
"""

import csv
import difflib
import io
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import KIB, MIB

TEXT_BLOCK = 2 * MIB
BATCH_BYTES = 8 * MIB
BATCH_ROWS = 1 << 17


def quoted(value: object, most: int = 60) -> str:
    """A user's value, safe and short enough for a message."""
    text = str(value)
    return repr(text if len(text) <= most else text[: most - 3] + "...")


class TableFile(ABC):
    columns: list[str]
    header_hint, has_header = "", True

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
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, UnicodeError, csv.Error, OSError) as error:
            raise InputError(self._explain(error)) from None

    def _explain(self, error: Exception) -> str:
        return f"{self.path} cannot be read: {str(error).strip()[:300]}. Save it again."

    def _check_columns(self) -> None:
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
        """The column called `name`, in any letter case if no column has exactly that name."""
        alike = [each for each in self.columns if each.lower() == name.lower()]
        return name if name in self.columns else alike[0] if len(alike) == 1 else None

    def require(self, name: str, remedy: str) -> str:
        if found := self.find(name):
            return found
        near = difflib.get_close_matches(name, self.columns, 1)
        shown = ", ".join(map(quoted, self.columns[:8])) + ", ..." * (len(self.columns) > 8)
        hint = f" Did you mean {quoted(near[0])}?" if near else ""
        raise InputError(
            f"{self.path} has no column {name!r}. Its columns are {shown}.{hint}\n{remedy}{self.header_hint}"
        )


class ParquetFile(TableFile):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self._reading():
            self._file = pa.parquet.ParquetFile(path, buffer_size=64 * KIB, pre_buffer=False)
        self.columns = self._file.schema_arrow.names
        self._check_columns()

    def rows_estimate(self) -> int:
        return int(self._file.metadata.num_rows)

    def reader_bytes(self) -> int:
        if not self._file.num_row_groups:
            return 0
        # Each column holds a dictionary, a compressed page and a plain one, of about 1 MiB each.
        group = self._file.metadata.row_group(0)
        sizes = (group.column(i).total_uncompressed_size for i in range(group.num_columns))
        return sum(min(3 * MIB, 2 * size) for size in sizes)

    def place(self, row: int) -> str:
        return f"{self.path}, row {row + 1}"

    def _batches(self, columns: list[str], rows: int) -> Iterator[pl.DataFrame]:
        for batch in self._file.iter_batches(rows, columns=columns, use_threads=False):
            yield pl.DataFrame(batch)


class TextFile(TableFile):
    header_hint = " The column names must be on the first line, with nothing above them."

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self._reading(), self._open() as text:
            self._sample = text.read(TEXT_BLOCK // 8)
        header = self._sample.lstrip().partition("\n")[0].partition("\r")[0]
        if not header.strip():
            raise InputError(f"{path} is empty: it has no line of text.")
        self.delimiter, self._quotes = self._dialect(header)
        with self._reading():
            line, names = next(self._records())
        self._header_lines, self.columns = line, [name.strip() for name in names]
        # Spreadsheets and pandas leave some columns unnamed.
        self.columns = [name or f"Unnamed: {i}" for i, name in enumerate(self.columns)]
        self._check_columns()

    def _dialect(self, line: str) -> tuple[str, bool]:
        """The delimiter, and whether quotes enclose cells."""
        return max(",\t;", key=line.count), True

    def _open(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(pa.input_stream(self.path), "utf-8-sig", newline="")

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """(last line, cells) of each record. Slow, so kept for the header and for messages."""
        with self._open() as text:
            reader = csv.reader(
                text,
                delimiter=self.delimiter,
                quoting=csv.QUOTE_MINIMAL if self._quotes else csv.QUOTE_NONE,
            )
            yield from ((reader.line_num, cells) for cells in reader if "".join(cells).strip())

    def rows_estimate(self) -> int:
        lines = len(self._sample.splitlines())
        return max(
            lines - 1, int(self.path.stat().st_size * (lines - 1) / len(self._sample.encode()))
        )

    def reader_bytes(self) -> int:
        return min(self.path.stat().st_size, 32 * TEXT_BLOCK)  # pyarrow reads 32 blocks ahead

    def place(self, row: int) -> str:
        with self._reading():
            return (
                f"{self.path}, line {next(islice(self._records(), row + self.has_header, None))[0]}"
            )

    def _explain(self, error: Exception) -> str:
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            return f"{self.path} is not UTF-8 text. Save it as UTF-8."
        if "columns, got" in str(error):
            with self._reading():
                for line, cells in self._records():
                    if len(cells) != len(self.columns):
                        rule = "needs quotes" if self._quotes else "cannot be read"
                        return (
                            f"{self.path}, line {line}: {len(cells)} cells, but the first line has "
                            f"{len(self.columns)} columns.\nMend the line; a cell that holds "
                            f"{self.delimiter!r} {rule}, and no title may stand above the table."
                        )
        return super()._explain(error)

    def _skip_if_blank(self, row: pa.csv.InvalidRow) -> str:
        return "error" if row.text.replace(self.delimiter, "").strip() else "skip"

    def _batches(self, columns: list[str], rows: int) -> Iterator[pl.DataFrame]:
        if (
            len(self._sample) < TEXT_BLOCK // 8
            and len(few := list(islice(self._records(), 2))) == 1
        ):
            if not self.has_header:  # pyarrow refuses a lone line that no line break ends
                yield pl.DataFrame([few[0][1]], self.columns, orient="row")
            return
        with pa.csv.open_csv(
            self.path,
            pa.csv.ReadOptions(
                block_size=TEXT_BLOCK,
                skip_rows=self._header_lines * self.has_header,
                column_names=self.columns,
            ),
            pa.csv.ParseOptions(
                delimiter=self.delimiter,
                quote_char='"' if self._quotes else False,
                newlines_in_values=self._quotes,
                invalid_row_handler=self._skip_if_blank,
            ),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(self.columns, pa.string())),
        ) as reader:
            for frame in map(pl.DataFrame, reader):
                # Spreadsheets write a blank row as its delimiters.
                if (frame[columns[0]].str.strip_chars() == "").any():
                    yield frame.filter(pl.any_horizontal(pl.all().str.strip_chars() != ""))
                else:
                    yield frame


def open_table(path: Path) -> TableFile:
    return ParquetFile(path) if path.suffix.lower() == ".parquet" else TextFile(path)
