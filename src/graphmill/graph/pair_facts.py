"""Describes how a table of pairs lies on disk: a list for each source. Importing this loads no kernel.

Sources and targets are numbered in the order of their names' hashes, so that neither the order of the
rows nor any held-out pair changes the order of the others. A list is in time order, or else in the
order of its targets. If both ends share their ids, each pair is in the lists of both.
"""

from typing import NotRequired, TypedDict

from graphmill.store.artifacts import Artifact

FOLDS = 10
VALID, TEST = FOLDS, FOLDS + 1
"""An entry's tag holds its part, which is one of the folds of training, or one of these."""
PART, REVERSE, WEAK = 0x0F, 0x10, 0x20
"""A tag also says if a directed pair leads to the list's owner, or if its weight is too low to count."""
TRAINING, EVERYTHING = (1 << FOLDS) - 1, (1 << TEST + 1) - 1
"""A mask has a bit for each part that is seen."""

SIDES = "sources", "targets"
KINDS = "user", "item"
"""With separate ids, results call the two sides this."""


class PairShape(TypedDict):
    sources: int
    targets: int
    trained: list[int]
    """This many sources, and this many targets, are in the training pairs."""
    shared: bool
    """Whether sources and targets are the same nodes. Only the targets' names are then stored."""
    directed: bool
    timed: bool
    ordered: NotRequired[bool]
    """Whether the times only number each user's own steps, from 1, so that two users' cannot be compared."""
    steps: bool
    """Whether times are counted steps, and not dates."""
    weighted: bool
    pairs: list[int]
    """Each part has this many pairs that count."""
    ends: list[int]
    """Each part's pairs are dated before this."""
    span: int
    """The training pairs' times span this many milliseconds."""
    usual_weight: float
    repeats: float
    """This share of the last training fold's pairs had occurred before."""
    tested: int
    served: int
    """These are the masks of what is seen when the test pairs are predicted, and in later use."""
    integers: dict[str, bool]


Pairs = Artifact[PairShape]


def is_dated(shape: PairShape) -> bool:
    """Return whether the pairs' times are on one clock for all users."""
    return shape["timed"] and not shape.get("ordered")


def side_of(shape: PairShape, side: str) -> str:
    """Return the stem of the files that describe a side's nodes."""
    return "targets" if shape["shared"] else side


def content_file(side: str) -> str:
    """Name the file that has a short vector for each node of a side, made from its features and text."""
    return f"{side}-content.npy"


def seen_before(shape: PairShape, part: int) -> int:
    """Return the mask of the parts that are seen when a part is predicted."""
    if part == TEST:
        return shape["tested"]
    return (1 << part) - 1 if shape["timed"] else TRAINING & ~(1 << part)


def end_of(shape: PairShape, mask: int) -> int:
    """Return the first moment after the pairs of some parts."""
    return max(end for part, end in enumerate(shape["ends"]) if mask >> part & 1)
