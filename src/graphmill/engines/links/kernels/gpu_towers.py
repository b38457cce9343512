"""Takes Adagrad's steps for the items' vectors on a GPU, in the CPU's order and with nothing atomic."""

import triton.language as tl

from graphmill.runtime.kernels.gpu_jit import Pointer, Value, gpu_kernel


@gpu_kernel
def apply_runs(
    items: Pointer,
    rows: Pointer,
    gradients: Pointer,
    vectors: Pointer,
    state: Pointer,
    rate: Value,
    count: Value,
    width: tl.constexpr,
    tile: tl.constexpr,
    tile_width: tl.constexpr,
) -> None:
    """Update `vectors` and `state` with gradients[rows[i]] for items[i]. `items` is sorted, and -1 is none.

    The lane at the start of an item's run takes all of that run's steps.
    """
    at, columns = tl.program_id(0) * tile + tl.arange(0, tile), tl.arange(0, tile_width)[None, :]
    item = tl.load(items + at, at < count, -1)
    leads = item != tl.load(items + at - 1, (at > 0) & (at < count), -1)
    leads, inside = leads & (item >= 0), columns < width
    cells = vectors + item.to(tl.int64)[:, None] * width + columns
    vector, sums = tl.load(cells, leads[:, None] & inside, 0.0), tl.load(state + item, leads, 1.0)
    active = leads
    while tl.max(active.to(tl.int32)) > 0:
        row = tl.load(rows + at, active, 0).to(tl.int64)
        gradient_cells = gradients + row[:, None] * width + columns
        gradient = tl.load(gradient_cells, active[:, None] & inside, 0.0)
        sums += tl.sum(gradient * gradient, 1)
        vector -= (rate / tl.sqrt(sums))[:, None] * gradient
        at += 1
        active &= tl.load(items + at, active & (at < count), -1) == item
    tl.store(cells, vector, leads[:, None] & inside)
    tl.store(state + item, sums, leads)
