"""Reads and writes `promoted.json`, here and in any mirror: which version of a model is current, and why."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from graphmill.runtime.errors import DamagedRecordError
from graphmill.store.artifacts import MANIFEST, open_artifact, read_manifest
from graphmill.store.durable import read_json, write_bytes
from graphmill.store.ownership import PROMOTION_STATE, REPORT, VERSION_NUMBER, versions_in
from graphmill.store.store import Store
from graphmill.store.version_facts import Decision, Version


@dataclass
class PromotionState:
    version: int | None = None
    best: int | None = None
    """The one that scored highest in the last comparison."""
    pinned: bool = False
    decisions: dict[str, Decision] = field(default_factory=dict)
    """This holds the decision on each version, which is judged once."""
    sound: int | None = None
    """This version was trained on the job's newest sound data. Without one, the current version was."""


def state_path(store: Store, name: str) -> Path:
    return store.model_folder(name) / PROMOTION_STATE


def _parse(record: Any) -> PromotionState | None:
    """Return the state that a record holds, or None if the record has another shape."""
    try:
        record = {"sound": None} | record
        state = PromotionState(**{each.name: record[each.name] for each in fields(PromotionState)})
        # The first release also listed strays such as `1.bak`, when promoting by hand.
        numbers = filter(VERSION_NUMBER.fullmatch, state.decisions.keys())
        state.decisions = {number: state.decisions[number] for number in numbers}
        versions = state.version, state.best, state.sound
        is_valid = (
            all(each is None or (type(each) is int and each > 0) for each in versions)
            and isinstance(state.pinned, bool)
            and all({"promoted", "reason"} <= each.keys() for each in state.decisions.values())
        )
    except (TypeError, KeyError, AttributeError):
        return None
    return state if is_valid else None


def _repair(store: Store, name: str) -> str:
    numbers = [each.name for each in versions_in(store.model_folder(name)) if open_artifact(each)]
    if not numbers:
        path = state_path(store, name)
        return f"No version of {name} is intact, so delete {path} to start afresh."
    return (
        f"Restore it from a backup, or choose the current version with `graphmill models promote "
        f"{name}@N`, and add --pin to pin it. The intact versions are {', '.join(numbers)}."
    )


def read_promotion_state(store: Store, name: str) -> PromotionState:
    """Read the record. One that is damaged or lost is an error, and never "nothing is promoted"."""
    path = state_path(store, name)
    if not path.exists():
        # A version's report is written after its decision, so a report shows that there was a record.
        judged = [each for each in versions_in(path.parent) if (each / REPORT).exists()]
        if not any(map(open_artifact, judged)):
            return PromotionState()
    if state := _parse(read_json(path)):
        return state
    problem = f"is {'damaged' if path.exists() else 'missing'}, so the current version is unknown"
    raise DamagedRecordError(path, problem, _repair(store, name))


def check_promotion_state(store: Store, name: str) -> PromotionState:
    """Read the record, and refuse to go on if a job might wrongly replace the current version.

    A current version whose files are damaged or deleted may be trained again, unless it is pinned.
    """
    state = read_promotion_state(store, name)
    folder = store.model_folder(name) / str(state.version)
    if state.version and folder.exists() and not read_manifest(folder):
        problem = "is damaged or missing, and it describes the current version"
        raise DamagedRecordError(folder / MANIFEST, problem, _repair(store, name))
    if state.version and state.pinned and not open_artifact(folder):
        problem = "is damaged or missing, and it is the pinned version"
        raise DamagedRecordError(folder, problem, _repair(store, name))
    return state


def pull_promotion_state(store: Store, name: str) -> str | None:
    """Replace our record by the mirror's, fetch its versions, and return its tag. Hold the record's lock."""
    mirror, path = store.mirror, state_path(store, name)
    if not (mirror and (found := mirror.bucket.read(mirror.name_of(path)))):
        return None
    with suppress(ValueError):
        state = _parse(json.loads(found[0])) or PromotionState()
        for number in filter(None, {state.version, state.best, state.sound}):
            store.open(path.with_name(str(number)))
    if not path.exists() or path.read_bytes() != found[0]:
        write_bytes(path, found[0])
    return found[1]


def change_promotion_state(
    store: Store, name: str, changed: Callable[[], PromotionState | None]
) -> None:
    """Write what `changed` makes of the record, if anything. If another worker writes the mirror's
    record meanwhile, `changed` is called again on that."""
    mirror, path = store.mirror, state_path(store, name)
    with store.lock(f"promotion-{name}"):
        while True:
            tag = pull_promotion_state(store, name)
            if (state := changed()) is None:
                return
            record = json.dumps(asdict(state), indent=1).encode()
            if not mirror or mirror.bucket.write_if(mirror.name_of(path), record, tag):
                return write_bytes(path, record)


def promote_by_hand(store: Store, version: Version, pinned: bool) -> None:
    """Make a version current over all that exist. Unless `pinned`, a new one that is no worse replaces it.

    The data of a version that is newer than the last sound night is thereby accepted.
    This is also the repair for a damaged record, which it replaces.
    """
    name, number = version.facts["name"], version.facts["version"]

    def changed() -> PromotionState:
        before = _parse(read_json(state_path(store, name))) or PromotionState()
        decisions, sound = before.decisions, max(number, before.sound or before.version or 0)
        for each in versions_in(store.model_folder(name)):
            reason = f"Version {number} was promoted by hand."
            decisions.setdefault(each.name, {"promoted": each == version.path, "reason": reason})
        return PromotionState(number, number, pinned, decisions, sound)

    change_promotion_state(store, name, changed)
