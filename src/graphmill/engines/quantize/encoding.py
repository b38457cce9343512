"""Encodes one range of rows into a file of packed codes, which is the work of one task."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial

import numpy as np

from graphmill.engines.quantize.codebooks import (
    CHUNK_STREAM,
    BlockEncoder,
    Book,
    Codebooks,
    Coder,
    blocks_of,
)
from graphmill.engines.quantize.config import Scheme
from graphmill.engines.quantize.facts import RangeFacts
from graphmill.engines.quantize.kernels.bit_packing import pack
from graphmill.engines.quantize.kernels.nearest import distance
from graphmill.engines.quantize.kmeans import fit_codebook
from graphmill.graph.features import DiskFeatures, chunk_rows
from graphmill.graph.row_writer import write_rows
from graphmill.runtime.arrays import Array, Rows
from graphmill.runtime.kernels.jit import address_of, kernel
from graphmill.runtime.threads import for_each
from graphmill.store.artifacts import Draft

CODES = "codes.npy"
TILE_VALUES = 1 << 17
"""A tile of rows stays in the processor's cache while each position is encoded."""
CODER_CHUNKS = 8
"""A GPU takes this many times as many rows at once."""


@kernel
def norm_and_count(rows: Rows) -> tuple[float, int]:
    """Return the squared norm, and how many values are not zero."""
    origin, squares, count = np.zeros(rows.shape[1], np.float32), 0.0, 0
    for i in range(len(rows)):
        row, filled = rows[i], np.int32(0)
        for j in range(len(row)):
            filled = np.int32(filled + np.int32(row[j] != 0))
        squares += distance(address_of(rows, i), address_of(origin, 0), len(row))
        count += int(filled)
    return squares, count


def encode_range(
    features: DiskFeatures,
    start: int,
    stop: int,
    scheme: Scheme,
    books: Codebooks | None,
    draft: Draft,
    coder: Coder | None = None,
) -> RangeFacts:
    """Write some rows' packed codes to `draft`. Without `books`, also fit and write each chunk's codebook."""
    shared = BlockEncoder(books, scheme) if books else None
    tile = max(1, TILE_VALUES // scheme.width // 64) * 64 if shared else scheme.chunk_rows
    step = max(2, chunk_rows(scheme.width) * (CODER_CHUNKS if coder else 1) // tile) * tile
    fitted: dict[int, Book] = {}
    totals: dict[int, tuple[float, ...]] = {}

    def encode_all(coder: Coder, first: int, rows: Rows) -> tuple[Array, float]:
        if books:
            return coder.encode(rows, books)
        starts, blocks = range(0, len(rows), tile), blocks_of(rows, scheme.block_size)
        sets = [blocks[at : at + tile].reshape(-1, scheme.block_size) for at in starts]
        found = coder.fit(sets, [(CHUNK_STREAM, first + at) for at in starts])
        fitted.update((first + at, book) for at, book in zip(starts, found, strict=True))
        return coder.encode(rows, Codebooks.of(found))

    def encode_tile(first: int, rows: Rows) -> tuple[Array, float]:
        if shared:
            return shared.encode(rows)
        blocks = blocks_of(rows, scheme.block_size).reshape(-1, scheme.block_size)
        fitted[first] = fit_codebook(blocks, scheme, (CHUNK_STREAM, first))
        return BlockEncoder(Codebooks.of([fitted[first]]), scheme).encode(rows)

    def finish_tile(
        first: int, rows: Rows, found: tuple[Array, float] | None, packed: Array, at: int
    ) -> None:
        rows = rows[at : at + tile]
        size = norm_and_count(rows)  # first, as a pass in order brings them into the cache
        if found:
            codes, error = found[0][at : at + tile], found[1] if at == 0 else 0.0
        else:
            codes, error = encode_tile(first + at, rows)
        totals[first + at] = error, *size, int(np.count_nonzero(codes))
        packed[at : at + tile] = pack(codes, scheme.bits)

    def packed_blocks() -> Iterator[Array]:
        ranges = [(at, min(at + step, stop)) for at in range(start, stop, step)]
        for first, rows in features.read_ranges(ranges):
            packed = np.empty((len(rows), scheme.row_bytes), np.uint8)
            found = encode_all(coder, first, rows) if coder else None
            for_each(partial(finish_tile, first, rows, found, packed), range(0, len(rows), tile))
            yield packed

    write_rows(draft, CODES, np.uint8, (stop - start, scheme.row_bytes), packed_blocks())
    if fitted:
        Codebooks.of([fitted[first] for first in sorted(fitted)]).save(draft.path)
    in_order = [totals[first] for first in sorted(totals)]  # a fixed order, so runs repeat
    error, norm, values, codes = np.sum(in_order, axis=0).tolist()
    return {
        "scheme": asdict(scheme),
        "rows": stop - start,
        "squared_error": error,
        "squared_norm": norm,
        "nonzero_values": values,
        "nonzero_codes": codes,
    }
