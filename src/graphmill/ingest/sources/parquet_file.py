"""A Parquet file, or a folder of its parts."""

from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import polars as pl
import pyarrow as pa
import pyarrow.parquet

from graphmill.ingest.sources.arrow_types import as_series, is_text
from graphmill.ingest.sources.file_kinds import is_leftover
from graphmill.ingest.sources.pieces import Piece, Tally, arranged
from graphmill.ingest.sources.table_file import BATCH_BYTES, TableFile, listed
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import KIB, MIB
from graphmill.store.inputs import InputFile, parts_of

FIRST_ROWS = 1024


def bounded_batches(
    file: pa.parquet.ParquetFile, most: int, columns: list[str] | None = None
) -> Iterator[pa.RecordBatch]:
    """Yield batches of at most `most` rows, and of about BATCH_BYTES however long the rows are.

    The footer gives the rows' size as stored. Repeated text is stored once, so each batch's real
    size sets the length of the next.
    """
    groups = (file.metadata.row_group(i) for i in range(file.num_row_groups))
    stored = max(
        (each.total_byte_size / each.num_rows for each in groups if each.num_rows), default=1
    )
    fewest = 1 + file.metadata.num_columns // 1000  # each column of a batch has a fixed cost
    most = max(fewest, min(most, int(BATCH_BYTES / max(1, stored))))
    for batch in file.iter_batches(min(most, FIRST_ROWS), columns=columns, use_threads=False):
        fitting = len(batch) * BATCH_BYTES // max(1, batch.get_total_buffer_size())
        file.reader.set_batch_size(max(fewest, min(most, fitting)))
        yield batch


def _held_bytes(chunk: pa.parquet.ColumnChunkMetaData) -> int:
    """Return a column's memory: its whole dictionary, and a compressed and a plain page of about 1 MiB."""
    packed = chunk.data_page_offset - (chunk.dictionary_page_offset or chunk.data_page_offset)
    dictionary = (
        max(0, packed) * chunk.total_uncompressed_size // max(1, chunk.total_compressed_size)
    )
    return int(min(3 * MIB, 2 * chunk.total_uncompressed_size) + 2 * max(0, dictionary - MIB))


class ParquetFile(TableFile):
    typed = True

    def __init__(self, path: Path, twins: bool) -> None:
        super().__init__(path, twins)
        self._parts, names = {}, {}
        for part in parts_of(path):
            with self._reading(part):
                self._parts[part] = pa.parquet.read_metadata(part)
                schema = self._parts[part].schema.to_arrow_schema()
            names[part] = [*schema.names, *self._keys(part)]
        if not self._parts:
            raise InputError(f"{path} has no Parquet files.")
        (first, self._stored), *others = names.items()
        for part, columns in others:
            if odd := sorted(set(columns) ^ set(self._stored)):
                raise InputError(
                    f"{part} and {first.name} differ in their columns: only one has {odd[0]!r}."
                )
        self._name_columns(self._stored, all(map(is_text, schema.types)) and not self._keys(first))
        self.pieces = [Piece(str(part.relative_to(path))) for part in self._parts]
        if strays := [
            str(each.relative_to(path))
            for each in (sorted(path.rglob("*")) if path.is_dir() else ())
            if each.is_file() and each not in self._parts
            if not (is_leftover(each) or each.name.startswith("_"))
        ]:
            self._notes.append(
                f"Files in {path.name} that are not taken for Parquet parts, and so are not read: "
                f"{listed(strays)} ({len(strays):,} in all)."
            )

    def _keys(self, part: Path) -> dict[str, str | None]:
        """Return the columns that Spark and Hive keep in the folders' names, as in split=train."""
        pairs = (
            each.split("=", 1) for each in part.relative_to(self.path).parts[:-1] if "=" in each
        )
        return {
            name: None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            for name, value in pairs
        }

    def rows_estimate(self) -> int:
        return sum(self.piece_sizes())

    def piece_sizes(self) -> list[int]:
        return [each.num_rows for each in self._parts.values()]

    def reader_bytes(self) -> int:
        groups = (each.row_group(0) for each in self._parts.values() if each.num_row_groups)
        return max(
            (
                sum(_held_bytes(group.column(i)) for i in range(group.num_columns))
                for group in groups
            ),
            default=0,
        )

    def _place(self, parsed: int) -> str:
        for part, each in self._parts.items():
            if parsed < each.num_rows:
                return f"{part}, row {parsed + 1}"
            parsed -= each.num_rows
        return str(self.path)

    def _form(self) -> list[object]:
        """Whichever part comes first gives the columns their order, and that changes no row."""
        return [sorted(self.columns), self.twin_columns, self._header]

    def _cut(self, file: InputFile, earlier: list[Piece], size: int) -> list[Piece]:
        names = [str(part.relative_to(self.path)) for part in self._parts]
        if set(names) != set(file.parts):
            file.check_unchanged()
        parts = [Piece(x, file.parts[x].checksum) for x in names]
        pieces = arranged(parts, self.piece_sizes(), earlier)
        self._parts = {self.path / x.name: self._parts[self.path / x.name] for x in pieces}
        return pieces

    def _batches(self, columns: list[str], rows: int, tally: Tally) -> Iterator[pl.DataFrame]:
        for piece in self.pieces:
            yield from self._batches_of(piece, columns, rows)

    def _batches_of(self, piece: Piece, columns: list[str], rows: int) -> Iterator[pl.DataFrame]:
        stored_as = dict(zip(self.columns, self._stored, strict=True))
        twins = {stored: name for name, stored in stored_as.items() if name != stored}
        keys = self._keys(part := self.path / piece.name)
        own = list(dict.fromkeys(stored_as[name] for name in columns if name not in keys))
        with (
            self._reading(part),
            pa.parquet.ParquetFile(
                part, metadata=self._parts[part], buffer_size=64 * KIB, pre_buffer=False
            ) as file,
        ):
            for batch in bounded_batches(file, rows, own or file.schema_arrow.names[:1]):
                found = {
                    name: pl.repeat(value, len(batch), dtype=pl.String, eager=True)
                    for name, value in keys.items()
                }
                for name, column in zip(batch.schema.names, batch.columns, strict=True):
                    found[twins[name] if name in found else name] = as_series(column)
                yield pl.DataFrame(found)
