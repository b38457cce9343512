"""Looks up row numbers by users' names, in 17 bytes a name however long the names are.

Only a 64-bit hash of each name is kept. The names are checked to have distinct hashes, so a known
name always finds its row; an unknown one is mistaken with probability (names / 2^64).
"""

import unicodedata
from itertools import accumulate

import numpy as np
import polars as pl
import pyarrow as pa

from graphmill.ingest.ids.hash_table import HashTable
from graphmill.runtime.arrays import Array, NodeIds, Offsets
from graphmill.runtime.kernels.jit import kernel, mix
from graphmill.runtime.threads import over_ranges


@kernel
def hash_texts(start: int, stop: int, data: Array, offsets: Offsets, seed: int, out: Array) -> None:
    """out[i] = hash of data[offsets[i]:offsets[i + 1]]. The default split depends on this function."""
    for i in range(start, stop):
        state = mix(np.uint64(offsets[i + 1] - offsets[i]) ^ mix(seed))
        for at in range(offsets[i], offsets[i + 1], 8):
            word = np.uint64(0)
            if at + 8 <= len(data):  # which compiles to one load
                for byte in range(8):
                    word = (word << np.uint64(8)) | np.uint64(data[np.uintp(at) + np.uintp(byte)])
                word >>= np.uint64(8 * max(0, at + 8 - offsets[i + 1]))
            else:
                for byte in range(at, offsets[i + 1]):
                    word = (word << np.uint64(8)) | np.uint64(data[byte])
            state = mix(state ^ word)
        out[i] = state


def hash_names(names: pl.Series, seed: int = 0) -> Array:
    """Return a hash of each name that is the same on every machine and in every release."""
    out = np.empty(len(names), np.uint64)
    if len(names):
        text = names.fill_null("").rechunk().to_arrow().cast(pa.large_string())
        _, offsets, data = text.buffers()
        ends = np.frombuffer(offsets, np.int64)[text.offset :]
        over_ranges(hash_texts, len(out), 16, np.frombuffer(data or b"", np.uint8), ends, seed, out)
    return out


def composed(names: pl.Series) -> pl.Series:
    """Spell accents in one way, since an accent may be saved as one character or as two."""
    is_ascii = names.str.len_bytes().sum() == names.str.len_chars().sum()
    return names if is_ascii else names.str.normalize("NFC")


class NameIndex:
    def __init__(self, capacity: int, seed: int) -> None:
        self._table, self._seed = HashTable(2, capacity * 7 // 5 + 1), seed

    def _keys(self, names: pl.Series) -> Array:
        return hash_names(composed(names), self._seed).view(np.uint32).reshape(-1, 2)

    def add(self, names: pl.Series) -> tuple[int, int] | None:
        """Give names the next rows. If two have one hash, returns their rows instead."""
        first, rows = self._table.count, self._table.number(self._keys(names))
        if self._table.count == first + len(rows):
            return None
        clash = int(np.argmax(rows != np.arange(first, first + len(rows))))
        return int(rows[clash]), first + clash

    def hashes(self, names: pl.Series) -> Array:
        """Return hashes of the names to pass to `has_any`, of this index or of a later one."""
        return hash_names(composed(names))

    def has_any(self, hashes: Array) -> bool:
        """Return whether one of some names may be in the index."""
        keys = hashes.view(np.uint32).reshape(-1, 2)
        return bool(self._seed or (self._table.look_up(keys) >= 0).any())

    def rows(self, names: pl.Series) -> NodeIds:
        """Return each name's row, or -1."""
        return self._table.look_up(self._keys(names))

    def rows_of_few(self, names: list[str]) -> NodeIds:
        """Do as `rows`, without the fixed cost of a column."""
        texts = [unicodedata.normalize("NFC", each).encode() for each in names]
        data, hashes = np.frombuffer(b"".join(texts), np.uint8), np.empty(len(texts), np.uint64)
        ends = np.array([0, *accumulate(map(len, texts))])
        hash_texts(0, len(texts), data, ends, self._seed, hashes)
        return self._table.look_up(hashes.view(np.uint32).reshape(-1, 2))
