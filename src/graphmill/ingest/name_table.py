"""A user's table of names: triples, queries or candidates. As text it may lack a header."""

import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from graphmill.ingest.cells import as_names, first_true
from graphmill.ingest.table_file import ParquetFile, TableFile, TextFile
from graphmill.ingest.triple_source import kind_of
from graphmill.runtime.errors import InputError

USUAL_NAMES = {
    "subject": {"subject", "head", "source", "src", "from", "s", "h", "user", "customer", "lhs"},
    "relation": {"relation", "predicate", "rel", "property", "type", "relationship", "p", "r"},
    "object": {
        "object",
        "tail",
        "target",
        "dst",
        "to",
        "o",
        "t",
        "item",
        "product",
        "movie",
        "rhs",
    },
    "entity": {"entity", "id", "name", "candidate"},
}


def role_of(column: str) -> str | None:
    """What a column of this name usually holds."""
    word = re.sub(r"(?<=.)[ _-]?(id|name|entity|type)$", "", column.strip().lower())
    return next((role for role, names in USUAL_NAMES.items() if word in names), None)


class NameText(TextFile):
    """Between tabs a quote is part of the name, unless the first line quotes every cell."""

    has_header = False

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.first_line = self.columns
        self.use_header(False)

    def _dialect(self, line: str) -> tuple[str, bool]:
        if "\t" in line or (kind_of(self.path) != ".csv" and not re.search("[,;].*[,;]", line)):
            cells = line.strip().split("\t")
            return "\t", all(re.fullmatch('".*"', cell.strip()) for cell in cells)
        return max(",;", key=lambda mark: len(next(csv.reader([line], delimiter=mark)))), True

    def _check_columns(self) -> None:
        if self.has_header:
            super()._check_columns()

    def use_header(self, has_header: bool) -> None:
        self.has_header = has_header
        self.columns = (
            self.first_line if has_header else [str(i + 1) for i in range(len(self.first_line))]
        )
        self._check_columns()


def open_names(path: Path) -> TableFile:
    return ParquetFile(path) if kind_of(path) == ".parquet" else NameText(path)


def name_batches(table: TableFile, columns: Sequence[str]) -> Iterator[tuple[int, list[pl.Series]]]:
    """(index of the first row, each column as text). An empty cell is refused."""
    for first, frame in table.batches(columns):
        names = [as_names(frame[column], table) for column in columns]
        for column, each in zip(columns, names, strict=True):
            if each.has_nulls():
                row = first + (first_true(each.is_null()) or 0)
                title = " No title may stand above the table." * (row == 0 and not table.has_header)
                raise InputError(
                    f"{table.place(row)}: column {column} is empty. Fill it in, or remove the row.{title}"
                )
        yield first, names
