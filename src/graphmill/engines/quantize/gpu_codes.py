"""Fits codebooks and encodes rows on a GPU, from the same first centroids as on the CPU."""

from collections.abc import Sequence

import numpy as np
import torch

from graphmill.engines.quantize.codebooks import Book, Codebooks
from graphmill.engines.quantize.config import Scheme
from graphmill.engines.quantize.kernels.gpu_nearest import encode_blocks, lloyd_round, to_frame
from graphmill.engines.quantize.kmeans import first_centroids
from graphmill.runtime.arrays import Array, Rows
from graphmill.runtime.kernels.gpu_jit import tile_of, tiles_in
from graphmill.runtime.threads import for_each

CENTROIDS_AT_ONCE = 64
REACH = 1024.0
"""Blocks are scaled to within this of zero, which leaves float16 most of its range below."""


def _encode(
    rows: torch.Tensor,
    centroids: torch.Tensor,
    sizes_and_exact: torch.Tensor,
    chunk: int | None,
    reduced: bool,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return each block's code and squared error. A codebook serves a `chunk` of rows, or else a position.

    centroids: (codebooks, K, block size)   sizes_and_exact: (codebooks, 2), its size and whether it is exact
    """
    count, width = rows.shape
    _, clusters, size = centroids.shape
    positions, rows_each, tile = tiles_in(width, size), chunk or count, 64
    codes = rows.new_empty(count, positions, dtype=torch.int16)
    errors = rows.new_empty(count, positions, dtype=torch.float64)
    encode_blocks[(positions * tiles_in(rows_each, tile) * tiles_in(count, rows_each),)](
        rows, centroids, sizes_and_exact, codes, errors, count, rows_each, width, positions,
        chunk is None, clusters, size, reduced, tile, tile_of(clusters, 16), tile_of(size, 16),
        min(CENTROIDS_AT_ONCE, tile_of(clusters, 16)),
    )  # fmt: skip
    return codes, errors


def _repair(
    blocks: torch.Tensor, centroids: torch.Tensor, empty: torch.Tensor, scheme: Scheme
) -> None:
    """Move each `empty` cluster's centroid, in place, onto the block that its codebook then serves worst."""
    (some,) = empty.any(1).nonzero(as_tuple=True)
    points, moved, waiting = blocks[some], centroids[some], empty[some]
    full = torch.tensor([scheme.centroids, 0], dtype=torch.int32, device=points.device)
    full = full.repeat(len(some), 1)  # each codebook has all its centroids, and is not exact
    _, errors = _encode(points.flatten(0, 1), moved, full, points.shape[1], scheme.reduced)
    errors, every = errors.view(points.shape[:2]), torch.arange(len(some), device=points.device)
    for _ in range(min(scheme.repairs, int(waiting.sum(1).max()))):
        (worst, place), k = errors.max(1), waiting.int().argmax(1)
        active = (waiting[every, k] & (worst > 0))[:, None]
        moved[every, k] = torch.where(active, points[every, place], moved[every, k])
        waiting[every, k] = False
        errors = errors.minimum((points - moved[every, k, None]).square().sum(2))
    centroids[some] = moved


def lloyd(blocks: torch.Tensor, centroids: torch.Tensor, scheme: Scheme) -> torch.Tensor:
    """Improve `centroids` in place by k-means, and return how many blocks each of them last had.

    blocks: (codebooks, N, block size)   centroids: (codebooks, K, block size)
    """
    codebooks, count, size = blocks.shape
    clusters, fixed = scheme.centroids, int(scheme.reduced)  # a reduced codebook keeps its zero
    center = centroids.mean(1)
    least, most = blocks.flatten(1).aminmax(dim=1)
    reach = torch.maximum(most - center.amin(1), center.amax(1) - least).clamp(min=1e-30)
    frames, padded = torch.column_stack([center, REACH / reach]), tile_of(size + 1, 16)
    framed = blocks.new_empty(codebooks, count, padded, dtype=torch.float16)
    tile = max(4096 // padded, tile_of(tiles_in(count, 65535)))  # CUDA's limit on a grid
    grid = codebooks, tiles_in(count, tile)
    to_frame[grid](blocks, frames, framed, count, size, bool(fixed), tile, padded)
    counts, wide = blocks.new_empty(codebooks, clusters), tile_of(clusters, 16)
    for done in range(scheme.rounds):
        lloyd_round[(codebooks,)](
            framed, frames, centroids, counts, count, clusters, size, fixed,
            128 if wide <= 64 else 64, wide, padded, num_warps=8 if wide * padded > 4096 else 4,
        )  # fmt: skip
        empty = counts == 0
        empty[:, :fixed] = False
        if done + 1 < scheme.rounds and scheme.repairs and empty.any():
            _repair(blocks, centroids, empty, scheme)
    return counts


class GpuCoder:
    def __init__(self, scheme: Scheme, device: torch.device) -> None:
        self._scheme, self._device = scheme, device

    def _upload(self, array: Array) -> torch.Tensor:
        return torch.from_numpy(array).to(self._device)

    def fit(self, sets: Sequence[Rows], streams: Sequence[tuple[int, ...]]) -> list[Book]:
        """Fit a codebook to each set of blocks. Sets of one length are fitted together."""
        scheme, fitted, exact = self._scheme, dict[int, Rows](), dict[int, bool]()

        def start(i: int) -> None:
            _, fitted[i], exact[i] = first_centroids(sets[i], scheme, streams[i])

        for_each(start, range(len(sets)))
        for length in {len(blocks) for blocks in sets}:
            if some := [i for i in range(len(sets)) if not exact[i] and len(sets[i]) == length]:
                blocks = torch.stack([self._upload(sets[i]) for i in some])
                centroids = self._upload(np.stack([fitted[i] for i in some]))
                used = lloyd(blocks, centroids, scheme).cpu().numpy() > 0
                used[:, : int(scheme.reduced)] = True
                for i, improved, is_used in zip(some, centroids.cpu().numpy(), used, strict=True):
                    fitted[i] = improved[is_used]
        return [(fitted[i], exact[i]) for i in range(len(sets))]

    def encode(self, rows: Rows, books: Codebooks) -> tuple[Array, float]:
        scheme, sizes = self._scheme, np.diff(books.offsets)
        centroids = np.zeros((len(sizes), scheme.centroids, scheme.block_size), np.float32)
        centroids[np.arange(scheme.centroids) < sizes[:, None]] = books.centroids
        chunk = {"chunk": scheme.chunk_rows, "shared": len(rows)}.get(scheme.codebook)
        given = rows, centroids, np.column_stack([sizes, books.exact]).astype(np.int32)
        codes, errors = _encode(*map(self._upload, given), chunk, scheme.reduced)  # type: ignore[call-arg, arg-type]
        return codes.cpu().numpy().view(np.uint16), float(errors.sum())
