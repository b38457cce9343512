"""The settings for what comes before and after training: a warm start, promotion and predictions."""

from dataclasses import dataclass
from pathlib import Path

from graphmill.prediction.requests import MOST_REASONS
from graphmill.runtime.addresses import address_of, without_password
from graphmill.runtime.errors import InputError
from graphmill.runtime.settings import at_least, between, check_settings, setting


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
        "A .parquet or .csv file for the promoted version's predictions, lists or entities' embeddings. "
        "With --table, a PostgreSQL address or a SQLite file.",
    )
    table: str | None = setting(None, "The table of that database to write them to.")
    reasons: int | None = setting(
        None, "Give each of those predictions this many reasons.", between(1, MOST_REASONS)
    )

    def __post_init__(self) -> None:
        check_settings(self)
        if address_of(self.predictions):  # Prefect keeps a run's parameters.
            object.__setattr__(self, "predictions", Path(without_password(self.predictions)))
        for name in ("table", "reasons"):
            if getattr(self, name) is not None and self.predictions is None:
                raise InputError(f"--{name} goes with --predictions. Give that, or leave it out.")
