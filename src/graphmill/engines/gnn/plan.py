"""Plans a GNN job: from the settings, the data's size, a probe and the budget to what the stages use.

Nothing here reads the clock or free memory, so the same job always gets the same plan.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

from graphmill.engines.gnn.blueprint import Blueprint, Trimming
from graphmill.engines.gnn.config import GnnConfig
from graphmill.engines.gnn.facts import GnnFacts
from graphmill.engines.gnn.findings import cache_probe, read_cached_probe
from graphmill.engines.gnn.user_code import import_network
from graphmill.graph import defaults
from graphmill.graph.defaults import DataSize
from graphmill.objectives.facts import ObjectiveFacts, SplitFacts
from graphmill.objectives.footprint import weight_bytes
from graphmill.objectives.objective import Objective
from graphmill.runtime.devices import Gpus
from graphmill.runtime.memory import MIB, Budget
from graphmill.runtime.settings import given_or
from graphmill.sampling.plan import (
    FEED_NODE_BYTES,
    CacheRoom,
    SampledBatches,
    SubgraphCost,
    SubgraphSampling,
    fanouts_for,
)
from graphmill.store.artifacts import Artifact

MOST_DEFAULT_HOPS = 3
SAMPLING_SETTINGS = "batches", "batch_size", "fanouts", "seed"
WEIGHT_COPIES = 8
"""The weights have a gradient, Adam's two moments, the last and the best copy, and a checkpoint."""
LEAST_PIECE = 32 * MIB
PIECE_SHARE = 0.85
"""A batch may take this share of the free memory, and the feature cache gets the rest."""


@dataclass(frozen=True)
class GnnLearning:
    """The optimization's settings. With the network and the batches, they determine the weights."""

    epochs: int
    patience: int
    learning_rate: float
    weight_decay: float
    label_smoothing: float


@dataclass(frozen=True)
class GnnPlan:
    config: GnnConfig
    blueprint: Blueprint
    trimming: Trimming
    parts: int
    feature_type: str
    sampling: SubgraphSampling
    """With whole batches, it serves only to predict on a graph that does not fit."""
    learning: GnnLearning
    cost: SubgraphCost
    piece_bytes: int
    """A batch that costs more is computed in pieces, whose gradients are added up."""
    cache: CacheRoom
    held_bytes: int = 0
    """Training holds this much beside its batch and its cache."""
    least_bytes: int = 0

    def within(self, budget: Budget) -> "GnnPlan":
        """Fit the batch's pieces and the cache to a worker's budget, or refuse that."""
        budget.require(self.least_bytes, "each worker's training", ", or lower --workers")
        room = budget.working - self.held_bytes
        piece = min(self.piece_bytes, int(PIECE_SHARE * room))
        return replace(self, piece_bytes=piece, cache=replace(self.cache, total=room - piece))

    def facts(self) -> GnnFacts:
        """Return what a version records, which is enough to build and run its network again."""
        network, sampling = self.blueprint, self.sampling
        settings = {
            "network": network.code.name,
            "layers": network.hops,
            "hidden": network.hidden,
            "dropout": None if network.code.build else network.dropout,
            "trimming": self.trimming,
            "feature_type": self.feature_type,
        }
        settings |= {name: getattr(sampling, name) for name in SAMPLING_SETTINGS}
        return {
            "settings": settings | asdict(self.learning),
            "network": {
                "inputs": network.inputs,
                "outputs": network.outputs,
                "xxh3": network.code.checksum,
            },
        }


@dataclass(frozen=True)
class GnnInputs:
    layout: Artifact
    features: Artifact
    split: Artifact[SplitFacts]
    labels: Artifact
    objective: Objective
    parent: Artifact[ObjectiveFacts] | None
    samples: SampledBatches | None
    """Training on the whole graph has none."""

    @property
    def decisive(self) -> list[Artifact]:
        """Return the artifacts that change the weights. The traces and the caches change only the speed."""
        artifacts = self.layout, self.features, self.split, self.labels, self.parent
        return [artifact for artifact in artifacts if artifact]


def _blueprint(config: GnnConfig, size: DataSize) -> Blueprint:
    hops, few = config.hops, size.train < defaults.FEW_LABELS
    blueprint = Blueprint(import_network(config.network), size.width, size.classes, hops or 2)
    if blueprint.code.build:
        from graphmill.engines.gnn.probe import reach

        return replace(blueprint, hops=hops or reach(blueprint, MOST_DEFAULT_HOPS))
    dropout = given_or(config.dropout, 0.75 if few and config.network == "gcn" else 0.5)
    hidden = config.hidden or (64 if few else 128)
    input_dropout = dropout if few else 0.0
    return replace(blueprint, hidden=hidden, dropout=dropout, input_dropout=input_dropout)


def _learning(config: GnnConfig, size: DataSize, steps: int) -> GnnLearning:
    return GnnLearning(
        epochs=config.epochs or defaults.default_epochs(steps),
        patience=given_or(config.patience, defaults.default_patience(steps)),
        learning_rate=config.learning_rate
        or (0.01 if size.nodes < defaults.LARGE_GRAPH else 0.003),
        weight_decay=given_or(config.weight_decay, defaults.default_decay(size)),
        label_smoothing=given_or(config.label_smoothing, defaults.smoothing(size)),
    )


def make_plan(
    config: GnnConfig,
    size: DataSize,
    budget: Budget,
    gpus: Gpus | None,
    others_need: Callable[[int], int],
    what: str,
) -> GnnPlan:
    """Import and probe the network, cache the probe on disk, and refuse a budget too small for `what`.

    `others_need(n)` gives the bytes that the other stages need, if inference holds n bytes of weights.
    """
    nodes = size.nodes
    edges = round(size.nodes * size.degree)
    large = size.nodes >= defaults.LARGE_GRAPH
    blueprint = _blueprint(config, size)
    probed = read_cached_probe(blueprint, config.trimming)
    if not probed:
        from graphmill.engines.gnn.probe import probe

        probed = probe(blueprint, config.trimming, training=True)
        cache_probe(blueprint, config.trimming, probed)
    feature_type = defaults.feature_type(config.feature_type, size)
    row_bytes = size.width * (2 if feature_type == "float16" else 4)
    # A node's features are held once as float32 input and twice as read. The loss copies the logits.
    cost = probed.cost.with_rows(4 * size.width + 2 * row_bytes, 16 * size.classes)
    held = WEIGHT_COPIES * probed.weight_bytes + FEED_NODE_BYTES * nodes + size.tag_bytes
    others = others_need(weight_bytes(probed.weight_bytes))
    on_device = gpus.memory if gpus else budget.total

    whole = cost.of([nodes], [edges])
    fits = held + whole + LEAST_PIECE <= budget.working and whole <= on_device
    sampled = "partition" if large else "random"
    sampling = SubgraphSampling(
        fanouts=fanouts_for(config.fanouts, blueprint.hops, large),
        batch_size=config.batch_size or 1000,
        batches=config.batches
        or ("whole" if fits and not (config.fanouts or config.batch_size) else sampled),
        seed=config.seed,
    )
    if sampling.batches == "whole":
        steps, piece_bytes = 1, whole
        least, remedy = held + whole + LEAST_PIECE, ", or leave out --batches whole"
    else:
        batch = sampling.most_per_hop(sampling.batch_size, nodes, edges)
        held += sampling.loading_bytes(nodes, edges)
        one_seed = max(LEAST_PIECE, cost.of(*sampling.most_per_hop(1, nodes, edges)))
        least, remedy = held + int(one_seed / PIECE_SHARE), ", or lower --batch-size or --fanouts"
        steps = -(-size.train // sampling.batch_size)
        piece_bytes = min(cost.of(*batch), int(PIECE_SHARE * (budget.working - held)), on_device)
    budget.require(max(least, others), what, remedy if least > others else "")
    return GnnPlan(
        config,
        blueprint,
        probed.trimming,
        min(nodes, config.parts or defaults.default_parts(nodes)),
        feature_type,
        sampling,
        _learning(config, size, steps),
        cost,
        piece_bytes,
        CacheRoom(budget.working - held - piece_bytes, row_bytes if config.feature_cache else 0),
        held,
        least,
    )
