"""Chooses a scheme (block size, centroids, kind of codebook) from the settings and a sample of rows."""

import math
from dataclasses import replace

from graphmill.engines.quantize.codebooks import BlockEncoder, blocks_of, fit_to_sample, sample_rows
from graphmill.engines.quantize.config import (
    BLOCK_SIZE,
    CENTROIDS,
    CHUNK_ROWS,
    REPAIRS,
    QuantizeConfig,
    Scheme,
)
from graphmill.graph.features import Features
from graphmill.runtime.arrays import Rows
from graphmill.runtime.errors import InputError

SAMPLE_ROWS, TRIAL_VALUES, MOST_TRIALS = 8192, 1 << 20, 6
BLOCK_SIZES = (
    1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 64, 96, 128, 256, 512, 1024,
)  # fmt: skip
REDUCED_SHARE = 0.1
HEADER_BYTES = 11_000
"""The files' headers, and the manifest."""


def _filled_share(sample: Rows, block_size: int, rows: int) -> float:
    """Return the share of blocks that are not all zero, raised by the sample's error."""
    shares = blocks_of(sample, block_size).any(axis=2).mean(axis=1)
    margin = 4 * shares.std() * math.sqrt(1 / len(sample) - 1 / rows)
    return min(1.0, float(shares.mean() + margin))


def _scheme(
    config: QuantizeConfig, rows: int, width: int, size: int, centroids: int, filled: float
) -> Scheme:
    """Complete a scheme for one block size. `filled` is the share of blocks that are not all zero."""
    sparse = centroids > 1 and 1 - filled >= REDUCED_SHARE
    scheme = Scheme(
        width=width,
        block_size=size,
        centroids=centroids,
        codebook=config.codebook or ("chunk" if config.batch_size else "position"),
        chunk_rows=config.batch_size or CHUNK_ROWS,
        reduced=sparse if config.reduced is None else config.reduced,
        rounds=config.rounds,
        repairs=REPAIRS,
        seed=config.seed,
    )
    chosen_here = not (config.codebook or config.batch_size)
    if chosen_here and 20 * _codebook_bytes(scheme, rows) > _code_bytes(scheme, rows, filled):
        return replace(scheme, codebook="shared")
    return scheme


def _codebook_bytes(scheme: Scheme, rows: int) -> int:
    books = {"shared": 1, "position": scheme.blocks, "chunk": -(-rows // scheme.chunk_rows)}
    return books[scheme.codebook] * (4 * scheme.centroids * scheme.block_size + 4)


def _code_bytes(scheme: Scheme, rows: int, filled: float) -> float:
    sparse = math.ceil(scheme.blocks / 8) + filled * scheme.blocks * scheme.bits / 8
    return rows * (min(scheme.row_bytes, sparse) if scheme.reduced else scheme.row_bytes)


def _trial_error(sample: Rows, scheme: Scheme) -> float:
    """Fit a codebook to one half of a small sample, and return its squared error on the other."""
    scheme = replace(scheme, codebook="shared", rounds=5)
    sample = sample[: max(2, 2 * TRIAL_VALUES // scheme.width)]
    fitted, held = sample[: -(-len(sample) // 2)], sample[len(sample) // 2 :]
    return BlockEncoder(fit_to_sample(fitted, scheme), scheme).encode(held)[1]


def choose_scheme(features: Features, config: QuantizeConfig) -> Scheme:
    """Return the scheme that the settings give or, for a --ratio, the one that loses least in a trial."""
    rows, width = len(features), features.width
    sample = sample_rows(features, SAMPLE_ROWS, config.seed)
    if config.ratio is None:
        size = min(width, config.block_size or BLOCK_SIZE)
        filled = _filled_share(sample, size, rows)
        return _scheme(config, rows, width, size, config.centroids or CENTROIDS, filled)

    # For each block size, the most centroids that reach the ratio.
    fitting, highest = [], 0.0
    sizes = [config.block_size] if config.block_size else BLOCK_SIZES
    counts = [config.centroids] if config.centroids else [2**bits for bits in range(8, 0, -1)]
    for size in sorted({min(width, size) for size in sizes}):
        filled = _filled_share(sample, size, rows)
        for centroids in counts:
            scheme = _scheme(config, rows, width, size, centroids, filled)
            overhead = HEADER_BYTES + _codebook_bytes(scheme, rows)
            stored = overhead + _code_bytes(scheme, rows, filled)
            highest = max(highest, 4 * rows * width / stored)
            if highest >= config.ratio and stored * config.ratio <= 4 * rows * width:
                fitting.append(scheme)
                break
        if fitting and fitting[-1].centroids >= (config.centroids or CENTROIDS):
            break  # wider blocks would only lose more
    if not fitting:
        raise InputError(
            f"--ratio {config.ratio:g} is out of reach for {rows:,} rows of {width:,} features. "
            f"The most is {math.floor(highest * 100) / 100:g}."
        )
    # Among block sizes that allow the same centroids, the narrowest loses least.
    narrowest = {scheme.centroids: scheme for scheme in reversed(fitting)}
    trials = list(narrowest.values())[:MOST_TRIALS]
    return min(trials, key=lambda scheme: _trial_error(sample, scheme))
