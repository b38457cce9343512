"""Registers and finds model versions, each of which is a folder such as `models/NAME/3/`.

Opening a version marks it as used, and may download it from any mirror. `register`, `share_model` and
`find_newest` also call `pull_model`, which overwrites the local `promoted.json` with the mirror's.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import note
from graphmill.store.artifacts import MANIFEST, Draft, open_artifact
from graphmill.store.durable import read_json, sync
from graphmill.store.leases import writing
from graphmill.store.ownership import VERSION_NUMBER, entries, is_version, versions_in
from graphmill.store.promotion_state import (
    promote_by_hand,
    pull_promotion_state,
    read_promotion_state,
    state_path,
)
from graphmill.store.retention import data_among
from graphmill.store.store import Store
from graphmill.store.version_facts import NewVersionFacts, Version, VersionFacts, VersionLink

_NAME = re.compile(r"\w[\w.-]{0,59}")


def check_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise InputError(
            f"--name {name!r} will not do. Use up to 60 letters, digits, '_', '.' and '-', "
            "starting with a letter or a digit."
        )
    return name


def name_for(path: Path) -> str:
    """Return the model name that a dataset's folder suggests."""
    return re.sub(r"[^\w.-]+", "-", path.resolve().name).strip(".-")[:60] or "model"


def reference(version: Version) -> str:
    return f"{version.facts['name']}@{version.facts['version']}"


def model_names(store: Store) -> list[str]:
    models = entries(store.root / "models")
    return [each.name for each in models if any(map(is_version, entries(each)))]


def version_numbers(store: Store, name: str) -> list[int]:
    return [int(each.name) for each in versions_in(store.model_folder(name))]


def open_version(store: Store, name: str, number: int | str | None) -> Version | None:
    """Return a version, which is downloaded from any mirror if need be, or None if missing or damaged."""
    return store.open(store.model_folder(name) / str(number))


def newest_first(store: Store, name: str) -> Iterator[Version]:
    numbers = reversed(version_numbers(store, name))
    return filter(None, (open_version(store, name, number) for number in numbers))


def pull_model(store: Store, name: str) -> None:
    """Take from the mirror a model's record of promotions, and its current, best and newest versions."""
    if not (mirror := store.mirror):
        return
    for number in mirror.version_numbers(name)[-1:]:
        local = open_version(store, name, number)
        remote = local and mirror.bucket.read(mirror.name_of(local.path))
        if local and remote and local.key.encode() not in remote[0]:
            raise InputError(
                f"{store.root} and {store.remote} hold different models as {name}@{number}. "
                "Pass a new --store, or another --name."
            )
    with store.lock(f"promotion-{name}"):
        pull_promotion_state(store, name)


def _share(store: Store, source: Path, path: Path) -> bool:
    """Give the mirror a version after its graph. Returns False if its number is taken there."""
    if not (store.shares and (mirror := store.mirror)):
        return True
    facts = read_json(source / MANIFEST)["facts"]
    with writing(mirror.bucket):
        for artifact in filter(None, map(store.find, data_among(facts, store.find))):
            store.share(artifact)
        return mirror.push(source, path)


def promote_shared(store: Store, version: Version, pinned: bool) -> None:
    """Promote a version by hand. Any mirror gets it first, even if clean-up had removed it there."""
    with writing(store.mirror.bucket) if store.mirror else nullcontext():
        share_model(store, version.facts["name"])
        if store.mirror and not store.mirror.has(version.path):
            _share(store, version.path, version.path)
        promote_by_hand(store, version, pinned)


def share_model(store: Store, name: str) -> None:
    """Download the mirror's newest versions of a model, and upload the versions and record that it lacks."""
    if not (mirror := store.mirror):
        return
    pull_model(store, name)
    theirs, path = mirror.version_numbers(name), state_path(store, name)
    # If the mirror has the record and a later version, it lacks one because it was cleaned up.
    newest = max(theirs) if theirs and mirror.has(path) else 0
    for number in (x for x in version_numbers(store, name) if x > newest and x not in theirs):
        if version := open_version(store, name, number):
            _share(store, version.path, version.path)
    if path.exists() and not mirror.has(path):
        mirror.bucket.write_if(mirror.name_of(path), path.read_bytes(), None)


def register(
    store: Store, name: str, key: str, fill: Callable[[Draft], NewVersionFacts]
) -> Version:
    """Return the version of `name` with this key. If there is none, write it, and upload it to any mirror."""
    with store.lock(f"model-{name}"):
        pull_model(store, name)
        if version := next((each for each in newest_first(store, name) if each.key == key), None):
            return version
        folder = store.folder("models") / name
        taken = [each.name for each in entries(folder, VERSION_NUMBER)]
        taken += read_promotion_state(store, name).decisions
        with store.draft() as draft:
            given, made = fill(draft), datetime.now(UTC).isoformat(timespec="seconds")
            for number in count(max(map(int, taken), default=0) + 1):
                facts: VersionFacts = {**given, "name": name, "version": number, "created": made}
                draft.seal("register", key, [], facts)
                path = folder / str(number)
                if _share(store, draft.path, path):
                    break
                if (theirs := store.open(path)) and theirs.key == key:
                    return theirs
                (draft / MANIFEST).unlink()
            folder.mkdir(exist_ok=True)
            if not store.remote or not open_artifact(path):  # another process may have pulled it
                draft.path.rename(path)
            sync(folder)
        return _require_version(store, path).built()


def _require_version(store: Store, path: Path) -> Version:
    version = store.open(path)
    if version is None or version.stage != "register":
        raise InputError(f"{path} is damaged, or is not a model's folder. Train the model again.")
    return version


def _current(store: Store, name: str, numbers: list[int]) -> str:
    """Return the promoted version's number or, if every version was refused, the newest one's."""
    state = read_promotion_state(store, name)
    if state.version or not (refusal := state.decisions.get(str(numbers[-1]))):
        return str(state.version or "")
    note(f"No version of {name} is promoted, so {name}@{numbers[-1]} is used. {refusal['reason']}")
    return str(numbers[-1])


def find_version(store: Store, model: str | Path) -> Version:
    """Return the version that `name`, `name@3` or a folder stands for."""
    name, _, number = str(model).partition("@")
    is_name = isinstance(model, str) and _NAME.fullmatch(name)
    if is_name and (numbers := version_numbers(store, name)):
        listed = ", ".join(map(str, numbers))
        number = number or _current(store, name, numbers)
        if not number:
            raise InputError(
                f"No version of {name} is promoted. Its versions are {listed}. "
                f"Choose one with `graphmill models promote {name}@N`."
            )
        if not number.isdecimal() or int(number) not in numbers:
            raise InputError(f"{name} has no version {number}. Its versions are {listed}.")
        return _require_version(store, store.model_folder(name) / str(int(number)))
    if (Path(model) / MANIFEST).exists():
        return _require_version(store, Path(model).resolve())
    names = model_names(store)
    known = f"It holds {', '.join(names)}." if names else "Train one, or pass the right --store."
    raise InputError(f"There is no model {str(model)!r} in {store.root}. {known}")


def find_newest(store: Store, model: str | Path) -> Version:
    """Download the model's newest and current versions from any mirror, then do as `find_version`."""
    name, _, number = str(model).partition("@")
    if store.remote and isinstance(model, str) and _NAME.fullmatch(name):
        pull_model(store, name)
        open_version(store, name, number or None)
    return find_version(store, model)


def link_to(version: Version) -> VersionLink:
    """Return the record by which one version names another that it was made from."""
    return {"model": reference(version), "key": version.key, "path": str(version.path)}


def linked_folder(store: Store, link: VersionLink) -> Path:
    return store.root.joinpath("models", *link["model"].split("@"))


def follow(store: Store, link: VersionLink) -> Version | None:
    """Find a linked version in this store, or else where it was."""
    places = linked_folder(store, link), Path(link["path"])
    found = filter(None, map(store.open, places))
    return next((version for version in found if version.key == link["key"]), None)
