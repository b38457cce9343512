"""Finding a job's last sound version, whose cells and training windows are compared with today's."""

from dataclasses import dataclass

from graphmill.families.relational.facts import RelationalVersion
from graphmill.families.relational.model import RelationalModel
from graphmill.families.relational.scoring import options_of
from graphmill.ingest.database.facts import KeptCellFacts
from graphmill.ingest.database.questions.events import events_of
from graphmill.ingest.database.source import DatabaseOptions
from graphmill.runtime.errors import InputError
from graphmill.store.artifacts import Artifact
from graphmill.store.promotion_state import read_promotion_state
from graphmill.store.registry import newest_first
from graphmill.store.store import Store

KEPT_CELLS = "kept-cells"
WINDOW_OPTIONS = "entity", "outcome", "horizon", "delay", "periods"
"""With the events, these decide which windows an outcome is counted over."""


def has_same_events(version: RelationalVersion, options: DatabaseOptions) -> bool:
    """Return whether `--events`, or leaving it out, means the events that a version was trained on."""
    schema = version.facts["database"]["schema"]
    try:
        return events_of(options, schema) == events_of(options_of(version), schema)
    except InputError:
        return False


@dataclass(frozen=True)
class LastNight:
    """The newest version that was trained on other, sound data before today's was first seen."""

    version: RelationalVersion
    cells: Artifact[KeptCellFacts] | None

    @staticmethod
    def of(store: Store, name: str, checksums: dict[str, str]) -> "LastNight | None":
        """Find the version. A repeated job finds the same one as at first, so it makes no new version."""
        today = {role: own for role, own in checksums.items() if role != "schema"}
        decisions, found = read_promotion_state(store, name).decisions, None
        for version in filter(RelationalModel.owns, newest_first(store, name)):
            decision = decisions.get(str(version.facts["version"]))
            read = {x: y["xxh3"] for x, y in version.facts["data"].items() if x != "schema"}
            if read == today:
                found = None
            elif not found and decision:
                is_broken = version.facts["faults"] or decision.get("changes")
                found = version if decision["promoted"] or not is_broken else None
        cells = found.facts["graph"].get(KEPT_CELLS) if found else None
        return LastNight(found, store.find(cells) if cells else None) if found else None

    def learned_until(self, options: DatabaseOptions) -> int | None:
        """Return when its last window of training ended, if it was asked the same question."""
        theirs = options_of(self.version)
        is_same = all(getattr(theirs, name) == getattr(options, name) for name in WINDOW_OPTIONS)
        is_same = is_same and has_same_events(self.version, options)
        return self.version.facts["learned_until"] if is_same else None
