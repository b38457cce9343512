"""Updates a batch's rows in place on a GPU, by Adagrad or Adam. Sorting by id makes runs repeat.

A long run of one id is first summed in spans of SPAN, SPAN^2... places, each into its first place's row.
"""

from collections.abc import Callable

import torch
import triton.language as tl

from graphmill.engines.kge.kernels.row_updates import BETA1, BETA2, EPSILON
from graphmill.runtime.kernels.gpu_jit import Pointer, Value, gpu_kernel, tile_of, tiles_in

SPAN, LEVELS = 16, 3


@gpu_kernel
def sum_spans(
    ids: Pointer,
    order: Pointer,
    gradients: Pointer,
    stride: Value,
    width: tl.constexpr,
    span: tl.constexpr,
    tile_width: tl.constexpr,
) -> None:
    """If a span of sorted places has one id throughout, sum its gradients into the first place's row."""
    first = tl.program_id(0) * span * stride
    if tl.load(ids + first) == tl.load(ids + first + span * stride - 1):
        columns = tl.program_id(1) * tile_width + tl.arange(0, tile_width)
        rows = tl.load(order + first + tl.arange(0, span) * stride)[:, None]
        total = tl.sum(tl.load(gradients + rows * width + columns, (columns < width)[None, :]), 0)
        tl.store(gradients + tl.load(order + first) * width + columns, total, columns < width)


@gpu_kernel
def update_rows(
    ids: Pointer,
    order: Pointer,
    gradients: Pointer,
    table: Pointer,
    state: Pointer,
    squares: Pointer,
    steps: Pointer,
    rate: Value,
    count: Value,
    whole_width: tl.constexpr,
    width: tl.constexpr,
    span: tl.constexpr,
    levels: tl.constexpr,
    beta1: tl.constexpr,
    beta2: tl.constexpr,
    epsilon: tl.constexpr,
    tile: tl.constexpr,
    tile_width: tl.constexpr,
) -> None:
    """Update `table` and `state` by Adam with `steps`, or else Adagrad. With no table, fill `squares`."""
    places = tl.program_id(0) * tile + tl.arange(0, tile)
    columns = tl.arange(0, tile_width)[None, :]
    rows = tl.load(ids + places, places < count, -1)
    previous = tl.load(ids + places - 1, (places > 0) & (places < count), -1)
    leads = (places < count) & (previous != rows)
    total, at, active = tl.zeros((tile, tile_width), tl.float32), places, leads
    while tl.max(active.to(tl.int32)) > 0:
        gradient_rows = gradients + tl.load(order + at, active, 0)[:, None] * width
        total += tl.load(gradient_rows + columns, active[:, None] & (columns < width), 0.0)
        jump = tl.full((tile,), 1, tl.int32)
        for level in tl.static_range(1, levels + 1):
            whole = active & (at % span**level == 0) & (at + span**level <= count)
            span_end = tl.load(ids + at + span**level - 1, whole, -2)
            jump = tl.where(span_end == rows, span**level, jump)
        at += jump
        active &= tl.load(ids + at, active & (at < count), -2) == rows
    real, rows = leads[:, None] & (columns < width), rows.to(tl.int64)
    if table is None:
        tl.store(squares + places, tl.sum(total * total, 1), places < count)
    else:
        if steps is None:
            square_sum = tl.sum(total * total, 1)
            if squares is not None:
                square_sum = tl.load(squares + places, leads, 0.0)
            sums = tl.load(state + rows, leads, 0.0) + square_sum / whole_width
            tl.store(state + rows, sums, leads)
            change = total / (tl.sqrt(sums) + epsilon)[:, None]
        else:
            moments = state + rows[:, None] * (2 * width) + columns
            done = tl.load(steps).to(tl.float32)
            mean = beta1 * tl.load(moments, real, 0.0) + (1 - beta1) * total
            square = beta2 * tl.load(moments + width, real, 0.0)
            square += (1 - beta2) * total * total
            tl.store(moments, mean, real)
            tl.store(moments + width, square, real)
            change = mean / (tl.sqrt(square) + epsilon)
            change *= tl.sqrt(1 - tl.exp(done * tl.log(beta2)))
            change /= 1 - tl.exp(done * tl.log(beta1))
        cells = table + rows[:, None] * width + columns
        tl.store(cells, tl.load(cells, real, 0.0) - rate * change, real)


def update(
    ids: torch.Tensor,
    gradients: torch.Tensor,
    table: torch.Tensor,
    state: torch.Tensor,
    rate: float,
    whole_width: int,
    adam_steps: torch.Tensor | None,
    all_reduce: Callable[[torch.Tensor], None] | None,
) -> None:
    """Update `table` and `state` in place, with gradient i for row ids[i]. `gradients` is overwritten."""
    count, width = gradients.shape
    ids, order = ids.sort(stable=True)
    padded = tile_of(width)
    for stride in (SPAN**level for level in range(LEVELS)):
        if spans := count // (SPAN * stride):
            sum_spans[spans, tiles_in(width, 128)](
                ids, order, gradients, stride, width, SPAN, min(128, padded), num_warps=2
            )
    tile, squares = min(32, max(1, 512 // padded)), None

    def launch(target: torch.Tensor | None) -> None:
        update_rows[(tiles_in(count, tile),)](
            ids, order, gradients, target, state, squares, adam_steps, float(rate), count,
            whole_width, width, SPAN, LEVELS, BETA1, BETA2, EPSILON, tile, padded,
            num_warps=min(8, max(1, padded // 512)),
        )  # fmt: skip

    if all_reduce and adam_steps is None:  # Adagrad needs the norm of the whole row
        squares = gradients.new_empty(count)
        launch(None)
        all_reduce(squares)
    launch(table)
