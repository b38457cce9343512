"""What the stages of a model of links record, and their files' names. Importing this loads no kernel."""

from typing import NotRequired, TypedDict

from graphmill.assessment.facts import AssessedFacts, Metrics, VerdictFacts
from graphmill.objectives.facts import ChanceFacts
from graphmill.store.artifacts import Facts
from graphmill.store.version_facts import ScoreFacts

MAIN_TOP = 20
MAIN_METRIC = f"ndcg@{MAIN_TOP}"
CATALOGUE = "item-columns.parquet"
WORST_USERS = "The users who are served worst"
RANKERS = "lists", "events"
"""One ranker scores pairs for the time to come. With times, another scores a pair at a moment of its own."""


def ranker_file(name: str) -> str:
    return f"ranker-{name}.npy"


def stand_in_file(name: str) -> str:
    """Name the file of a rule that answers in a ranker's place: for `lists`, `pairs` or `events`."""
    return f"stand-in-{name}.npy"


class OrderFacts(TypedDict):
    lift: float
    """Neighboring steps have the same two items this many times as often as any two steps do."""
    tells: bool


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
    chance: NotRequired[ChanceFacts | None]
    """If a rule answers, this replaces `ndcg_by_chance`. It rests on users who had no say in the choice."""
    set_aside: int
    errors: NotRequired[dict[str, list[Facts]]]
    """By the title of a table of the report, these are its rows on where the lists miss."""
