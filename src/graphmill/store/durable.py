"""Writes that a crash leaves either whole or absent."""

import fcntl
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from graphmill.store.keys import key_of


def sync(path: Path) -> None:
    """Flush a file, or a folder's list of names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A name to write under. The file becomes `path` on success, and goes on failure."""
    stem = f".{key_of(path.name)[:8]}"
    for left in path.parent.glob(f"{stem}-*.partial"):  # by a writer that was killed
        with suppress(OSError), left.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            left.unlink()  # a writer that has yet to lock it will open it again by name
    partial = path.with_name(f"{stem}-{uuid.uuid4().hex}.partial")
    claim = partial.open("wb")
    try:
        fcntl.flock(claim, fcntl.LOCK_EX)
        yield partial
        sync(partial)
        partial.replace(path)
        sync(path.parent)
    finally:
        partial.unlink(missing_ok=True)
        claim.close()


def link_or_copy(source: Path, target: Path) -> None:
    """For a file that never changes. Some file systems have no hard links."""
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
    """The value in a record, or None where the record is missing or damaged."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
