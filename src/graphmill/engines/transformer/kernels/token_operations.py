"""A block's operations on a few tokens, each with its backward pass. All take raw addresses.

A value has a row of `row_bytes(width)` for each token, with zeros up to a whole strip. Weights are cut
into strips too, and all the rows of one strip lie together. Gradients are added to what is there.
"""

import math
from typing import Any

import numpy as np

from graphmill.runtime.kernels.jit import inline, no_alloc_kernel
from graphmill.runtime.kernels.simd import (
    STRIP,
    exp,
    load,
    load_one,
    splat,
    store,
    store_some,
    total,
    where_less,
)
from graphmill.runtime.kernels.strips import STRIP_BYTES, multiply

NORM_ROWS = 3
"""A norm's rows are its bias, its gain, and 1 for each real column."""
SPARE_ROWS = 3
"""These follow a linear map's bias and its row for each input, since a product writes four at a time."""


@inline
def row_bytes(width: int) -> int:
    """Return a row's stride: a cache line more than its strips, which spreads rows over cache sets."""
    return -(-width // STRIP) * STRIP_BYTES + 64


@no_alloc_kernel
def linear(source: int, target: int, count: int, inputs: int, outputs: int, weights: int) -> None:
    """target = source @ W.T + b for `count` tokens. `weights` holds b, and then W.T."""
    step = row_bytes(outputs)
    for j in range(0, 4 * outputs, STRIP_BYTES):
        bias = weights + j * (1 + inputs + SPARE_ROWS)
        for at in range(target + j, target + count * step, step):
            store(at, load(bias))
        matrix, across = bias + STRIP_BYTES, row_bytes(inputs)
        multiply(source, across, 4, count, matrix, STRIP_BYTES, inputs, target + j, step, True)


@no_alloc_kernel
def linear_sums(
    source: int, d_target: int, count: int, inputs: int, outputs: int, sums: int
) -> None:
    """Add the gradients of a linear map's bias and matrix to `sums`, laid out like its weights."""
    across, step, rows = row_bytes(inputs), row_bytes(outputs), 1 + inputs + SPARE_ROWS
    for j in range(0, 4 * outputs, STRIP_BYTES):
        bias, matrix = load(sums + j * rows), sums + j * rows + STRIP_BYTES
        for at in range(d_target + j, d_target + count * step, step):
            bias += load(at)
        store(sums + j * rows, bias)
        multiply(source, 4, across, inputs, d_target + j, step, count, matrix, STRIP_BYTES, True)


@no_alloc_kernel
def linear_back(
    d_source: int, d_target: int, count: int, inputs: int, outputs: int, weights: int
) -> None:
    """Backpropagate through a linear map, whose transpose is stored after its `weights`."""
    across, step, rows = row_bytes(inputs), row_bytes(outputs), 1 + inputs + SPARE_ROWS
    for j in range(0, 4 * inputs, STRIP_BYTES):
        matrix = weights + (step - 64) * rows + j * outputs
        multiply(d_target, step, 4, count, matrix, STRIP_BYTES, outputs, d_source + j, across, True)


@no_alloc_kernel
def norm(source: int, target: int, kept: int, count: int, width: int, weights: int) -> None:
    """Apply layer norm. `kept` gets each row before the gain, followed by the inverse of its spread."""
    step, share = row_bytes(width), np.float32(1 / width)
    for row in range(0, count * step, step):
        sums = splat(0)
        for j in range(0, 4 * width, STRIP_BYTES):
            sums += load(source + row + j)
        mean, sums = total(sums) * share, splat(0)
        for j in range(0, 4 * width, STRIP_BYTES):
            is_real = load(weights + NORM_ROWS * j + 2 * STRIP_BYTES)
            centered = load(source + row + j) - is_real * mean
            store(kept + row + j, centered)
            sums += centered * centered
        inverse = np.float32(1) / np.sqrt(total(sums) * share + np.float32(1e-5))
        store_some(kept + row + step - 64, 1, splat(inverse))
    for row in range(0, count * step, step):
        for j in range(0, 4 * width, STRIP_BYTES):
            normalized = load(kept + row + j) * load_one(kept + row + step - 64)
            bias = weights + NORM_ROWS * j
            store(kept + row + j, normalized)
            store(target + row + j, normalized * load(bias + STRIP_BYTES) + load(bias))


@no_alloc_kernel
def norm_back(
    d_source: int, d_target: int, kept: int, count: int, width: int, weights: int, sums: int
) -> None:
    """Backpropagate `d_target` through `norm`, given what that wrote to `kept`.

    It adds the input's gradient to `d_source`, and those of the bias and the gain to `sums`, which is
    laid out like `weights`.
    """
    step, share = row_bytes(width), np.float32(1 / width)
    for row in range(0, count * step, step):
        gradient_sum = product_sum = splat(0)
        for j in range(0, 4 * width, STRIP_BYTES):
            gradient, normalized, at = load(d_target + row + j), load(kept + row + j), NORM_ROWS * j
            store(sums + at, load(sums + at) + gradient)
            store(sums + at + STRIP_BYTES, load(sums + at + STRIP_BYTES) + gradient * normalized)
            gradient *= load(weights + at + STRIP_BYTES)
            gradient_sum, product_sum = gradient_sum + gradient, product_sum + gradient * normalized
        mean, projection = total(gradient_sum) * share, total(product_sum) * share
        for j in range(0, 4 * width, STRIP_BYTES):
            gradient = load(d_target + row + j) * load(weights + NORM_ROWS * j + STRIP_BYTES)
            gradient = gradient - mean - load(kept + row + j) * projection
            gradient *= load_one(kept + row + step - 64)
            store(d_source + row + j, load(d_source + row + j) + gradient)


@inline
def _gelu(x: Any) -> tuple[Any, Any]:
    """Return GELU's value and derivative, to 10^-7, by formula 26.2.17 of Abramowitz and Stegun."""
    zero, bell = splat(0), exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi))
    t = 1 / (where_less(x, zero, zero - x, x) * 0.2316419 + 1)
    series = (((t * 1.330274429 - 1.821255978) * t + 1.781477937) * t - 0.356563782) * t
    tail = (series + 0.319381530) * t * bell
    below = where_less(x, zero, tail, 1 - tail)
    return x * below, below + x * bell


@no_alloc_kernel
def activate(source: int, target: int, kept: int, count: int, width: int, smooth: bool) -> None:
    """Apply GELU if `smooth`, or else ReLU, and write the derivatives to `kept`."""
    for row in range(0, count * row_bytes(width), row_bytes(width)):
        for at in range(row, row + 4 * width, STRIP_BYTES):
            x = load(source + at)
            if smooth:
                x, derivative = _gelu(x)
            else:
                derivative = where_less(splat(0), x, splat(1), splat(0))
                x *= derivative
            store(target + at, x)
            store(kept + at, derivative)


@no_alloc_kernel
def product(source: int, factors: int, target: int, count: int, width: int, add: bool) -> None:
    """target = source * factors or, with `add`, target += source * factors."""
    for row in range(0, count * row_bytes(width), row_bytes(width)):
        for at in range(row, row + 4 * width, STRIP_BYTES):
            result = load(source + at) * load(factors + at)
            store(target + at, result + load(target + at) if add else result)


@no_alloc_kernel
def add(source: int, other: int, times: float, target: int, count: int, width: int) -> None:
    """target = source + other * times. It overwrites `target`, which may be `source`."""
    for row in range(0, count * row_bytes(width), row_bytes(width)):
        for at in range(row, row + 4 * width, STRIP_BYTES):
            store(target + at, load(source + at) + load(other + at) * times)
