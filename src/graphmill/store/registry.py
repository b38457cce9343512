"""Model versions: `models/NAME/3/` is one, and `models/NAME/promoted.json` names the current one."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from graphmill.runtime.errors import InputError
from graphmill.store.artifacts import MANIFEST, Artifact, Draft, open_artifact
from graphmill.store.durable import read_json, sync, write_json
from graphmill.store.store import Store

_NAME = re.compile(r"\w[\w.-]{0,59}")
_PROMOTED = "promoted.json"


def check_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise InputError(
            f"--name {name!r} will not do. Use up to 60 letters, digits, '_', '.' and '-', "
            "starting with a letter or a digit."
        )
    return name


def name_for(path: Path) -> str:
    """The model name that a dataset's folder suggests."""
    return re.sub(r"[^\w.-]+", "-", path.resolve().name).strip(".-")[:60] or "model"


def reference(version: Artifact) -> str:
    return f"{version['name']}@{version['version']}"


def _numbers(folder: Path) -> list[int]:
    return sorted(int(each.name) for each in folder.glob("*") if each.name.isdecimal())


def register(store: Store, name: str, key: str, fill: Callable[[Draft], None]) -> Artifact:
    """Promote the version of `name` that has this key, after making it if there is none."""
    folder = store.folder("models") / name
    with store.lock(f"model-{name}"):
        numbers = _numbers(folder)
        kept = (open_artifact(folder / str(number)) for number in reversed(numbers))
        version = next((each for each in kept if each and each.key == key), None)
        if version is None:
            path = folder / str(max(numbers, default=0) + 1)
            with store.draft() as draft:
                fill(draft)
                draft.facts |= {"name": name, "version": int(path.name)}
                draft.seal("register", key, [])
                folder.mkdir(exist_ok=True)
                draft.path.rename(path)
                sync(folder)
            version = replace(_open_version(path), cached=False)
        if read_json(folder / _PROMOTED) != {"version": version["version"]}:
            write_json(folder / _PROMOTED, {"version": version["version"]})
    return version


def _open_version(path: Path) -> Artifact:
    version = open_artifact(path)
    if version is None or version.stage != "register":
        raise InputError(f"{path} is damaged, or is not a model's folder. Train the model again.")
    return version


def find_version(store: Store, model: str | Path) -> Artifact:
    """The version that `name`, `name@3` or a folder stands for."""
    name, _, number = str(model).partition("@")
    folder = store.root / "models" / name
    if isinstance(model, str) and _NAME.fullmatch(name) and (numbers := _numbers(folder)):
        promoted = read_json(folder / _PROMOTED) or {"version": numbers[-1]}
        number = number or str(promoted["version"])
        if not number.isdecimal() or int(number) not in numbers:
            listed = ", ".join(map(str, numbers))
            raise InputError(f"{name} has no version {number}. Its versions are {listed}.")
        return _open_version(folder / str(int(number)))
    if (Path(model) / MANIFEST).exists():
        return _open_version(Path(model).resolve())
    names = sorted(each.name for each in (store.root / "models").glob("*"))
    known = f"It holds {', '.join(names)}." if names else "Train one, or pass the right --store."
    raise InputError(f"There is no model {str(model)!r} in {store.root}. {known}")
