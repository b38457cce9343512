"""Defines what a family hands to the ledger with its predictions, and what later scores them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from graphmill.store.artifacts import Facts
from graphmill.store.ledger import Entry

if TYPE_CHECKING:
    from graphmill.assessment.intervals import MetricsOf
    from graphmill.runtime.arrays import Array
    from graphmill.tables.writing.result_file import Columns

SCORES = "the scores"
"""Among a sample's `values`, this is the name of the model's own."""


@dataclass(frozen=True)
class AnswerSample:
    """Some of the predictions that were written, with the baselines' for the same rows."""

    question: str
    metric: str
    scoring: Facts
    arrays: "dict[str, Array]"
    values: "dict[str, Array]"
    """Drift is measured on these: the inputs by name, and SCORES."""
    promised_on: int | None
    """The version was tested on this many items. It is None if that says nothing of these rows."""
    moment: tuple[int, str | float] | None = None
    """If the data has a clock, the predictions look ahead from here: in milliseconds, and as written."""


@dataclass(frozen=True)
class Answers:
    """The rows of a result that can come true. `sample` may be called once they have all been read."""

    chunks: "Iterable[Columns]"
    sample: Callable[[], AnswerSample | None]

    def __iter__(self) -> "Iterator[Columns]":
        return iter(self.chunks)


@dataclass(frozen=True)
class Outcome:
    """What came of an entry's predictions."""

    items: int
    scorers: "dict[str, MetricsOf]"
    """The model and each baseline are scored by these."""
    predicted: "Array"
    actual: "Array"
    """Calibration compares these two."""
    tolerance: float | None
    """Their means may differ by this much, beyond noise. With None, they may differ by any amount."""
    is_final: bool
    """Whether no more labels are to be waited for."""


class Truth(ABC):
    """Data that has been read with its labels."""

    question: str

    @abstractmethod
    def outcome(
        self, entry: Entry, arrays: "Callable[[], dict[str, Array] | None]"
    ) -> Outcome | None:
        """Return what came of an entry, or None if it is too early to say. `arrays` reads its own."""
