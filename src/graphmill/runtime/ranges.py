"""The values that `--tune` tries for a setting. Each setting declares its own."""

from dataclasses import dataclass
from typing import Any, Protocol


class Range(Protocol):
    def draw(self, trial: Any, name: str, usual: Any) -> Any:
        """Ask an Optuna trial for a value. `usual` is what the defaults chose for this data."""

    def start(self, usual: Any) -> Any:
        """Return the point of the range that stands for `usual`."""


@dataclass(frozen=True)
class Around:
    """From a `factor` below the default to a `factor` above it, on a logarithmic scale."""

    factor: float
    least: float = 0.0
    most: float = float("inf")

    def draw(self, trial: Any, name: str, usual: Any) -> Any:
        low, high = max(self.least, usual / self.factor), min(self.most, usual * self.factor)
        return float(f"{trial.suggest_float(name, low, high, log=True):.3g}") if usual else usual

    def start(self, usual: Any) -> Any:
        return usual

    def __str__(self) -> str:
        return f"values within a factor of {self.factor:g} of the default"


@dataclass(frozen=True)
class Within:
    """Within `distance` of the default, from 0 to `most`."""

    distance: float
    most: float

    def draw(self, trial: Any, name: str, usual: Any) -> Any:
        low, high = max(0, usual - self.distance), max(usual, min(self.most, usual + self.distance))
        return round(trial.suggest_float(name, low, high), 2)

    def start(self, usual: Any) -> Any:
        return usual

    def __str__(self) -> str:
        return f"values within {self.distance:g} of the default"


@dataclass(frozen=True)
class Doublings:
    """The default, halved up to `down` times or doubled up to `up` times."""

    down: int
    up: int

    def draw(self, trial: Any, name: str, usual: Any) -> Any:
        return max(1, int(usual * 2.0 ** trial.suggest_int(name, -self.down, self.up)))

    def start(self, usual: Any) -> Any:
        return 0

    def __str__(self) -> str:
        return f"from {2.0**-self.down:g} to {2**self.up} times the default"


@dataclass(frozen=True)
class Plus:
    """The default, or up to `most` more."""

    most: int

    def draw(self, trial: Any, name: str, usual: Any) -> Any:
        return usual + trial.suggest_int(name, 0, self.most)

    def start(self, usual: Any) -> Any:
        return 0

    def __str__(self) -> str:
        return f"the default, or up to {self.most} more"
