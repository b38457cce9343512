"""The settings for what comes before and after training: a warm start, promotion and predictions."""

from dataclasses import dataclass
from pathlib import Path

from graphmill.runtime.settings import at_least, check_settings, setting


@dataclass(frozen=True, kw_only=True)
class Retraining:
    """How a new version follows the earlier ones."""

    warm_start: bool | str | None = setting(
        None, "Continue from the current model, or from the one named. Default: only on a schedule."
    )
    cold_every: int = setting(
        7,
        "When continuing from the current model, every Nth version starts cold; 0 for none.",
        at_least(0),
    )
    margin: float = setting(
        0.01,
        "How far below the current and the best version a new one may score, and be promoted.",
        at_least(0),
    )
    accept_changes: bool = setting(
        False,
        "Take the data as sound, even though it looks broken or has changed implausibly.",
    )
    predictions: Path | None = setting(
        None,
        "A .parquet or .csv file for the promoted version's predictions, lists or entities' embeddings.",
    )

    def __post_init__(self) -> None:
        check_settings(self)
