"""From settings, counts and the budget to every value that the stages use.

Nothing here reads the clock or free memory, so the same job always gets the same plan.
"""

from dataclasses import dataclass
from typing import TypeVar

from graphmill.runtime.memory import MIB, Budget
from graphmill.sage.config import SageConfig

T = TypeVar("T")

LARGE_GRAPH = 100_000
TRAINING_NODE_BYTES = 40
"""Cache slots, the rows of two windows, and a sampler's tables."""
LOADER_BYTES = 104 * MIB
"""The packer's and the gatherer's buffers."""
SLAB_BYTES = 64 * MIB
"""Room for the uncached rows of a sampled outer hop, a piece at a time."""


@dataclass(frozen=True)
class Sampling:
    """All that decides which batches are drawn, apart from the embedding cache's members."""

    fanouts: tuple[int, ...]
    """One for each layer, except that precomputed means need none for the first."""
    neighbor_means: bool
    batch_size: int
    batches: str
    reuse_neighbors: bool
    staleness: int
    seed: int

    @property
    def layers(self) -> int:
        return len(self.fanouts) + self.neighbor_means

    def most_rows(self, nodes: int) -> list[int]:
        """The most nodes that each layer can compute for a batch, last layer first."""
        rows = [min(nodes, self.batch_size)]
        for fanout in self.fanouts[: self.layers - 1]:
            rows.append(nodes if fanout < 0 else min(nodes, rows[-1] * (1 + fanout)))
        return rows


@dataclass(frozen=True)
class Learning:
    """All that decides the weights, given the batches."""

    hidden: int
    dropout: float
    epochs: int
    patience: int
    learning_rate: float
    weight_decay: float


@dataclass(frozen=True)
class Plan:
    config: SageConfig
    parts: int
    sampling: Sampling
    learning: Learning
    training_bytes: int
    """What training holds apart from its caches."""

    def cache_bytes(self, budget: Budget) -> int:
        return max(0, budget.working - self.training_bytes)


def _or(value: T | None, default: T) -> T:
    return default if value is None else value


def _clip(value: int, least: int, most: int) -> int:
    return max(least, min(value, most))


def _training_bytes(sampling: Sampling, hidden: int, nodes: int, width: int, classes: int) -> int:
    rows = sampling.most_rows(nodes)
    inputs = 2 * rows[-1] * 2 * width  # one being gathered, one being computed on
    activations = hidden * (sum(rows[1:]) + 4 * sum(rows[:-1])) + 4 * classes * rows[0]
    edges = sum(
        count * (fanout if fanout > 0 else 100)
        for count, fanout in zip(rows, sampling.fanouts, strict=False)
    )
    weights = 2 * hidden * (width + hidden * max(0, len(rows) - 2) + classes)
    numbers = inputs + activations + 12 * edges + 10 * weights
    slab = 0 if sampling.neighbor_means else SLAB_BYTES
    return 4 * numbers + TRAINING_NODE_BYTES * nodes + LOADER_BYTES + slab


def make_plan(config: SageConfig, nodes: int, width: int, train: int = 1, classes: int = 2) -> Plan:
    """`train` does not change the memory needed, and `classes` hardly, so a check may omit them."""
    large = nodes >= LARGE_GRAPH
    given = config.fanouts or ()
    layers = config.layers or (len(given) if len(given) > 1 else 3 if large else 2)
    fanouts = (
        given if len(given) == layers else (given or (10 if large or layers > 2 else 25,)) * layers
    )
    sampling = Sampling(
        fanouts=fanouts[: layers - config.neighbor_means],
        neighbor_means=config.neighbor_means,
        batch_size=config.batch_size,
        batches=config.batches,
        reuse_neighbors=config.reuse_neighbors,
        staleness=_or(config.staleness, 20 if large else 0) if layers > 1 else 0,
        seed=config.seed,
    )
    steps = -(-train // config.batch_size)
    learning = Learning(
        hidden=config.hidden or (256 if large else 128),
        dropout=config.dropout,
        epochs=config.epochs or _clip(400 // steps, 10, 200),
        patience=_or(config.patience, _clip(200 // steps, 5, 100)),
        learning_rate=config.learning_rate or (0.003 if large else 0.01),
        weight_decay=_or(config.weight_decay, min(0.01, 1 / train)),
    )
    parts = min(nodes, config.parts or max(1, nodes // _clip(nodes // 10_000, 16, 512)))
    needed = _training_bytes(sampling, learning.hidden, nodes, width, classes)
    return Plan(config, parts, sampling, learning, needed)
