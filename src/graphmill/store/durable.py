"""Writes that a crash leaves either whole or absent."""

import json
import os
import uuid
from pathlib import Path
from typing import Any


def sync(path: Path) -> None:
    """Flush a file, or a folder's list of names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sibling(path: Path) -> Path:
    """An unused name beside `path`, to write under before `publish`."""
    return path.with_name(f".{uuid.uuid4().hex}.partial")


def publish(written: Path, path: Path) -> None:
    sync(written)
    written.replace(path)
    sync(path.parent)


def write_bytes(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = sibling(path)
    try:
        partial.write_bytes(data)
        publish(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, json.dumps(value, indent=1).encode())


def read_json(path: Path) -> Any:
    """The value in a record, or None where the record is missing or damaged."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
