"""Chooses the defaults that all node models share, from the size of the data."""

from dataclasses import dataclass

from graphmill.runtime.errors import InputError

LARGE_GRAPH = 100_000
FEW_LABELS = 1000
FLOAT16_RANGE = (2.0**-4, 65504.0)
"""If the largest feature lies here, float16 holds every value to within 1/2000 of it."""


@dataclass(frozen=True)
class DataSize:
    """The sizes of a dataset. The defaults here serve a check of the budget before the data is read."""

    nodes: int
    width: int
    train: int = FEW_LABELS
    classes: int = 2
    largest_feature: float = 1.0
    degree: float = 0.0
    timed: bool = False
    """Whether the split is by time."""
    tag_bytes: int = 0
    """The size of a multi-label task's training and validation labels."""
    scoring_bytes: int = 0
    """What evaluation holds beside inference."""


def feature_type(named: str, size: DataSize) -> str:
    large, largest = size.nodes >= LARGE_GRAPH, size.largest_feature
    if named == "float16" and largest > FLOAT16_RANGE[1]:
        raise InputError(
            f"A feature is as large as {largest:g}, which --feature-type float16 cannot hold. "
            "Scale the features, or use float32."
        )
    fits = large and FLOAT16_RANGE[0] <= largest <= FLOAT16_RANGE[1]
    return named if named != "auto" else "float16" if fits else "float32"


def default_parts(nodes: int) -> int:
    return max(1, nodes // min(512, max(16, nodes // 10_000)))


def smoothing(size: DataSize) -> float:
    return min(0.2, size.classes / 30) if size.train < FEW_LABELS else 0.0


def default_epochs(steps: int) -> int:
    """Return about 400 steps' worth of epochs, given the `steps` of one."""
    return max(10, min(400 // steps, 200))


def default_patience(steps: int) -> int:
    return max(5, min(200 // steps, 100))


def default_decay(size: DataSize) -> float:
    return min(0.01, 1 / size.train) * max(1000, min(size.width, 4000)) / 1000
