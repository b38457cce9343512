"""Converts Arrow's many types to the few that the readers know: numbers, text, dates and lists."""

import uuid

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

_TICKS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def is_text(kind: pa.DataType) -> bool:
    return bool(types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind))


def _with_plain_items(column: pa.Array) -> pa.Array:
    items = _plain(column.values)
    if items.type == column.type.value_type:
        return column
    lists = column.cast(pa.large_list(column.type.value_type))
    lengths = pc.list_value_length(lists).fill_null(0)
    offsets = pa.concat_arrays([pa.array([0], pa.int64()), pc.cumulative_sum(lengths)])
    return pa.LargeListArray.from_arrays(offsets, _plain(lists.flatten()), mask=lists.is_null())


def _plain(column: pa.Array) -> pa.Array:
    kind = column.type
    if types.is_floating(kind) or types.is_integer(kind) or is_text(kind):
        return column.cast(pa.float32()) if types.is_float16(kind) else column
    if isinstance(kind, pa.UuidType):
        cells = column.storage.to_pylist()
        return pa.array([each and str(uuid.UUID(bytes=each)) for each in cells], pa.string())
    if isinstance(kind, pa.BaseExtensionType):  # such as JSON, or a tensor of a fixed shape
        return _plain(column.storage)
    if types.is_dictionary(kind):
        return _plain(column.dictionary_decode())
    if types.is_timestamp(kind) and kind.tz:  # polars knows no zone that is only an offset
        return column.cast(pa.timestamp(kind.unit, "UTC"))
    if types.is_duration(kind) or types.is_time(kind):
        ticks = column.view(pa.int64() if kind.bit_width == 64 else pa.int32())
        return pc.divide(ticks.cast(pa.float64(), safe=False), _TICKS[kind.unit])
    if types.is_decimal(kind) and kind.bit_width != 128:
        if kind.precision <= 38:
            return column.cast(pa.decimal128(kind.precision, kind.scale))
        return column.cast(pa.float64() if kind.scale else pa.string())  # an id keeps every digit
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return _with_plain_items(column)
    if types.is_nested(kind):  # nothing reads a struct or a map, and polars may refuse its fields
        return pa.nulls(len(column), pa.binary())
    return column.cast(pa.string()) if types.is_null(kind) else column


def as_series(column: pa.Array) -> pl.Series:
    """Convert an Arrow column to polars. Durations and times of day become seconds."""
    return pl.Series(_plain(column))
