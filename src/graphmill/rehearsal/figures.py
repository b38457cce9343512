"""What a rehearsal is given and what it returns, and how the figures of two devices are compared."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphmill.runtime.arrays import Array
from graphmill.runtime.devices import Gpu
from graphmill.store.artifacts import Artifact, Draft, F
from graphmill.store.store import Stage, Store

TOLERANCES = {"losses": 0.005, "gradients": 0.08, "weights": 0.2, "predictions": 0.03}
"""A GPU rounds its products to TF32, so each kind of figure may differ by this share of its length.

The weights get the most room, since Adam takes a full step even where a gradient is only rounding error.
"""
FLOOR = 0.05
"""An array of almost only rounding errors counts as if it had this share of its kind's length."""


@dataclass(frozen=True)
class Setting:
    """Where a rehearsal runs. It has an empty store, and makes data for about `size` nodes."""

    store: Store
    gpu: Gpu | None
    size: int


@dataclass(frozen=True)
class Figures:
    losses: list[Array]
    gradients: list[Array] = field(default_factory=list)
    """The optimizer keeps these running means of the gradients, or sums of their squares."""
    weights: list[Array] = field(default_factory=list)
    """These are the changes of the weights, so that weights which never move are far from right."""
    predictions: list[Array] = field(default_factory=list)


Rehearsal = Callable[[Setting], Figures]


def made(store: Store, name: str, build: Callable[[Draft], F]) -> Artifact[F]:
    """Store what `build` writes, in place of a stage that would read a user's files."""
    return store.run(Stage(name, 1, (), None, build))


def saved(store: Store, name: str, facts: Any = None, **arrays: Array) -> Artifact[Any]:
    def write(draft: Draft) -> Any:
        for stem, array in arrays.items():
            np.save(draft / f"{stem}.npy", array)
        return facts

    return made(store, name, write)


def copy_of(state: Mapping[str, Any]) -> dict[str, Array]:
    return {name: tensor.cpu().numpy().copy() for name, tensor in state.items()}


def adam_figures(
    losses: list[float], before: Mapping[str, Array], after: Mapping[str, Array], outputs: Array
) -> Figures:
    """Sort the state of a trainer into weights, and the gradients that Adam has averaged."""
    roles = {name: name.removeprefix("optimizer/").partition(".")[0] for name in after}
    means = [after[name] for name, role in roles.items() if role == "mean" and "." in name]
    moved = [
        (after[name] - before[name]).ravel()
        for name, role in roles.items()
        if "." not in name or role not in ("mean", "square")
        if role != "steps"
    ]
    return Figures([np.array(losses)], means, [np.concatenate(moved)], [outputs])


def _length(array: Array) -> float:
    return float(np.linalg.norm(array.astype(float)))


def gaps(found: Figures, expected: Figures) -> dict[str, float]:
    """Return the largest relative difference of each kind of figure."""
    largest = {}
    for kind, arrays in vars(expected).items():
        if arrays:
            least = FLOOR * float(np.linalg.norm([*map(_length, arrays)]))
            pairs = zip(vars(found)[kind], arrays, strict=True)
            shares = [
                _length(ours - theirs) / max(least, _length(theirs)) for ours, theirs in pairs
            ]
            largest[kind] = float(np.max(shares))
    return largest


def require_same(name: str, found: Figures, expected: Figures) -> None:
    for kind, gap in gaps(found, expected).items():
        if not gap <= TOLERANCES[kind]:
            raise ArithmeticError(
                f"In {name}, the GPU's {kind} differ from the CPU's by {gap:.1%}."
            )
