"""Block reformation, for `--reform`: it trades a sparse region's scattered edges for a few whole tiles.

The pattern is a grid of cells. A cell no denser than beta times the whole keeps only the tiles that
hold most of its edges: as many as those edges would fill, and at least one.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from graphmill.engines.transformer.kernels.pattern import TILE, KeyLists, Pattern
from graphmill.runtime.arrays import offsets_of

GRID = 8
LADDER = (0.0, 1.0, 1.5, 5.0, 7.0, 10.0, math.inf)
"""The values of beta. The last reforms every cell."""
FIRST_TUNED_EPOCH, WINDOW = 9, 5


def reform(pattern: Pattern, beta: float) -> tuple[Pattern, int]:
    """Return the new pattern, and how many of the old one's edges it has, apart from self-loops."""
    nodes, (offsets, columns) = pattern.nodes, pattern.lists
    runs, rows = -(-nodes // TILE), np.repeat(np.arange(nodes, dtype=np.int32), np.diff(offsets))
    side = -(-runs // GRID)
    cells = (rows // (side * TILE) * GRID + columns // (side * TILE)).astype(np.int8)
    real, lengths = rows != columns, np.diff(np.minimum(np.arange(GRID + 1) * side * TILE, nodes))
    counts = np.bincount(cells[real], minlength=GRID**2)
    areas = np.outer(lengths, lengths).clip(1).ravel()
    thin = counts * float(nodes) ** 2 <= beta * max(1, counts.sum()) * areas
    moved = thin[cells]
    places = (rows[moved] // TILE).astype(np.int64) * runs + columns[moved] // TILE
    tiles, tile_edges = np.unique(places[real[moved]], return_counts=True)
    tile_cells = tiles // runs // side * GRID + tiles % runs // side
    order = np.lexsort((-tile_edges, tile_cells))
    rank_in_cell = np.arange(len(order)) - np.searchsorted(tile_cells[order], tile_cells[order])
    chosen = np.sort(order[rank_in_cell <= counts[tile_cells[order]] // TILE**2])
    tiles, listed = tiles[chosen], ~moved
    listed[moved & ~real] = ~np.isin(places[~real[moved]], tiles)
    lists = KeyLists(offsets_of(np.bincount(rows[listed], minlength=nodes)), columns[listed])
    tile_offsets = offsets_of(np.bincount(tiles // runs, minlength=runs))
    blocks = KeyLists(tile_offsets, (tiles % runs).astype(np.int32))
    edges_kept = int(counts[~thin].sum() + tile_edges[chosen].sum())
    return Pattern(lists, pattern.global_tokens, symmetric=False, tiles=blocks), edges_kept


def tuned_beta(losses: Sequence[float], work: Sequence[int]) -> float:
    """Choose the next epoch's beta from how fast the smoothed loss fell for each pair attended to.

    If that rate has not slowed in five epochs, beta goes a rung up; if it has only slowed, a rung down.
    """
    rung, rates, smooth = 1, [], losses[0] if losses else 0.0
    for epoch, (loss, pairs) in enumerate(zip(losses, work, strict=True), 1):
        fall = 0.1 * (smooth - loss)
        smooth -= fall
        rates.append(fall / pairs)
        if epoch >= FIRST_TUNED_EPOCH:
            changes = [later - earlier for earlier, later in pairwise(rates[-WINDOW:])]
            rung += 1 if min(changes) >= 0 and fall > 0 else -1 if max(changes) <= 0 else 0
            rung = min(max(rung, 0), len(LADDER) - 1)
    return LADDER[rung]
