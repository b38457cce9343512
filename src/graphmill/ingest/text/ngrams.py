"""Encodes text as hashed words and word pairs. With no vocabulary, each text is encoded by itself."""

import numpy as np
import polars as pl

from graphmill.ingest.ids.name_index import hash_names
from graphmill.ingest.text.files import as_prose
from graphmill.runtime.arrays import Array, Offsets, Rows, offsets_of
from graphmill.runtime.kernels.jit import kernel, mix
from graphmill.runtime.threads import over_ranges

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
WORD = rf"[{_UNSPACED}]|[\w&&[^{_UNSPACED}]]+"
"""In a script without spaces, each character counts as a word."""
FEWEST_WORDS = 3
NARROWEST, WIDEST, MOST_CELLS = 64, 1024, 1 << 30
"""A table of millions of rows gets narrower vectors, since they are stored whole."""
PAIR_WEIGHT = 0.35


def is_prose(cells: pl.Series) -> bool:
    """Return whether cells hold several words each, unlike codes, names and addresses of pages."""
    texts = as_prose(cells[:2000])
    words = texts.filter(texts != "").str.count_matches(rf"[{_UNSPACED}]|(^|\s)[^\w\s]?\p{{L}}")
    return len(words) > 0 and words.sum() >= FEWEST_WORDS * len(words)


def hashed_width(cells: pl.Series, rows: int) -> int:
    """Return a width at which the words of a table's first `cells` seldom share a column."""
    words = as_prose(cells[:1000]).str.to_lowercase().str.extract_all(WORD).explode()
    widest = np.clip(2 ** np.floor(np.log2(MOST_CELLS / max(1, rows))), 4 * NARROWEST, WIDEST)
    return int(np.clip(2 ** np.ceil(np.log2(max(1, 4 * words.n_unique()))), NARROWEST, widest))


@kernel
def _add_ngrams(start: int, stop: int, words: Array, offsets: Offsets, out: Rows) -> None:
    """Fill the zeroed out[i] with the unit vector of the word hashes words[offsets[i]:offsets[i + 1]]."""
    width = np.uint64(out.shape[1])
    for i in range(start, stop):
        for at in range(offsets[i], offsets[i + 1]):
            word = words[at]
            out[i, word % width] += 1 if word >> np.uint64(63) else -1
            if at > offsets[i]:
                pair = mix(mix(words[at - 1]) + word)
                out[i, pair % width] += PAIR_WEIGHT if pair >> np.uint64(63) else -PAIR_WEIGHT
        total = 0.0
        for j in range(out.shape[1]):
            if abs(out[i, j]) > 1:  # a word's repeats count for less and less
                out[i, j] = np.sign(out[i, j]) * (1 + np.log(abs(out[i, j])))
            total += out[i, j] ** 2
        factor = np.float32(total**-0.5 if total else 0)
        for j in range(out.shape[1]):
            out[i, j] *= factor


def hashed_ngrams(texts: pl.Series, width: int) -> Rows:
    """Return a vector of length 1 for each text, and zeros for an empty one."""
    words = texts.str.to_lowercase().str.extract_all(WORD)
    lengths = words.list.len().to_numpy()
    filled = words.filter(lengths > 0)
    hashes = hash_names(filled.explode()) if lengths.any() else np.empty(0, np.uint64)
    out = np.zeros((len(texts), width), np.float32)
    over_ranges(_add_ngrams, len(out), width, hashes, offsets_of(lengths), out)
    return out
