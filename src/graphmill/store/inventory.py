"""What a store holds, and what each model and job needs of it. Looking marks nothing as used."""

import os
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from graphmill.store.artifacts import MANIFEST, Artifact, Facts
from graphmill.store.durable import read_json, write_json
from graphmill.store.keys import key_of
from graphmill.store.store import Store


def artifact_folders(store: Store) -> list[Path]:
    return sorted(store.root.glob("artifacts/*"))


def version_folders(store: Store) -> list[Path]:
    return sorted(
        store.root.glob("models/*/[0-9]*"), key=lambda each: (each.parent, int(each.name))
    )


def work_folders(store: Store) -> list[Path]:
    return sorted(store.root.glob("work/*"))


def facts_in(folder: Path) -> Facts:
    return dict((read_json(folder / MANIFEST) or {}).get("facts", {}))


class Sizes:
    """Bytes on disk. A file with several hard links counts once, and is freed with its last."""

    def __init__(self, folders: Iterable[Path]) -> None:
        self._files = {folder: self._list(folder) for folder in folders}
        self._links = Counter(file for files in self._files.values() for file in files)

    @staticmethod
    def _list(folder: Path) -> list[tuple[int, int]]:
        found = []
        for parent, _, names in os.walk(folder):
            for name in names:
                with suppress(FileNotFoundError):
                    status = Path(parent, name).stat()
                    found.append((status.st_ino, status.st_size))
        return found

    @classmethod
    def of_store(cls, store: Store) -> "Sizes":
        return cls([*artifact_folders(store), *version_folders(store), *work_folders(store)])

    @property
    def total(self) -> int:
        return sum(size for _, size in +self._links)

    def of(self, folder: Path) -> int:
        return sum(size for _, size in self._files.get(folder, ()))

    def remove(self, folder: Path) -> int:
        """Returns the bytes that this frees."""
        files = self._files.pop(folder, [])
        self._links.subtract(files)
        return sum(file[1] for file in set(files) if not self._links[file])


def record_run(store: Store, job: str, used: list[Artifact], results: list[Artifact]) -> None:
    """Note what a job's last run used, and which of that is its result."""
    names = {each.path.name for each in used if each.path.parent.name == "artifacts"}
    names |= {name for each in used for name in each.facts.get("parts", {}).values()}
    record = {"job": job, "used": sorted(names), "results": [each.path.name for each in results]}
    if read_json(path := store.root / "jobs" / f"{key_of(job)}.json") != record:
        write_json(path, record)


def users(store: Store, versions: Iterable[Path]) -> tuple[dict[str, str], dict[str, str]]:
    """By artifact: who cannot do without it, and which job would have to build it again."""
    needed, cached = dict[str, str](), dict[str, str]()
    for record in filter(None, map(read_json, store.root.glob("jobs/*.json"))):
        needed |= dict.fromkeys(record["results"], record["job"])
        cached |= dict.fromkeys(record["used"], record["job"])
    for folder in versions:
        names = facts_in(folder).get("graph", {}).values()
        needed |= dict.fromkeys(names, f"{folder.parent.name}@{folder.name}")
    return needed, cached


def listing(store: Store) -> Facts:
    sizes, versions = Sizes.of_store(store), version_folders(store)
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
    }
