"""Blanks the values that mean no label, given or guessed, and words the notes on those and on suspects."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl

from graphmill.ingest.labels.names import ClassName
from graphmill.runtime.arrays import Array
from graphmill.tables.table_file import quoted

NOT_A_NUMBER = frozenset({"na", "n/a", "#n/a", "nan", "null", "none"})
"""Programs write these for an empty cell, so among numbers and booleans they always mean no label."""
SUSPECT_WORDS = NOT_A_NUMBER | {
    *("unknown", "unk", "unlabelled", "unlabeled", "no label", "missing", "undefined"),
    *("unassigned", "unclassified", "not available", "nil", "<na>", "\\n"),
    *("?", "??", "???", "-", "--", "---", "\u2013", "\u2014", "."),
}
"""People write these. Among numbers and booleans they mean no label, unless --no-label is given."""


def spellings(value: object) -> set[str]:
    """Return the ways in which a file may spell a value that the user gave in a flag."""
    text = str(value).strip()
    found = {unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)}
    if text.lower() in ("true", "false"):
        found |= {text.lower(), text.upper(), text.title()}
    if whole := re.fullmatch(r"\+?(-?(?:0|[1-9][0-9]*))(?:\.0*)?", text):
        found |= {whole[1], *(f"{whole[1]}{mark}{'0' * n}" for mark in ".," for n in (1, 2))}
    return found | {text}


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan


def counted(counts: Mapping[str, int]) -> str:
    """Write values with their counts, the commonest first, as in "'unknown' (72), '?' (3)"."""
    ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    shown = [f"{quoted(name)} ({count:,})" for name, count in ranked]
    return ", ".join(shown[:8]) + (", ..." if len(shown) > 8 else "")


class NoLabel:
    """Blanks the values that mean no label, and counts them for the notes."""

    def __init__(self, given: Iterable[object] | None) -> None:
        texts = [str(each).strip() for each in given or ()]
        # A value may have a comma of its own, so it is tried whole as well as in pieces.
        self._pieces = {text: [each.strip() for each in text.split(",")] for text in texts}
        self._given = list(dict.fromkeys(texts + sum(self._pieces.values(), [])))  # noqa: RUF017
        self._spellings = {each: text for text in self._given for each in spellings(text)}
        self._matched = Counter[str]()
        self.words = NOT_A_NUMBER if texts else SUSPECT_WORDS
        """The words, in lower case, that mean no label among numbers or booleans."""
        self.guessed = Counter[str]()
        """How often each of those words was taken to mean no label."""

    def blank_numbers(self, numbers: Array) -> Array:
        """Return floating-point numbers with NaN for each value that --no-label names."""
        if not self._given:
            return numbers
        found = np.zeros(numbers.shape, bool)
        for text in self._given:
            with np.errstate(over="ignore"):
                equal = (numbers == _number(text)) & ~found
            self._matched[text] += int(equal.sum())
            found |= equal
        return np.where(found, np.nan, numbers)

    def blank_names(self, names: pl.Series) -> pl.Series:
        """Return text with null for each value that --no-label names."""
        if not self._given:
            return names
        named = names.is_in(list(self._spellings)).fill_null(False)
        for name, count in names.filter(named).rename("name").value_counts().iter_rows():
            self._matched[self._spellings[name]] += count
        return names.set(named, None)

    def blank_words(self, names: pl.Series) -> pl.Series:
        """Return text that stands among numbers with null for each of `words`."""
        found = names.str.to_lowercase().is_in(list(self.words)).fill_null(False)
        self.guessed.update(dict(names.filter(found).rename("name").value_counts().iter_rows()))
        return names.set(found, None)

    def notes(self) -> list[str]:
        notes, matched = [], +self._matched
        if matched:
            notes.append(f"As --no-label says, these values mean no label: {counted(matched)}.")
        if self.guessed:
            notes.append(f"These values are taken to mean no label: {counted(self.guessed)}.")
            if any(word.lower() not in NOT_A_NUMBER for word in self.guessed):
                notes[-1] += " To say yourself which values do, pass --no-label."
        for text, pieces in self._pieces.items():
            for piece in () if text in matched else filter(None, pieces):
                if piece not in matched:
                    notes.append(f"--no-label {quoted(piece)} matches no label. Is it spelled so?")
        return notes


def suspect_class_notes(sizes: Mapping[ClassName, int]) -> list[str]:
    """Point out the classes, given with their sizes, that look as if they meant no label."""
    named = ((str(name), size) for name, size in sizes.items())
    suspects = {name: size for name, size in named if name.lower() in SUSPECT_WORDS}
    if "+" in sizes:
        suspects.pop("-", None)
    negatives = [name for name in sizes if re.fullmatch(r"-[0-9]+", str(name))]
    if len(negatives) == 1 and len(sizes) > 2:
        suspects[str(negatives[0])] = sizes[negatives[0]]
    return [_kept_note(name, size, "a class") for name, size in suspects.items()]


def suspect_amount_notes(amounts: Array) -> list[str]:
    """Point out a repeated extreme, such as -999, or -1 where no other amount is negative."""
    notes = []
    for extreme in (amounts.min(), amounts.max()):
        text, count = str(extreme).removesuffix(".0"), int((amounts == extreme).sum())
        lone = extreme == -1 and count == (amounts < 0).sum()
        if count > 1 and (lone or re.fullmatch(r"(-99|999)9*(\.[0-9]+)?", text)):
            notes.append(_kept_note(text, count, "an amount"))
    return notes


def _kept_note(value: str, count: int, kind: str) -> str:
    argument = value if re.fullmatch(r"[\w./-]+", value) else repr(value)
    return (
        f"The label {quoted(value)} ({nodes_counted(count)}) is read as {kind}. "
        f"If it means no label, pass --no-label {argument}."
    )


def nodes_counted(count: int) -> str:
    return f"{count:,} node" + ("s" if count != 1 else "")
