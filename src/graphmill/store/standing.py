"""Which version of a model is the current one, and why. It is one record, so it changes at once."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

from graphmill.store.artifacts import Artifact, Facts
from graphmill.store.durable import read_json, write_json
from graphmill.store.store import Store


@dataclass
class Standing:
    version: int | None = None
    best: int | None = None
    """The one that scored highest in the last comparison."""
    pinned: bool = False
    decisions: dict[str, Facts] = field(default_factory=dict)
    """By version. Each is judged once."""


def standing_path(store: Store, name: str) -> Path:
    return store.root / "models" / name / "promoted.json"


def read_standing(store: Store, name: str) -> Standing:
    return Standing(**read_json(standing_path(store, name)) or {})


def write_standing(store: Store, name: str, standing: Standing) -> None:
    """Hold the lock `promotion-NAME` from reading to writing."""
    write_json(standing_path(store, name), asdict(standing))


def promote_by_hand(store: Store, version: Artifact, pinned: bool) -> None:
    """No version that exists now will replace it. Unless it is `pinned`, a new one that is no worse will."""
    name, number = version["name"], version["version"]
    with store.lock(f"promotion-{name}"):
        decisions = read_standing(store, name).decisions
        for each in version.path.parent.glob("[0-9]*"):
            reason = f"Version {number} was promoted by hand."
            decisions.setdefault(each.name, {"promoted": each == version.path, "reason": reason})
        write_standing(store, name, Standing(number, number, pinned, decisions))
