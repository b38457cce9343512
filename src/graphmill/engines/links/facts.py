"""The facts of what training a model of links writes. Importing this loads no kernel."""

from typing import TypedDict

from graphmill.assessment.facts import AssessedFacts, Metrics, VerdictFacts
from graphmill.store.version_facts import ScoreFacts

JUDGED_TOP = 20
JUDGED_BY = f"ndcg@{JUDGED_TOP}"
RANKERS = "lists", "events"
"""One ranker scores pairs for the time to come. With times, another scores a pair at a moment of its own."""


def ranker_file(name: str) -> str:
    return f"ranker-{name}.npy"


class SplitScores(TypedDict):
    metrics: Metrics
    baselines: dict[str, Metrics]
    intervals: dict[str, dict[str, list[float] | None]]
    verdict: VerdictFacts | None
    counts: dict[str, int]
    chance: tuple[float, float] | None
    """Random lists would have this NDCG, give or take this."""


class LinkScoreFacts(ScoreFacts, AssessedFacts):
    evaluated: dict[str, dict[str, int]]
    """This counts, by split, the users and pairs that the metrics rest on."""
    ndcg_by_chance: tuple[float, float] | None
    set_aside: int
