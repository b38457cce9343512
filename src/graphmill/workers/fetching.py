"""Fetches files from the bucket for a worker that cannot see the job's store, and keeps them by checksum."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from graphmill.runtime.bucket import Bucket
from graphmill.runtime.disk import require_disk
from graphmill.store.artifacts import Artifact, FileFacts
from graphmill.store.durable import link_or_copy, replacing
from graphmill.store.ownership import KEY, entries

KEPT_DAYS = 3
"""A file that no job has used for this long is removed."""


def worker_folder() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(os.environ.get("GRAPHMILL_WORKER_STORE") or cache / "graphmill/worker").expanduser()


class FileCache:
    """Keeps the bucket's files in `folder`. Each has the modification time 0 while it is untouched."""

    def __init__(self, folder: Path, bucket: Bucket) -> None:
        self._folder, self._bucket, self.bytes_fetched = folder, bucket, 0
        for path in entries(folder, KEY):
            with suppress(FileNotFoundError):
                if path.stat().st_ctime < time.time() - KEPT_DAYS * 86_400:  # A new link sets it.
                    path.unlink()
                    path.with_suffix(".lock").unlink()

    def link(self, digest: str, size: int, target: Path) -> None:
        """Make `target` the file with this checksum. Of a machine's workers, only one downloads it."""
        path = self._folder / digest
        with FileLock(path.with_suffix(".lock")):
            if not (path.exists() and (path.stat().st_size, path.stat().st_mtime_ns) == (size, 0)):
                require_disk(self._folder, size, f"Fetching {target.name}")
                with replacing(path) as partial:
                    if self._bucket.download(f"files/{digest}", partial) != digest:
                        raise OSError(
                            f"{self._bucket.address}/files/{digest} is damaged. Delete it."
                        )
                    os.utime(partial, ns=(0, 0))
                self.bytes_fetched += size
            if not target.exists():
                link_or_copy(path, target)


class FetchedArtifact(Artifact[Any]):
    """An artifact of the job's store, each of whose files is fetched when its path is first asked for."""

    def __init__(
        self, original: Artifact[Any], files: dict[str, FileFacts], cache: FileCache, folder: Path
    ) -> None:
        vars(self).update(vars(original))
        self._name, self._files, self._cache, self._folder = original.name, files, cache, folder

    def __truediv__(self, name: str) -> Path:
        if (file := self._files.get(name)) and not (self._folder / name).exists():
            self._cache.link(file["xxh3"], file["bytes"], self._folder / name)
        return self._folder / name

    @property
    def path(self) -> Path:  # type: ignore[override]
        for name in self._files:
            self / name
        return self._folder

    @property
    def name(self) -> str:
        return self._name

    @property
    def files(self) -> dict[str, FileFacts]:
        return self._files
