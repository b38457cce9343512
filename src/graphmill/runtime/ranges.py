"""Defines the ranges of values that `--tune` tries. Each setting declares its own."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar


class Range(ABC):
    counts_steps: ClassVar[bool] = False
    """Whether Optuna draws a number of steps from the default, and not the value itself."""

    @abstractmethod
    def draw(self, trial: Any, name: str, default: Any) -> Any:
        """Ask an Optuna trial for a value. `default` is the one that was chosen for this data."""

    def start(self, default: Any) -> Any:
        """Return the point of the range that stands for the default."""
        return 0 if self.counts_steps else default


@dataclass(frozen=True)
class Around(Range):
    """From a `factor` below the default to a `factor` above it, on a logarithmic scale."""

    factor: float
    least: float = 0.0
    most: float = float("inf")

    def draw(self, trial: Any, name: str, default: Any) -> Any:
        if not default:
            return default
        low, high = max(self.least, default / self.factor), min(self.most, default * self.factor)
        return float(f"{trial.suggest_float(name, low, high, log=True):.3g}")

    def __str__(self) -> str:
        return f"values within a factor of {self.factor:g} of the default"


@dataclass(frozen=True)
class Within(Range):
    """Within `distance` of the default, from 0 to `most`."""

    distance: float
    most: float

    def draw(self, trial: Any, name: str, default: Any) -> Any:
        low = max(0, default - self.distance)
        high = max(default, min(self.most, default + self.distance))
        return round(trial.suggest_float(name, low, high), 2)

    def __str__(self) -> str:
        return f"values within {self.distance:g} of the default"


@dataclass(frozen=True)
class Doublings(Range):
    """The default, halved up to `down` times or doubled up to `up` times."""

    down: int
    up: int
    counts_steps = True

    def draw(self, trial: Any, name: str, default: Any) -> Any:
        return max(1, int(default * 2.0 ** trial.suggest_int(name, -self.down, self.up)))

    def __str__(self) -> str:
        return f"from {2.0**-self.down:g} to {2**self.up} times the default"


@dataclass(frozen=True)
class Plus(Range):
    """The default, or up to `most` more."""

    most: int
    counts_steps = True

    def draw(self, trial: Any, name: str, default: Any) -> Any:
        return default + trial.suggest_int(name, 0, self.most)

    def __str__(self) -> str:
        return f"the default, or up to {self.most} more"
