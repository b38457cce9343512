"""Tells what graphmill made in a store from what a user put there, so that clean-up spares the latter.

A name of our pattern makes a folder part of the inventory. Removing it takes more: it must be no
symbolic link, and everything in it must be accounted for.
Nothing here writes or removes anything.
"""

import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from graphmill.store.artifacts import MANIFEST, read_manifest
from graphmill.store.durable import PARTIAL, read_json

KEY = re.compile(r"[0-9a-f]{32}")
SEQUENCE_COUNT = "sequence-count.json"
STAGE_NAME = re.compile(rf"[a-z][a-z0-9_-]*-{KEY.pattern}")
RECORD_NAME = re.compile(rf"{KEY.pattern}\.json")
RUN_NAME = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}(\.completed)?")
VERSION_NUMBER = re.compile(r"[1-9][0-9]*")
PROMOTION_STATE = "promoted.json"
REPORT, JOB_FILE = "report.html", "job.toml"
PAGE, GENERATOR = "index.html", '<meta name="generator" content="graphmill">'
BEGAN, COPY_RECORD = "began", "copy.json"


def entries(folder: Path, pattern: re.Pattern[str] | None = None) -> list[Path]:
    """List a folder's entries, or those whose names match. Anything but a folder has none."""
    try:
        found = sorted(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []
    return [each for each in found if pattern is None or pattern.fullmatch(each.name)]


def _is_plain_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def holds_only(folder: Path, names: Collection[str]) -> bool:
    """Return whether a folder holds nothing but plain files of these names, and unfinished writes."""
    return _is_plain_folder(folder) and all(
        (each.name in names or each.name == ".DS_Store" or PARTIAL.fullmatch(each.name))
        and not (each.is_dir() or each.is_symlink())
        for each in entries(folder)
    )


def is_lock_file(path: Path) -> bool:
    """Return whether this may be our lock file. Those are empty, so removing one loses nothing."""
    try:
        return not path.is_symlink() and path.is_file() and path.stat().st_size == 0
    except FileNotFoundError:
        return False


def is_our_page(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return path.name == PAGE and not path.is_symlink() and GENERATOR.encode() in file.read(200)
    return False


def is_scratch(folder: Path) -> bool:
    """Return whether a folder is scratch space. An empty one is, as its maker may have died early."""
    named = KEY.fullmatch(folder.name) and _is_plain_folder(folder)
    return bool(named) and (is_lock_file(folder / BEGAN) or not entries(folder))


def manifest_names_folder(folder: Path) -> bool:
    """Return whether the folder has a manifest that we wrote for a folder of just this name."""
    if not (manifest := read_manifest(folder)):
        return False
    if manifest["stage"] != "register":
        return folder.name == f"{manifest['stage']}-{manifest['key']}"
    facts = manifest["facts"]
    return (facts["name"], str(facts["version"])) == (folder.parent.name, folder.name)


def is_version(folder: Path) -> bool:
    """Return whether `models/NAME/3` is a version of a model, even one whose manifest is damaged."""
    if not (VERSION_NUMBER.fullmatch(folder.name) and folder.is_dir()):
        return False
    if manifest := read_manifest(folder):
        return str(manifest["facts"].get("version")) == folder.name
    with suppress(TypeError, KeyError):
        if folder.name in read_json(folder.with_name(PROMOTION_STATE))["decisions"]:
            return True
    return (folder / MANIFEST).is_file() and folder.with_name(PROMOTION_STATE).is_file()


def versions_in(model: Path) -> list[Path]:
    """List the versions in `models/NAME`, oldest first."""
    return sorted(filter(is_version, entries(model)), key=lambda each: int(each.name))


def _is_generation(folder: Path) -> bool:
    """Return whether a folder holds one epoch's tables. It has no manifest until that epoch ends."""
    manifest = read_manifest(folder)
    tables = manifest["files"] if manifest else [each.name for each in folder.glob("*.npy")]
    return bool(VERSION_NUMBER.fullmatch(folder.name)) and holds_only(folder, {*tables, MANIFEST})


def _is_work_area(folder: Path) -> bool:
    return _is_plain_folder(folder) and all(
        _is_generation(each)
        if each.is_dir()
        else each.name in ("checkpoint.safetensors", SEQUENCE_COUNT) or PARTIAL.fullmatch(each.name)
        for each in entries(folder)
    )


def _is_copy(folder: Path) -> bool:
    """Return whether a folder holds a copy of a source, and nothing that its record does not list."""
    record = read_json(folder / COPY_RECORD)
    if not (isinstance(record, dict) and _is_plain_folder(folder)):
        return False
    listed = {*record.get("files", ()), COPY_RECORD}
    inside = (each for each in folder.rglob("*") if not _is_plain_folder(each))
    return all(str(each.relative_to(folder)) in listed and not each.is_symlink() for each in inside)


def is_removable(folder: Path) -> bool:
    """Return whether we provably made all of this artifact, model version, work area or copy."""
    if folder.parent.name == "work" and STAGE_NAME.fullmatch(folder.name):
        return _is_work_area(folder)
    if folder.parent.name == "sources" and STAGE_NAME.fullmatch(folder.name):
        return _is_copy(folder)
    if not (manifest_names_folder(folder) and (manifest := read_manifest(folder))):
        return False
    if manifest["stage"] == "register" and folder.parent.is_symlink():  # another store's model
        return False
    return holds_only(folder, {*manifest["files"], MANIFEST, REPORT, JOB_FILE})
