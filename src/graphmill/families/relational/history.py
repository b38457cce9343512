"""Finding a job's last sound version, whose cells and training windows are compared with today's."""

from dataclasses import dataclass
from typing import Any

from graphmill.families.relational.facts import RelationalVersion
from graphmill.families.relational.model import RelationalModel
from graphmill.ingest.database.facts import KeptCellFacts
from graphmill.store.artifacts import Artifact
from graphmill.store.promotion_state import read_promotion_state
from graphmill.store.registry import newest_first
from graphmill.store.store import Store

KEPT_CELLS = "kept-cells"
_QUESTION = "entity", "outcome", "events", "horizon"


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

    def learned_until(self, options: dict[str, Any]) -> int | None:
        """Return when its last window of training ended, if it was asked the same question."""
        theirs = self.version.facts["given"]["read"]
        is_same = all(theirs[name] == options[name] for name in _QUESTION)
        return self.version.facts["learned_until"] if is_same else None
