"""Dropout on a GPU, under the same masks as `tokens.py`: they follow the node and the column."""

from typing import Any

import torch
import triton.language as tl

from graphmill.runtime.kernels.gpu_jit import (
    Pointer,
    Value,
    dropout_factor,
    gpu_kernel,
    mix,
    own_cells,
    tiling,
)


@gpu_kernel
def drop_rows(
    rows: Pointer,
    ids: Pointer,
    key: Pointer,
    out: Pointer,
    count: Value,
    rate: tl.constexpr,
    width: tl.constexpr,
    tile_rows: tl.constexpr,
    tile_columns: tl.constexpr,
) -> None:
    i, j, live = own_cells(count, width, tile_rows, tile_columns)
    streams, cells = mix(tl.load(key) + tl.load(ids + i, i < count, 0)), i * width + j
    tl.store(out + cells, tl.load(rows + cells, live) * dropout_factor(streams, j, rate), live)


def _masked(rows: torch.Tensor, ids: torch.Tensor, key: torch.Tensor, rate: float) -> torch.Tensor:
    (grid, sizes), out = tiling(*rows.shape), rows.new_empty(rows.shape)
    if len(rows):
        drop_rows[grid](rows.contiguous(), ids, key, out, len(rows), rate, *sizes)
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
    """Apply dropout by node id. key: one int64, the step's key plus the site's number times 2^40"""
    out: torch.Tensor = _Dropout.apply(rows, ids, key, float(rate))  # type: ignore[no-untyped-call]
    return out
