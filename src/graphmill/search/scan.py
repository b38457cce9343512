"""Scores many queries against one list of vectors at a time, in 16-bit integers, and keeps the best.

A tile holds TILE vectors side by side, as (pairs of columns, TILE) words of two integers each. The
layout is the same on every processor, so a stored index opens anywhere.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from graphmill.runtime.arrays import Array, NodeIds, Offsets, Rows
from graphmill.runtime.kernels.fixed_point import add_pairs
from graphmill.runtime.kernels.jit import (
    address_of,
    inline,
    kernel,
    no_alloc_kernel,
    prefetch,
    prefetch_row,
)
from graphmill.runtime.kernels.simd import STRIP, load, load_one, store
from graphmill.runtime.kernels.vector_ir import operation, spread, words
from graphmill.search.selection import blank_out, bound_below, keep_best, sort_best

TILE = 64
PIECE = 1024
"""Queries meet this many vectors at a time, which stay in the processor's cache."""
LENGTH = 16_000
"""A vector of length 1 is scaled to this length, so a score of 1 is the integer LENGTH ** 2."""
MOST_BIAS = 3.0
PADDING = -7 * LENGTH**2
"""The bias of an empty place in a tile. It scores below FLOOR, which no real vector does."""
FLOOR = -5 * LENGTH**2
TOGETHER = 6


class TiledLists(NamedTuple):
    tiles: Array
    biases: Array
    members: NodeIds
    """The id at each place of the tiles, or -1."""
    starts: Offsets
    """List i is tiles[starts[i]:starts[i + 1]]."""


def _lanes_above(_: Any, sums: Any, bound: Any) -> Any:
    def emit(builder: Any, vector: Any, number: Any) -> Any:
        held = builder.bitcast(vector, words(sums.lanes))
        above = builder.icmp_signed(">", held, spread(builder, number, sums.lanes))
        return builder.zext(builder.bitcast(above, ir.IntType(sums.lanes)), ir.IntType(64))

    return operation(types.uint64(sums, types.int32), emit)


lanes_above: Callable[[Any, Any], Any] = intrinsic(_lanes_above)
"""(sums, bound): a bit for each lane whose integer exceeds the bound."""


@no_alloc_kernel
def round_rows(rows: Rows, out: Array) -> None:
    """Write vectors no longer than 1 as int16."""
    for i in range(len(rows)):
        for j in range(rows.shape[1]):
            out[i, j] = np.int16(np.rint(rows[i, j] * np.float32(LENGTH)))


@no_alloc_kernel
def _prune(keys: Array, ids: NodeIds, state: NodeIds, known: NodeIds, top: int, slack: int) -> None:
    """Compact a query's `keys` and `ids` to its best unknown ones. state: bound, count, entries checked"""
    count = state[1]
    if len(known):
        blank_out(ids[state[2] : count], known)
        count = state[2]
        for i in range(state[2], state[1]):
            keys[count], ids[count] = keys[i], ids[i]
            count += ids[i] >= 0
    count, bound = keep_best(keys, ids, count, top, slack)
    state[0], state[1], state[2] = max(state[0], bound), count, count


@inline
def _multiply(
    lists: TiledLists, first: int, last: int, queries: Array, active: NodeIds, sums: NodeIds
) -> None:
    """Write the scores of up to TOGETHER queries for a range of tiles, each in a row of `sums`."""
    tiles, biases = lists.tiles, lists.biases
    end, out, step = len(active) - 1, address_of(sums, 0), sums.strides[0]
    r0, r1 = address_of(queries, active[0]), address_of(queries, active[min(1, end)])
    r2, r3 = address_of(queries, active[min(2, end)]), address_of(queries, active[min(3, end)])
    r4, r5 = address_of(queries, active[min(4, end)]), address_of(queries, active[min(5, end)])
    for at in range(first * TILE, last * TILE, STRIP):
        column = address_of(tiles, at // TILE) + 4 * (at % TILE)
        a = b = c = d = e = f = load(address_of(biases, at))
        for k in range(tiles.shape[1]):
            strip = load(column + 4 * TILE * k)
            a = add_pairs(load_one(r0 + 4 * k), strip, a)
            b = add_pairs(load_one(r1 + 4 * k), strip, b)
            c = add_pairs(load_one(r2 + 4 * k), strip, c)
            d = add_pairs(load_one(r3 + 4 * k), strip, d)
            e = add_pairs(load_one(r4 + 4 * k), strip, e)
            f = add_pairs(load_one(r5 + 4 * k), strip, f)
        store(out, a)
        store(out + step, b)
        store(out + 2 * step, c)
        store(out + 3 * step, d)
        store(out + 4 * step, e)
        store(out + 5 * step, f)
        out += 4 * STRIP


@inline
def _keep_above_bound(
    sums: NodeIds,
    members: NodeIds,
    keys: Array,
    ids: NodeIds,
    state: NodeIds,
    known: NodeIds,
    top: int,
) -> None:
    """Add to a query's best those of some vectors that beat its bound."""
    if state[0] == FLOOR:  # set a first bound now, so that most of these are never stored
        state[0] = max(FLOOR, bound_below(sums, top + len(known), top // 4))
    bound, count = state[0], np.uintp(state[1])
    for at in range(0, len(sums), TILE):
        bits = np.uint64(0)
        for lane in range(0, TILE, STRIP):
            bits |= lanes_above(load(address_of(sums, at + lane)), bound) << np.uint64(lane)
        if not bits:
            continue
        while bits:
            place = np.uintp(at) + np.uintp(trailing_zeros(bits))
            keys[count], ids[count] = sums[place], members[place]
            count, bits = count + np.uintp(1), bits & (bits - np.uint64(1))
        if np.intp(count) >= len(keys) - TILE:
            state[1] = count
            _prune(keys, ids, state, known, top, top // 8)
            bound, count = state[0], np.uintp(state[1])
    state[1] = count


@no_alloc_kernel
def _scan(
    lists: TiledLists,
    number: int,
    queries: Array,
    active: NodeIds,
    known: tuple[Offsets, NodeIds],
    top: int,
    sums: NodeIds,
    best: tuple[Array, NodeIds, NodeIds],
) -> None:
    """Score one list's vectors for the `active` queries, and add those that are good enough to `best`."""
    keys, ids, states = best
    first, last = lists.starts[number], lists.starts[number + 1]
    for low in range(first, last, PIECE // TILE):
        high = min(last, low + PIECE // TILE)
        piece = lists.members[low * TILE : high * TILE]
        for i in range(0, len(active), TOGETHER):
            some = active[i : i + TOGETHER]
            for later in active[i + TOGETHER : i + 2 * TOGETHER]:
                prefetch_row(queries, later)
                prefetch_row(states, later)
            for q in some:
                prefetch(address_of(known[0], q))
                prefetch(address_of(keys, q) + 4 * states[q, 1])
                prefetch(address_of(ids, q) + 4 * states[q, 1])
            _multiply(lists, low, high, queries, some, sums)
            for j, q in enumerate(some):
                excluded = known[1][known[0][q] : known[0][q + 1]]
                scores = sums[j, : len(piece)]
                _keep_above_bound(scores, piece, keys[q], ids[q], states[q], excluded, top)


@kernel
def _by_list(probes: NodeIds, lists: int) -> tuple[Offsets, NodeIds]:
    """Return, for each list, the queries that probe it."""
    ends = np.zeros(lists + 2, np.int64)
    for probe in probes.flat:
        ends[probe + 2] += probe >= 0
    ends = np.cumsum(ends)
    active = np.empty(ends[-1], np.int32)
    for query in range(len(probes)):
        for probe in probes[query]:
            if probe >= 0:
                active[ends[probe + 1]] = query
                ends[probe + 1] += 1
    return ends[:-1], active


@kernel
def search_lists(
    lists: TiledLists,
    rows: Rows,
    probes: NodeIds,
    known: tuple[Offsets, NodeIds],
    in_order: bool,
    found: NodeIds,
    scores: Rows,
) -> None:
    """Fill each row of `found` with a query's best ids, and then with -1, and `scores` with their scores.

    rows: the queries   probes: each query's lists, best first, or no columns for all
    known: the sorted ids that each query must not get
    """
    count, top = found.shape
    queries = np.zeros((count, 2 * lists.tiles.shape[1]), np.int16)
    round_rows(rows, queries)
    room = top + max(top // 2, TILE // 2) + TILE
    keys, ids = np.empty((count, room), np.int32), np.empty((count, room), np.int32)
    states, sums = np.zeros((count, 4), np.int32), np.empty((TOGETHER, PIECE + 16), np.int32)
    states[:, 0] = FLOOR
    list_count = len(lists.starts) - 1
    # Each query meets its best list first, which sets a bound that spares it most of the others' vectors.
    everyone = np.arange(count).astype(np.int32)
    for turn in range(2 if probes.shape[1] else 1):
        ends, active = _by_list(probes[:, 1:] if turn else probes[:, :1], list_count)
        for i in range(list_count):
            some = active[ends[i] : ends[i + 1]] if probes.shape[1] else everyone
            _scan(lists, i, queries, some, known, top, sums, (keys, ids, states))
    for q in range(count):
        _prune(keys[q], ids[q], states[q], known[1][known[0][q] : known[0][q + 1]], top, 0)
        if in_order:
            sort_best(keys[q], ids[q], states[q, 1])
        for i in range(top):
            found[q, i] = ids[q, i] if i < states[q, 1] else -1
            scores[q, i] = keys[q, i] / LENGTH**2 if i < states[q, 1] else -np.inf


@no_alloc_kernel
def fill_tiles(words: NodeIds, places: Offsets, first: int, tiles: Array) -> None:
    """Put each row of `words` at its place, if that lies in `tiles`, which start at the tile `first`."""
    for i in range(len(places)):
        tile, lane = places[i] // TILE - first, places[i] % TILE
        if 0 <= tile < len(tiles):
            for k in range(words.shape[1]):
                tiles[tile, k, lane] = words[i, k]
