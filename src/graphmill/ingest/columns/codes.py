"""Tells a column of codes, such as `5+` among 1 to 4, from one of numbers with a few stray cells."""

from collections.abc import Mapping

import numpy as np

from graphmill.ingest.columns.stray_words import FEW_NUMBERS, FEW_WORDS, NO_VALUE
from graphmill.runtime.arrays import Array

SLIPS, SLIP_SHARE = 2, 0.001
"""Up to this many odd cells, or this share of all, are taken for typing errors."""


def are_codes(words: Mapping[str, int], numbers: Array) -> bool:
    """Return whether a column would lose values if its words were read as empty cells.

    `words` counts the cells that are no numbers, and `numbers` has the others, or a sample of both does.
    """
    meaningful = {word: count for word, count in words.items() if word.lower() not in NO_VALUE}
    numbers = numbers[np.isfinite(numbers)]
    if not meaningful or (numbers % 1).any():  # a column with fractions holds measurements
        return False
    with_digits = sum(count for word, count in meaningful.items() if any(map(str.isdigit, word)))
    if len(np.unique(numbers)) <= FEW_NUMBERS:
        return bool(with_digits) or max(meaningful.values()) > 1
    slips = max(SLIPS, SLIP_SHARE * len(numbers))
    return with_digits > slips or (len(meaningful) > FEW_WORDS and sum(meaningful.values()) > slips)
