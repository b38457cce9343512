"""Converts a workbook's first sheet to CSV, which `TextFile` then reads."""

from pathlib import Path

import polars as pl

from graphmill.runtime.errors import InputError
from graphmill.tables.table_file import listed


def _unrounded(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """Write anew the cells that lost digits, since fastexcel writes nine decimals at most."""
    lost = (text.cast(pl.Float64, strict=False) - numbers).abs() > 1e-15 * numbers.abs()
    return numbers.cast(pl.String).zip_with(lost.fill_null(False), text)


def sheet_as_csv(path: Path) -> tuple[bytes, list[str]]:
    """Return the CSV, and a note if there are other sheets."""
    import fastexcel

    try:
        book = fastexcel.read_excel(path)
        text, numbers = (
            book.load_sheet(0, header_row=None, skip_rows=0, dtypes=kind).to_polars()
            for kind in ("string", "float")
        )
    except fastexcel.FastExcelError as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{path} cannot be read as a spreadsheet: {cause}.") from None
    cells = pl.DataFrame(list(map(_unrounded, text, numbers)))
    others = book.sheet_names[1:]
    note = f"Only the first sheet of {path.name} is read, and not {listed(others)}."
    return cells.write_csv(include_header=False).encode(), ([note] if others else [])
