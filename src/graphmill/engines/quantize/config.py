"""The settings of product quantization, and the `Scheme` that they become once the defaults are filled in."""

from dataclasses import dataclass
from typing import Literal

from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import MIB
from graphmill.runtime.settings import (
    POSITIVE,
    SEED,
    at_least,
    between,
    check_settings,
    one_of,
    setting,
)

BLOCK_SIZE, CENTROIDS, CHUNK_ROWS = 8, 256, 1024
REPAIRS = 10
"""The most empty clusters restarted in a round. The rest are dropped."""
RANGE_BYTES = 256 * MIB
"""Each task takes this many bytes of features, whatever the workers or memory, so ranges stay cached."""
SAMPLE_BYTES = 64 * MIB
CODEBOOK_FILES = "centroids.npy", "codebooks.npy"


@dataclass(frozen=True, kw_only=True)
class QuantizeConfig:
    """Quantization's settings. One left at None is chosen from the data."""

    ratio: float | None = setting(
        None,
        "Choose the block size and the centroids that shrink the features this many times.",
        POSITIVE,
    )
    block_size: int | None = setting(None, "Features in a block. Default: 8.", between(1, 1024))
    centroids: int | None = setting(
        None, "The most centroids in a codebook. Default: 256.", between(1, 4096)
    )
    codebook: Literal["shared", "position", "chunk"] | None = setting(
        None,
        "One codebook for all blocks, one for each block position, or one for each chunk of rows. "
        "Default: position where the rows are many enough to pay for it, else shared.",
        one_of("shared", "position", "chunk"),
    )
    batch_size: int | None = setting(
        None, "Rows in a chunk; giving it selects --codebook chunk. Default: 1024.", at_least(1)
    )
    reduced: bool | None = setting(
        None,
        "Keep all-zero blocks exact, as centroid 0. Default: if a tenth of the blocks are zero.",
    )
    rounds: int = setting(10, "The most rounds of k-means.", at_least(1))
    seed: int = setting(0, "Seed of the sample and of the first centroids.", SEED)

    def __post_init__(self) -> None:
        check_settings(self)
        if self.batch_size and self.codebook not in (None, "chunk"):
            raise InputError(
                f"--batch-size is for --codebook chunk, not {self.codebook}. Drop one of them."
            )
        if self.ratio and self.block_size and self.centroids:
            raise InputError(
                "--ratio has nothing left to choose. Drop it, --block-size or --centroids."
            )
        if self.reduced and self.centroids == 1:
            raise InputError("--reduced needs --centroids 2 or more, since zero is one of them.")


@dataclass(frozen=True)
class Scheme:
    """The resolved settings. Together with the features, they determine the codes."""

    width: int
    block_size: int
    centroids: int
    codebook: str
    chunk_rows: int
    reduced: bool
    rounds: int
    repairs: int
    seed: int

    @property
    def blocks(self) -> int:
        """Return the number of blocks in a row. The last one is padded with zeros."""
        return -(-self.width // self.block_size)

    @property
    def bits(self) -> int:
        return max(1, (self.centroids - 1).bit_length())

    @property
    def row_bytes(self) -> int:
        """Return the size of a row of bit-packed codes."""
        return -(-self.blocks * self.bits // 8)

    @property
    def suits_a_gpu(self) -> bool:
        """Return whether a codebook and its sums fit one multiprocessor's registers."""
        return self.centroids <= 256 and self.block_size < 64

    def ranges(self, rows: int) -> list[tuple[int, int]]:
        """Return each task's range of rows, which is a whole number of chunks."""
        step = max(1, RANGE_BYTES // (4 * self.width * self.chunk_rows)) * self.chunk_rows
        return [(start, min(start + step, rows)) for start in range(0, rows, step)]
