"""Checks where a result is to go, and makes its folder, and any store that it lies in, before the work.

A result may replace an earlier result, but never data, a model, or anything that a store keeps.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from graphmill.runtime.addresses import address_of, is_bucket, without_password
from graphmill.runtime.errors import InputError
from graphmill.store import inventory
from graphmill.store.artifacts import read_manifest
from graphmill.store.inputs import parts_of
from graphmill.store.marker import FOLDERS, MARKER, is_working_store
from graphmill.store.store import Store
from graphmill.store.version_facts import Version
from graphmill.tables.writing.bucket_outputs import check_address
from graphmill.tables.writing.own_outputs import is_own_output

TABLES = (".parquet", ".csv")


def _places(path: Path) -> list[Path]:
    """Return where the name itself lies, and where it leads if it is a symbolic link."""
    return [Path(os.path.realpath(path.parent), path.name), Path(os.path.realpath(path))]


def _is_part_of(path: Path, data: Path) -> bool:
    """Return whether `path` is the file `data` under any name, or lies in the folder `data`."""
    if any(place.is_relative_to(os.path.realpath(data)) for place in _places(path)):
        return True
    with suppress(OSError):
        return path.exists() and any(map(path.samefile, parts_of(data)))
    return False


def _owner(path: Path, stores: Sequence[Store]) -> str | None:
    """Describe the store or the model that `path` lies in, if there is one."""
    for store in stores:  # its folders may be links to other disks
        for name in FOLDERS:
            if any(each.is_relative_to((store.root / name).resolve()) for each in _places(path)):
                return f"the store {store.root}"
    for place in _places(path):
        for each in (place, *place.parents):
            if each.name in (*FOLDERS, MARKER) and is_working_store(each.parent):
                return f"the store {each.parent}"
        with suppress(OSError):
            if (manifest := read_manifest(place.parent)) and manifest["stage"] == "register":
                return f"the model's folder {place.parent}"
    return None


def _trained_on(path: Path, stores: Sequence[Store], model: Version | None) -> str | None:
    """Name a version whose training data `path` is, by its place or, if it moved, by its content."""
    has_content = os.path.isfile(path) and path.stat().st_size > 0
    checksum_of = cache(lambda place: stores[0].inputs.identify(place).checksum)
    holds = cache(lambda data: os.path.exists(data) and _is_part_of(path, Path(data)))

    def uses_it(facts: Mapping[str, Any]) -> bool:
        for file in facts.get("data", {}).values():
            # A folder of Parquet parts has one checksum, so it is looked for under its old name.
            name = Path(file["path"]).name
            folders = [each for each in _places(path)[1].parents if each.name == name]
            folders = folders if path.suffix == ".parquet" else []
            moved = [path, *folders] if has_content else []
            if holds(file["path"]) or file["xxh3"] in map(checksum_of, moved):
                return True
        return False

    versions: list[Mapping[str, Any]] = [model.facts] if model else []
    # One job's output may be another's input, and is then written again every night.
    if not any(is_own_output(store, path) for store in stores):
        folders = (each for store in stores for each in inventory.version_folders(store))
        versions += map(inventory.facts_in, folders)
    return next((f"{each['name']}@{each['version']}" for each in versions if uses_it(each)), None)


def destination(
    named: str | Path,
    flag: str,
    suffixes: tuple[str, ...],
    inputs: Iterable[Path],
    stores: Sequence[Store],
    model: Version | None = None,
    table: str | None = None,
) -> Path:
    """Return the path that `flag` names, with its folder made, unless writing there would do harm.

    `inputs` are the files that the command reads, and `model` is the version that it runs. With a
    `table`, the path is that of a database, in which only that table is written.
    """
    path = Path(without_password(named)).expanduser()
    if table is not None:
        return _database(path, flag, table, stores)
    if (address_of(named) and not is_bucket(named)) or path.suffix.lower() in (".db", ".sqlite"):
        remedy = "Name its table with --table." if suffixes == TABLES else "Name a file."
        raise InputError(f"{flag} names a database. {remedy}")
    if path.suffix.lower() not in suffixes or os.path.isdir(path):
        raise InputError(
            f"{flag} {without_password(path)}: name a file that ends in {' or '.join(suffixes)}."
        )
    if address_of(named):
        check_address(str(without_password(named)), flag, stores[0].remote)
        return path
    weights = [model / name for name in model.files] if model else []
    for data in (*inputs, *weights):
        if _is_part_of(path, data):
            in_folder = f"lies in the input folder {data}"
            what = in_folder if data.is_dir() else "is one of the input files"
            raise InputError(f"{flag} {path} {what}. Name another file.")
    if owner := _owner(path, stores):
        raise InputError(f"{flag} {path} lies in {owner}. Name a file outside it.")
    if version := _trained_on(path, stores, model):
        raise InputError(
            f"{flag} {path} is part of the data that {version} was trained on. Name another file."
        )
    return _with_folder(path, flag, stores)


def _database(path: Path, flag: str, table: str, stores: Sequence[Store]) -> Path:
    from graphmill.tables.writing.sql_outputs import check_table

    if is_bucket(path) or (not address_of(path) and path.suffix.lower() in TABLES):
        raise InputError(f"With --table, {flag} must be a PostgreSQL address or a SQLite file.")
    if not address_of(path):
        if owner := _owner(path, stores):
            raise InputError(f"{flag} {path} lies in {owner}. Name a file outside it.")
        _with_folder(path, flag, stores)
    check_table(path, table)
    return path


def _with_folder(path: Path, flag: str, stores: Sequence[Store]) -> Path:
    for store in stores:
        if _places(path)[0].is_relative_to(store.root):
            store.create()  # or else the result would make it look like a folder of the user's own
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{flag} {path}: its folder cannot be made ({error.strerror}).") from None
    if not os.access(path.parent, os.W_OK | os.X_OK):
        raise InputError(f"{flag} {path}: its folder cannot be written to. Name another file.")
    return path
