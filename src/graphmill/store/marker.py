"""Recognizes a store, and writes the marker file that makes one. A user's own folder is refused."""

import os
from pathlib import Path

from graphmill.runtime.errors import InputError
from graphmill.store import ownership
from graphmill.store.durable import read_json, sync
from graphmill.store.ownership import entries

MARKER = "graphmill-store.txt"
FOLDERS = (
    "artifacts",
    "inputs",
    "jobs",
    "ledger",
    "locks",
    "models",
    "outputs",
    "prefect",
    "runs",
    "scratch",
    "sources",
    "work",
)
IGNORED = ("lost+found", ".DS_Store", ".gitignore", ".gitkeep")
"""A folder that holds only these counts as empty."""

_TEXT = (
    "This folder is a graphmill store. Look after it with `graphmill store`, and keep this file.\n"
)
_RECORD_KEYS = {"inputs": {"stamp", "checksum"}, "jobs": {"job", "used", "results"}}


def _has_our_records(root: Path) -> bool:
    for name, keys in _RECORD_KEYS.items():
        records = map(read_json, entries(root / name, ownership.RECORD_NAME))
        if any(isinstance(record, dict) and record.keys() == keys for record in records):
            return True
    return False


def is_working_store(root: Path) -> bool:
    """Return whether jobs have run in `root`. Models alone do not show it: they may be copies.

    Stores of format 1 have no marker, so they are known by files that only a job would leave.
    """
    try:
        return (
            (root / MARKER).is_file()
            or any(ownership.is_lock_file(root / "locks" / name) for name in ("scratch", "use"))
            or any(map(ownership.manifest_names_folder, entries(root / "artifacts")))
            or all((root / "prefect" / name).is_file() for name in ("prefect.db", "server.log"))
            or _has_our_records(root)
        )
    except PermissionError:
        return False


def _has_models(root: Path) -> bool:
    versions = (each for model in entries(root / "models") for each in entries(model))
    return any(map(ownership.manifest_names_folder, versions))


def _is_leftover(path: Path) -> bool:
    """Return whether this may be all that is left of one of a store's folders."""
    if path.name not in FOLDERS or not path.is_dir():
        return False
    patterns = ownership.STAGE_NAME, ownership.RECORD_NAME, ownership.RUN_NAME
    return all(
        any(pattern.fullmatch(each.name) for pattern in patterns) or ownership.is_scratch(each)
        for each in entries(path)
    )


def check_folder(root: Path) -> None:
    """Refuse a folder that is neither a store nor free to become one. This writes nothing."""
    try:
        names = [] if (root / MARKER).is_file() else sorted(os.listdir(root))
    except FileNotFoundError:
        return
    except (NotADirectoryError, PermissionError) as error:
        raise cannot_hold_a_store(root, error) from None
    foreign = [name for name in names if name not in IGNORED and not _is_leftover(root / name)]
    # This looks for the marker again, since another job may have made the store meanwhile.
    if foreign and not (is_working_store(root) or _has_models(root)):
        raise InputError(
            f"{root} is not a graphmill store, and it holds other files, such as {foreign[0]}. "
            f"Pass --store with a new or empty folder, such as {root / '.graphmill'}."
        )


def cannot_hold_a_store(root: Path, error: OSError) -> InputError:
    return InputError(f"{root} cannot hold a store ({error.strerror}). Pass another --store.")


def mark(root: Path) -> None:
    """Make `root` a store unless it is one. Several jobs may do so at once."""
    if not (root / MARKER).is_file():
        check_folder(root)
        root.mkdir(parents=True, exist_ok=True)
        # It is written in place: a temporary file would look like a user's to another job.
        (root / MARKER).write_text(_TEXT)
        sync(root)
