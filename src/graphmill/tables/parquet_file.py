"""Reads a Parquet file, a folder of its parts, or a Delta table."""

from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet

from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import KIB, MIB
from graphmill.store.inputs import InputFile
from graphmill.store.table_formats import logged_parts, refuse_other_formats
from graphmill.tables.arrow_types import as_series, is_text
from graphmill.tables.file_kinds import is_leftover
from graphmill.tables.pieces import Piece, RowTally, arranged
from graphmill.tables.table_file import BATCH_BYTES, TableFile, listed

FIRST_ROWS = 1024
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
DELTA_BYTES = 128 * MIB
"""What the deltalake library holds once it has read a log and its deletion vectors."""
INT96_UNIT = "us"
"""Spark's timestamps are read in this unit. In nanoseconds, years after 2262 would wrap round."""


def bounded_batches(
    file: pa.parquet.ParquetFile, most: int, columns: list[str] | None = None
) -> Iterator[pa.RecordBatch]:
    """Yield batches of at most `most` rows, and of about BATCH_BYTES however long the rows are.

    The footer gives the rows' size as stored. Repeated text is stored once, so each batch's real
    size sets the length of the next.
    """
    groups = (file.metadata.row_group(i) for i in range(file.num_row_groups))
    row_bytes = (each.total_byte_size / each.num_rows for each in groups if each.num_rows)
    stored = max(row_bytes, default=1)
    fewest = 1 + file.metadata.num_columns // 1000  # each column of a batch has a fixed cost
    most = max(fewest, min(most, int(BATCH_BYTES / max(1, stored))))
    for batch in file.iter_batches(min(most, FIRST_ROWS), columns=columns, use_threads=False):
        fitting = len(batch) * BATCH_BYTES // max(1, batch.get_total_buffer_size())
        file.reader.set_batch_size(max(fewest, min(most, fitting)))
        yield batch


def _held_bytes(chunk: pa.parquet.ColumnChunkMetaData) -> int:
    """Return a column's memory: its whole dictionary, and a compressed and a plain page of about 1 MiB."""
    packed = chunk.data_page_offset - (chunk.dictionary_page_offset or chunk.data_page_offset)
    plain, compressed = chunk.total_uncompressed_size, max(1, chunk.total_compressed_size)
    dictionary = max(0, packed) * plain // compressed
    return int(min(3 * MIB, 2 * plain) + 2 * max(0, dictionary - MIB))


class ParquetFile(TableFile):
    typed = True

    def __init__(self, path: Path, twins: bool) -> None:
        super().__init__(path, twins)
        if path.is_dir():
            refuse_other_formats(path)
        self._parts, self._logs, names = {}, logged_parts(path), {}
        for part, log in self._logs.items():
            with self._reading(part):
                self._parts[part] = pa.parquet.read_metadata(part)
                schema = self._parts[part].schema.to_arrow_schema()
            names[part] = log.schema.names if log else [*schema.names, *self._keys(part)]
        if not self._parts:
            raise InputError(f"{path} has no Parquet files.")
        (first, self._stored), *others = names.items()
        for part, columns in others:
            if odd := sorted(set(columns) ^ set(self._stored)):
                raise InputError(
                    f"{part} and {first.name} differ in their columns: only one has {odd[0]!r}."
                )
        self.folder_columns = list(self._keys(first))
        """The columns by which the table is partitioned."""
        self._is_delta = any(self._logs.values())
        text_only = all(map(is_text, schema.types)) and not (self.folder_columns or self._is_delta)
        self._name_columns(self._stored, text_only)
        self.pieces = [Piece(str(part.relative_to(path))) for part in self._parts]
        if strays := [
            str(each.relative_to(path))
            for each in (sorted(path.rglob("*")) if path.is_dir() and not self._is_delta else ())
            if each.is_file() and each not in self._parts
            if not (is_leftover(each) or each.name.startswith("_"))
        ]:
            self._notes.append(
                f"Files in {path.name} that are not taken for Parquet parts, and so are not read: "
                f"{listed(strays)} ({len(strays):,} in all)."
            )

    def _keys(self, part: Path) -> dict[str, pa.Scalar]:
        """Return the columns that a Delta log gives, or the folders' names, as in split=train."""
        if log := self._logs[part]:
            values, field = log.file(part).partition, log.schema.field
            return {name: pa.scalar(value, field(name).type) for name, value in values.items()}
        folders = part.relative_to(self.path).parts[:-1]
        pairs = (name.split("=", 1) for name in folders if "=" in name)
        values = {name: None if text == _HIVE_NULL else unquote(text) for name, text in pairs}
        return {name: pa.scalar(value, pa.string()) for name, value in values.items()}

    def rows_estimate(self) -> int:
        return sum(self.piece_sizes())

    def piece_sizes(self) -> list[int]:
        deleted = {part: log.file(part).deleted for part, log in self._logs.items() if log}
        return [each.num_rows - deleted.get(part, 0) for part, each in self._parts.items()]

    def _kept(self, part: Path) -> pa.Array | None:
        log = self._logs[part]
        return log.kept(part, self._parts[part].num_rows) if log else None

    def reader_bytes(self) -> int:
        groups = (each.row_group(0) for each in self._parts.values() if each.num_row_groups)
        chunks = (map(group.column, range(group.num_columns)) for group in groups)
        sizes = (sum(map(_held_bytes, of_group)) for of_group in chunks)
        return (DELTA_BYTES if self._is_delta else 0) + max(sizes, default=0)

    def _place(self, parsed: int) -> str:
        for part, size in zip(self._parts, self.piece_sizes(), strict=True):
            if parsed < size:
                kept = self._kept(part)
                row = parsed if kept is None else np.flatnonzero(kept)[parsed]
                return f"{part}, row {row + 1}"
            parsed -= size
        return str(self.path)

    def _form(self) -> list[object]:
        """Sort the columns, since their order depends on which part is first, and changes no row."""
        return [sorted(self.columns), self.twin_columns, self._header, INT96_UNIT]

    def _cut(self, file: InputFile, earlier: list[Piece], size: int) -> list[Piece]:
        names = [str(part.relative_to(self.path)) for part in self._parts]
        if set(names) != set(file.parts):
            file.check_unchanged()
        parts = [Piece(x, file.parts[x].checksum) for x in names]
        pieces = arranged(parts, self.piece_sizes(), earlier)
        self._parts = {self.path / x.name: self._parts[self.path / x.name] for x in pieces}
        return pieces

    def _batches(self, columns: list[str], rows: int, tally: RowTally) -> Iterator[pl.DataFrame]:
        for piece in self.pieces:
            yield from self._batches_of(piece, columns, rows)

    def _stored_batches(self, part: Path, stored: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        """Yield the columns `stored`, or some other if there are none, without any deleted rows."""
        with pa.parquet.ParquetFile(
            part,
            metadata=self._parts[part],
            buffer_size=64 * KIB,
            pre_buffer=False,
            coerce_int96_timestamp_unit=INT96_UNIT,
        ) as file:
            kept, first = self._kept(part), 0
            for batch in bounded_batches(file, rows, stored or file.schema_arrow.names[:1]):
                yield batch if kept is None else batch.filter(kept[first : first + len(batch)])
                first += len(batch)

    def _batches_of(self, piece: Piece, columns: list[str], rows: int) -> Iterator[pl.DataFrame]:
        part = self.path / piece.name
        keys = self._keys(part)
        if log := self._logs[part]:
            present = set(self._parts[part].schema.to_arrow_schema().names)
            stored_as = log.stored_as
            added = (x for x in columns if x not in keys and stored_as[x] not in present)
            keys |= {name: pa.scalar(None, log.schema.field(name).type) for name in added}
        else:
            stored_as = dict(zip(self.columns, self._stored, strict=True))
        renamed = {old: name for name, old in stored_as.items() if name != old}
        stored = list(dict.fromkeys(stored_as[name] for name in columns if name not in keys))
        with self._reading(part):
            for batch in self._stored_batches(part, stored, rows):
                found = {x: as_series(pa.repeat(value, len(batch))) for x, value in keys.items()}
                cells = zip(batch.schema.names, batch.columns, strict=True)
                for name, column in cells if stored else ():
                    # Of two columns with one name, only the second is renamed.
                    is_renamed = name in renamed and (log or name in found)
                    found[renamed[name] if is_renamed else name] = as_series(column)
                yield pl.DataFrame(found)
