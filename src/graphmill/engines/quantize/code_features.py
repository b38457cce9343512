"""Serves codes as `Features`, decoding rows on demand. `write_decoded` writes all decoded rows to a file."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from graphmill.engines.quantize.code_files import scan_codes
from graphmill.engines.quantize.codebooks import BlockEncoder, Codebooks
from graphmill.engines.quantize.config import Scheme
from graphmill.engines.quantize.facts import Codes
from graphmill.engines.quantize.kernels.bit_packing import pack, unpack_row
from graphmill.graph.features import Coding, chunk_rows, empty_rows
from graphmill.graph.row_writer import RowWriter
from graphmill.runtime.arrays import Array, NodeIds, Offsets, Rows, inverse
from graphmill.runtime.kernels.jit import address_of, kernel, prefetch_row
from graphmill.runtime.kernels.simd import load_eight, store
from graphmill.runtime.threads import over_ranges
from graphmill.store.durable import replacing

GROUP = 32
"""Rows summed in one go. Their centroids' addresses stay in the first-level cache."""


@kernel
def decode_means(
    start: int,
    stop: int,
    packed: Array,
    row_books: NodeIds,
    position_books: Offsets,
    centroids: Rows,
    shape: tuple[int, int, int],
    offsets: Offsets,
    rows: NodeIds,
    out: Rows,
    column: int,
) -> None:
    """out[i, column:column + width] = mean of the decoded rows[offsets[i]:offsets[i + 1]], or zero.

    shape: (width, block size, bits)   centroids: (K, block size padded with zeros to a multiple of 8)
    Row r's centroid at position j is number row_books[r] + position_books[j] + its code.
    """
    width, size, bits = shape
    blocks, step = len(position_books), centroids.strides[0]
    codes, total = np.empty(blocks, np.uint16), np.empty(blocks * size + 8, np.float32)
    where, zeros = np.empty((GROUP, blocks), np.int64), np.zeros(8, np.float32)
    for i in range(start, stop):
        target = out[i, column : column + width]
        for j in range(width):
            target[j] = 0
        scale = np.float32(1 / max(1, offsets[i + 1] - offsets[i]))
        for first in range(offsets[i], offsets[i + 1], GROUP):
            count = min(GROUP, offsets[i + 1] - first)
            for k in range(count):
                if first + k + 8 < len(rows):
                    prefetch_row(packed, rows[first + k + 8])
                row, addresses = rows[first + k], where[k]
                unpack_row(packed[row], bits, codes)
                base = address_of(centroids, row_books[row] if len(row_books) else 0)
                for j in range(blocks):
                    addresses[j] = base + (position_books[j] + codes[j]) * step
            for j in range(blocks):  # a block's padding is overwritten by the next block
                for part in range(0, step, 32):
                    eight = load_eight(address_of(zeros, 0))
                    for k in range(count):
                        eight += load_eight(where[k, j] + part)
                    store(address_of(total, j * size) + part, eight)
            for j in range(width):
                target[j] += scale * total[j]


class Decoder:
    """Decodes packed codes into the caller's `out`, with the codebooks in a folder."""

    def __init__(self, folder: Path, scheme: Scheme) -> None:
        books, self._scheme = Codebooks.load(folder), scheme
        self._centroids = np.pad(books.centroids, ((0, 0), (0, -scheme.block_size % 8)))
        self._offsets = books.offsets
        by_position = scheme.codebook == "position"
        zeros = np.zeros(scheme.blocks, np.int64)
        self._position_books = books.offsets[:-1] if by_position else zeros

    def row_books(self, input_rows: Array) -> NodeIds:
        """Return where each row's own codebook starts. Empty unless chunks have their own."""
        if self._scheme.codebook != "chunk":
            return np.empty(0, np.int32)
        starts: NodeIds = self._offsets.astype(np.int32)[input_rows // self._scheme.chunk_rows]
        return starts

    def coding(self, row_books: NodeIds) -> Coding[Array]:
        """Return the tables with which a GPU decodes rows itself."""
        size, by_row = self._scheme.block_size, row_books if len(row_books) else None
        centroids = np.ascontiguousarray(self._centroids[:, :size])
        return Coding(by_row, self._position_books, centroids, size, self._scheme.bits)

    def means(
        self, packed: Array, row_books: NodeIds, offsets: Array, rows: Array, out: Rows, column: int
    ) -> None:
        scheme, count = self._scheme, len(offsets) - 1
        if len(out) < count or (len(rows) and not 0 <= rows.min() <= rows.max() < len(packed)):
            raise IndexError("rows out of range")
        shape = scheme.width, scheme.block_size, scheme.bits
        books = row_books, self._position_books, self._centroids
        edges = offsets.astype(np.int64, copy=False), rows.astype(np.int32, copy=False)
        over_ranges(decode_means, count, scheme.width, packed, *books, shape, *edges, out, column)

    def rows(self, packed: Array, row_books: NodeIds, rows: Array, out: Rows) -> Rows:
        self.means(packed, row_books, np.arange(len(rows) + 1), rows, out, 0)
        return out[: len(rows)]


class CodeFeatures:
    """Holds quantized features in memory as packed codes. `scan` yields its rows in one reused buffer."""

    dtype = np.dtype(np.float32)
    bytes_read = 0

    def __init__(self, codes: Codes, order: NodeIds | None = None) -> None:
        """Load the codes so that row v is the input's row order[v]."""
        scheme = Scheme(**codes.facts["scheme"])
        order = np.arange(codes.facts["rows"], dtype=np.int32) if order is None else order
        self.width, self._decoder = scheme.width, Decoder(codes.path, scheme)
        self._packed = empty_rows(len(order), scheme.row_bytes, np.uint8)
        position = inverse(order)
        for first, packed in scan_codes(codes.path, scheme):
            self._packed[position[first : first + len(packed)]] = packed
        self._row_books, self._codes, self._scheme = self._decoder.row_books(order), codes, scheme

    @cached_property
    def _encoder(self) -> BlockEncoder:
        return BlockEncoder(Codebooks.load(self._codes.path), self._scheme)

    def as_decoded(self, rows: Rows) -> Rows:
        """Encode and decode new rows. If each chunk has its own codebook, return them unchanged."""
        if self._scheme.codebook == "chunk":
            return rows
        codes, _ = self._encoder.encode(rows)
        packed, out = pack(codes, self._scheme.bits), np.empty_like(rows)
        return self._decoder.rows(packed, self._row_books, np.arange(len(rows)), out)

    def __len__(self) -> int:
        return len(self._packed)

    def codes(self) -> tuple[Array, Coding[Array]]:
        return self._packed, self._decoder.coding(self._row_books)

    def take(self, rows: Array, out: Rows, at: Array | None = None) -> None:
        if at is None:
            self._decoder.rows(self._packed, self._row_books, rows, out)
        else:
            buffer = np.empty_like(out[at])
            out[at] = self._decoder.rows(self._packed, self._row_books, rows, buffer)

    def scan(self, rows: int | None = None) -> Iterator[tuple[int, Rows]]:
        step = min(len(self), rows or chunk_rows(self.width))
        buffer = np.empty((step, self.width), np.float32)
        for first in range(0, len(self), step):
            wanted = np.arange(first, min(first + step, len(self)))
            yield first, self._decoder.rows(self._packed, self._row_books, wanted, buffer)

    def mean(self, offsets: Array, rows: NodeIds, out: Rows, column: int) -> None:
        self._decoder.means(self._packed, self._row_books, offsets, rows, out, column)


def write_decoded(codes: Codes, path: Path) -> None:
    """Write the reconstruction as a float32 `.npy`, in the input's order, without holding the codes."""
    scheme = Scheme(**codes.facts["scheme"])
    decoder, step = Decoder(codes.path, scheme), chunk_rows(scheme.width)
    with replacing(path) as partial, RowWriter(partial, np.float32, (scheme.width,)) as writer:
        buffer = np.empty((step, scheme.width), np.float32)
        for first, packed in scan_codes(codes.path, scheme):
            rows = np.arange(len(packed))
            books = decoder.row_books(first + rows)
            for at in range(0, len(rows), step):
                writer.append(decoder.rows(packed, books, rows[at : at + step], buffer))
