"""Lists what a store holds, and what each model and job needs of it. Looking marks nothing as used."""

import os
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from graphmill.store import ownership
from graphmill.store.artifacts import Facts, read_manifest
from graphmill.store.durable import PARTIAL, read_json
from graphmill.store.job_records import job_records
from graphmill.store.ownership import PROMOTION_STATE, entries, versions_in
from graphmill.store.store import Store

REREADING = "rereading"
"""This stage's facts name the `parts` that hold a later version's (`night`) data, as `model` reads it."""


def _stage_folders(home: Path) -> list[Path]:
    return [each for each in entries(home, ownership.STAGE_NAME) if each.is_dir()]


def artifact_folders(store: Store) -> list[Path]:
    return _stage_folders(store.root / "artifacts")


def version_folders(store: Store) -> list[Path]:
    return [each for model in entries(store.root / "models") for each in versions_in(model)]


def work_folders(store: Store) -> list[Path]:
    return _stage_folders(store.root / "work")


def copy_folders(store: Store) -> list[Path]:
    return _stage_folders(store.root / "sources")


def foreign_paths(store: Store) -> list[Path]:
    """List what lies where clean-up works, but is not provably ours alone. It is never removed."""
    models = entries(store.root / "models")
    ours = [model for model in models if (model / PROMOTION_STATE).exists() or versions_in(model)]
    paths = [x for name in ("artifacts", "work", "sources") for x in entries(store.root / name)]
    paths += [each for model in ours for each in entries(model) if each.name != PROMOTION_STATE]
    paths = [each for each in paths if not ownership.is_removable(each)]
    paths += [model for model in models if model not in ours]
    paths += [each for each in entries(store.root / "scratch") if not ownership.is_scratch(each)]
    paths = [
        each for each in paths if not (PARTIAL.fullmatch(each.name) or ownership.is_our_page(each))
    ]
    return sorted(filter(os.path.lexists, paths))


def facts_in(folder: Path) -> Facts:
    manifest = read_manifest(folder)
    return manifest["facts"] if manifest else {}


class DiskUsage:
    """Counts bytes on disk. A file with several hard links counts once, and is freed with its last."""

    def __init__(self, folders: Iterable[Path]) -> None:
        self._files = {folder: self._list(folder) for folder in folders}
        self._links = Counter(file for files in self._files.values() for file in files)

    @staticmethod
    def _list(folder: Path) -> list[tuple[int, int]]:
        found = []
        for parent, _, names in os.walk(folder):
            for name in names:
                with suppress(FileNotFoundError):
                    status = Path(parent, name).lstat()
                    found.append((status.st_ino, status.st_size))
        return found

    @classmethod
    def of_store(cls, store: Store) -> "DiskUsage":
        kinds = artifact_folders, version_folders, work_folders, copy_folders
        return cls(folder for kind in kinds for folder in kind(store))

    @property
    def total(self) -> int:
        return sum(size for _, size in +self._links)

    def of(self, folder: Path) -> int:
        return sum(size for _, size in self._files.get(folder, ()))

    def remove(self, folder: Path) -> int:
        """Take a folder out of the count, and return the bytes that removing it frees."""
        files = self._files.pop(folder, [])
        self._links.subtract(files)
        return sum(file[1] for file in set(files) if not self._links[file])


def _is_newest_sound(store: Store, night: str) -> bool:
    name, _, number = night.partition("@")
    state = read_json(store.model_folder(name) / PROMOTION_STATE)
    return isinstance(state, dict) and str(state.get("sound")) == number


def data_of(store: Store, version: Path) -> Collection[str]:
    """Name the artifacts without which a version cannot open the data that it was trained on.

    Once its job has newer sound data, that may be only the `origins` from which the rest is made again.
    """
    facts, state = facts_in(version), read_json(version.with_name(PROMOTION_STATE))
    graph, origins = (facts.get(each, {}).values() for each in ("graph", "origins"))
    sound = state.get("sound") if isinstance(state, dict) else None
    is_old = isinstance(sound, int) and int(version.name) < sound
    is_whole = origins and all(read_manifest(store.root / "artifacts" / x) for x in origins)
    return origins if is_old and is_whole else graph  # type: ignore[no-any-return]


def users(store: Store, versions: Iterable[Path]) -> tuple[dict[str, str], dict[str, str]]:
    """Return two maps from an artifact's name: to who needs it, and to who only has it cached."""
    needed, cached = dict[str, str](), dict[str, str]()
    versions = list(versions)
    kept = {f"{each.parent.name}@{each.name}" for each in versions}
    for record in filter(None, job_records(store).values()):
        for version in kept & record.get("versions", {}).keys():
            cached |= dict.fromkeys(record["versions"][version], version)
        needed |= dict.fromkeys(record["results"], record["job"])
        cached |= dict.fromkeys(record["used"], record["job"])
    for folder in versions:
        needed |= dict.fromkeys(data_of(store, folder), f"{folder.parent.name}@{folder.name}")
    for folder in (store.root / "artifacts").glob(f"{REREADING}-*"):
        facts = facts_in(folder)
        if facts.get("model") in kept and _is_newest_sound(store, facts["night"]):
            needed |= dict.fromkeys([folder.name, *facts["parts"].values()], facts["model"])
    return needed, cached


def listing(store: Store) -> Facts:
    sizes, versions = DiskUsage.of_store(store), version_folders(store)
    needed, cached = users(store, versions)

    def entry(folder: Path, **more: object) -> Facts:
        return more | {"path": str(folder), "bytes": sizes.of(folder)}

    return {
        "store": str(store.root),
        "bytes": sizes.total,
        "artifacts": [
            entry(each, name=each.name, used_by=needed.get(each.name) or cached.get(each.name))
            for each in artifact_folders(store)
        ],
        "models": [entry(each, name=f"{each.parent.name}@{each.name}") for each in versions],
        "work": [entry(each, name=each.name) for each in work_folders(store)],
        "sources": [entry(each, name=each.name) for each in copy_folders(store)],
        "foreign": list(map(str, foreign_paths(store))),
    }
