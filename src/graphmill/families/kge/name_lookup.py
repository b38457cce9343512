"""Turning the names in a user's file into a model's numbers, a batch at a time."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from graphmill.families.kge.embeddings import NamedEmbeddings
from graphmill.families.kge.entity_details import UNKNOWN
from graphmill.prediction.stored_names import StoredNames
from graphmill.runtime.arrays import Array
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import MIB
from graphmill.runtime.progress import note

LOOKUP_ROWS, LOOKUP_BYTES = 1 << 18, 12 * MIB
"""One pass over the model's names looks up this many rows, or this much text."""


def _gathered(batches: Iterable[list[pl.Series]]) -> Iterator[list[pl.Series]]:
    """Join small batches of columns until they are enough for one pass."""
    waiting: list[list[pl.Series]] = []
    for batch in batches:
        waiting.append(batch)
        size = sum(column.estimated_size() for each in waiting for column in each)
        if sum(len(each[0]) for each in waiting) >= LOOKUP_ROWS or size >= LOOKUP_BYTES:
            yield [pl.concat(pieces) for pieces in zip(*waiting, strict=True)]
            waiting.clear()
    if waiting:
        yield [pl.concat(pieces) for pieces in zip(*waiting, strict=True)]


class NameLookup:
    """One pass over a file of names. A row with an unknown name is an error, unless those are skipped."""

    def __init__(
        self, model: NamedEmbeddings, path: Path, place: Callable[[int], str], skip_unknown: bool
    ) -> None:
        """`place` says where a user finds a row of the file."""
        self._model, self._path, self._place, self._skips = model, path, place, skip_unknown
        self.used, self.left_out = 0, Counter[str]()

    def numbers(
        self, batches: Iterable[list[pl.Series]], columns: Sequence[StoredNames]
    ) -> Iterator[Array]:
        """Yield (rows, columns) numbers for the rows whose names are all known.

        An error comes only after the last row, so that it can say how many are bad.
        """
        problem = ""
        for batch in _gathered(batches):
            pairs = zip(columns, batch, strict=True)
            numbers = np.column_stack([self._model.numbers(*pair) for pair in pairs])
            if not problem and (numbers < 0).any():
                row, at = np.argwhere(numbers < 0)[0].tolist()
                cause = self._model.unknown(columns[at], batch[at][row])
                problem = f"{self._place(self.used + row)}: {cause}"
            known, unknown = (numbers >= 0).all(axis=1), (numbers == UNKNOWN).any(axis=1)
            self.used += int(known.sum())
            self.left_out["unknown name"] += int(unknown.sum())
            self.left_out["ambiguous name"] += int((~known & ~unknown).sum())
            if known.any() and (self._skips or not problem):
                yield numbers[known]
        self._report(problem)

    def _report(self, problem: str) -> None:
        bad, what = self.left_out.total(), " or ".join(+self.left_out).replace(" name or", " or")
        count = f"Rows with an {what}: {bad:,} of {self.used + bad:,}."
        if problem and not (self._skips and self.used):
            remedy = ", or pass --skip-unknown" if self.used else ""
            raise InputError(f"{problem}\n{count} Mend them{remedy}.")
        if problem:
            note(f"{problem}\n{count} They are skipped.")
        if not self.used:
            raise InputError(f"{self._path} has no rows. Give a name on each line.")
