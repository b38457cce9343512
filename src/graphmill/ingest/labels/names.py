"""Turns the labels, as a file spells them, into the sorted list of a model's classes."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import polars as pl

from graphmill.runtime.arrays import Array
from graphmill.tables.cells import are_integers, without_zero_fraction
from graphmill.tables.table_file import listed

MOST_CLASSES = 10_000
NO_LABEL = -2
"""The class number of a value that means no label."""
KEPT_HASHES = 4096
"""This many of the smallest hashes tell the number of different labels to within a few per cent."""
_TRUTHS = {"false": False, "true": True}
_NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?")

ClassName = str | int | bool


class Vocabulary:
    """Gives each different label a code. Past the limit for classes, it only counts them."""

    def __init__(self) -> None:
        self._codes: dict[str, int] = {}
        self._hashes = np.empty(0, np.uint64)

    @property
    def names(self) -> list[str]:
        return list(self._codes)

    @property
    def overflowed(self) -> bool:
        return len(self._codes) > MOST_CLASSES

    @property
    def different(self) -> int:
        """Return the number of different labels, which past the limit is an estimate."""
        if not self.overflowed:
            return len(self._codes)
        return int((KEPT_HASHES - 1) * 2**64 / int(self._hashes[-1]))

    def _count(self, names: pl.Series) -> None:
        hashes = names.hash().to_numpy()
        if len(self._hashes) == KEPT_HASHES:
            hashes = hashes[hashes < self._hashes[-1]]
        self._hashes = np.unique(np.concatenate([self._hashes, hashes]))[:KEPT_HASHES]

    def code(self, names: pl.Series) -> Array:
        """Return each label's code. It is -1 for null, and for all labels once past the limit."""
        names = without_zero_fraction(names)
        if not self.overflowed:
            for name in names.drop_nulls().unique(maintain_order=True).head(2 * MOST_CLASSES):
                self._codes.setdefault(name, len(self._codes))
            if self.overflowed:
                self._count(pl.Series(self.names))
        if self.overflowed:
            self._count(names.drop_nulls())
        if self.overflowed or not self._codes:
            return np.full(len(names), -1, np.int32)
        return names.replace_strict(self._codes, default=-1, return_dtype=pl.Int32).to_numpy()


def blank_codes(names: list[str], seen: Array, words: Collection[str]) -> Array:
    """Return a mask of the names that are among `words`, if the other `seen` ones are numbers or booleans.

    Among other text it marks none, since NA may be North America.
    """
    lower = [name.lower() for name in names]
    blank = np.array([name in words for name in lower], bool)
    others = {lower[code] for code in np.flatnonzero(seen & ~blank)}
    plain = others <= {*_TRUTHS, "no", "yes"} or all(map(_NUMBER.fullmatch, others))
    return blank & plain  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Classes:
    names: list[ClassName]
    """The model's classes, sorted. They are those of the training and validation nodes."""
    others: list[ClassName]
    """The classes that none of those nodes has. They are numbered after the model's."""
    numbers: Array
    """Each code's class number, or NO_LABEL. A last item serves the code -1, which is null."""
    notes: list[str]

    @property
    def total(self) -> int:
        return len(self.names) + len(self.others)


def _as_values(names: list[str], seen: Array) -> list[ClassName]:
    """Read each name as the `seen` ones are read: as booleans, as integers, or else as text."""
    texts = [names[code] for code in np.flatnonzero(seen)]
    if texts and all(text.lower() in _TRUTHS for text in texts):
        return [_TRUTHS.get(name.lower(), name) for name in names]
    if are_integers(pl.Series(texts, dtype=pl.String)):
        integers = pl.Series(names, dtype=pl.String).cast(pl.Int64, strict=False)
        return [name if n is None else n for name, n in zip(names, integers, strict=True)]
    # A class keeps its spelling if it has only one, and is composed if it has several.
    spelled: dict[str, str] = {}
    for text in texts:
        composed = unicodedata.normalize("NFC", text)
        spelled[composed] = composed if composed in spelled else text
    keys = (unicodedata.normalize("NFC", name) for name in names)
    return [spelled.get(key, key) for key in keys]


def _spelling_notes(names: list[str], values: list[ClassName], blank: Array) -> list[str]:
    accents, cases = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    for name, value, is_blank in zip(names, values, blank, strict=True):
        if isinstance(value, str) and not is_blank:
            accents[value].add(name)
            cases[value.casefold()].add(value)
    notes = []
    if merged := sorted(value for value, found in accents.items() if len(found) > 1):
        notes.append(
            f"Labels that differ only in how an accent is encoded are one class: {listed(merged)}."
        )
    if alike := sorted(sorted(found) for found in cases.values() if len(found) > 1):
        notes.append(
            f"Classes that differ only in letter case are kept apart, such as "
            f"{listed(alike[0], ' and ')} ({len(alike):,} such group{'s' if len(alike) > 1 else ''}). "
            "If they are the same, spell them alike."
        )
    return notes


def classes_from(names: list[str], seen: Array, blank: Array) -> Classes:
    """Make classes of the codes' names. `seen` marks the codes of training and validation nodes."""
    seen = seen & ~blank
    values = _as_values(names, seen)
    learned = sorted({values[code] for code in np.flatnonzero(seen)})
    places = {value: number for number, value in enumerate(learned)}
    numbers = np.full(len(names) + 1, NO_LABEL, np.int32)
    for code in np.flatnonzero(~blank):
        numbers[code] = places.setdefault(values[code], len(places))
    others = list(places)[len(learned) :]
    return Classes(learned, others, numbers, _spelling_notes(names, values, blank))
