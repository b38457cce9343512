"""Chooses the parent that a new version continues from, and records how each version was made."""

import json
import platform
from collections.abc import Callable
from dataclasses import asdict, dataclass
from importlib import metadata
from itertools import takewhile
from pathlib import Path

from graphmill.release.retraining import Retraining
from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import note
from graphmill.store.artifacts import Draft, Facts
from graphmill.store.keys import key_of
from graphmill.store.ledger import Ledger
from graphmill.store.promotion_state import read_promotion_state
from graphmill.store.registry import (
    find_version,
    follow,
    link_to,
    newest_first,
    open_version,
    reference,
)
from graphmill.store.store import Store
from graphmill.store.version_facts import (
    ColdStart,
    ModelFacts,
    NewVersionFacts,
    Trained,
    TunedFacts,
    Version,
)


@dataclass(frozen=True)
class Recipe:
    """All that the user gave a training job."""

    engine: str
    name: str
    files: dict[str, Path]
    settings: Facts
    tuned: Facts | None = None
    """`--tune` chose these settings. They follow from the rest, so they are in no key."""

    @property
    def given(self) -> Facts:
        """The version records the settings in this form, those that change only speed included."""
        return dict(json.loads(json.dumps(self.settings, default=asdict)))

    def key(self, checksums: dict[str, str]) -> str:
        return key_of(self.engine, checksums, self.settings, metadata.version("graphmill"))


def _repeated(store: Store, recipe: Recipe) -> Version | None:
    """Return the newest version, if any, of the same files, settings and code. It caches file checksums."""
    files = {role: store.inputs.identify(path) for role, path in recipe.files.items()}
    for file in files.values():
        store.inputs.remember(file)
    key = recipe.key({role: file.checksum for role, file in files.items()})
    versions = newest_first(store, recipe.name)
    return next((each for each in versions if each.facts["recipe"] == key), None)


def _warm_starts(store: Store, name: str) -> int:
    """Count the warm starts since the last cold one that was promoted. A refused one does not count."""
    current = read_promotion_state(store, name).version or 0
    since = takewhile(lambda each: each.facts["version"] >= current, newest_first(store, name))
    return max((each.facts["warm_starts"] for each in since), default=0)


def _has_degraded(store: Store, name: str) -> bool:
    """Return whether realized scores have fallen, and no version has started cold since that was seen."""
    scores = (each["realized"] for each in Ledger(store, name).entries() if "realized" in each)
    seen = max((each.get("alarm_after", 0) for each in scores), default=0)
    since = takewhile(lambda each: each.facts["version"] > seen, newest_first(store, name))
    return bool(seen) and all(each.facts["parent"] for each in since)


def choose_parent(
    store: Store,
    recipe: Recipe,
    retraining: Retraining,
    incompatibility: Callable[[Version], str | None],
) -> Version | None:
    """Choose the version to continue from. A repeated job gets its old parent, so it makes no new version."""
    newest, named = next(newest_first(store, recipe.name), None), retraining.warm_start
    if newest and (same := _repeated(store, recipe)):
        parent = same.facts["parent"] and follow(store, same.facts["parent"])
        if parent or not same.facts["parent"]:
            note(f"The data, settings and code are those of {reference(same)}.")
            return parent or None
    if isinstance(named, str) and named != recipe.name:
        if cause := incompatibility(parent := find_version(store, named)):
            raise InputError(f"--warm-start {named} cannot be continued from: {cause}.")
    elif not (named and newest) or not (
        parent := open_version(store, recipe.name, read_promotion_state(store, recipe.name).version)
    ):
        return None
    elif retraining.cold_every and _warm_starts(store, recipe.name) + 1 >= retraining.cold_every:
        note(f"Starting cold, as one version in {retraining.cold_every} does.")
        return None
    elif retraining.cold_every and _has_degraded(store, recipe.name):
        note("Starting cold, since its predictions have fallen short of their promise.")
        return None
    elif cause := incompatibility(parent):
        note(f"Starting cold, and not from {reference(parent)}: {cause}.")
        return None
    note(f"Continuing from {reference(parent)}.")
    return parent


class NewModel:
    """A trained model as its family hands it over, to be registered as a version.

    It is no dataclass, since Prefect would search all its facts.
    """

    def __init__(
        self, facts: ModelFacts, checksums: dict[str, str], write: Callable[[Draft], None]
    ) -> None:
        """The data had these `checksums`, by role. `write` puts the model's files into its folder."""
        self.facts, self.checksums, self.write = facts, checksums, write
        self.identity: list[object] = [facts]
        """Two models with the same scores are one version if these are the same too."""
        self.further_data: dict[str, dict[str, str]] = {}
        """The version also records these files, which are not among those of its recipe."""


def with_provenance(
    store: Store, recipe: Recipe, parent: Version | None, trained: Trained, model: NewModel
) -> NewVersionFacts:
    """Return a model's facts, with what its version records of how it came to be."""
    files = {
        role: {"path": str(path.resolve()), "xxh3": model.checksums[role]}
        for role, path in recipe.files.items()
    }
    cold: ColdStart = {
        "key": trained.key,
        "epochs": len(trained.facts["epochs"]),
        "learning_rate": model.facts["settings"].get("learning_rate"),
    }
    libraries = {name: metadata.version(name) for name in ("graphmill", "torch", "numba", "numpy")}
    tuned: TunedFacts = {} if recipe.tuned is None else {"tuned": recipe.tuned}
    return {
        **model.facts,
        **tuned,
        **{name: each for name, each in trained.facts.items() if name != "workers"},  # type: ignore[typeddict-item]
        "recipe": recipe.key(model.checksums),
        "given": recipe.given,
        "data": files | model.further_data,
        "code": libraries | {"python": platform.python_version()},
        "parent": link_to(parent) if parent else None,
        "warm_starts": 1 + _warm_starts(store, recipe.name) if parent else 0,
        "cold_start": parent.facts["cold_start"] if parent else cold,
    }
