"""Counts the words among a column's numbers or dates, to tell placeholders from typos and text."""

from collections import Counter

import numpy as np
import polars as pl

from graphmill.runtime.arrays import Array

NO_VALUE = [
    *("unknown", "unk", "missing", "undefined", "unspecified", "unavailable", "empty", "blank"),
    *("not available", "not applicable", "not known", "not stated", "no data", "n.a.", "n.a"),
    *("n/d", "n.d.", "tbd", "--", "---", "??", "???", "\u2013", "\u2014"),
]
"""These mean no value among varied numbers. Among a few codes, each is one more category."""
FEW_NUMBERS, FEW_WORDS = 20, 3
_TRACKED, _LOOKED_AT = 8, 256


def vary(values: Array) -> Array:
    """Return, for each column, whether it has fractions or more different numbers than codes do."""
    some = np.sort(values[:: max(1, len(values) // _LOOKED_AT)], axis=0)
    with np.errstate(invalid="ignore"):
        fractions = (some != np.floor(some)) & np.isfinite(some)
    return fractions.any(axis=0) | ((some[1:] > some[:-1]).sum(axis=0) >= FEW_NUMBERS)  # type: ignore[no-any-return]


class StrayWords:
    """The cells of one column that are not numbers, of which the first few kinds are counted apart."""

    def __init__(self) -> None:
        self.count, self.counts = 0, Counter[str]()
        self._firsts: dict[str, int] = {}

    def add(self, texts: pl.Series, rows: pl.Series) -> None:
        self.count += len(texts)
        for text in texts.unique(maintain_order=True).head(_TRACKED):
            if text in self.counts or len(self.counts) < _TRACKED:
                places = rows.filter(texts == text)
                self.counts[text] += len(places)
                self._firsts.setdefault(text, places[0])

    def _is_placeholder(self, word: str) -> bool:
        """Return whether a word means no value, as one that repeats does unless it has a digit (90+)."""
        repeats = self.counts[word] > 1 and not any(map(str.isdigit, word))
        return word.lower() in NO_VALUE or repeats

    @property
    def stand_for_nothing(self) -> bool:
        return len(self.counts) <= FEW_WORDS and all(map(self._is_placeholder, self.counts))

    @property
    def usually_mean_nothing(self) -> bool:
        return all(word.lower() in NO_VALUE for word in self.counts)

    @property
    def first_odd(self) -> tuple[int, str]:
        """Return the row and text of the first cell that is no placeholder, or else of the first cell."""
        word = min(self.counts, key=lambda each: (self._is_placeholder(each), self._firsts[each]))
        return self._firsts[word], word
