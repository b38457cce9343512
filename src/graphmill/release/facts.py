"""The facts of the stages that a warm start and a release add to a job."""

from typing import TypedDict


class SetAsideFacts(TypedDict):
    parts: dict[str, str]
    """These artifacts replace the dataset's own parts of the same names."""
    set_aside: int


class PredictionFacts(TypedDict):
    model: str


class MonitorFacts(TypedDict):
    scored: list[str]
    """These are the keys of the ledger's entries that were scored."""
