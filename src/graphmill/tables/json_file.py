"""Reads JSON Lines, or one JSON array of objects, as a table. A nested object gives columns like `a.b`."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import ijson
import polars as pl
import pyarrow as pa

from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import MIB
from graphmill.tables.file_kinds import kind_of
from graphmill.tables.pieces import RowTally
from graphmill.tables.table_file import BATCH_ROWS, TableFile, not_text, open_bytes

CHUNK_BYTES = 2 * MIB


@contextmanager
def json_text(path: Path, encoding: str | None) -> Iterator[io.TextIOWrapper]:
    """Open a JSON file, and turn what goes wrong in reading it into an error for the user."""
    try:
        with io.TextIOWrapper(open_bytes(path), encoding or "utf-8-sig") as text:
            yield text
    except UnicodeError:
        raise not_text(path, encoding or "utf-8") from None
    except (ijson.JSONError, OSError, pa.ArrowException) as error:
        cause = " ".join(str(error).split()[:30])
        raise InputError(f"{path} is not valid JSON: {cause}. Save it again.") from None


class Utf8:
    """Text as the stream of bytes that ijson reads."""

    def __init__(self, text: io.TextIOWrapper) -> None:
        self._text = text

    def read(self, size: int) -> bytes:
        return self._text.read(size // 4).encode()


def _as_line(row: Any) -> str:
    """Return a row as a line of JSON. A row that is an array has the columns 1, 2, 3..."""
    return json.dumps(dict(enumerate(row, 1)) if isinstance(row, list) else row) + "\n"


def _flat(frame: pl.DataFrame) -> pl.DataFrame:
    while nested := [name for name, kind in frame.schema.items() if kind == pl.Struct]:
        frame = frame.unnest(nested, separator=".")
    return frame.cast({pl.Null: pl.String})


class JsonFile(TableFile):
    typed = True

    def __init__(self, path: Path, encoding: str | None) -> None:
        """Any row may bring a new key, so opening the file reads all of it."""
        super().__init__(path, twins=False)
        self._encoding, self._count, empty = encoding, 0, pl.DataFrame()
        with json_text(path, encoding) as text:
            start = text.read(4096)
        self._is_array = bool(re.match(r"\s*\[\s*[][{]", start))
        self.has_header = not re.match(r"\s*\[(?!\s*\{)", start)
        with self._reading():
            for chunk, rows in self._chunks(BATCH_ROWS):
                found = pl.scan_ndjson(chunk, infer_schema_length=None).collect_schema()
                empty = pl.concat([empty, pl.DataFrame(schema=found)], how="diagonal_relaxed")
                self._count += rows
            self._schema = empty.schema
            self._name_columns(_flat(empty).columns, text_only=False)
        if not self.columns:
            raise InputError(f"{path} is empty: it has no object with a key.")
        if kind_of(path) == ".json" and not self._is_array and self._count == 1:
            raise self._not_rows(str(path), "it is one object")

    def _not_rows(self, place: str, cause: str) -> InputError:
        return InputError(
            f"{place}: {cause}. A table needs one JSON object on each line, or one array of "
            "objects, as pandas writes with orient='records'."
        )

    def _lines(self) -> Iterator[tuple[int, str]]:
        """Yield each row's line number (in an array, its place), and its text."""
        with json_text(self.path, self._encoding) as text:
            if self._is_array:
                items = ijson.items(Utf8(text), "item", use_float=True, multiple_values=True)
                yield from enumerate(map(_as_line, items), 1)
                return
            for number, line in enumerate(text, 1):
                if not self.has_header or "NaN" in line:  # Python writes NaN for no value
                    with suppress(ValueError, KeyError):  # which `_diagnose` reports
                        line = _as_line(json.loads(line, parse_constant={"NaN": None}.__getitem__))
                if not line.isspace():
                    yield number, line

    def _chunks(self, most: int) -> Iterator[tuple[bytes, int]]:
        lines, size = list[str](), 0
        for _, line in self._lines():
            lines.append(line)
            if (size := size + len(line)) >= CHUNK_BYTES or len(lines) == most:
                yield "".join(lines).encode(), len(lines)
                lines, size = [], 0
        if lines:
            yield "".join(lines).encode(), len(lines)

    def _at(self, number: int) -> str:
        return f"{self.path}, {'item' if self._is_array else 'line'} {number}"

    def _diagnose(self) -> None:
        def refuse(constant: str) -> Any:
            raise ValueError(f"{constant} is not JSON, where null stands for no value")

        for number, line in self._lines():
            try:
                row = json.loads(line, parse_constant=refuse)
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", error)
                raise self._not_rows(self._at(number), f"it is not valid JSON ({cause})") from None
            if not isinstance(row, dict):
                raise self._not_rows(self._at(number), "it is not an object")

    def rows_estimate(self) -> int:
        return self._count

    def reader_bytes(self) -> int:
        return 16 * CHUNK_BYTES

    def _place(self, parsed: int) -> str:
        return self._at(next(islice(self._lines(), parsed, None))[0])

    def _batches(self, columns: list[str], rows: int, tally: RowTally) -> Iterator[pl.DataFrame]:
        for chunk, count in self._chunks(min(rows, 1 + CHUNK_BYTES // len(self.columns))):
            frame = pl.read_ndjson(chunk, schema=self._schema)
            if len(frame) != count:
                raise pl.exceptions.ComputeError("a line does not hold exactly one object")
            yield _flat(frame)
