"""The settings of `train transformer`. `plan.py` fills in those that are left at None."""

from dataclasses import dataclass
from typing import Literal

from graphmill.objectives.objective import Metric, metric_setting
from graphmill.runtime.errors import InputError
from graphmill.runtime.ranges import Around, Plus, Within
from graphmill.runtime.settings import (
    FRACTION,
    POSITIVE,
    SEED,
    at_least,
    between,
    check_settings,
    one_of,
    setting,
)


@dataclass(frozen=True, kw_only=True)
class TransformerConfig:
    """The graph transformer's settings. One left at None is chosen from the size of the data."""

    model: Literal["graphormer", "gt"] = setting(
        "graphormer",
        "Graphormer normalizes before each step, and GT after.",
        one_of("graphormer", "gt"),
    )
    attention: Literal["sparse", "full", "flash", "hybrid"] = setting(
        "sparse",
        "sparse attends along edges, full and flash to all nodes, and hybrid mixes sparse and flash steps.",
        one_of("sparse", "full", "flash", "hybrid"),
    )
    switch_freq: int = setting(
        5, "Under hybrid attention, one step in this many is dense.", at_least(1)
    )
    layers: int = setting(2, "The number of layers.", between(1, 64), tuned=Plus(2))
    hidden: int = setting(64, "Width of each token.", between(1, 1024))
    heads: int = setting(
        8, "Attention heads. They divide --hidden, and --workers divides them.", at_least(1)
    )
    feed_forward: int | None = setting(
        None,
        "Width inside the feed-forward step. Default: --hidden, or twice that for GT.",
        at_least(1),
    )
    global_tokens: int | None = setting(
        None,
        "Extra learned tokens that attend to and from every node. "
        "Default: 1; 0 for GT, except with few labels.",
        at_least(0),
    )
    residual: float | None = setting(
        None,
        "Weight of the residual connection around each attention. Below 1, a node leans on its neighbors. "
        "Default: 1, or 0 with few labels.",
        between(0, 1),
    )
    dropout: float | None = setting(
        None,
        "Share of hidden values dropped in training. Default: 0.2, or 0.5 for Graphormer with few labels.",
        FRACTION,
        tuned=Within(0.25, 0.8),
    )
    input_dropout: float | None = setting(
        None,
        "Share of features dropped in training. Default: 0.2, or 0.8 with few labels.",
        FRACTION,
        tuned=Within(0.25, 0.9),
    )
    label_smoothing: float | None = setting(
        None,
        "Share of each label spread over all classes. "
        "Default: 0; for GT with few labels, classes / 30, up to 0.2.",
        FRACTION,
    )
    consistency: float | None = setting(
        None,
        "Weight of a penalty on the gap between a node's outputs with and without dropout. "
        "Default: 0, or 0.5 with few labels.",
        at_least(0),
        tuned=Around(3),
    )
    epochs: int | None = setting(
        None,
        "The most epochs. Default: about 100 steps' worth, or 60 with few labels; at least 10.",
        at_least(1),
    )
    patience: int = setting(
        0,
        "Stop after this many epochs without a better validation score; 0 never stops early.",
        at_least(0),
    )
    learning_rate: float | None = setting(
        None,
        "AdamW's highest step size. Default: 0.005, or 0.003 with few labels.",
        POSITIVE,
        tuned=Around(3),
    )
    warmup: float = setting(0.1, "Share of the steps over which the step size rises.", FRACTION)
    decay_power: float = setting(
        1.0,
        "The step size falls to zero as a polynomial of this power; 0 keeps it level.",
        at_least(0),
    )
    weight_decay: float | None = setting(
        None,
        "AdamW's decay of the matrices. Default: 0.01, or 3 with few labels.",
        at_least(0),
        tuned=Around(5),
    )
    metric: Metric | None = metric_setting()
    seed: int = setting(0, "Seed of the weights, the order of sequences and dropout.", SEED)
    sequence_length: int | None = setting(
        None,
        "The most nodes in a sequence. Default: as many as fit --memory; for dense attention, 8,192 at most.",
        at_least(1),
    )
    reorder: bool = setting(
        True,
        "Put each cluster's nodes side by side, for the processor's cache. It changes no output.",
    )
    reform: bool = setting(
        False,
        "In training, trade scattered edges for whole tiles. This loses edges, "
        "so without --beta it is done only where it saves time.",
    )
    beta: float | None = setting(
        None,
        "With --reform, the density, as a multiple of the sequence's, up to which a region is reformed. "
        "Default: tuned as the loss falls.",
        at_least(0),
    )

    def __post_init__(self) -> None:
        check_settings(self)
        if self.hidden % self.heads:
            raise InputError(
                f"--heads {self.heads} does not divide --hidden {self.hidden}. "
                f"Try --hidden {self.hidden + -self.hidden % self.heads}."
            )
        if self.beta is not None and not self.reform:
            raise InputError("--beta has no effect without --reform. Add that, or leave it out.")
        if self.reform and self.attention in ("full", "flash"):
            raise InputError(
                f"--reform changes edges, which --attention {self.attention} does not use."
            )
