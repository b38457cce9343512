"""Ingests the files of one version (a night) into the store again, as another version needs them.

A night's stored data was encoded for that night's version. Once another has read the same files in its
own way, it no longer needs them, and the next export may overwrite them.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from graphmill.runtime.errors import InputError
from graphmill.store.artifacts import Artifact, Draft, Facts
from graphmill.store.inventory import REREADING
from graphmill.store.registry import reference
from graphmill.store.store import Stage, Store
from graphmill.store.version_facts import Version


def names_of(parts: Mapping[str, Artifact[Any]]) -> dict[str, str]:
    return {role: each.path.name for role, each in parts.items()}


def stored_parts(
    store: Store, version: Artifact[Any], what: str, fact: str = "graph"
) -> dict[str, Artifact[Any]]:
    """Return, by role, the artifacts that one of a version's facts names. Messages call them `what`."""
    names = version.facts[fact]
    parts = {role: found for role, name in names.items() if (found := store.find(name))}
    if len(parts) < len(names):
        raise InputError(
            f"The {what} that {reference(version)} was trained on is not whole in {store.root}. "
            "Pass its files with --data, or the right --store."
        )
    return parts


def is_unchanged(store: Store, file: dict[str, str]) -> bool:
    """Return whether a file that a version records is still as it was."""
    path = Path(file["path"])
    return path.exists() and store.inputs.identify(path).checksum == file["xxh3"]


def reread(
    store: Store, version: Version, night: Version, read: Callable[[dict[str, Path]], Facts]
) -> Artifact[Any]:
    """Return a version with the data of `night` in place of its own.

    `read` takes that night's files. It returns the names of the artifacts that it made of them, as
    `parts`, and any other facts of the version that change with the data.
    """

    def build(_: Draft) -> Any:
        for file in night.facts["data"].values():
            if not is_unchanged(store, file):
                raise InputError(f"it would have to read {file['path']}, which has changed since")
        files = {role: Path(file["path"]) for role, file in night.facts["data"].items()}
        return read(files) | {"model": reference(version), "night": reference(night)}

    found = store.run(Stage(REREADING, 1, [version, night], None, build)).facts
    changed = {name: found[name] for name in found.keys() & version.facts.keys()}
    changed |= {"graph": found["parts"], "origins": {}, "data": night.facts["data"]}
    return Artifact(version.stage, version.key, version.path, dict(version.facts) | changed)
