"""Merges ranges of codes into files, bit-packed or sparse, whichever is smaller, and reads them back.

Dense, `codes.npy` has a row of packed codes for each node. Sparse, `mask.npy` has a bit for each
code that is not 0, and `values.npy` has those codes in order, packed eight to a row. Merging never
passes through floats, and a chunk's codes stay local to its own codebook.
"""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from graphmill.engines.quantize.codebooks import Codebooks
from graphmill.engines.quantize.config import Scheme
from graphmill.engines.quantize.encoding import CODES
from graphmill.engines.quantize.facts import CodedRange, CodeFacts
from graphmill.engines.quantize.kernels.bit_packing import pack, unpack
from graphmill.graph.row_file import RowFile
from graphmill.graph.row_writer import RowWriter, write_rows
from graphmill.runtime.arrays import Array
from graphmill.store.artifacts import Draft

MASK, VALUES = "mask.npy", "values.npy"
STEP_CODES = 1 << 21


def _step(scheme: Scheme) -> int:
    return max(1, STEP_CODES // scheme.blocks)


def _write_sparse(blocks: Iterator[Array], scheme: Scheme, draft: Draft) -> None:
    waiting = np.empty(0, np.uint16)
    with (
        RowWriter(draft / MASK, np.uint8, (-(-scheme.blocks // 8),)) as mask,
        RowWriter(draft / VALUES, np.uint8, (scheme.bits,)) as values,
    ):
        for packed in blocks:
            codes = unpack(packed, scheme.bits, scheme.blocks)
            mask.append(np.packbits(codes != 0, axis=1, bitorder="little"))
            waiting = np.concatenate([waiting, codes[codes != 0]])
            whole, waiting = np.split(waiting, [len(waiting) // 8 * 8])
            values.append(pack(whole.reshape(-1, 8), scheme.bits))
        values.append(pack(np.pad(waiting, (0, -len(waiting) % 8)).reshape(-1, 8), scheme.bits))


def scan_codes(folder: Path, scheme: Scheme) -> Iterator[tuple[int, Array]]:
    """Yield (first row, packed codes) in order, from either form. Each is valid until the next."""
    if (folder / CODES).exists():
        yield from RowFile(folder / CODES).scan(_step(scheme))
        return
    values, done = RowFile(folder / VALUES), 0
    for first, mask in RowFile(folder / MASK).scan(_step(scheme)):
        filled = np.unpackbits(mask, axis=1, count=scheme.blocks, bitorder="little").view(bool)
        codes, count = np.zeros(filled.shape, np.uint16), int(np.count_nonzero(filled))
        stored = unpack(values.read(done // 8, -(-(done + count) // 8)), scheme.bits, 8)
        codes[filled], done = stored.reshape(-1)[done % 8 :][:count], done + count
        yield first, pack(codes, scheme.bits)


def merge_codes(parts: Sequence[CodedRange], codebook: Path | None, draft: Draft) -> CodeFacts:
    """Write the ranges' codes to `draft`, with the codebooks in the folder `codebook`, or else their own."""
    scheme = Scheme(**parts[0].facts["scheme"])
    rows = sum(part.facts["rows"] for part in parts)
    error = sum(part.facts["squared_error"] for part in parts)
    norm = sum(part.facts["squared_norm"] for part in parts)
    values = sum(part.facts["nonzero_values"] for part in parts)
    codes = sum(part.facts["nonzero_codes"] for part in parts)
    folders = [codebook] if codebook else [part.path for part in parts]
    books = Codebooks.of([book for folder in folders for book in Codebooks.load(folder).split()])
    books.save(draft.path)
    blocks = (packed for part in parts for _, packed in scan_codes(part.path, scheme))
    sparse_bytes = rows * math.ceil(scheme.blocks / 8) + codes * scheme.bits / 8 + 4096
    sparse = sparse_bytes < rows * scheme.row_bytes
    if sparse:
        _write_sparse(blocks, scheme, draft)
    else:
        write_rows(draft, CODES, np.uint8, (rows, scheme.row_bytes), blocks)
    # A lossless copy would be CSR with float32 values, 64-bit offsets and the narrowest columns.
    csr_bytes = int(values) * (4 + (2 if scheme.width <= 2**16 else 4)) + 8 * (rows + 1)
    book_bytes = 4 * len(books.centroids) * (2 * scheme.block_size + 8)
    return {
        "scheme": parts[0].facts["scheme"],
        "rows": rows,
        "sparse": sparse,
        "relative_error": math.sqrt(error / norm) if norm else 0.0,
        "lossless_sparse_bytes": csr_bytes,
        "resident_bytes": rows * (scheme.row_bytes + 4) + book_bytes,
    }
