"""Decides whether one column of labels holds classes or amounts, when the user has not said."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphmill.ingest.labels.names import MOST_CLASSES, Vocabulary
from graphmill.runtime.arrays import Array
from graphmill.runtime.errors import DisplayNamesError, InputError
from graphmill.tables.table_file import quoted

FEW_VALUES = 20
"""Fractions with more different values than this are amounts."""
FEW_NAMES = 10
"""From this many labels on, it is no accident if no two are the same."""
_AS_CLASSES = "Pass --task classification to take them as classes"
_JOINED = re.compile(r"\w ?[|;] ?\w|^\[.*\]$")


def too_many_classes(origin: Path, remedy: str) -> InputError:
    return InputError(
        f"{origin} has more than {MOST_CLASSES:,} different labels, the limit for classes. "
        f"For amounts, pass --task regression. {remedy}"
    )


@dataclass(frozen=True)
class LabelColumn:
    origin: Path
    remedy: str
    may_be_names: bool
    """Whether it is a table's column that was found by its usual name, and not named by a flag."""
    vocabulary: Vocabulary
    codes: Array
    amounts: Array | None

    def _is_nearly_unique(self, seen: Array) -> bool:
        """Return whether nearly every node has its own label."""
        different, labels = self.vocabulary.different, len(self.codes)
        if self.vocabulary.overflowed:
            return different > labels / 2
        if self.may_be_names and different == np.count_nonzero(self.codes >= 0) >= FEW_NAMES:
            return True
        return bool(len(np.unique(self.codes[seen])) > max(50, seen.sum() / 2))

    def task(self, seen: Array) -> str:
        """Choose the task from the `seen` nodes, or ask where the labels could be read in two ways."""
        origin, amounts, fraction = self.origin, self.amounts, None
        if amounts is not None:
            amounts = amounts[seen & np.isfinite(amounts)]
            if len(fractions := amounts[amounts % 1 > 0]):
                if len(np.unique(amounts)) > FEW_VALUES:
                    return "regression"
                fraction = fractions[0]
        names, are_unique = self.vocabulary.names, self._is_nearly_unique(seen)
        error = DisplayNamesError if are_unique and self.may_be_names else InputError
        joined = [name for name in names if _JOINED.search(name)]
        if fraction is not None:
            raise error(
                f"{origin}: {fraction:g} is not a class. {_AS_CLASSES}, or --task regression."
            )
        if joined and (not are_unique or len(joined) > len(names) / 2):
            raise InputError(
                f"{origin}: {quoted(joined[0])} may be several labels. {_AS_CLASSES}, or --task multilabel."
            )
        if are_unique and self.vocabulary.overflowed:
            raise error(
                f"{origin}: nearly every node has its own label, such as {quoted(names[0])}. That is "
                f"more than {MOST_CLASSES:,} different labels, the limit for classes. {self.remedy}"
                + (" For amounts, pass --task regression." if amounts is not None else "")
            )
        if are_unique:
            raise error(
                f"{origin}: nearly every node has its own label, such as {quoted(names[0])}. "
                f"{self.remedy} {_AS_CLASSES}{'' if amounts is None else ', or --task regression'}."
            )
        return "classification"
