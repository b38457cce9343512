"""Checking free disk before long work."""

import shutil
from pathlib import Path

from graphmill.runtime.memory import format_size

REMEDY = "Free some, as `graphmill store gc` does, and run the same command."


def require_disk(path: Path, size: int, what: str) -> None:
    """Refuse to start on `size` bytes at `path`, a folder or a file to overwrite, if they cannot fit."""
    free = shutil.disk_usage(path.parent).free + (path.stat().st_size if path.is_file() else 0)
    if free < size:
        raise OSError(
            f"The disk is full. {what} needs about {format_size(size)}, but only {format_size(free)} "
            f"is free at {path.parent}.\n{REMEDY}"
        )
