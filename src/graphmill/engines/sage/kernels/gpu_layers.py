"""The Triton versions of `layers.py`. Rows beyond a batch's own are padding, and get no gradient."""

import triton.language as tl

from graphmill.runtime.kernels.gpu_jit import Pointer, Value, gpu_kernel, mix, own_cells


@gpu_kernel
def activate(
    rows: Pointer,
    bias: Pointer,
    key: Pointer,
    history: Pointer,
    slots: Pointer,
    computed: Pointer,
    count: Value,
    dropout: tl.constexpr,
    width: tl.constexpr,
    tile_rows: tl.constexpr,
    tile_columns: tl.constexpr,
) -> None:
    """rows = dropout(relu(rows + bias)), in place, under the CPU's masks.

    With `history`, a row that has a slot is first stored there if it was `computed`, or else read.
    """
    i, j, live = own_cells(count, width, tile_rows, tile_columns)
    values = tl.load(rows + i * width + j, live, 0.0).to(tl.float32)
    if history is not None:
        slot, fresh = tl.load(slots + i, i < count, -1).to(tl.int64), i < tl.load(computed)
        kept = history + slot * width + j
        tl.store(kept, values, live & fresh & (slot >= 0))
        values = tl.where(fresh, values, tl.load(kept, live & ~fresh & (slot >= 0), 0.0))
    values = tl.maximum(values + tl.load(bias + j, j < width, 0.0), 0.0, tl.PropagateNan.ALL)
    if dropout > 0:
        bits = (mix(tl.load(key) + i).to(tl.uint32) ^ j.to(tl.uint32)) * 0x9E3779B1
        bits = (bits ^ (bits >> 15)) * 0x85EBCA6B
        bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
        values = tl.where(bits >= int(dropout * 4294967296.0), values * (1 / (1 - dropout)), 0.0)
    tl.store(rows + i * width + j, values, live)


@gpu_kernel
def spread_gradient(
    joined: Pointer,
    offsets: Pointer,
    starts: Pointer,
    readers: Pointer,
    rows: Pointer,
    sums: Pointer,
    computed: Pointer,
    outputs: Value,
    count: Value,
    dropout: tl.constexpr,
    width: tl.constexpr,
    tile_rows: tl.constexpr,
    tile_columns: tl.constexpr,
) -> None:
    """Overwrite the activations in `rows` with their gradients, and write the bias's parts to `sums`.

    See `layers.spread_gradient`. A row beyond those `computed` is cached, so only the bias gets its gradient.
    """
    i, j, live = own_cells(count, width, tile_rows, tile_columns)
    total = tl.load(joined + i * (2 * width) + j, live & (i < outputs), 0.0).to(tl.float32)
    first = tl.load(starts + i, i < count, 0)
    lengths = tl.load(starts + i + 1, i < count, 0) - first
    for edge in range(tl.max(lengths)):
        reader = tl.load(readers + first + edge, edge < lengths, 0).to(tl.int64)
        degree = tl.maximum(1, tl.load(offsets + reader + 1) - tl.load(offsets + reader))
        mean = tl.load(joined + reader * (2 * width) + width + j, live & (edge < lengths), 0.0)
        total += mean.to(tl.float32) * (1.0 / degree)
    total = tl.where(tl.load(rows + i * width + j, live, 0.0) > 0, total * (1 / (1 - dropout)), 0.0)
    tl.store(sums + tl.program_id(0) * width + j, tl.sum(total, 0, keep_dims=True), j < width)
    if computed is not None:
        total = tl.where(i < tl.load(computed), total, 0.0)
    tl.store(rows + i * width + j, total, live)
