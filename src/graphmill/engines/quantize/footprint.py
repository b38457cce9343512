"""Estimates the memory that quantization needs, as far as that is known before the scheme is chosen."""

from graphmill.engines.quantize.config import (
    BLOCK_SIZE,
    CENTROIDS,
    CHUNK_ROWS,
    SAMPLE_BYTES,
    QuantizeConfig,
)
from graphmill.runtime.memory import MIB
from graphmill.runtime.threads import thread_count


def _chunk_rows(config: QuantizeConfig) -> int | None:
    return config.batch_size or (CHUNK_ROWS if config.codebook == "chunk" else None)


def _codebook_bytes(config: QuantizeConfig, rows: int, width: int) -> int:
    """Return the size of the codebooks as loaded, and once more as padded for decoding."""
    size, chunk = config.block_size or BLOCK_SIZE, _chunk_rows(config)
    books = -(-rows // chunk) if chunk else -(-width // size)
    return 4 * books * (config.centroids or CENTROIDS) * (2 * size + 8)


def working_bytes(config: QuantizeConfig, rows: int, width: int, workers: int) -> int:
    """Return the largest of three needs: the sample with its copies, the workers' buffers, the merge."""
    chunk = min(rows, _chunk_rows(config) or 64)
    worker = 40 * MIB + 16 * chunk * width * (1 + thread_count())
    merge = 64 * MIB + _codebook_bytes(config, rows, width)
    return max(4 * min(SAMPLE_BYTES, 4 * rows * width), workers * worker, merge)


def resident_bytes(config: QuantizeConfig, rows: int, width: int) -> int:
    """Return the size of the codes that a trainer holds. Sparse features at a --ratio can need more."""
    bits = max(1, ((config.centroids or CENTROIDS) - 1).bit_length())
    blocks = -(-width // (config.block_size or BLOCK_SIZE))
    row_bytes = int(4 * width / config.ratio) if config.ratio else -(-blocks * bits // 8)
    return rows * (row_bytes + 4) + _codebook_bytes(config, rows, width)
