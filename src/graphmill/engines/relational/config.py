"""The settings of a job that trains on a database."""

from dataclasses import dataclass
from typing import Literal, get_args

from graphmill.objectives.objective import Metric
from graphmill.runtime.ranges import Around, Doublings, Within
from graphmill.runtime.settings import (
    FRACTION,
    POSITIVE,
    SEED,
    Check,
    at_least,
    between,
    check_settings,
    one_of,
    setting,
)

MODELS = "auto", "gnn", "trees", "blend"
_FANOUTS = Check(
    lambda values: len(values) > 0 and min(values) >= 1 and max(values) <= 1024,
    "numbers from 1 to 1024, such as 16,8",
)


@dataclass(frozen=True, kw_only=True)
class RelationalConfig:
    """The settings of `train relational`. One left at None is chosen from the data."""

    model: Literal["auto", "gnn", "trees", "blend"] = setting(
        "auto",
        "Which model to keep. auto lets validation choose, and trains the GNN only if it looks useful.",
        one_of(*MODELS),
    )
    links: int = setting(
        3, "The most links between an example and a row that it sees.", between(1, 6)
    )
    fanouts: tuple[int, ...] | None = setting(
        None,
        "How many of the newest rows that link to a row are read, at each depth. Default: 16,8.",
        _FANOUTS,
    )
    hidden: int = setting(64, "Width of the GNN's messages.", at_least(1), tuned=Doublings(1, 1))
    dropout: float | None = setting(
        None,
        "Share of values dropped in training. Default: 0.5 with few examples, 0 with many, or 0.1.",
        FRACTION,
        tuned=Within(0.3, 0.7),
    )
    epochs: int | None = setting(
        None,
        "The most epochs, each of at most 32,768 examples. Default: from 20 to 100.",
        at_least(1),
    )
    patience: int | None = setting(
        None,
        "Stop after this many epochs without a better one; 0 never stops. Default: a fifth of the epochs.",
        at_least(0),
    )
    learning_rate: float = setting(0.003, "Adam's step size.", POSITIVE, tuned=Around(4))
    weight_decay: float | None = setting(
        None,
        "L2 penalty. Default: 3 divided by the examples, and at most 0.003.",
        at_least(0),
        tuned=Around(10),
    )
    batch_size: int | None = setting(
        None, "Examples in a step. Default: from 32 to 256, by their number.", at_least(1)
    )
    metric: Metric | None = setting(
        None,
        "What picks the epoch and the model, and decides promotion. Default: roc_auc for two "
        "classes; mae for amounts, or rmse for an outcome or if most are equal; otherwise as for nodes.",
        one_of(*get_args(Metric)),
    )
    backtest: int | None = setting(
        None,
        "Also train and test as of this many earlier times, to show the score over time.",
        between(1, 100),
    )
    seed: int = setting(0, "The seed of all that is random.", SEED)

    def __post_init__(self) -> None:
        if self.fanouts is not None:
            object.__setattr__(self, "fanouts", tuple(self.fanouts))
        check_settings(self)
