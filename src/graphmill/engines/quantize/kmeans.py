"""Fits one codebook to blocks by Lloyd's k-means on the CPU, with K as an upper limit."""

import math

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from graphmill.engines.quantize.config import Scheme
from graphmill.engines.quantize.kernels import nearest, rounded
from graphmill.engines.quantize.kernels.nearest import distance
from graphmill.runtime.arrays import Array, Rows
from graphmill.runtime.kernels.jit import (
    address_of,
    inline,
    kernel,
    mix,
    no_alloc_kernel,
    prefetch_near,
)
from graphmill.runtime.kernels.simd import STRIP, add_wide
from graphmill.runtime.kernels.strips import aligned_zeros


@kernel
def first_distinct(blocks: Rows, start: int, stride: int, out: Rows) -> int:
    """Fill `out` with the first distinct blocks on a walk that visits each once. Returns how many."""
    hashes, found = np.empty(len(out), np.uint64), 0
    for step in range(len(blocks)):
        block, state = blocks[(start + step * stride) % len(blocks)], np.uint64(0)
        for value in block:
            state = mix(state ^ np.float32(value + np.float32(0)).view(np.uint32))  # -0 is 0
        at = address_of(block, 0)
        for k in range(found):
            if hashes[k] == state and distance(at, address_of(out, k), len(block)) == 0:
                break
        else:
            for j in range(len(block)):
                out[found, j] = block[j]
            hashes[found], found = state, found + 1
            if found == len(out):
                break
    return found


@kernel
def repair(
    blocks: Rows, assigned: Array, counts: Array, centroids: Rows, fixed: int, attempts: int
) -> int:
    """Move up to `attempts` empty `centroids`, in place, onto the blocks served worst. Return how many."""
    errors, width, moved = np.empty(len(blocks)), blocks.shape[1], 0
    for k in range(fixed, len(centroids)):
        if counts[k] or moved == attempts:
            continue
        if moved == 0:
            for i in range(len(blocks)):
                centroid = address_of(centroids, assigned[i])
                errors[i] = distance(address_of(blocks, i), centroid, width)
        worst = np.argmax(errors)
        if errors[worst] == 0:
            break
        for j in range(width):
            centroids[k, j] = blocks[worst, j]
        for i in range(len(blocks)):
            error = distance(address_of(blocks, i), address_of(centroids, k), width)
            errors[i] = min(errors[i], error)
        moved += 1
    return moved


@kernel
def _as_strips(blocks: Rows, frame: Rows, centroids: Rows) -> tuple[Rows, float]:
    """Lay the blocks out for `nearest`. Also return the radius that they were rounded within, or 0 if not."""
    width, table = blocks.shape[1], nearest.score_table(centroids, frame)
    room = np.empty(STRIP, np.float32)
    strips = aligned_zeros(-(-len(blocks) // STRIP), -(-width // 8) * 8 * STRIP)
    radius = rounded.radius_of(table, len(centroids))
    for s in range(len(strips)):
        some = blocks[s * STRIP : (s + 1) * STRIP]
        nearest.fill_strip(some, 0, frame, strips[s])
        radius = max(radius, rounded.longest_in(strips[s], width, len(some), room))
    radius = rounded.usable_radius(radius, table, len(centroids))
    for s in range(len(strips) if radius else 0):
        rounded.round_strip(strips[s], width, radius)
    return strips, radius


@inline
def _list_moves(chosen: Rows, assigned: Array, first: int, moves: Array) -> int:
    """List (block, new cluster) for each block of a strip that changes. Returns how many."""
    changed, count = np.uint64(0), 0
    for i in range(min(STRIP, len(assigned))):  # no branch: it would be a coin toss
        changed |= np.uint64(assigned[i] != np.int32(chosen[i])) << np.uint64(i)
    while changed:
        i = trailing_zeros(changed)
        moves[count, 0], moves[count, 1] = first + np.int64(i), np.int32(chosen[i])
        changed, count = changed & (changed - np.uint64(1)), count + 1
    return count


@no_alloc_kernel
def _move(blocks: Rows, moves: Array, assigned: Array, sums: Array, counts: Array) -> None:
    """Move blocks between clusters, updating their sums and counts. A block's first cluster is -1."""
    width = blocks.shape[1]
    for i in range(len(moves)):
        prefetch_near(address_of(blocks, moves[min(i + 8, len(moves) - 1), 0]), 4 * width + 60)
        block, new = np.uint32(moves[i, 0]), np.uint32(moves[i, 1])
        old, assigned[block], values = assigned[block], new, address_of(blocks, block)
        counts[new] += 1
        for j in range(0, width, 8):
            add_wide(address_of(sums, new) + 8 * j, values + 4 * j, width - j, 1.0)
        if old >= 0:
            counts[np.uint32(old)] -= 1
            for j in range(0, width, 8):
                add_wide(address_of(sums, old) + 8 * j, values + 4 * j, width - j, -1.0)


@kernel
def lloyd(blocks: Rows, centroids: Rows, fixed: int, rounds: int, repairs: int) -> Array:
    """Improve all but the first `fixed` centroids in place. Return how many blocks each last had.

    Only a block that changes cluster touches the sums, and after a few rounds few do.
    """
    count, width = blocks.shape
    frame, clusters = nearest.frame_of(centroids), len(centroids)
    strips, radius = _as_strips(blocks, frame, centroids)
    assigned, chosen = np.full(count, -1, np.int32), np.empty(STRIP, np.float32)
    sums, counts = np.zeros((clusters, -(-width // 8) * 8)), np.zeros(clusters, np.int64)
    moves = np.empty((count, 2), np.int32)
    for done in range(rounds):
        table, changes = nearest.score_table(centroids, frame), 0
        words = rounded.round_table(table, clusters, radius)
        for s in range(len(strips)):
            if radius:
                rounded.find_nearest(strips[s], words, chosen, address_of(strips, s + 1))
            else:
                nearest.find_nearest(strips[s], table, chosen, address_of(strips, s + 1))
            changes += _list_moves(chosen, assigned[s * STRIP :], s * STRIP, moves[changes:])
        _move(blocks, moves[:changes], assigned, sums, counts)
        for k in range(fixed, len(centroids)):
            for j in range(width if counts[k] else 0):
                centroids[k, j] = sums[k, j] / counts[k]
        if done + 1 == rounds:
            break
        if changes + repair(blocks, assigned, counts, centroids, fixed, repairs) == 0:
            break
    return counts


def first_centroids(
    blocks: Rows, scheme: Scheme, stream: tuple[int, ...]
) -> tuple[Rows, Rows, bool]:
    """Return the blocks to cluster, distinct ones to start from, and whether there are no others.

    In reduced mode the first centroid is zero, and all-zero blocks take no part in the clustering.
    """
    fixed, rng = int(scheme.reduced), np.random.default_rng((scheme.seed, *stream))
    blocks = np.ascontiguousarray(blocks[blocks.any(axis=1)] if scheme.reduced else blocks)
    centroids = np.zeros((scheme.centroids + 1, scheme.block_size), np.float32)
    count = max(1, len(blocks))
    start, stride = (int(each) for each in rng.integers(count, size=2))
    while math.gcd(stride, count) != 1:
        stride += 1
    found = fixed + first_distinct(blocks, start, stride, centroids[fixed:])
    return blocks, centroids[: min(found, scheme.centroids)], found <= scheme.centroids


def fit_codebook(blocks: Rows, scheme: Scheme, stream: tuple[int, ...]) -> tuple[Rows, bool]:
    """Return at most `scheme.centroids` centroids, and whether they hold every block exactly."""
    blocks, centroids, exact = first_centroids(blocks, scheme, stream)
    if exact:
        return centroids, True
    used = lloyd(blocks, centroids, int(scheme.reduced), scheme.rounds, scheme.repairs) > 0
    used[: int(scheme.reduced)] = True
    return centroids[used], False
