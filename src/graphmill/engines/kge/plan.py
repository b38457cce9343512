"""Fills in the hyperparameters, and picks the fastest table layout that fits the budget, or refuses it."""

from dataclasses import dataclass, replace

from graphmill.engines.kge.config import MOST_PARTITIONS, KgeConfig, generators
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import MIB, Budget
from graphmill.runtime.settings import given_or

SMALL_GRAPH, LARGE_GRAPH = 5_000, 200_000
TINY_TRAINING = 10_000
"""With fewer triples an epoch costs nothing, and its validation score is mostly noise."""
ADAGRAD_RATE = 0.05
"""A step size from this on is far too large for Adam, so it is taken to be meant for Adagrad."""
WINDOW = 1 << 20
"""Triples shuffled together."""
SLOT_ROWS = 1024
"""A partition's place in memory is a multiple of this, so that it starts on a page."""
RANKING_BYTES = 128 * MIB
"""The least for ranking: blocks of the table, queries, and their known answers."""


@dataclass(frozen=True)
class TableLayout:
    """Says how the entity table is divided among partitions and workers.

    A row is `components` runs of `copies` numbers, the scalar parts first. A worker holds some of the
    copies of every row. Entity e is row e // partitions of partition e % partitions.
    """

    entities: int
    relations: int
    p: int
    q: int
    width: int
    partitions: int = 1
    workers: int = 1

    @property
    def components(self) -> int:
        return self.p + self.q + 1

    @property
    def copies(self) -> int:
        return self.width // self.components

    def copies_of(self, worker: int) -> range:
        start, stop = worker * self.copies, (worker + 1) * self.copies
        return range(start // self.workers, stop // self.workers)

    def rows_of(self, partition: int) -> int:
        return len(range(partition, self.entities, self.partitions))

    @property
    def slot_rows(self) -> int:
        return -(-self.rows_of(0) // SLOT_ROWS) * SLOT_ROWS

    def file(self, kind: str, worker: int = 0, partition: int = 0) -> str:
        whole = self.partitions == self.workers == 1
        return f"{kind}.npy" if whole else f"{kind}-{worker}-{partition}.npy"

    def merged(self) -> "TableLayout":
        return replace(self, partitions=1, workers=1)


@dataclass(frozen=True)
class KgeLearning:
    """Holds every hyperparameter that decides the weights, given the triples and the layout."""

    loss: str
    negatives: int
    """Under "bce" each triple has this many. Under "softmax" each group has; 0 means all in memory."""
    group_size: int
    batch_size: int
    n3: float
    dropout: float
    learn_gates: bool
    optimizer: str
    learning_rate: float
    initial_scale: float
    epochs: int
    patience: int
    seed: int
    resident_partitions: int
    valid_triples: int
    decay: bool = False

    def rate(self, epoch: int) -> float:
        """Return the step size of an epoch, counted from 0."""
        return self.learning_rate * (1 - epoch / self.epochs if self.decay else 1)

    def negative_rows(self, layout: TableLayout) -> int:
        """Return the most rows of negatives that a group can have."""
        if self.loss == "bce":
            return self.negatives * self.group_size
        return self.negatives or self.resident_partitions * layout.rows_of(0)


@dataclass(frozen=True)
class KgePlan:
    layout: TableLayout
    learning: KgeLearning
    eval_triples: int

    @property
    def row_bytes(self) -> int:
        """Return the size of an entity's weights, with the optimizer's state."""
        width, adam = self.layout.width, self.learning.optimizer == "adam"
        return 4 * (3 * width if adam else width + self.layout.workers)

    @property
    def training_bytes(self) -> int:
        layout, learning = self.layout, self.learning
        padded = layout.workers * -(-layout.width // (64 * layout.workers)) * 64
        rows = learning.resident_partitions * layout.slot_rows + 2 * layout.relations
        groups = -(-learning.batch_size // learning.group_size)
        negatives = learning.negative_rows(layout)
        # A group has gradients and, while it runs, its own copy of those, the negatives and their scores.
        group = (6 * learning.group_size + 3 * negatives) * (padded + 16 * layout.workers)
        scores = negatives * (64 if layout.workers == 1 else 2 * learning.group_size + 64)
        batch = groups * (group + (layout.workers * scores if learning.loss == "softmax" else 0))
        return rows * self.row_bytes + 4 * batch + layout.workers * 52 * WINDOW + RANKING_BYTES


def _learning(config: KgeConfig, size: int, entities: int, train: int) -> KgeLearning:
    """Fill in the defaults. `size` is 0, 1 or 2 for a small, a medium or a large graph."""
    negatives = config.negatives or given_or(config.shared_negatives, (0, 500, 100)[size])
    if not config.negatives and negatives >= entities:
        negatives = 0
    large = min(max(8192, entities // 60_000 * 1024), 32_768)  # so that few rows are read twice
    batch_size = min(train, WINDOW, config.batch_size or (256, 1024, large)[size])
    # Under "bce" a group shares only its relations' gradients, which a larger one sums sooner.
    group_size = max(config.group_size, batch_size // 64 if config.negatives else 0)
    suits_adam = size < 2 and train >= TINY_TRAINING and not config.negatives
    suits_adam &= (config.learning_rate or 0) < ADAGRAD_RATE
    optimizer = config.optimizer or ("adam" if suits_adam else "adagrad")
    decay = given_or(config.decay, optimizer == "adam")
    epochs = min(40, max(14, 3_500_000 // train)) if decay and size < 2 else (100, 50, 10)[size]
    patience = 0 if decay else 20 if train < TINY_TRAINING else (10, 5, 2)[size]
    return KgeLearning(
        loss="bce" if config.negatives else "softmax",
        negatives=negatives,
        group_size=min(group_size, batch_size),
        batch_size=batch_size,
        n3=given_or(config.n3, (0.005, 0.06, 0.001)[size]),
        dropout=given_or(config.dropout, (0.3, 0.0, 0.0)[size]),
        learn_gates=config.learn_gates,
        optimizer=optimizer,
        decay=decay,
        learning_rate=config.learning_rate or (0.2 if optimizer == "adagrad" else 0.012),
        initial_scale=config.initial_scale,
        epochs=config.epochs or epochs,
        patience=given_or(config.patience, patience),
        seed=config.seed,
        resident_partitions=1,
        valid_triples=config.valid_triples
        or max(200, train * max(100, negatives or entities) // (2 * entities)),
    )


def _partitionings(config: KgeConfig, entities: int) -> list[tuple[int, int]]:
    """Return the (partitions, resident partitions) to try, from the fastest to the smallest."""
    counts = [config.partitions] if config.partitions else range(1, MOST_PARTITIONS + 1)
    cuts = [
        (count, min(count, config.resident_partitions or max(2, min(8, count // 2))))
        for count in (min(each, entities) for each in counts)
    ]
    most, resident = cuts[-1]
    fewer = [] if config.resident_partitions else range(resident - 1, 1, -1)
    return cuts + [(most, each) for each in fewer]


def make_plan(
    config: KgeConfig, entities: int, relations: int, train: int, workers: int, budget: Budget
) -> KgePlan:
    size = (entities > SMALL_GRAPH) + (entities > LARGE_GRAPH)
    p, q = generators(config)
    width = config.width or -(-(256, 256, 64)[size] // (p + q + 1)) * (p + q + 1)
    layout = TableLayout(entities, relations, p, q, width, workers=workers)
    if workers > layout.copies:
        raise InputError(
            f"--workers is {workers}, but --width {width} can be shared among {layout.copies} at most."
        )
    learning = _learning(config, size, entities, train)
    plans = [
        KgePlan(
            replace(layout, partitions=partitions),
            replace(learning, resident_partitions=resident),
            config.eval_triples or max(500, 10**10 // entities),
        )
        for partitions, resident in _partitionings(config, entities)
    ]
    least = min(plan.training_bytes for plan in plans)
    remedy = ", or fewer --workers" if workers > 1 else ""
    if config.partitions:
        remedy = ", or more --partitions"
    on_entities = f" on {entities:,} entities" if entities > 1 else ""
    budget.require(least, f"training at width {width}{on_entities}", remedy)
    return next(plan for plan in plans if plan.training_bytes <= budget.working)
