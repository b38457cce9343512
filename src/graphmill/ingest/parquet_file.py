"""A Parquet file, or a folder of its parts."""

from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import polars as pl
import pyarrow as pa
import pyarrow.parquet

from graphmill.ingest.table_file import TableFile
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import KIB, MIB
from graphmill.store.inputs import parts_of


class ParquetFile(TableFile):
    typed = True

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._parts = {}
        for part in parts_of(path):
            with self._reading(part):
                self._parts[part] = pa.parquet.read_metadata(part)
        if not self._parts:
            raise InputError(f"{path} has no Parquet files.")
        names = {
            part: [*each.schema.to_arrow_schema().names, *self._keys(part)]
            for part, each in self._parts.items()
        }
        (first, self.columns), *others = names.items()
        for part, columns in others:
            if odd := sorted(set(columns) ^ set(self.columns)):
                raise InputError(
                    f"{part} and {first.name} differ in their columns: only one has {odd[0]!r}."
                )
        self._check_columns()

    def _keys(self, part: Path) -> dict[str, str | None]:
        """Spark and Hive keep a column in the folders' names, as in split=train."""
        pairs = (
            each.split("=", 1) for each in part.relative_to(self.path).parts[:-1] if "=" in each
        )
        return {
            name: None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            for name, value in pairs
        }

    def rows_estimate(self) -> int:
        return sum(each.num_rows for each in self._parts.values())

    def reader_bytes(self) -> int:
        # Each column holds a dictionary, a compressed page and a plain one, of about 1 MiB each.
        groups = (each.row_group(0) for each in self._parts.values() if each.num_row_groups)
        return max(
            (
                sum(
                    min(3 * MIB, 2 * group.column(i).total_uncompressed_size)
                    for i in range(group.num_columns)
                )
                for group in groups
            ),
            default=0,
        )

    def place(self, row: int) -> str:
        for part, each in self._parts.items():
            if row < each.num_rows:
                return f"{part}, row {row + 1}"
            row -= each.num_rows
        return str(self.path)

    def _batches(self, columns: list[str], rows: int) -> Iterator[pl.DataFrame]:
        for part in self._parts:
            keys = self._keys(part)
            with pa.parquet.ParquetFile(part, buffer_size=64 * KIB, pre_buffer=False) as file:
                own = [name for name in columns if name not in keys]
                for batch in file.iter_batches(rows, columns=own, use_threads=False):
                    yield pl.DataFrame(batch).with_columns(
                        pl.lit(value, pl.String).alias(name) for name, value in keys.items()
                    )
