"""Writes results under the user's ids, as a Parquet or CSV file that appears whole or not at all."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from graphmill.runtime.arrays import Rows
from graphmill.store.durable import replacing
from graphmill.tables.writing.own_outputs import MODEL_KEY

Columns = dict[str, pa.Array]
NAME_COLUMNS = (
    *("id", "prediction", "subject", "relation", "object", "rank", "model"),
    *("source", "target", "name", "kind", "item"),
)


def _for_csv(column: pa.Array) -> pa.Array:
    if pa.types.is_fixed_size_list(column.type):
        joined = pc.binary_join(column.cast(pa.list_(pa.string())), ",")
        return pc.binary_join_element_wise("[", joined, "]", "")
    if pa.types.is_large_list(column.type):
        column = pc.binary_join(column.cast(pa.list_(pa.string())), "|")
    if pa.types.is_string(column.type):
        # A spreadsheet would run text that starts like a formula; the apostrophe keeps it text.
        number = pc.match_substring_regex(column, r"^[-+][0-9]+(\.[0-9]+)?$")
        escaped = pc.replace_substring_regex(column, r"^([-+=@\t\r])", r"'\1")
        return pc.if_else(number, column, escaped)
    return column


def embedding_columns(rows: Rows) -> Columns:
    return {"embedding": pa.FixedSizeListArray.from_arrays(rows.flatten(), rows.shape[1])}


def naming(model: str, chunks: Iterable[Columns]) -> Iterator[Columns]:
    return (each | {"model": pa.repeat(model, len(each["id"]))} for each in chunks)


def write_results(path: Path, chunks: Iterable[Columns], model: str) -> int:
    """Write `chunks`, of which there must be at least one, to `path`. Return the number of rows."""
    is_csv, rows = path.suffix.lower() == ".csv", 0
    if is_csv:
        chunks = ({name: _for_csv(column) for name, column in each.items()} for each in chunks)
    tables = (pa.table(columns, metadata={MODEL_KEY: model}) for columns in chunks)
    first = next(tables)
    with replacing(path) as partial:
        if is_csv:
            writer = pa.csv.CSVWriter(partial, first.schema)
        else:
            # Floats neither repeat nor compress, and trying takes most of the time.
            packed = [name for name in first.column_names if name in NAME_COLUMNS]
            writer = pa.parquet.ParquetWriter(
                partial,
                first.schema,
                use_dictionary=[name for name in packed if name not in ("id", "item")],
                compression=dict.fromkeys(packed, "snappy"),
                write_statistics=packed,
            )
        with writer:
            for table in chain([first], tables):
                writer.write_table(table)
                rows += len(table)
    return rows
