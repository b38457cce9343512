"""Gathers or averages rows by id into `out` on a GPU, and decodes them on the way if they are quantized."""

from typing import Any, NamedTuple

import torch
import triton.language as tl

from graphmill.graph.features import Coding
from graphmill.runtime.kernels.gpu_jit import Pointer, Value, gpu_kernel, tile_of, tiles_in

BUS_PROGRAMS, BUS_WARPS = 16, 16
"""Enough to keep the bus busy, and so few that the other multiprocessors are left to compute."""


class GpuRows(NamedTuple):
    """The rows numbered from `first`, on the GPU or in pinned memory."""

    rows: torch.Tensor
    first: int = 0
    coding: Coding[torch.Tensor] | None = None


@gpu_kernel
def _read(
    table: Pointer,
    row_books: Pointer,
    position_books: Pointer,
    centroids: Pointer,
    rows: Value,
    columns: Value,
    live: Value,
    step: tl.constexpr,
    width: tl.constexpr,
    block_size: tl.constexpr,
    bits: tl.constexpr,
) -> Value:
    """Return table[rows, columns] as float32, or zero for a row that is not live."""
    wanted = live[:, None] & (columns < width)[None, :]
    starts = table + rows.to(tl.int64)[:, None] * step
    if bits == 0:
        values = tl.load(starts + columns[None, :], wanted, 0.0).to(tl.float32)
    else:
        blocks = columns // block_size
        at = (blocks * bits // 8)[None, :]
        word = tl.load(starts + at, wanted, 0).to(tl.int32)
        if 8 % bits != 0:
            for later in tl.static_range(1, 3):
                byte = tl.load(starts + at + later, wanted & (at + later < step), 0)
                word |= byte.to(tl.int32) << (8 * later)
        codes = (word >> (blocks * bits % 8)[None, :]) & ((1 << bits) - 1)
        chosen = codes + tl.load(position_books + blocks, columns < width, 0)[None, :]
        if row_books is not None:
            chosen += tl.load(row_books + rows, live, 0)[:, None]
        within = (columns % block_size)[None, :]
        values = tl.load(centroids + chosen * block_size + within, wanted, 0.0)
    return values


@gpu_kernel
def gather_rows(
    table: Pointer,
    row_books: Pointer,
    position_books: Pointer,
    centroids: Pointer,
    offsets: Pointer,
    ids: Pointer,
    out: Pointer,
    count: Value,
    first: Value,
    size: Value,
    out_step: tl.constexpr,
    step: tl.constexpr,
    width: tl.constexpr,
    block_size: tl.constexpr,
    bits: tl.constexpr,
    add: tl.constexpr,
    tile_rows: tl.constexpr,
    tile_columns: tl.constexpr,
) -> None:
    """Write (or `add`) to `out` the rows `ids` of `table` or, given `offsets`, each list's mean of them."""
    columns = tl.program_id(1) * tile_columns + tl.arange(0, tile_columns)
    for start in range(tl.program_id(0) * tile_rows, count, tl.num_programs(0) * tile_rows):
        places = start + tl.arange(0, tile_rows)
        live = places < count
        targets = out + places.to(tl.int64)[:, None] * out_step + columns[None, :]
        if offsets is None:
            rows = tl.load(ids + places, live, -1) - first
            live = (rows >= 0) & (rows < size)
            values = _read(
                table, row_books, position_books, centroids, rows, columns, live,
                step, width, block_size, bits,
            )  # fmt: skip
        else:
            starts = tl.load(offsets + places, live, 0)
            lengths = tl.load(offsets + places + 1, live, 0) - starts
            values = tl.zeros((tile_rows, tile_columns), tl.float32)
            for i in range(tl.max(lengths)):
                rows = tl.load(ids + starts + i, i < lengths, -1) - first
                values += _read(
                    table, row_books, position_books, centroids, rows, columns,
                    (rows >= 0) & (rows < size), step, width, block_size, bits,
                )  # fmt: skip
            values *= (1.0 / tl.maximum(lengths, 1))[:, None]
        wanted = live[:, None] & (columns < width)[None, :]
        if add:
            values += tl.load(targets, wanted, 0.0)
        tl.store(targets, values, wanted)


def _launch(
    table: GpuRows, offsets: torch.Tensor | None, ids: torch.Tensor, out: torch.Tensor, add: bool
) -> None:
    rows, (count, width) = table.rows, out.shape
    coding: Any = table.coding or (None, None, None, 1, 0)
    over_bus, columns = rows.device != out.device, min(512, tile_of(width))
    warps = BUS_WARPS if over_bus else 4
    tile = max(1, (1024 if offsets is None else 256) * warps // columns)
    programs = min(tiles_in(count, tile), BUS_PROGRAMS if over_bus else count)
    if count and len(rows):
        gather_rows[programs, tiles_in(width, columns)](
            rows, *coding[:3], offsets, ids, out, count, table.first, len(rows),
            out.stride(0), rows.stride(0), width, *coding[3:], add, tile, columns, num_warps=warps,
        )  # fmt: skip


def gather(table: GpuRows, ids: torch.Tensor, out: torch.Tensor) -> None:
    """out[i] = the row ids[i], if this table has it. `out` may be some columns of a matrix."""
    _launch(table, None, ids, out, add=False)


def gather_mean(
    tables: list[GpuRows], offsets: torch.Tensor, ids: torch.Tensor, out: torch.Tensor
) -> None:
    """out[i] = the mean of the rows ids[offsets[i]:offsets[i + 1]], or zero. Each is in one table."""
    for number, table in enumerate(each for each in tables if len(each.rows)):
        _launch(table, offsets, ids, out, number > 0)
