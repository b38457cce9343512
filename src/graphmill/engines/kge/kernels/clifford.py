"""Computes the Keci score, as query(h, r) . t + bias(h, r), with its gradients and the N3 penalty.

With h'_i = c_i h_i and r'_i = c_i r_i for each generator's gate c_i and square s_i, summed over copies:

    query_0 = h_0 r_0 + sum_i s_i h'_i r'_i      query_i = h_0 r'_i + h'_i r_0
    bias = sum_(i < j) h'_i r'_j - h'_j r'_i

Rows are passed by address. `algebra` is (2, generators): the gates, then the squares.
"""

import numpy as np

from graphmill.runtime.arrays import Array, Rows
from graphmill.runtime.kernels.jit import (
    address_of,
    dropout_factor,
    inline,
    kernel,
    mix,
    no_alloc_kernel,
)
from graphmill.runtime.kernels.simd import LANES, load_some, splat_lanes, sqrt, store_some, total


def algebra_of(gates: Array, p: int) -> Rows:
    """Return the (2, generators) algebra, in which the first p generators square to 1 and the rest to -1."""
    return np.array([gates, np.where(np.arange(len(gates)) < p, 1, -1)], np.float32)


@inline
def dot(first: int, second: int, width: int) -> float:
    sums = splat_lanes(0)
    for j in range(0, width, LANES):
        sums += load_some(first + 4 * j, width - j) * load_some(second + 4 * j, width - j)
    return total(sums)  # type: ignore[no-any-return]


@inline
def add_multiple(target: int, source: int, factor: float, width: int) -> None:
    for j in range(0, width, LANES):
        some, to = width - j, target + 4 * j
        store_some(to, some, load_some(to, some) + load_some(source + 4 * j, some) * factor)


@inline
def set_multiple(target: int, source: int, factor: float, width: int) -> None:
    for j in range(0, width, LANES):
        store_some(target + 4 * j, width - j, load_some(source + 4 * j, width - j) * factor)


@inline
def make_query(
    head: int, relation: int, algebra: Rows, components: int, copies: int, query: int
) -> float:
    """Write the query, and return the bias."""
    bias = splat_lanes(0)
    for j in range(0, copies, LANES):
        some = copies - j
        h0, r0 = load_some(head + 4 * j, some), load_some(relation + 4 * j, some)
        scalar, heads, relations = h0 * r0, splat_lanes(0), splat_lanes(0)
        for i in range(components - 1):
            at = 4 * (j + (i + 1) * copies)
            h = load_some(head + at, some) * algebra[0, i]
            r = load_some(relation + at, some) * algebra[0, i]
            scalar += h * r * algebra[1, i]
            store_some(query + at, some, h0 * r + h * r0)
            bias += heads * r - h * relations
            heads, relations = heads + h, relations + r
        store_some(query + 4 * j, some, scalar)
    return total(bias)  # type: ignore[no-any-return]


@inline
def add_query_gradient(
    head: int,
    relation: int,
    algebra: Rows,
    components: int,
    copies: int,
    d_query: int,
    d_bias: float,
    out: tuple[int, int, int],
) -> None:
    """Backpropagate through `make_query`, adding to the gradients of head, relation and gates in `out`.

    The gates' are (generators, LANES) partial sums. Their address is 0 if the gates are fixed.
    """
    d_head, d_relation, d_gates = out
    generators = components - 1
    for j in range(0, copies, LANES):
        some, start = copies - j, 4 * j
        h0, r0 = load_some(head + start, some), load_some(relation + start, some)
        g0 = load_some(d_query + start, some)
        d_h0 = load_some(d_head + start, some) + g0 * r0
        d_r0 = load_some(d_relation + start, some) + g0 * h0
        # The sums over later generators less those over earlier ones, once h and r are taken off.
        heads, relations = splat_lanes(0), splat_lanes(0)
        for i in range(generators):
            at = start + 4 * (i + 1) * copies
            heads += load_some(head + at, some) * algebra[0, i]
            relations += load_some(relation + at, some) * algebra[0, i]
        for i in range(generators):
            at, gate = start + 4 * (i + 1) * copies, algebra[0, i]
            plain_h, plain_r = load_some(head + at, some), load_some(relation + at, some)
            h, r, g = plain_h * gate, plain_r * gate, load_some(d_query + at, some)
            d_h0, d_r0, signed = d_h0 + g * r, d_r0 + g * h, g0 * algebra[1, i]
            d_h = signed * r + g * r0 + (relations - r) * d_bias
            d_r = signed * h + g * h0 - (heads - h) * d_bias
            heads, relations = heads - h - h, relations - r - r
            store_some(d_head + at, some, load_some(d_head + at, some) + d_h * gate)
            store_some(d_relation + at, some, load_some(d_relation + at, some) + d_r * gate)
            if d_gates:
                to = d_gates + 4 * LANES * i
                store_some(to, LANES, load_some(to, LANES) + d_h * plain_h + d_r * plain_r)
        store_some(d_head + start, some, d_h0)
        store_some(d_relation + start, some, d_r0)


@inline
def add_n3_gradient(row: int, components: int, copies: int, weight: float, gradient: int) -> None:
    """Add the gradient of weight * the sum over copies of their modulus cubed."""
    for j in range(0, copies if weight else 0, LANES):
        some, squares = copies - j, splat_lanes(0)
        for i in range(components):
            value = load_some(row + 4 * (j + i * copies), some)
            squares += value * value
        factor = sqrt(squares) * (3 * weight)
        for i in range(components):
            at = 4 * (j + i * copies)
            term = load_some(row + at, some) * factor
            store_some(gradient + at, some, load_some(gradient + at, some) + term)


@no_alloc_kernel
def drop(row: Array, components: int, copies: int, first: int, rate: float, key: np.uint64) -> None:
    """Apply dropout in place. The mask follows the copy's number, from `first`, and not the worker."""
    for i in range(components):
        stream = np.uint32(mix(key + np.uint64(i)))
        for j in range(copies):
            row[np.uintp(i * copies + j)] *= dropout_factor(stream, first + j, rate)


@kernel
def make_queries(heads: Rows, relations: Rows, algebra: Rows, out: Rows, biases: Array) -> None:
    """Write each query to `out`, and its bias to `biases`. heads, relations, out: (N, width)"""
    components = algebra.shape[1] + 1
    copies = out.shape[1] // components
    for i in range(len(out)):
        head, relation = address_of(heads, i), address_of(relations, i)
        biases[i] = make_query(head, relation, algebra, components, copies, address_of(out, i))
