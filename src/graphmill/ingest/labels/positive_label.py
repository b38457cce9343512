"""Which class average precision and ROC AUC score."""

from pathlib import Path

from graphmill.ingest.labels.names import ClassName
from graphmill.ingest.labels.no_label import spellings
from graphmill.runtime.arrays import Array
from graphmill.runtime.errors import InputError
from graphmill.tables.table_file import listed, quoted

CLEARLY_RARE = 1 / 3
"""The class 0, false or no is scored only if it has less than this share of the nodes."""
_NO_AND_YES = [{"0", "1"}, {"-1", "1"}, {"false", "true"}, {"no", "yes"}]
_YES = "1", "true", "yes"


def positive_class(
    origin: Path, names: list[ClassName], sizes: Array, given: object | None
) -> int | None:
    """Return the number of the class that was `given`, or else the default if there are two classes.

    `sizes` counts each class's training and validation nodes.
    """
    if given is not None:
        texts = [str(name) for name in names]
        alike = (number for number, text in enumerate(texts) if text in spellings(given))
        if (
            number := texts.index(str(given)) if str(given) in texts else next(alike, None)
        ) is None:
            raise InputError(
                f"{origin}: --positive-label {quoted(given)} is not a class of the training and "
                f"validation nodes. Name one of {listed(names)}."
            )
        return number
    if len(names) != 2:
        return None
    lower = [str(name).lower() for name in names]
    if set(lower) in _NO_AND_YES:
        yes = int(lower[1] in _YES)
        return 1 - yes if sizes[1 - yes] < CLEARLY_RARE * sizes.sum() else yes
    return int(sizes[1] <= sizes[0])
