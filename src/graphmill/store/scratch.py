"""Makes and removes a store's temporary folders. Each one's owner holds a lock on its `lease` file."""

import shutil
import uuid
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from graphmill.store.durable import read_json
from graphmill.store.ownership import BEGAN, entries, is_scratch

LEASE, HELD = "lease", "held.json"
"""A scratch folder with a HELD file protects only the folders listed in it from clean-up."""


def begin(home: Path) -> tuple[Path, BaseFileLock]:
    """Make a folder in `home`, and take its lease. The caller holds the store's scratch lock."""
    path = home / uuid.uuid4().hex
    path.mkdir()
    (path / BEGAN).touch()
    lease = FileLock(path / LEASE, thread_local=False)
    lease.acquire()
    return path, lease


def end(path: Path, lease: BaseFileLock) -> None:
    """Remove a folder whose lease is held. What cannot go now keeps its mark, for a later sweep."""
    try:
        for each in entries(path):
            if each.is_dir() and not each.is_symlink():
                shutil.rmtree(each, ignore_errors=True)
            elif each.name not in (BEGAN, LEASE):
                with suppress(OSError):
                    each.unlink()
    finally:
        # NFS keeps a deleted file under another name while it is open, so the folder could not go.
        lease.release()
    with suppress(OSError):
        (path / LEASE).unlink(missing_ok=True)
        if all(each.name == BEGAN for each in entries(path)):
            (path / BEGAN).unlink(missing_ok=True)
            path.rmdir()


def sweep(home: Path) -> None:
    """Remove the folders whose owners have died. The caller holds the store's scratch lock."""
    for path in filter(is_scratch, entries(home)):
        with suppress(Timeout, OSError):
            lease = FileLock(path / LEASE, thread_local=False)
            lease.acquire(timeout=0)
            end(path, lease)


def beginnings(home: Path) -> list[int]:
    """Return when each folder was made, in nanoseconds by the file system's clock."""
    found = []
    for path in filter(is_scratch, entries(home)):
        with suppress(FileNotFoundError):
            if not (path / HELD).exists():
                found.append((path / BEGAN).stat().st_mtime_ns)
    return found


def held(home: Path) -> set[str]:
    """Return the folders that open models hold, by their paths within the store."""
    folders = filter(is_scratch, entries(home))
    return {name for path in folders for name in read_json(path / HELD) or ()}
