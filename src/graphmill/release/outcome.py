"""What came of a training job, in a word and in a sentence."""

from typing import Literal

from graphmill.store.artifacts import Artifact
from graphmill.store.registry import reference
from graphmill.store.version_facts import PromotionFacts, Version

Outcome = Literal["promoted", "refused", "unchanged"]


def outcome_of(version: Version, decision: Artifact[PromotionFacts]) -> tuple[Outcome, str]:
    """Return the outcome and its sentence. A cached decision was an earlier run's, so nothing changed."""
    name, facts = reference(version), decision.facts
    if not decision.cached:
        if facts["promoted"]:
            return "promoted", f"{name} was promoted. {facts['reason']}"
        return "refused", f"{name} was not promoted. {facts['reason']}"
    current = f"The current one is {version.facts['name']}@{facts['current']}."
    text = f"No new version: same as {name}. {current if facts['current'] else 'No version is promoted.'}"
    if not facts["promoted"] and facts["current"] != version.facts["version"]:
        text += f" When it was made, {name} was not promoted. {facts['reason']}"
    return "unchanged", text
