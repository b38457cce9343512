"""Plans a GraphSAGE job: from the settings, the data's size and the budget to what the stages use.

Nothing here reads the clock or free memory, so the same job always gets the same plan.
"""

from dataclasses import dataclass, replace

from graphmill.engines.sage.config import SageConfig
from graphmill.graph.defaults import (
    FEW_LABELS,
    LARGE_GRAPH,
    DataSize,
    default_decay,
    default_epochs,
    default_parts,
    default_patience,
    feature_type,
    smoothing,
)
from graphmill.objectives.footprint import beyond_allowance
from graphmill.runtime.devices import Gpus
from graphmill.runtime.memory import Budget
from graphmill.runtime.settings import given_or, when, without_effect
from graphmill.sampling.plan import LOADER_BYTES, SLAB_BYTES, CacheRoom, Sampling, fanouts_for

MASK_LANES = 23
"""With shared masks, the first layer's rows are dealt into this many lanes, each with one dropout mask."""
LEAST_MASKED_ROWS = 64 * MASK_LANES
"""In a smaller batch, setting the lanes up costs more than they save."""
DENSE_LABELS = 0.05
"""Where this share of the nodes train, a batch can be filled with nodes that share their neighbors."""
STALENESS = 100
"""Where historical embeddings are on by default, each is reused for this many batches."""
TRAINING_NODE_BYTES = 24
"""Cache slots, the rows of two windows, and a sampler's tables."""


@dataclass(frozen=True)
class SageLearning:
    """The optimization's settings. With the batches, they determine the weights."""

    hidden: int
    dropout: float
    epochs: int
    patience: int
    learning_rate: float
    weight_decay: float
    own_decay: float
    """The penalty on the weights for a node's own row, as a multiple of that for its neighbors'."""
    label_smoothing: float
    stop_at: float | None = None


@dataclass(frozen=True)
class HeadStart:
    """The head start's settings. With the features and the labels, they determine its weights."""

    steps: int
    hidden: int
    weight_decay: float
    label_smoothing: float


@dataclass(frozen=True)
class SagePlan:
    config: SageConfig
    parts: int
    """The graph is partitioned into this many parts."""
    layout: bool
    """Whether each part's nodes are stored together on disk."""
    sampling: Sampling
    learning: SageLearning
    shared_masks: bool
    """Whether a large batch shares the first layer's dropout masks, and skips what they drop."""
    feature_type: str
    head_start: HeadStart | None
    """Steps without sampling, which give a cold start its first weights (MLPInit)."""
    training_bytes: int = 0
    """What training holds apart from its caches."""

    def row_bytes(self, width: int) -> int:
        """Return the size of a node's row in the feature cache."""
        columns = 2 * width if self.sampling.neighbor_means else width
        return columns * (2 if self.feature_type == "float16" else 4)

    def weight_count(self, size: DataSize) -> int:
        hidden, inner_layers = self.learning.hidden, max(0, self.sampling.layers - 2)
        return 2 * hidden * (size.width + hidden * inner_layers + size.classes)

    def cache_bytes(self, budget: Budget) -> int:
        return max(0, budget.working - self.training_bytes)

    def cache_room(self, width: int, budget: Budget, gpus: Gpus | None) -> CacheRoom:
        row_bytes = self.row_bytes(width) if self.config.feature_cache else 0
        return CacheRoom(
            total=self.cache_bytes(budget),
            row_bytes=row_bytes,
            embedding_bytes=4 * self.learning.hidden + 8,
            alpha=self.config.alpha,
            gpu_rows=gpus.memory // row_bytes if gpus and row_bytes else 0,
        )


def _training_bytes(plan: SagePlan, size: DataSize) -> int:
    sampling, hidden = plan.sampling, plan.learning.hidden
    nodes, width, classes = size.nodes, size.width, size.classes
    rows, edges = sampling.planned_size(nodes, size.degree)  # rows[0] is the last layer's
    # One batch is being gathered while another is computed on, which may need a plain copy.
    gathered = 2 * rows[-1] * (plan.row_bytes(width) if sampling.neighbor_means else 8 * width)
    inputs = 2 * width * (min(rows[-1], LEAST_MASKED_ROWS) if plan.shared_masks else rows[-1])
    activations = hidden * (sum(rows[1:]) + 2 * sum(rows[:-1])) + 4 * classes * rows[0]
    has_lanes = plan.shared_masks and rows[-1] >= LEAST_MASKED_ROWS
    weights = (10 + (MASK_LANES if has_lanes else 0)) * plan.weight_count(size)
    numbers = inputs + activations + 12 * edges + weights
    slab = 0 if sampling.neighbor_means else SLAB_BYTES
    # A batch's tags are spread out as floats, in a matrix as large as its logits.
    labels = beyond_allowance(size.tag_bytes + 4 * classes * rows[0]) if size.tag_bytes else 0
    return gathered + 4 * numbers + TRAINING_NODE_BYTES * nodes + LOADER_BYTES + slab + labels


def make_plan(config: SageConfig, size: DataSize) -> SagePlan:
    nodes, train = size.nodes, size.train
    large, few = nodes >= LARGE_GRAPH, train < FEW_LABELS
    dense, given = large and train >= DENSE_LABELS * nodes, config.fanouts or ()
    layers = config.layers or (len(given) if len(given) > 1 else 3 if large else 2)
    fanouts = fanouts_for(given, layers, large)
    batches = config.batches or ("partition" if dense else "random")
    # Partition batches leave little for historical embeddings to save, since both use shared neighbors.
    staleness = given_or(config.staleness, STALENESS if dense and batches == "random" else 0)
    sampling = Sampling(
        fanouts=fanouts[:-1] if config.neighbor_means else fanouts,
        neighbor_means=config.neighbor_means,
        batch_size=config.batch_size,
        batches=batches,
        reuse_neighbors=config.reuse_neighbors,
        staleness=staleness if layers > 1 else 0,
        seed=config.seed,
    )
    steps = -(-train // config.batch_size)
    usual_steps = min(max(240, 2 * steps), 400) if large and not few else 0
    first_steps = given_or(config.head_start, usual_steps) if config.neighbor_means else 0
    learning = SageLearning(
        hidden=config.hidden or (256 if large else 64 if few else 128),
        dropout=config.dropout,
        epochs=config.epochs or default_epochs(steps),
        patience=given_or(config.patience, default_patience(steps)),
        learning_rate=config.learning_rate or (0.003 if large else 0.01),
        weight_decay=given_or(config.weight_decay, default_decay(size)),
        own_decay=5.0 if few else 1.0,
        label_smoothing=given_or(config.label_smoothing, smoothing(size)),
        stop_at=config.stop_at,
    )
    has_parts = not large or sampling.batches == "partition" or bool(config.parts or config.layout)
    parts = min(nodes, config.parts or default_parts(nodes)) if has_parts else 1
    # A historical embedding is stored whole, so its layer has to compute every unit.
    shared_masks = config.shared_masks and layers > (2 if sampling.staleness else 1)
    layout = given_or(config.layout, not large or bool(config.parts))
    dtype = feature_type(config.feature_type, size)
    start = HeadStart(first_steps, learning.hidden, learning.weight_decay, learning.label_smoothing)
    head_start = start if first_steps else None
    plan = SagePlan(config, parts, layout, sampling, learning, shared_masks, dtype, head_start)
    return replace(plan, training_bytes=_training_bytes(plan, size))


def idle_settings(
    config: SageConfig, plan: SagePlan, is_quantized: bool, is_warm: bool
) -> list[str]:
    """Return a sentence for each setting in `config` that `plan` does not use."""
    sampling = plan.sampling
    one_layer = when(sampling.layers == 1, "the network has one layer")
    unsampled = when(not sampling.fanouts, "one layer on neighbor means samples nothing")
    coded = when(is_quantized, "quantized features lie in memory, and have no neighbor means")
    causes = {
        **dict.fromkeys(("hidden", "dropout", "shared_masks"), one_layer),
        **dict.fromkeys(("neighbor_means", "feature_cache", "packing"), coded),
        "fanouts": unsampled,
        "staleness": one_layer if config.staleness else None,
        "reuse_neighbors": when(len(sampling.fanouts) < 2, "fewer than two hops are sampled"),
        "alpha": when(not sampling.staleness, "there is no embedding cache without --staleness"),
        "head_start": when(
            config.head_start and not plan.head_start and not is_warm, "it needs neighbor means"
        ),
    }
    notes = without_effect(config, causes)
    if sampling.fanouts and len(config.fanouts or ()) > len(sampling.fanouts):
        notes.append(
            "The last number of --fanouts has no effect, since the first layer averages over all "
            "neighbors. To sample them instead, pass --no-neighbor-means."
        )
    return notes
