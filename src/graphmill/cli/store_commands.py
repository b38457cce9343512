"""The `models` and `store` commands. `promote`, `gc` and `verify --repair` change or delete what is stored,
and the `models` commands copy versions from a remote store. `promote` also uploads to it."""

from collections import Counter
from pathlib import Path
from typing import Any

from cyclopts import App

from graphmill.assessment.facts import stand_in_of
from graphmill.blending.facts import MODEL
from graphmill.cli.flags import CleanUpFlags, Json, RemoteFlag, StoreFlag, Switch
from graphmill.cli.output import print_json, print_lines, print_table, progress_bars, say
from graphmill.monitoring.pages import refresh_pages, write_pages
from graphmill.prediction.family import trained_model
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import format_size
from graphmill.runtime.resources import remote_address, store_folder
from graphmill.store import inventory, registry
from graphmill.store.artifacts import Facts
from graphmill.store.clean_up import CleanUp, clean
from graphmill.store.packs import home_of, is_pack, unpacked
from graphmill.store.promotion_state import read_promotion_state
from graphmill.store.store import Store
from graphmill.store.version_facts import Version

models = App(name="models", help="List, inspect and promote model versions.")
store_app = App(name="store", help="List, check and clean a store.")
SHOWN = "engine", "created", "metrics", "dataset", "settings", "data", "code"


def _existing(named: Path | None) -> Store:
    if not (root := store_folder(named)).is_dir():
        raise InputError(f"There is no store at {root}. Pass the right --store.")
    return Store(root)


def _say_foreign(paths: list[str]) -> None:
    if paths:
        say(
            f"Files and folders that graphmill cannot prove it made, and so never removes: {len(paths):,}. "
            f"The first is {paths[0]}, and --json lists them all."
        )


def _described(store: Store, version: Version) -> Facts:
    state, number = read_promotion_state(store, version.facts["name"]), version.facts["version"]
    facts, parent = dict[str, Any](version.facts), version.facts["parent"]
    other = facts.get("features_from")
    return {
        "parent": parent and parent["model"],
        "features_from": other and other["model"],
        "model": registry.reference(version),
        "name": version.facts["name"],
        "version": number,
        "model_path": str(version.path),
        "promoted": state.version == number,
        "pinned": state.version == number and state.pinned,
        "newest_sound_data": (state.sound or state.version) == number,
        "metric": trained_model(version).metric,
        "question": trained_model(version).question,
        "positive_label": facts.get("positive_label"),
        "answers_with": stand_in_of(version.facts) or MODEL,
        "stand_in": facts.get("stand_in"),
        "promotion": state.decisions.get(str(number)),
        **{name: facts[name] for name in SHOWN},
    }


def _figures(values: Facts) -> str:
    shown = values | {name: f"{each:.4g}" for name, each in values.items() if type(each) is float}
    return ", ".join(f"{name} {each}" for name, each in shown.items() if each is not None)


@models.command(name="ls")
def list_models(
    name: str | None = None,
    /,
    *,
    store: StoreFlag = None,
    remote: RemoteFlag = None,
    json: Json = False,
) -> None:
    """List the versions of one model, or of all. A remote store adds its current, best and newest."""
    home = Store.named(store, remote)
    if home.mirror:
        for each in [name] if name else home.mirror.model_names():
            registry.pull_model(home, registry.check_name(each))
    if name and not registry.version_numbers(home, name):
        raise InputError(f"There is no model {name!r} in {home.root}.")
    names = [name] if name else registry.model_names(home)
    versions = (each for model in names for each in list(registry.newest_first(home, model))[::-1])
    found = [_described(home, version) for version in versions]
    if json:
        return print_json({"models": found})
    rows = [
        (
            each["model"],
            "pinned" if each["pinned"] else "promoted" if each["promoted"] else "",
            each["engine"],
            each["created"],
            _figures({each["metric"]: each["metrics"]["valid"].get(each["metric"])}),
        )
        for each in found
    ]
    return print_table(("model", "", "engine", "created", "validation"), rows)


@models.command
def show(
    model: str, /, *, store: StoreFlag = None, remote: RemoteFlag = None, json: Json = False
) -> None:
    """Show a version's metrics, and the data, settings and code that made it."""
    home, name = home_of(store, remote, model)
    found = _described(home, registry.find_newest(home, name))
    if is_pack(model):
        found |= {"model_path": model, "holds": unpacked(model)[1].get("holds")}
    if json:
        return print_json(found)
    opening = "model", "question", "model_path", "engine", "created", "parent"
    lines = {name: str(found[name]) for name in opening if found[name]}
    reason = (found["promotion"] or {}).get("reason", "")
    lines["promoted"] = ("yes. " if found["promoted"] else "no. ") + reason
    if found["stand_in"]:
        lines["answers"] = found["stand_in"]["text"]
    if found["newest_sound_data"]:
        lines["data"] = "It was trained on its job's newest sound data."
    if found["positive_label"] is not None:
        lines["scored"] = f"ROC AUC and average precision are for class {found['positive_label']!r}"
    lines |= {split: _figures(each) for split, each in found["metrics"].items()}
    lines |= {name: _figures(found[name]) for name in ("dataset", "settings", "code")}
    lines |= {f"{role} file": _figures(each) for role, each in found["data"].items()}
    return print_lines(lines)


@models.command
def promote(
    model: str,
    /,
    *,
    pin: Switch = False,
    store: StoreFlag = None,
    remote: RemoteFlag = None,
    json: Json = False,
) -> None:
    """Make a version the current one, as to roll back.

    Args:
        model: name@3.
        pin: Also refuse new versions, until one is promoted without this flag.
    """
    home = Store.named(store, remote, shares=True) if remote_address(remote) else _existing(store)
    version = registry.find_newest(home, model)
    if version.path != home.root / "models" / version.facts["name"] / str(version.facts["version"]):
        raise InputError(f"{version.path} is not in the store {home.root}. Pass its own --store.")
    registry.promote_shared(home, version, pin)
    write_pages(home, version.facts["name"])
    if json:
        return print_json(_described(home, version))
    return say(f"{registry.reference(version)} is promoted{', and pinned' if pin else ''}.")


@store_app.command(name="ls")
def list_store(*, store: StoreFlag = None, json: Json = False) -> None:
    """Show what takes the store's space. --json lists each folder."""
    found = inventory.listing(_existing(store))
    if json:
        return print_json(found)
    counts, sizes = Counter[str](), Counter[str]()
    for kind in ("artifacts", "models", "work", "sources"):
        for each in found[kind]:
            name = each["name"].rpartition("-")[0] if kind == "artifacts" else kind
            counts[name] += 1
            sizes[name] += each["bytes"]
    rows = [(name, counts[name], format_size(size)) for name, size in sizes.most_common()]
    print_table(("", "count", "size"), rows)
    say(f"{format_size(found['bytes'])} in {found['store']}")
    return _say_foreign(found["foreign"])


@store_app.command
def verify(*, repair: Switch = False, store: StoreFlag = None, json: Json = False) -> int:
    """Read everything against its checksum. The exit status is 1 if anything is damaged.

    Args:
        repair: Remove damaged artifacts and checkpoints, so that jobs build them again.
    """
    from graphmill.store import verification

    with progress_bars():
        found = verification.verify(_existing(store), repair)
    if json:
        print_json(found)
    else:
        for each in found["problems"]:
            outcome = ", and was removed." if each["removed"] else f". {each['remedy'] or ''}"
            say(f"{each['path']} {each['problem']}{outcome}".rstrip())
        say(f"Checked {found['checked']:,} folders. Problems: {len(found['problems']):,}.")
        _say_foreign(found["foreign"])
    return int(not found["ok"])


@store_app.command
def gc(
    *,
    policy: CleanUpFlags = None,
    dry_run: Switch = False,
    store: StoreFlag = None,
    remote: RemoteFlag = None,
    json: Json = False,
) -> None:
    """Remove what no running job, kept model or job's last run uses, here and in any remote store.

    Args:
        dry_run: Only say what would be removed.
    """
    home = Store.named(store, remote) if remote_address(remote) else _existing(store)
    found = clean(home, policy or CleanUp(), dry_run)
    if not dry_run:
        refresh_pages(home)
    if json:
        return print_json(found)
    for each in found["removed"] if dry_run else ():
        say(f"{format_size(each['bytes']):>10}  {each['path']}")
    advice = " That is over --max-size: models and running jobs need it. Try --keep."
    over = advice if found["over_max_size"] else ""
    say(
        f"{'Would free' if dry_run else 'Freed'} {format_size(found['freed_bytes'])} in "
        f"{len(found['removed']):,} folders, leaving {format_size(found['bytes'])}.{over}"
    )
    if (bucket := found.get("remote")) and not bucket["busy"]:
        freed, left = format_size(bucket["freed_bytes"]), format_size(bucket["bytes"])
        say(f"{'Would free' if dry_run else 'Freed'} {freed} in {home.remote}, leaving {left}.")
    return _say_foreign(found["foreign"])
