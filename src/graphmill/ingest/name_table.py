"""A user's table of names: triples, queries or candidates. As text it may lack a header."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from graphmill.ingest.cells import as_names, first_true
from graphmill.ingest.parquet_file import ParquetFile
from graphmill.ingest.source import is_parquet
from graphmill.ingest.table_file import TableFile
from graphmill.ingest.text_file import TextFile
from graphmill.ingest.text_layout import choose_delimiter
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

    def __init__(self, path: Path, encoding: str | None) -> None:
        super().__init__(path, encoding, lambda cells: False)
        self.use_header(False)

    def _dialect(self, lines: list[str]) -> tuple[str, bool]:
        delimiter = choose_delimiter(lines)
        line = next((each for each in lines if delimiter in each), "")
        listing = kind_of(self.path) != ".csv" and not re.search("[,;].*[,;]", line)
        if delimiter not in ",;" or listing:
            return "\t", all(
                re.fullmatch('".*"', cell.strip()) for cell in line.strip().split("\t")
            )
        return delimiter, True


def open_names(path: Path, encoding: str | None = None) -> TableFile:
    return ParquetFile(path) if is_parquet(path) else NameText(path, encoding)


def name_batches(table: TableFile, columns: Sequence[str]) -> Iterator[tuple[int, list[pl.Series]]]:
    """(index of the first row, each column as text). An empty cell is refused."""
    for first, frame in table.batches(columns):
        names = [as_names(frame[column], table) for column in columns]
        for column, each in zip(columns, names, strict=True):
            if each.has_nulls():
                row = first + (first_true(each.is_null()) or 0)
                raise InputError(
                    f"{table.place(row)}: column {column} is empty. Fill it in, or remove the row."
                )
        yield first, names
