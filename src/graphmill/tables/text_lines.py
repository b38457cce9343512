"""Reads delimited text slowly, to find a faulty line. Importing it raises the `csv` module's field limit."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import MIB, format_size
from graphmill.tables.text_layout import cut

LONGEST_LINE = 2 * MIB
csv.field_size_limit(max(csv.field_size_limit(), 2 * LONGEST_LINE))


@dataclass(frozen=True)
class TextRecord:
    line: int
    """The number of its first line."""
    lines: list[str]
    cells: list[str]


def lines_of(path: Path, text: TextIO) -> Iterator[str]:
    number = 0
    while line := text.readline(LONGEST_LINE):
        number += 1
        if len(line) == LONGEST_LINE:
            raise InputError(
                f"{path}, line {number}: it is longer than {format_size(LONGEST_LINE)}, the limit. "
                "Mend it, or use Parquet."
            )
        yield line.removeprefix("\ufeff") if number == 1 else line


def _open_quote(path: Path, line: int, problem: str = "is never closed") -> InputError:
    return InputError(
        f"{path}, line {line}: a quote opens a cell and {problem}, so it would swallow the lines "
        'after it.\nClose or remove the quote. Inside a quoted cell, write a quote twice, as "".'
    )


def records_of(path: Path, text: TextIO, delimiter: str, quotes: bool) -> Iterator[TextRecord]:
    """Yield each record. One that spans lines is refused unless its quotes are closed properly."""
    held, line, size = list[str](), 1, 0

    def source() -> Iterator[str]:
        nonlocal size
        for each in lines_of(path, text):
            held.append(each)
            if (size := size + len(each)) > LONGEST_LINE:
                raise _open_quote(path, line, f"is not closed within {format_size(LONGEST_LINE)}")
            yield each

    for cells in cut(source(), delimiter, quotes):
        if len(held) > 1 or (cells and cells[-1].endswith(("\n", "\r"))):
            # Spaces after a closing quote are harmless, but a strict reader refuses them.
            unpadded = [each.replace(" ", "") for each in held]
            try:
                list(csv.reader(unpadded, delimiter=delimiter, strict=True))
            except csv.Error:
                raise _open_quote(path, line) from None
        yield TextRecord(line, held, cells)
        held, line, size = [], line + len(held), 0


def check_joined_lines(path: Path, records: list[TextRecord], delimiter: str) -> None:
    """Refuse records whose lines are each a whole row, since two stray quotes have joined them."""
    if all(
        len(record.cells) == line.count(delimiter) + 1 > 1
        for record in records
        for line in record.lines
    ):
        first = records[0]
        last = first.line + len(first.lines) - 1
        raise _open_quote(path, first.line, f"is closed only on line {last}")
