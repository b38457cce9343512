"""Runs k-means and encodes on tensor cores, for many codebooks (books) at once. No distance is stored."""

import triton.language as tl

from graphmill.runtime.kernels.gpu_jit import Pointer, Value, gpu_kernel


@gpu_kernel
def _blocks(
    first: Value, count: Value, size: tl.constexpr, tile: tl.constexpr, tile_size: tl.constexpr
) -> Value:
    """Return some of this program's blocks, as places in (books, count, size), and which cells are real."""
    places, columns = first + tl.arange(0, tile)[:, None], tl.arange(0, tile_size)[None, :]
    rows = tl.program_id(0).to(tl.int64) * count + places
    return rows, columns, (places < count) & (columns < size)


@gpu_kernel
def to_frame(
    blocks: Pointer,
    frames: Pointer,
    out: Pointer,
    count: Value,
    size: tl.constexpr,
    reduced: tl.constexpr,
    tile: tl.constexpr,
    tile_size: tl.constexpr,
) -> None:
    """Write each book's blocks to `out`, moved and scaled into float16's range, with a 1 that counts them.

    frames: (books, size + 1) a center and a scale   out: (books, count, tile_size)
    In reduced mode a zero block becomes all zeros, and so counts for nothing.
    """
    first = tl.program_id(1) * tile
    rows, columns, real = _blocks(first, count, size, tile, tile_size)
    frame = frames + tl.program_id(0) * (size + 1)
    x = tl.load(blocks + rows * size + columns, real, 0.0)
    moved = (x - tl.load(frame + columns, columns < size, 0.0)) * tl.load(frame + size)
    moved = tl.where(columns == size, 1.0, moved)
    if reduced:
        moved = tl.where(tl.max(tl.abs(x), 1, keep_dims=True) > 0, moved, 0.0)
    tl.store(out + rows * tile_size + columns, moved, first + tl.arange(0, tile)[:, None] < count)


@gpu_kernel
def lloyd_round(
    framed: Pointer,
    frames: Pointer,
    centroids: Pointer,
    counts: Pointer,
    count: Value,
    clusters: tl.constexpr,
    size: tl.constexpr,
    fixed: tl.constexpr,
    tile: tl.constexpr,
    tile_clusters: tl.constexpr,
    tile_size: tl.constexpr,
) -> None:
    """Move all but a book's first `fixed` `centroids` to their blocks' means, and write their `counts`.

    The sums are a product with the one-hot assignments, so nothing is atomic and runs repeat.
    """
    book, k = tl.program_id(0).to(tl.int64), tl.arange(0, tile_clusters)[None, :]
    within, frame = tl.arange(0, tile_size)[:, None], frames + book * (size + 1)
    center, scale = tl.load(frame + within, within < size, 0.0), tl.load(frame + size)
    cells = centroids + (book * clusters + k) * size + within
    real = (k < clusters) & (within < size)
    table = tl.where(real, (center - tl.load(cells, real, 0.0)) * scale, 0.0).to(tl.float16)
    halves = tl.sum(table.to(tl.float32) * table.to(tl.float32), 0, keep_dims=True) / 2
    # The small term keeps a score of zero from turning into a subnormal number, below.
    halves = tl.where(k < clusters, halves + 1e-20, 1e30)
    sums = tl.zeros((tile_size, tile_clusters), tl.float32)
    for first in range(0, count, tile):
        rows, columns, inside = _blocks(first, count, tile_size, tile, tile_size)
        x = tl.load(framed + rows * tile_size + columns, inside, 0.0)
        # With its cluster's number in its last bits, no score in a row equals another.
        bits = (tl.dot(x, table) + halves).to(tl.int32, bitcast=True)
        scores = ((bits & -tile_clusters) | k).to(tl.float32, bitcast=True)
        chosen = tl.where(scores == tl.min(scores, 1, keep_dims=True), 1.0, 0.0)
        sums = tl.dot(tl.trans(x), chosen.to(tl.float16), sums)
    sizes = tl.sum(tl.where(within == size, sums, 0.0), 0, keep_dims=True)
    means = center + sums / tl.maximum(sizes, 1.0) / scale
    tl.store(cells, means, real & (sizes > 0) & (k >= fixed))
    tl.store(counts + book * clusters + k, sizes, k < clusters)


@gpu_kernel
def encode_blocks(
    rows: Pointer,
    centroids: Pointer,
    books: Pointer,
    codes: Pointer,
    errors: Pointer,
    count: Value,
    chunk: Value,
    width: tl.constexpr,
    positions: tl.constexpr,
    by_position: tl.constexpr,
    clusters: tl.constexpr,
    size: tl.constexpr,
    reduced: tl.constexpr,
    tile: tl.constexpr,
    tile_clusters: tl.constexpr,
    tile_size: tl.constexpr,
    at_once: tl.constexpr,
) -> None:
    """Write each block's nearest centroid to `codes`, and its squared distance to `errors`.

    centroids: (N, clusters, size)   books: (N, 2): how many each has, and whether it is exact
    """
    number, position = tl.program_id(0).to(tl.int64), tl.program_id(0) % positions
    per_chunk = tl.cdiv(chunk, tile)
    places = number // positions % per_chunk * tile + tl.arange(0, tile)
    chunk_number = number // positions // per_chunk
    book = position.to(tl.int64) if by_position else chunk_number
    i, columns = chunk_number * chunk + places, tl.arange(0, tile_size)[None, :]
    live, held = (places < chunk) & (i < count), tl.load(books + 2 * book)
    present = (columns < size) & (position * size + columns < width)
    x = tl.load(rows + i[:, None] * width + position * size + columns, live[:, None] & present, 0.0)
    k, book_start = tl.arange(0, tile_clusters), centroids + book * clusters * size
    real = (k < held)[:, None] & (columns < size)
    table = tl.load(book_start + k[:, None] * size + columns, real, 0.0)
    center = tl.sum(table / held, 0, keep_dims=True)
    reach = tl.max(tl.abs(tl.where(real, center - table, 0.0)))
    scale = tl.where(reach > 1e-30, 1 / tl.maximum(reach, 1e-30), 1.0)
    code, least = tl.zeros((tile,), tl.int32), tl.full((tile,), float("inf"), tl.float32)
    # A whole codebook of the largest size would not fit the shared memory of most cards.
    for first in tl.range(0, held, at_once, num_stages=1):
        some = first + tl.arange(0, at_once)
        inside = (some < held)[:, None] & (columns < size)
        part = tl.load(book_start + some[:, None] * size + columns, inside, 0.0)
        part = tl.where(inside, center - part, 0.0) * scale
        halves = tl.where(some < held, tl.sum(part * part, 1) / 2, float("inf"))
        scores = tl.dot((x - center) * scale, tl.trans(part), input_precision="tf32x3")
        lowest, place = tl.min(scores + halves[None, :], 1, return_indices=True)
        code = tl.where(lowest < least, first + place, code)
        least = tl.minimum(lowest, least)
    # Rounding can pass over a centroid that equals the block, where one is promised.
    checked = tl.where(tl.load(books + 2 * book + 1) > 0, held, 1 if reduced else 0)
    for other in range(checked, 0, -1):
        differs = tl.load(book_start + (other - 1) * size + columns, present, 0.0) != x
        code = tl.where(tl.max(differs.to(tl.int32), 1) == 0, other - 1, code)
    gaps = (x - tl.load(book_start + code[:, None] * size + columns, present, 0.0)).to(tl.float64)
    tl.store(codes + i * positions + position, code, live)
    tl.store(errors + i * positions + position, tl.sum(gaps * gaps, 1), live)
