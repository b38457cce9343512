"""Fits codebooks to a sample of rows, stores them, and encodes rows with them on the CPU."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from graphmill.engines.quantize.config import CODEBOOK_FILES, SAMPLE_BYTES, Scheme
from graphmill.engines.quantize.kernels import nearest, rounded
from graphmill.engines.quantize.kernels.nearest import distance, distances
from graphmill.engines.quantize.kmeans import fit_codebook
from graphmill.graph.features import Features
from graphmill.runtime.arrays import Array, Offsets, Rows, offsets_of
from graphmill.runtime.kernels.jit import address_of, kernel
from graphmill.runtime.kernels.simd import STRIP
from graphmill.runtime.kernels.strips import aligned_zeros
from graphmill.runtime.threads import for_each

CENTROIDS, BOOKS = CODEBOOK_FILES
ROWS_PER_CENTROID, BLOCKS_PER_CENTROID, LEAST_RUNS = 256, 1024, 1024
SAMPLE_STREAM, FIT_STREAM, CHUNK_STREAM = range(3)

Book = tuple[Rows, bool]
"""One codebook: its centroids, and whether it is exact, which is to hold every block it was fitted to."""


@dataclass(frozen=True)
class Codebooks:
    """Codebook i is centroids[offsets[i]:offsets[i + 1]]."""

    centroids: Rows
    offsets: Offsets
    exact: Array

    @staticmethod
    def of(books: Sequence[Book]) -> "Codebooks":
        centroids, exact = zip(*books, strict=True)
        sizes = np.array([len(book) for book in centroids])
        return Codebooks(np.concatenate(centroids), offsets_of(sizes), np.array(exact))

    def split(self) -> list[Book]:
        centroids = np.split(self.centroids, self.offsets[1:-1])
        return list(zip(centroids, self.exact.tolist(), strict=True))

    @staticmethod
    def load(folder: Path) -> "Codebooks":
        sizes, exact = np.load(folder / BOOKS).T
        return Codebooks(np.load(folder / CENTROIDS), offsets_of(sizes), exact.astype(bool))

    def save(self, folder: Path) -> None:
        np.save(folder / CENTROIDS, self.centroids)
        sizes_and_exact = np.column_stack([np.diff(self.offsets), self.exact])
        np.save(folder / BOOKS, sizes_and_exact.astype(np.int16))


class Coder(Protocol):
    """Fits and encodes with many codebooks at once, on a GPU. The CPU takes them one by one instead."""

    def fit(self, sets: Sequence[Rows], streams: Sequence[tuple[int, ...]]) -> list[Book]:
        """Fit a codebook to each set of blocks."""

    def encode(self, rows: Rows, books: Codebooks) -> tuple[Array, float]:
        """Return the codes, and the squared error."""


def blocks_of(rows: Rows, block_size: int) -> Rows:
    """Return the rows as (N, M, B) blocks, padded on the right with zeros."""
    padding = -rows.shape[1] % block_size
    if padding:
        rows, given = np.empty((len(rows), rows.shape[1] + padding), np.float32), rows
        rows[:, :-padding], rows[:, -padding:] = given, 0
    return rows.reshape(len(rows), -1, block_size)


def sample_rows(features: Features, most: int, seed: int) -> Rows:
    """Return rows drawn from the whole matrix without replacement, in random order.

    A large matrix gives runs of neighboring rows, at least LEAST_RUNS, so that few reads are needed.
    """
    count = min(len(features), most, max(1, SAMPLE_BYTES // (4 * features.width)))
    run = max(1, count // LEAST_RUNS) if len(features) > 8 * count else 1
    rng = np.random.default_rng((seed, SAMPLE_STREAM))
    starts = run * rng.choice(len(features) // run, -(-count // run), replace=False)
    rows = rng.permutation((starts[:, None] + np.arange(run)).reshape(-1))[:count]
    out = np.empty((count, features.width), np.float32)
    features.take(rows, out)
    return out


def fit_to_sample(sample: Rows, scheme: Scheme, coder: Coder | None = None) -> Codebooks:
    """Fit one codebook, or one for each block position."""
    blocks = blocks_of(sample, scheme.block_size)
    streams: list[tuple[int, ...]] = [(FIT_STREAM, position) for position in range(scheme.blocks)]
    sets = list(blocks.swapaxes(0, 1))
    if scheme.codebook != "position":
        size = scheme.block_size
        pooled = blocks[blocks.any(axis=2)] if scheme.reduced else blocks.reshape(-1, size)
        sets, streams = [pooled[: BLOCKS_PER_CENTROID * scheme.centroids]], [(FIT_STREAM,)]
    if coder:
        return Codebooks.of(coder.fit(sets, streams))
    books: dict[int, Book] = {}

    def fit(i: int) -> None:
        books[i] = fit_codebook(sets[i], scheme, streams[i])

    for_each(fit, range(len(sets)))
    return Codebooks.of([books[i] for i in range(len(sets))])


class PreparedBook(NamedTuple):
    """Holds a codebook with the tables that `nearest` and `rounded` search it by."""

    centroids: Rows
    table: Rows
    frame: Rows
    words: Array
    radius: float
    exact: bool


@kernel
def encode_position(
    rows: Rows, position: int, book: PreparedBook, reduced: bool, codes: Array
) -> float:
    """Set codes[:, position], and return the squared error. Within `radius`, the search is in 16 bits."""
    centroids, table, frame, words, radius, exact = book
    size, error = centroids.shape[1], 0.0
    present = min(size, rows.shape[1] - position * size)
    strip, chosen = aligned_zeros(1, (size + 7) * STRIP)[0], np.empty(STRIP, np.float32)
    for start in range(0, len(rows), STRIP):
        nearest.fill_strip(rows[start : start + STRIP], position * size, frame, strip)
        if rounded.longest_in(strip, size, min(STRIP, len(rows) - start), chosen) < radius:
            rounded.round_strip(strip, size, radius)
            rounded.find_nearest(strip, words, chosen, 0)
        else:
            nearest.find_nearest(strip, table, chosen, 0)
        stop = min(len(rows), start + STRIP)
        for i in range(start, stop):
            codes[i, position] = np.int32(chosen[i - start])
        # Rounding can pass over a centroid that equals the block, where one is promised.
        for i in range(start, stop if exact or reduced else start):
            block = address_of(rows, i) + 4 * position * size
            if distance(block, address_of(centroids, codes[i, position]), present):
                for other in range(len(centroids) if exact else 1):
                    if distance(block, address_of(centroids, other), present) == 0:
                        codes[i, position] = other
                        break
        blocks = rows[start:stop, position * size : position * size + present]
        error += distances(blocks, centroids, codes[start:stop, position])
    return error


class BlockEncoder:
    """Encodes with one codebook for all positions, or with one for each."""

    def __init__(self, books: Codebooks, scheme: Scheme) -> None:
        self._scheme, self._books = scheme, []
        for centroids, exact in books.split():
            frame = nearest.frame_of(centroids)
            table, count = nearest.score_table(centroids, frame), len(centroids)
            radius = rounded.usable_radius(2 * rounded.radius_of(table, count), table, count)
            words = rounded.round_table(table, count, radius)
            self._books.append(PreparedBook(centroids, table, frame, words, radius, exact))

    def encode(self, rows: Rows) -> tuple[Array, float]:
        """Return the (N, M) uint16 codes, and the squared error."""
        scheme, books = self._scheme, self._books
        codes = np.empty((len(rows), scheme.blocks), np.uint16)
        errors = [
            encode_position(rows, position, books[position % len(books)], scheme.reduced, codes)
            for position in range(scheme.blocks)
        ]
        return codes, sum(errors)
