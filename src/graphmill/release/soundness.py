"""Decides whether a run's data is sound. No predictions are written from data that looks broken."""

from dataclasses import dataclass, field
from pathlib import Path

from graphmill.prediction.choice import REMEDY, describe_faults
from graphmill.release.data_changes import changes_as_read, changes_in_labels
from graphmill.release.extent import Extent
from graphmill.runtime.addresses import shown
from graphmill.runtime.errors import InputError
from graphmill.store.promotion_state import PromotionState, read_promotion_state
from graphmill.store.registry import open_version
from graphmill.store.store import Store
from graphmill.store.version_facts import Version


@dataclass(frozen=True)
class Reading:
    """What reading a night's data has shown."""

    faults: list[str] = field(default_factory=list)
    extent: Extent | None = None

    def changes_since(self, sound: Version | None) -> list[str]:
        return changes_as_read(sound, self.extent) if sound and self.extent else []


def _last_sound(store: Store, name: str, state: PromotionState) -> Version | None:
    """Return the version of the last sound night. Until one is promoted, any data may follow."""
    current = open_version(store, name, state.version) if state.version else None
    return current and ((state.sound and open_version(store, name, state.sound)) or current)


def changes_since_sound(
    store: Store, state: PromotionState, version: Version, reading: Reading
) -> list[str]:
    """Say how a version's data differs implausibly from that of the last sound night."""
    sound = _last_sound(store, version.facts["name"], state)
    return reading.changes_since(sound) + changes_in_labels(sound, version) if sound else []


def breakage(faults: list[str], changes: list[str]) -> str | None:
    """Say in whole sentences why the data is broken, or return None if it is sound."""
    causes = [describe_faults(faults)] if faults else []
    if changes:
        causes.append(f"The data has changed implausibly: {'; '.join(changes)}.")
    return " ".join(causes) or None


def breakage_before_training(store: Store, name: str, reading: Reading) -> str | None:
    """Say why data is broken, as far as reading it has shown."""
    sound = _last_sound(store, name, read_promotion_state(store, name))
    return breakage(reading.faults, reading.changes_since(sound))


def withhold_predictions(out: Path, cause: str | None) -> None:
    """Stop a job that was to write `out`, if there is a `cause` why its data is broken."""
    if cause:
        raise InputError(f"{cause} So no predictions are written to {shown(out)}. {REMEDY}")
