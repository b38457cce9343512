"""An explanation of one prediction, and a ranking of what matters overall. This loads no kernel."""

from typing import NotRequired, TypedDict

from graphmill.store.artifacts import Facts


class Importance(TypedDict):
    """Each list has a `name` and its `share` of all attributions, the largest first."""

    columns: list[Facts]
    links: list[Facts]
    features: NotRequired[list[Facts]]
    """A database's trees also rank the features that they compute from the columns."""
    examples: int


class ImportanceFacts(TypedDict):
    importance: Importance | None
    profile: NotRequired[dict[str, list[float]]]
    """Each column of numbers, and each category, has its mean and spread in the user's units."""


SHOWN = 20


def by_weight(causes: list[Facts], top: int) -> list[Facts]:
    """Turn each signed `weight` into a size and a direction, and keep the largest."""
    nonzero = (each for each in causes if each["weight"])
    kept = sorted(nonzero, key=lambda each: -abs(each["weight"]))[:top]
    return [
        each
        | {"weight": abs(each["weight"]), "direction": "for" if each["weight"] > 0 else "against"}
        for each in kept
    ]


def as_shares(totals: dict[str, float]) -> list[Facts]:
    whole, ranked = sum(totals.values()), sorted(totals, key=lambda name: -totals[name])
    shown = [name for name in ranked[:SHOWN] if totals[name]]
    return [{"name": name, "share": totals[name] / whole} for name in shown]
