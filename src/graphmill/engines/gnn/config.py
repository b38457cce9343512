"""The settings of a job that trains a built-in network, or the user's own."""

import re
from dataclasses import dataclass
from typing import Literal

from graphmill.objectives.objective import Metric, metric_setting
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import parse_size
from graphmill.runtime.ranges import Around, Doublings, Within
from graphmill.runtime.settings import (
    FRACTION,
    POSITIVE,
    SEED,
    Check,
    at_least,
    between,
    check_settings,
    flag,
    one_of,
    setting,
)
from graphmill.sampling.plan import FANOUTS, check_fanouts

BUILT_IN = "gcn", "gat", "gin"
NETWORK = Check(
    lambda name: (
        name in BUILT_IN
        or (isinstance(name, str) and bool(re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", name)))
    ),
    "gcn, gat, gin, or a class named as package.module:Class",
)


@dataclass(frozen=True, kw_only=True)
class GnnConfig:
    """The settings of `train gnn`. One left at None is chosen from the data and the network."""

    network: str = setting(
        "gcn", "gcn, gat, gin, or your own class, named as package.module:Class.", NETWORK
    )
    layers: int | None = setting(
        None,
        "Layers of a built-in network, or hops to sample for your own. "
        "Default: 2, or as many hops as your network reads, up to 3.",
        between(1, 8),
    )
    hidden: int | None = setting(
        None,
        "Width of a built-in network's hidden layers. Default: 128, or 64 with few labels.",
        at_least(1),
        tuned=Doublings(0, 1),
    )
    dropout: float | None = setting(
        None,
        "Share of a built-in network's values dropped in training. "
        "Default: 0.5, or 0.75 for gcn with few labels.",
        FRACTION,
        tuned=Within(0.35, 0.85),
    )
    epochs: int | None = setting(
        None, "The most epochs. Default: about 400 steps' worth, from 10 to 200.", at_least(1)
    )
    patience: int | None = setting(
        None,
        "Stop after this many epochs without a better validation score; 0 never stops early. "
        "Default: about 200 steps' worth, from 5 to 100.",
        at_least(0),
    )
    learning_rate: float | None = setting(
        None,
        "Adam's step size. Default: 0.01, or 0.003 on a large graph.",
        POSITIVE,
        tuned=Around(4),
    )
    weight_decay: float | None = setting(
        None,
        "L2 penalty. Default: 1 / training nodes up to 0.01, times features / 1,000 (from 1 to 4).",
        at_least(0),
        tuned=Around(10),
    )
    label_smoothing: float | None = setting(
        None,
        "Share of each label spread over all classes. "
        "Default: 0; with few labels, classes / 30, up to 0.2.",
        FRACTION,
    )
    metric: Metric | None = metric_setting()
    seed: int = setting(0, "Seed of the weights, the batches, sampling and dropout.", SEED)

    batches: Literal["whole", "partition", "random"] | None = setting(
        None,
        "Train on the whole graph at once, on batches from a few parts of it, or on random ones. "
        "Default: whole if that fits --memory and neither --batch-size nor --fanouts is given; "
        "otherwise random, or partition on a large graph.",
        one_of("whole", "partition", "random"),
    )
    batch_size: int | None = setting(
        None, "The most training nodes in a sampled batch. Default: 1,000.", at_least(1)
    )
    fanouts: tuple[int, ...] | None = setting(
        None,
        "Neighbors sampled at each hop, from the batch outward, such as 10,10,10; -1 takes all. "
        "Default: 25 a hop, or 10 on a large graph or with more than two layers.",
        FANOUTS,
    )
    parts: int | None = setting(
        None, "Parts to cut the graph into. Default: parts of 16 to 512 nodes.", at_least(1)
    )
    trimming: bool = setting(
        True,
        "Let each layer compute only the nodes that later layers read, where the network allows.",
    )
    feature_type: Literal["auto", "float16", "float32"] = setting(
        "auto",
        "How features are stored. auto is float16 on a large graph whose values it can hold.",
        one_of("auto", "float16", "float32"),
    )
    feature_cache: bool = setting(
        True, "Keep the most used feature rows in memory.", speed_only=True
    )
    trace_disk: str = setting(
        "1GiB",
        "Disk for cached traces. Epochs beyond it are sampled during training, just ahead.",
        speed_only=True,
    )

    @property
    def hops(self) -> int | None:
        """The number of layers, if --layers or --fanouts gives it."""
        listed = len(self.fanouts or ())
        return self.layers or (listed if listed > 1 else None)

    def __post_init__(self) -> None:
        if self.fanouts is not None:
            object.__setattr__(self, "fanouts", tuple(self.fanouts))
        check_settings(self)
        parse_size(self.trace_disk, "--trace-disk")
        check_fanouts(self.fanouts, self.layers)
        for name in () if self.network in BUILT_IN else ("hidden", "dropout"):
            if getattr(self, name) is not None:
                raise InputError(
                    f"{flag(name)} is for gcn, gat and gin. Set it in {self.network} itself."
                )
        for name in ("batch_size", "fanouts") if self.batches == "whole" else ():
            if getattr(self, name) is not None:
                raise InputError(f"--batches whole samples nothing. Leave out {flag(name)}.")
