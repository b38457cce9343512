"""Stores columns of text until they are encoded, as Parquet files with a row group for each piece."""

from bisect import bisect_right
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import polars as pl
import pyarrow as pa
import pyarrow.parquet

from graphmill.ingest.columns.cell_values import as_text
from graphmill.ingest.facts import TextFacts
from graphmill.ingest.ids.name_index import composed
from graphmill.ingest.text.facts import text_file
from graphmill.store.artifacts import Artifact, Draft

PIECE_ROWS = 1 << 13
LONGEST = 20_000
"""Only so many characters of a text are kept."""


def as_prose(column: pl.Series) -> pl.Series:
    """Return the cells as text, with "" for none. A list of words becomes one text."""
    if column.dtype.is_nested():
        column = column.cast(pl.List(pl.String)).list.join(" ")
    return composed(as_text(column).fill_null("").str.slice(0, LONGEST))


def read_piece(path: Path, piece: int) -> pl.Series:
    with pa.parquet.ParquetFile(path) as file:
        return pl.Series(file.read_row_group(piece, use_threads=False).column(0))


class TextWriter:
    """Writes one Parquet file to `draft` for each column of text. `pieces` counts the row groups."""

    def __init__(self, draft: Draft, file: int = 0) -> None:
        self._file = file
        self._draft, self._writers, self.pieces = draft, list[pa.parquet.ParquetWriter](), 0

    def append(self, columns: list[pl.Series]) -> list[int]:
        """Add some rows of every column. Returns how many cells of each are empty."""
        gaps = []
        for i, texts in enumerate(map(as_prose, columns)):
            table = pa.table({"text": texts.to_arrow().cast(pa.large_string())})
            if i == len(self._writers):
                path = self._draft / text_file(i, self._file)
                writer = pa.parquet.ParquetWriter(path, table.schema, write_statistics=False)
                self._writers.append(writer)
            self._writers[i].write_table(table, PIECE_ROWS)
            gaps.append(int((texts == "").sum()))
        self.pieces += -(-len(columns[0]) // PIECE_ROWS) if columns else 0
        return gaps

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for writer in self._writers:
            writer.close()


def write_texts(
    draft: Draft,
    columns: list[str],
    batches: Iterable[tuple[int, pl.DataFrame]],
    earlier: Artifact[TextFacts] | None,
    known: list[range],
) -> TextFacts:
    """Write a node table's texts: those of `batches`, and the `earlier` ones of the `known` rows."""
    starts = [rows.start for rows in known]
    groups = [
        group
        for group in (earlier.facts["groups"] if earlier and known else ())
        if group[0] in known[bisect_right(starts, group[0]) - 1]
    ]
    files = {group[2] for group in groups}
    for name in (text_file(column, file) for column in range(len(columns)) for file in files):
        draft.adopt(earlier, name)  # type: ignore[arg-type]
    file = max(files, default=-1) + 1
    with TextWriter(draft, file) as writer:
        for first, frame in batches:
            for number, at in enumerate(range(0, len(frame), PIECE_ROWS), writer.pieces):
                groups.append([first + at, min(PIECE_ROWS, len(frame) - at), file, number])
            writer.append([frame[name] for name in columns])
    return {"groups": sorted(groups)}
