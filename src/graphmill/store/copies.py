"""Keeps local copies of data that lies elsewhere, in `sources/sADDRESS-CONTENT/`, named by two hashes.

A copy never changes, so a job that reads one sees one moment of the data. Its record lists its files.
"""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from graphmill.store.durable import link_or_copy, read_json, sync, write_json
from graphmill.store.keys import checksum, key_of
from graphmill.store.ownership import COPY_RECORD, STAGE_NAME, entries
from graphmill.store.store import Store


@dataclass(frozen=True)
class Copy:
    folder: Path
    files: dict[str, tuple[int, str]]
    """Each file, by its path within the folder, has its size and a tag of its content."""
    stamp: object = None
    """A cheap sign of the source's state. While it stays the same, the source need not be read again."""

    def is_intact(self, name: str) -> bool:
        path = self.folder / name
        return path.is_file() and path.stat().st_size == self.files[name][0]


class Copies:
    """Finds, adds and removes one address's copies. Callers must hold `Store.running` and `self.lock`."""

    def __init__(self, store: Store, address: object) -> None:
        self._store, self._prefix = store, f"s{key_of(address)[:16]}-"
        self._home, self.lock = store.folder("sources"), store.lock(f"source-{key_of(address)}")

    def _folders(self) -> list[Path]:
        return [x for x in entries(self._home, STAGE_NAME) if x.name.startswith(self._prefix)]

    def all(self) -> list[Copy]:
        found = []
        for folder in self._folders():
            with suppress(TypeError, KeyError, AttributeError):
                record = read_json(folder / COPY_RECORD)
                files = {name: (size, tag) for name, (size, tag) in record["files"].items()}
                found.append(Copy(folder, files, record["stamp"]))
        return found

    def use(self, copy: Copy) -> bool:
        """Mark a copy as used, which keeps it while this job runs. Returns whether it is intact."""
        with suppress(FileNotFoundError), self._store.lock("use"):
            os.utime(copy.folder)
        return all(map(copy.is_intact, copy.files))

    def borrow_newest(self, folder: Path) -> Copy | None:
        """Link the copy that was used last into `folder`, if each of its files still has its checksum.

        It is not marked as used, so the copy that is made from it replaces it.
        """
        with suppress(FileNotFoundError):  # Clean-up may remove it meanwhile.
            if found := max(self.all(), key=lambda x: x.folder.stat().st_mtime_ns, default=None):
                for name, (_, tag) in found.files.items():
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    link_or_copy(found.folder / name, folder / name)
                    if checksum(folder / name) != tag:
                        return None
                return replace(found, folder=folder)
        return None

    def keep(self, new: Copy) -> Copy:
        """Move a new copy into place, unless an equal one is there, and delete this address's idle ones."""
        kept = next((x for x in self.all() if x.files == new.files and self.use(x)), None)
        if not kept:
            for name in new.files:
                sync(new.folder / name)
            name = self._prefix + key_of(new.files, [each.name for each in self._folders()])
            kept = Copy(self._home / name, new.files, new.stamp)
            write_json(new.folder / COPY_RECORD, {"files": new.files, "stamp": new.stamp})
            new.folder.rename(kept.folder)
        write_json(kept.folder / COPY_RECORD, {"files": new.files, "stamp": new.stamp})
        with self._store.lock("use"):
            since = min(self._store.beginnings())
            for folder in (each for each in self._folders() if each != kept.folder):
                if folder.stat().st_mtime_ns < since:
                    self._store.discard(folder)
        return kept
