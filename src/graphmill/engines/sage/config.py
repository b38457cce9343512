"""The settings of `train sage`. `plan.py` fills in those that are left at None."""

from dataclasses import dataclass
from typing import Literal

from graphmill.objectives.objective import Metric, metric_setting
from graphmill.runtime.ranges import Doublings, Plus, Within
from graphmill.runtime.settings import FRACTION, at_least, between, one_of, setting
from graphmill.sampling import settings as sampling
from graphmill.training import settings as training


@dataclass(frozen=True, kw_only=True)
class SageConfig:
    """GraphSAGE's settings. One left at None is chosen from the size of the data."""

    layers: int | None = setting(
        None,
        "The number of layers. Default: 2, or 3 on a large graph.",
        between(1, 8),
        tuned=Plus(1),
    )
    hidden: int | None = setting(
        None,
        "Width of the hidden layers. Default: 128; 64 with few labels; 256 on a large graph.",
        at_least(1),
        tuned=Doublings(0, 1),
    )
    dropout: float = setting(
        0.5, "Share of hidden values dropped in training.", FRACTION, tuned=Within(0.35, 0.85)
    )
    epochs: int | None = training.epochs_setting()
    patience: int | None = training.patience_setting()
    stop_at: float | None = setting(
        None,
        "Stop as soon as the validation score reaches this, even if that is after the head start.",
        between(-1, 1),
    )
    learning_rate: float | None = training.learning_rate_setting()
    weight_decay: float | None = training.weight_decay_setting()
    label_smoothing: float | None = training.label_smoothing_setting()
    batch_size: int = setting(1000, "The most training nodes in a batch.", at_least(1))
    fanouts: tuple[int, ...] | None = sampling.fanouts_setting()
    metric: Metric | None = metric_setting()
    seed: int = training.seed_setting()

    head_start: int | None = setting(
        None,
        "Steps without sampling, which give a cold start its first weights. "
        "Default: 0; on a large graph without few labels, two epochs' worth, from 240 to 400.",
        at_least(0),
    )
    batches: Literal["partition", "random"] | None = setting(
        None,
        "Fill a batch from a few parts of the graph, which needs fewer rows, or at random. "
        "Default: random, or partition on a large graph with dense labels.",
        one_of("partition", "random"),
    )
    parts: int | None = sampling.parts_setting()
    staleness: int | None = setting(
        None,
        "Reuse a node's hidden embedding for this many batches; 0 turns the embedding cache off. "
        "Default: 0, or 100 with random batches on a large graph with dense labels.",
        at_least(0),
    )
    alpha: float | None = setting(
        None, "Share of cache memory for embeddings. Default: chosen by the profile.", FRACTION
    )
    neighbor_means: bool = setting(
        True,
        "Compute the first layer's means once, over all neighbors, and never sample the last hop.",
    )
    reuse_neighbors: bool = setting(
        True, "Within a batch, give a node the same sample at every hop."
    )
    shared_masks: bool = setting(
        True, "In a large batch, share the first layer's dropout masks and skip what they drop."
    )
    feature_type: Literal["auto", "float16", "float32"] = setting(
        "auto",
        "How features and their means are stored. "
        "auto is float16 on a large graph whose values it can hold.",
        one_of("auto", "float16", "float32"),
    )
    layout: bool | None = setting(
        None,
        "Store each part's nodes together on disk. "
        "Default: on, but off on a large graph without --parts.",
    )
    neighbor_cache: bool = setting(
        True, "Keep neighbor lists in memory while sampling.", speed_only=True
    )
    feature_cache: bool = setting(True, "Keep the most used feature rows in memory.")
    packing: bool = setting(
        True,
        "Copy coming batches' rows side by side on disk, where that reads less.",
        speed_only=True,
    )
    overlap: bool = setting(
        True, "Load and gather the next batch while this one is computed.", speed_only=True
    )
    trace_disk: str = sampling.trace_disk_setting()

    def __post_init__(self) -> None:
        sampling.check_sampled_config(self)
