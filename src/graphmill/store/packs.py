"""Writes and opens a packed model: a zip of one version, its data's artifacts, and `pack.json`.

Inside, it is laid out as a store. It is opened by unpacking it into a temporary folder, which lasts as long
as the process does. Nothing in it is compressed, so it takes no more room there than the file does.
"""

import atexit
import json
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from graphmill.runtime.disk import require_disk
from graphmill.runtime.errors import InputError
from graphmill.store.artifacts import MANIFEST, Facts, open_artifact, read_manifest
from graphmill.store.durable import read_json, replacing, write_json
from graphmill.store.ownership import STAGE_NAME, VERSION_NUMBER
from graphmill.store.promotion_state import PromotionState, state_path
from graphmill.store.store import Store

CONTENTS, PACKED, MOST_FILES = "pack.json", "<packed>", 200_000
_FROM_CELLS = {"view", "encoders", "extras", "schema", "breakdown", "positive_label", "no_label"}
_FROM_CELLS |= {"where", "outcome", "label"}
"""These facts hold or quote the data's own values, which must stay even if they look like paths."""
_MODEL = rf"models/\w[\w.-]{{0,59}}/{VERSION_NUMBER.pattern}"
_FOLDER = re.compile(rf"artifacts/{STAGE_NAME.pattern}|{_MODEL}")
_FILE = re.compile(r"\w[\w.-]{0,200}")


def is_pack(model: object) -> bool:
    return str(model).lower().endswith(".zip") and Path(str(model)).expanduser().is_file()


def _links(facts: Facts) -> list[Facts]:
    return [facts[each] for each in ("parent", "features_from") if facts.get(each)]


def paths_in(facts: Facts) -> list[str]:
    """Return the paths of the versions and the data files that some facts name."""
    return [each["path"] for each in (*_links(facts), *facts.get("data", {}).values())]


def _without_places(value: Any, places: re.Pattern[str], key: str = "") -> Any:
    """Return some facts with every path cut down to its name, and no mention of the `places`."""
    is_file = isinstance(value, dict) and "xxh3" in value  # such as the user's schema
    if key in _FROM_CELLS and not is_file and not (key == "schema" and isinstance(value, str)):
        return value
    if isinstance(value, dict):
        return {name: _without_places(each, places, name) for name, each in value.items()}
    if isinstance(value, list):
        return [_without_places(each, places) for each in value]
    if not isinstance(value, str):
        return value
    return (
        f"{PACKED}/{Path(value).name}"
        if key == "path" and value[:1] == "/"
        else places.sub(PACKED, value)
    )


def _has_contents(path: Path) -> bool:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as pack:
        return CONTENTS in pack.namelist()
    return False


def write_pack(out: Path, folders: Iterable[Path], contents: Facts, places: Iterable[str]) -> None:
    """Pack some folders of artifacts and versions. Their facts lose every mention of the `places`."""
    longest_first = sorted({x for x in places if x[:1] == "/" and x != "/"}, key=len, reverse=True)
    private = re.compile(rf"(?:{'|'.join(map(re.escape, longest_first))})(?![\w.-])")
    if out.exists() and not _has_contents(out):
        raise InputError(f"--out {out} exists, and is no packed model. Name another file.")
    with replacing(out) as partial, zipfile.ZipFile(partial, "w", strict_timestamps=False) as pack:
        pack.writestr(CONTENTS, json.dumps(contents, indent=1))
        for folder in folders:
            inside = "/".join(folder.parts[-2 if STAGE_NAME.fullmatch(folder.name) else -3 :])
            manifest = read_json(folder / MANIFEST)
            if manifest["stage"] == "register":
                inside = "models/{name}/{version}".format(**manifest["facts"])
            for name in manifest["files"]:
                pack.write(folder / name, f"{inside}/{name}")
            manifest["facts"] = _without_places(manifest["facts"], private)
            pack.writestr(f"{inside}/{MANIFEST}", json.dumps(manifest))


def _extract(path: Path, root: Path) -> set[str]:
    """Write out the files, each only where a store would have it, and return their folders."""
    with zipfile.ZipFile(path) as pack:
        members = pack.infolist()
        if len(members) > MOST_FILES or sum(x.file_size for x in members) > path.stat().st_size:
            raise ValueError("it claims to hold more than it does")
        for each in members:
            folder, _, name = each.filename.rpartition("/")
            is_placed = _FOLDER.fullmatch(folder) and _FILE.fullmatch(name)
            if not (is_placed or each.filename == CONTENTS):
                raise ValueError(f"{each.filename[:100]!r} has no place in one")
            if each.compress_type != zipfile.ZIP_STORED or each.flag_bits & 1:
                raise ValueError("its files are compressed or encrypted")
        require_disk(root, path.stat().st_size, f"Unpacking {path.name}")
        pack.extractall(root)  # A link comes out as a plain file.
    return {each.filename.rpartition("/")[0] for each in members} - {""}


def _check(folder: Path) -> None:
    """Refuse a folder that differs from its checksums, or whose manifest leads out of the pack."""
    manifest = read_manifest(folder)
    if not (manifest and all(map(_FILE.fullmatch, manifest["files"]))):
        raise ValueError(f"the manifest of {folder.name} is not sound")
    facts = manifest["facts"]
    named = [
        name for part in ("graph", "origins", "parts") for name in facts.get(part, {}).values()
    ]
    places = [f"models/{each['model'].replace('@', '/')}" for each in _links(facts)]
    if manifest["stage"] == "register":
        places.append("models/{name}/{version}".format(**facts))
    paths = paths_in(facts)
    is_inside = all(map(_FOLDER.fullmatch, [*places, *(f"artifacts/{x}" for x in named)]))
    if not is_inside or any(not x.startswith(PACKED) or ".." in x.split("/") for x in paths):
        raise ValueError(f"the manifest of {folder.name} names something outside it")
    if not open_artifact(folder, thorough=True):
        raise ValueError(f"a file of {folder.name} differs from its checksum")


@cache
def _unpacked(path: Path, stamp: tuple[int, int]) -> tuple[Store, Facts]:
    root = Path(tempfile.mkdtemp(prefix="graphmill-pack-"))
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    (store := Store(root)).create()
    try:
        folders = _extract(path, root)
        for folder in folders:
            _check(root / folder)
        contents = read_json(root / CONTENTS)
        name, numbers = contents["name"], (contents["version"], contents["data_of"])
        if not all(type(x) is int and f"models/{name}/{x}" in folders for x in numbers):
            raise ValueError("it lacks its model")
    except InputError:
        shutil.rmtree(root)
        raise
    except (zipfile.BadZipFile, NotImplementedError, EOFError, ValueError) as error:
        shutil.rmtree(root)
        raise InputError(f"{path} is damaged, or is no packed model: {error}.") from None
    except (KeyError, TypeError, AttributeError):
        shutil.rmtree(root)
        raise InputError(
            f"{path} is damaged, or is no packed model: a record is unsound."
        ) from None
    write_json(state_path(store, name), asdict(PromotionState(numbers[0], sound=numbers[1])))
    return store, contents


def unpacked(model: str | Path) -> tuple[Store, Facts]:
    """Return the store in which a pack lies open, and what the pack says of itself."""
    status = (path := Path(model).expanduser().resolve()).stat()
    return _unpacked(path, (status.st_size, status.st_mtime_ns))


def home_of(named: Path | str | None, remote: str | None, model: str) -> tuple[Store, str]:
    """Return the store that has a model, and its name there. A pack is a store of its own."""
    if not is_pack(model):
        return Store.named(named, remote), model
    home, contents = unpacked(model)
    return home, contents["name"]
