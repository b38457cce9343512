"""Fills in a transformer job's defaults, and chooses a sequence length that fits the budget, or refuses."""

from bisect import bisect_right
from dataclasses import dataclass

from graphmill.engines.transformer.config import TransformerConfig
from graphmill.graph.defaults import FEW_LABELS, DataSize, default_parts, feature_type, smoothing
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import MIB, Budget
from graphmill.runtime.settings import given_or

TILE_TOKENS = 8192
"""Features and logits are computed for this many tokens at once."""
DENSE_TOKENS, LEAST_TOKENS = 8192, 1024
NODE_BYTES = 24
REFORMED_DEGREE = 0.2
"""With fewer edges a node than this share of a token's width, attention is too small a part of a step."""


@dataclass(frozen=True)
class Architecture:
    """The network's shape, which a version records."""

    model: str
    attention: str
    features: int
    classes: int
    layers: int
    hidden: int
    heads: int
    feed_forward: int
    global_tokens: int
    residual: float
    dropout: float
    input_dropout: float
    structural: bool = False
    """Whether tokens have a random-walk encoding, and dense attention a bias by distance."""


@dataclass(frozen=True)
class TransformerLearning:
    epochs: int
    patience: int
    learning_rate: float
    warmup: float
    decay_power: float
    weight_decay: float
    label_smoothing: float
    consistency: float
    switch_freq: int
    reform: bool
    beta: float | None
    seed: int

    def rate(self, step: int, steps: int) -> float:
        """Return the step size for step 0 to steps - 1: a linear rise, then a polynomial fall."""
        rising = round(self.warmup * steps)
        if step < rising:
            return float(self.learning_rate * ((step + 1) / rising))
        return float(self.learning_rate * ((steps - step) / (steps - rising)) ** self.decay_power)


@dataclass(frozen=True)
class TransformerPlan:
    shape: Architecture
    learning: TransformerLearning
    parts: int
    sequences: int
    reorder: bool
    feature_type: str
    workers: int


def _host_bytes(
    shape: Architecture, length: int, workers: int, training: bool, on_gpu: bool
) -> float:
    """Return what all workers hold on the host for a sequence's features and activations."""
    tokens, hidden = length + shape.global_tokens, shape.hidden
    layer = (9 if workers > 1 else 5) * hidden + 3 * shape.heads
    numbers = shape.features + 3 * shape.classes + (shape.layers + 1.8 if training else 2) * layer
    tiles = min(tokens, workers * TILE_TOKENS) * (3 * shape.features + 4 * shape.classes)
    dense = {"sparse": 0, "full": (5 * shape.heads + 3) * tokens}.get(shape.attention, 20 * hidden)
    if on_gpu:  # the host keeps only the features, and each pair's distance
        numbers, dense = shape.features, tokens if shape.structural else 0
    return 4 * (tokens * (numbers + dense) + tiles)


def _worker_bytes(shape: Architecture, length: int, edges: float, reform: bool) -> float:
    """Return what each worker holds besides: the sequence's pattern, and its copies of the weights."""
    tokens, layer = length + shape.global_tokens, 4 * shape.hidden + 2 * shape.feed_forward
    weights = shape.hidden * (shape.features + shape.classes + shape.layers * layer)
    pattern = (edges + tokens) * (68 if reform else 20) + 80 * tokens
    return pattern + 80 * weights + 64 * MIB


def gpu_bytes(
    shape: Architecture, length: int, edges: float, workers: int, training: bool = True
) -> int:
    """Return the memory that one worker's GPU holds. In training, autograd keeps every block's values."""
    layers = shape.layers if training else 0
    tokens, layer = length + shape.global_tokens, 12 * shape.hidden + 3 * shape.feed_forward
    numbers = 2 * shape.features + 5 * shape.classes + (layers + 1) * layer
    scores = (layers + 3) * shape.heads * tokens if shape.attention == "full" else 0
    if shape.structural:
        scores += ((layers + 2) * shape.heads + 2 * workers) * tokens
    return int(4 * tokens * (numbers + scores) / workers + 8 * edges + 160 * tokens)


def gpu_length(shape: Architecture, nodes: int, degree: float, workers: int, memory: int) -> int:
    """Return the length of the longest sequence that fits in `memory` bytes of each worker's GPU."""
    return bisect_right(
        range(1, nodes + 1), memory, key=lambda n: gpu_bytes(shape, n, degree * n, workers)
    )


def fitting_length(
    shape: Architecture,
    nodes: int,
    degree: float,
    budget: Budget,
    workers: int,
    training: bool,
    named: int | None,
    reform: bool = False,
    gpu_memory: int | None = None,
) -> int:
    """Return the length that was named, or else the longest that fits. Refuse one that does not fit."""

    def needed(length: int) -> int:
        shared = _host_bytes(shape, length, workers, training, gpu_memory is not None)
        per_worker = _worker_bytes(shape, length, degree * length, reform)
        return workers * NODE_BYTES * nodes + int(shared + workers * per_worker)

    fits = bisect_right(range(1, nodes + 1), budget.working, key=needed)
    if gpu_memory is not None:
        fits = min(fits, gpu_length(shape, nodes, degree, workers, gpu_memory))
    longest = fits if shape.attention == "sparse" else min(fits, DENSE_TOKENS)
    length = min(nodes, named or max(LEAST_TOKENS, longest))
    remedy = f", or --sequence-length {fits}" if fits > 0 and training else ""
    if shape.attention == "full" and training:
        remedy += ", or --attention flash"
    budget.require(needed(length), f"{shape.attention} attention over {length:,} nodes", remedy)
    return length


def make_plan(
    config: TransformerConfig,
    size: DataSize,
    workers: int,
    budget: Budget,
    gpu_memory: int | None = None,
    least_sequences: int = 1,
) -> TransformerPlan:
    if config.heads % workers:
        fewer = max(count for count in range(1, workers) if config.heads % count == 0)
        raise InputError(
            f"--workers {workers} does not divide --heads {config.heads}. Try --workers {fewer}."
        )
    if size.timed and (config.attention != "sparse" or config.global_tokens or config.consistency):
        raise InputError(
            "The nodes have times, so dense attention, --global-tokens and --consistency would show "
            "training what is later than its cut-off. Leave them out, or pass --time-column none."
        )
    few, gt = size.train < FEW_LABELS, config.model == "gt"
    shape = Architecture(
        model=config.model,
        attention=config.attention,
        features=size.width,
        classes=size.classes,
        layers=config.layers,
        hidden=config.hidden,
        heads=config.heads,
        feed_forward=config.feed_forward or (2 * config.hidden if gt else config.hidden),
        global_tokens=given_or(config.global_tokens, int((few or not gt) and not size.timed)),
        residual=given_or(config.residual, 0.0 if few else 1.0),
        dropout=given_or(config.dropout, 0.5 if few and not gt else 0.2),
        input_dropout=given_or(config.input_dropout, 0.8 if few else 0.2),
        structural=config.attention != "sparse",
    )
    named, reform = config.sequence_length, config.reform
    length = fitting_length(
        shape, size.nodes, size.degree, budget, workers, True, named, reform, gpu_memory
    )
    sequences = max(least_sequences, -(-size.nodes // length))
    # With several sequences, each is reformed again at every step.
    pays = sequences == 1 and size.degree >= REFORMED_DEGREE * shape.hidden
    learning = TransformerLearning(
        epochs=config.epochs or max(10, (60 if few else 100) // sequences),
        patience=config.patience,
        learning_rate=config.learning_rate or (0.003 if few else 0.005),
        warmup=config.warmup,
        decay_power=config.decay_power,
        weight_decay=given_or(config.weight_decay, 3.0 if few else 0.01),
        label_smoothing=given_or(config.label_smoothing, smoothing(size) if gt else 0.0),
        consistency=given_or(config.consistency, 0.5 if few and not size.timed else 0.0),
        switch_freq=config.switch_freq,
        reform=config.reform and (pays or config.beta is not None),
        beta=config.beta,
        seed=config.seed,
    )
    parts, dtype = default_parts(size.nodes), feature_type("auto", size)
    return TransformerPlan(shape, learning, parts, sequences, config.reorder, dtype, workers)
