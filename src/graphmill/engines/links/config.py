"""The settings of `train links` and of `embed`. `plan.py` fills in those that are left at None."""

from dataclasses import dataclass

from graphmill.runtime.ranges import Around, Doublings
from graphmill.runtime.settings import (
    POSITIVE,
    SEED,
    Check,
    at_least,
    between,
    check_settings,
    setting,
)

_WIDTH = Check(
    lambda value: 0 < value <= 1024 and value % 64 == 0,
    "a multiple of 64, up to 1024",
    {"minimum": 64, "maximum": 1024, "multipleOf": 64},
)


@dataclass(frozen=True, kw_only=True)
class VectorConfig:
    """How to train the vectors of users and items, or of nodes."""

    width: int | None = setting(
        None,
        "Numbers in each item's vector. Default: 128, or 64 for over 250,000 items.",
        _WIDTH,
        tuned=Doublings(0, 1),
    )
    epochs: int | None = setting(
        None,
        "The most passes over the pairs. Default: 30, and fewer for millions of pairs.",
        at_least(1),
    )
    patience: int = setting(
        2, "Stop after this many epochs without a better one. 0 never stops early.", at_least(0)
    )
    learning_rate: float = setting(
        2.0, "Adagrad's step size for the vectors.", POSITIVE, tuned=Around(4)
    )
    negatives: int | None = setting(
        None,
        "Items drawn to compare each pair with. Default: 512, or 256 for over ten million pairs.",
        between(4, 8192),
        tuned=Doublings(1, 1),
    )
    temperature: float = setting(
        0.1,
        "Cosines are divided by this before the softmax.",
        between(0.05, 1),
        tuned=Around(2, 0.05, 1),
    )
    seed: int = setting(0, "Seed of all randomness but the split's.", SEED)

    def __post_init__(self) -> None:
        check_settings(self)


@dataclass(frozen=True, kw_only=True)
class LinkConfig(VectorConfig):
    """How to train and judge a model of links."""

    sequence: bool | None = setting(
        None,
        "Whether a sequence model reads each user's last steps. Default: if the order of the pairs tells "
        "what comes next, and the model then beats the vectors.",
    )
    neighbors: int | None = setting(
        None,
        "For each item, how many items that its users also chose are kept. "
        "Default: 128, and fewer for a large catalogue.",
        between(1, 1024),
    )
    shortlist: int | None = setting(
        None,
        "Candidates that the vectors and the walks each offer to the ranker. Default: 100, or 30 for over a "
        "million users.",
        between(1, 10_000),
    )
    exclude_known: bool | None = setting(
        None,
        "Whether a user's own items are left out. Default: unless a tenth of the pairs are repeats.",
    )
    top: int = setting(
        20,
        "Recall, NDCG and MAP are reported for lists of 10, of 20, and of this length.",
        between(1, 1000),
    )
    backtest: int | None = setting(
        None,
        "Also train and test as of this many times, to show the score over time.",
        between(1, 8),
    )
    eval_users: int = setting(
        50_000, "The most users, and pairs, that a split is scored on.", at_least(1)
    )
    search_recall: float = setting(
        0.95,
        "The share of the vectors' exact best that an index should find. With 1, no index is built.",
        between(0.1, 1),
    )
