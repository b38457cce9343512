"""The settings of a job that trains a built-in network, or the user's own."""

import re
from dataclasses import dataclass
from typing import Literal

from graphmill.objectives.objective import Metric, metric_setting
from graphmill.runtime.errors import InputError
from graphmill.runtime.ranges import Doublings, Within
from graphmill.runtime.settings import FRACTION, Check, at_least, between, flag, one_of, setting
from graphmill.sampling import settings as sampling
from graphmill.training import settings as training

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
    epochs: int | None = training.epochs_setting()
    patience: int | None = training.patience_setting()
    learning_rate: float | None = training.learning_rate_setting()
    weight_decay: float | None = training.weight_decay_setting()
    label_smoothing: float | None = training.label_smoothing_setting()
    metric: Metric | None = metric_setting()
    seed: int = training.seed_setting()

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
    fanouts: tuple[int, ...] | None = sampling.fanouts_setting()
    parts: int | None = sampling.parts_setting()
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
    trace_disk: str = sampling.trace_disk_setting()

    @property
    def hops(self) -> int | None:
        """Return the number of layers, if --layers or --fanouts gives it."""
        listed = len(self.fanouts or ())
        return self.layers or (listed if listed > 1 else None)

    def __post_init__(self) -> None:
        sampling.check_sampled_config(self)
        for name in ("hidden", "dropout"):
            if self.network not in BUILT_IN and getattr(self, name) is not None:
                raise InputError(
                    f"{flag(name)} is for gcn, gat and gin. Set it in {self.network} itself."
                )
        for name in ("batch_size", "fanouts"):
            if self.batches == "whole" and getattr(self, name) is not None:
                raise InputError(f"--batches whole samples nothing. Leave out {flag(name)}.")
