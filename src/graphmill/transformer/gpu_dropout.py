"""Dropout on a GPU, under the masks of `block_kernels`: they follow the node and the column."""

from typing import Any

import torch
import triton.language as tl

from graphmill.runtime.gpu_jit import (
    Pointer,
    Value,
    dropout_factor,
    gpu_kernel,
    mix,
    tile_of,
    tiles_in,
)


@gpu_kernel
def drop_rows(
    rows: Pointer,
    ids: Pointer,
    key: Pointer,
    out: Pointer,
    count: Value,
    width: tl.constexpr,
    rate: tl.constexpr,
    tile_rows: tl.constexpr,
    tile_columns: tl.constexpr,
) -> None:
    places = tl.program_id(0).to(tl.int64) * tile_rows + tl.arange(0, tile_rows)[:, None]
    columns = tl.program_id(1) * tile_columns + tl.arange(0, tile_columns)[None, :]
    live, cells = (places < count) & (columns < width), places * width + columns
    streams = mix(tl.load(key) + tl.load(ids + places, places < count, 0))
    tl.store(
        out + cells, tl.load(rows + cells, live) * dropout_factor(streams, columns, rate), live
    )


def _masked(rows: torch.Tensor, ids: torch.Tensor, key: torch.Tensor, rate: float) -> torch.Tensor:
    (count, width), out = rows.shape, rows.new_empty(rows.shape)
    columns = min(256, tile_of(width))
    if count:
        drop_rows[tiles_in(count, 2048 // columns), tiles_in(width, columns)](
            rows.contiguous(), ids, key, out, count, width, rate, 2048 // columns, columns
        )
    return out


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: torch.Tensor, *mask: Any) -> torch.Tensor:
        context.mask = mask
        return _masked(rows, *mask)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None, None]:
        return _masked(gradient, *context.mask), None, None, None


def dropout(rows: torch.Tensor, ids: torch.Tensor, key: torch.Tensor, rate: float) -> torch.Tensor:
    """key: one int64, the step's key plus the site's number times 2^40"""
    out: torch.Tensor = _Dropout.apply(rows, ids, key, float(rate))  # type: ignore[no-untyped-call]
    return out
