"""Writes and opens artifacts: immutable folders, each with a manifest of its facts and files' checksums."""

import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Self, TypedDict

from typing_extensions import TypeVar

from graphmill.runtime.errors import InputError
from graphmill.store.durable import link_or_copy, read_json, sync, write_json
from graphmill.store.keys import checksum, key_of
from graphmill.store.upgrades import FORMAT, upgraded

MANIFEST = "manifest.json"

Facts = dict[str, Any]
"""This is an unchecked JSON object, such as a dataclass's fields or a summary that is only printed."""


class NoFacts(TypedDict):
    """Every set of facts fits this type, and no fact can be read through it."""


class FileFacts(TypedDict):
    bytes: int
    mtime_ns: int
    xxh3: str


class StageRecord(TypedDict):
    """An artifact's entry in a job's list of stages."""

    name: str
    cached: bool
    seconds: float
    peak_memory_bytes: int | None
    path: str


SomeFacts = NoFacts | None
F = TypeVar("F", bound=SomeFacts, covariant=True, default=SomeFacts)
"""This is the TypedDict of an artifact's facts. A plain `Artifact` gives access only to files."""


class Artifact(Generic[F]):
    """A small reference to an artifact, which is what tasks pass to each other.

    It is no dataclass, since Prefect would search all its facts for each task that it is given to.
    """

    def __init__(self, stage: str, key: str, path: Path, facts: F) -> None:
        self.stage, self.key, self.path, self.facts = stage, key, path, facts
        self.cached, self.seconds = True, 0.0
        self.peak_bytes: int | None = None
        """This is the whole job's peak memory while the artifact was built."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Artifact) and (self.key, self.path) == (other.key, other.path)

    def since(self, start: float) -> Self:
        """Record the time taken since `start`, by `time.perf_counter`, and return the artifact."""
        self.seconds = time.perf_counter() - start
        return self

    def built(self, peak_bytes: int | None = None) -> Self:
        self.cached, self.peak_bytes = False, peak_bytes
        return self

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    @property
    def name(self) -> str:
        """Return the name of its folder in the store."""
        return self.path.name

    @property
    def files(self) -> dict[str, FileFacts]:
        return dict(read_json(self / MANIFEST)["files"])

    def as_stage(self) -> StageRecord:
        return {
            "name": self.stage,
            "cached": self.cached,
            "seconds": self.seconds,
            "peak_memory_bytes": self.peak_bytes,
            "path": str(self.path),
        }


@dataclass
class Draft:
    """The folder of an artifact that is being written."""

    path: Path
    checksums: dict[str, str] = field(default_factory=dict)
    """A writer that hashes as it goes notes a file's checksum here, to save a pass; "" is unknown."""

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    def adopt(self, artifact: Artifact, name: str, new_name: str | None = None) -> None:
        """Take in another artifact's file, without reading it again."""
        link_or_copy(artifact / name, self / (new_name or name))
        self.checksums[new_name or name] = artifact.files[name]["xxh3"]

    def copy(self, artifact: Artifact, name: str) -> None:
        """Copy an artifact's file. Unlike a link, the copy outlives damage to the artifact."""
        shutil.copyfile(artifact / name, self / name)

    def clear(self) -> None:
        """Remove all files. One that was adopted must not be written over."""
        for file in self.path.iterdir():
            file.unlink()
        self.checksums.clear()

    def _complete_checksums(self) -> dict[str, str]:
        for file in self.path.iterdir():
            if not self.checksums.get(file.name):
                self.checksums[file.name] = checksum(file)
        return self.checksums

    def content_key(self, facts: SomeFacts) -> str:
        return key_of(facts or {}, self._complete_checksums())

    def seal(self, stage: str, key: str, inputs: list[str], facts: SomeFacts) -> None:
        """Flush every file, and write the manifest."""
        files: dict[str, FileFacts] = {}
        for name, digest in sorted(self._complete_checksums().items()):
            sync(self / name)
            status = (self / name).stat()
            files[name] = {"bytes": status.st_size, "mtime_ns": status.st_mtime_ns, "xxh3": digest}
        record = {"format": FORMAT, "stage": stage, "key": key, "inputs": inputs}
        write_json(self / MANIFEST, record | {"facts": facts or {}, "files": files})


def _is_intact(file: Path, expected: FileFacts, thorough: bool) -> bool:
    if not file.is_file() or (status := file.stat()).st_size != expected["bytes"]:
        return False
    untouched = status.st_mtime_ns == expected["mtime_ns"] and not thorough
    return untouched or checksum(file) == expected["xxh3"]


_SHAPE = {"format": int, "stage": str, "key": str, "facts": dict, "files": dict}
_FILE_SHAPE = FileFacts.__annotations__
_VERSION_SHAPE = {"name": str, "version": int}


def _has_shape(value: Any, shape: Mapping[str, type]) -> bool:
    fits = (isinstance(value.get(name), kind) for name, kind in shape.items())
    return isinstance(value, dict) and all(fits)


def read_manifest(folder: Path) -> Facts | None:
    """Return a folder's manifest, or None if it is missing, damaged or another program's."""
    manifest = read_json(folder / MANIFEST)
    if _has_shape(manifest, {"format": int, "stage": str}) and manifest["format"] > FORMAT:
        raise InputError(f"{folder} was written by a newer graphmill. Upgrade to open it.")
    sound = (
        _has_shape(manifest, _SHAPE)
        and all(_has_shape(file, _FILE_SHAPE) for file in manifest["files"].values())
        and (manifest["stage"] != "register" or _has_shape(manifest["facts"], _VERSION_SHAPE))
    )
    return manifest if sound else None


def open_artifact(path: Path, thorough: bool = False) -> Artifact[Any] | None:
    """Return a folder's artifact, or None if missing or damaged. `thorough` hashes even untouched files."""
    if manifest := read_manifest(path):
        with suppress(FileNotFoundError):
            files = manifest["files"].items()
            if all(_is_intact(path / name, file, thorough) for name, file in files):
                return Artifact(manifest["stage"], manifest["key"], path, upgraded(manifest))
    return None
