"""Writes files so that a crash leaves each whole or absent, removes what a crash left, and reads JSON."""

import errno
import fcntl
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from graphmill.runtime.disk import explaining_failed_writes
from graphmill.store.keys import key_of

PARTIAL = re.compile(r"\.[0-9a-f]{8}-[0-9a-f]{32}\.partial")
"""The name of a file that `replacing` has not finished."""


def sync(path: Path) -> None:
    """Flush a file, or a folder's list of names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network file systems cannot flush a folder. Their servers commit its changes anyway.
        unsupported = errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EBADF
        if not (path.is_dir() and error.errno in unsupported):
            raise
    finally:
        os.close(descriptor)


def _remove_abandoned(folder: Path, stem: str) -> None:
    """Remove the partial files of writers that were killed. A live writer holds a lock on its own."""
    for left in folder.glob(f"{stem}-*.partial"):
        if PARTIAL.fullmatch(left.name) and not left.is_symlink():
            # NFS grants an exclusive lock only on a file that is open for writing.
            with suppress(OSError), left.open("r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                left.unlink()  # a writer that has yet to lock it will open it again by name


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a name to write under. The file becomes `path` on success, and is removed on failure."""
    stem = f".{key_of(path.name)[:8]}"
    _remove_abandoned(path.parent, stem)
    partial = path.with_name(f"{stem}-{uuid.uuid4().hex}.partial")
    try:
        with explaining_failed_writes(str(path)), partial.open("wb") as claim:
            with suppress(OSError):  # where there are no locks, nobody can take it for abandoned
                fcntl.flock(claim, fcntl.LOCK_EX)
            yield partial
            sync(partial)
            partial.replace(path)
            sync(path.parent)
    finally:
        partial.unlink(missing_ok=True)


def link_or_copy(source: Path, target: Path) -> None:
    """Hard-link a file that never changes, or copy it where the file system has no hard links."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def write_bytes(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        partial.write_bytes(data)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, json.dumps(value, indent=1).encode())


def read_json(path: Path) -> Any:
    """Return the value in a record, or None where the record is missing or damaged."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError, RecursionError):
        return None
