"""Which version a user's name for a model stands for, and which stored data goes with it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from graphmill.runtime.errors import DamagedRecordError, InputError
from graphmill.store.promotion_state import PromotionState, read_promotion_state
from graphmill.store.registry import find_newest, open_version, reference
from graphmill.store.store import Store
from graphmill.store.version_facts import Version

REMEDY = "Check the data. If the change is meant, run again with --accept-changes."


@dataclass(frozen=True)
class Choice:
    """A version, and the version of the same job (`night`) whose stored data it scores."""

    version: Version
    night: Version
    faults: tuple[str, ...] = ()
    """These say what looks broken in that data."""
    remark: str | None = None
    """If that is not the job's newest sound data, this says so."""

    @staticmethod
    def on(version: Version, night: Version) -> "Choice":
        """Choose another night's data, unless the version was trained on the same files."""
        return Choice(version, version if checksums_of(version) == checksums_of(night) else night)


def checksums_of(version: Version) -> dict[str, str]:
    return {role: file["xxh3"] for role, file in version.facts["data"].items()}


def describe_faults(faults: Sequence[str]) -> str:
    return f"The data looks broken: {'; '.join(each.rstrip('.') for each in faults)}."


def refuse_broken(faults: Sequence[str]) -> None:
    if faults:
        raise InputError(f"{describe_faults(faults)} {REMEDY}")


def _state_of(store: Store, version: Version) -> PromotionState:
    """Return the job's promotion state, or an empty one if it is damaged or the version lies elsewhere."""
    name = version.facts["name"]
    if version.path.resolve().parent == (store.root / "models" / name).resolve():
        with suppress(DamagedRecordError):
            return read_promotion_state(store, name)
    return PromotionState()


def _own_faults(state: PromotionState, number: int) -> tuple[str, ...]:
    """Return the faults of a version's data, unless the user has accepted them."""
    decision = state.decisions.get(str(number))
    if not decision or decision.get("accept_changes") or number in (state.version, state.sound):
        return ()
    return tuple(decision.get("faults", ()))


def choice_for(store: Store, version: Version, follows: bool) -> Choice:
    """A model that `follows` its job scores the newest sound data. A fixed version keeps its own."""
    state, name = _state_of(store, version), version.facts["name"]
    sound = open_version(store, name, state.sound) if state.sound else None
    if sound and follows:
        return Choice.on(version, sound)
    remark = None
    if sound and checksums_of(sound) != checksums_of(version):
        remark = (
            f"{reference(version)} scores the data that it was trained on. Its job's newest sound "
            f"data is that of {reference(sound)}, which the name {name} alone would use."
        )
    return Choice(version, version, _own_faults(state, version.facts["version"]), remark)


def choose(store: Store, model: str | Path) -> Choice:
    """Resolve `name`, `name@3` or a folder, pulling from any mirror. Only a name alone follows its job."""
    version = find_newest(store, model)
    return choice_for(store, version, follows=model == version.facts["name"])
