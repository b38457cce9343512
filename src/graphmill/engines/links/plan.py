"""Works out what to train from the settings and the data's counts, and checks that it fits the budget."""

from dataclasses import dataclass, replace

from graphmill.engines.links.config import LinkConfig
from graphmill.graph.pair_facts import FOLDS, PairShape
from graphmill.runtime.memory import MIB, Budget
from graphmill.runtime.settings import given_or

POPULARITY_POWER = 0.5
"""Negatives are drawn in proportion to this power of an item's count, so a score adds it back."""
RANKED_PAIRS = 40_000
"""Folds are held out in turn until the ranker has about this many pairs to learn from."""
PAIR_PASSES = 200_000_000
"""By default, the epochs together go over no more pairs than this, but there are at least two."""
AT_ONCE_SHARE = 0.21
"""Folds that are held out all at once take at most this share of the pairs."""
ALWAYS_COUNTED = 5_000_000
"""Up to this many pairs, transitions are counted as a baseline even where the order seems to tell nothing."""
SEQUENCE_WIDTH, TRANSITIONS = 64, 64
REPEATS, BASKET_REPEATS = 0.1, 0.02
"""Known items are offered again if this share of the pairs are repeats: by default, and with an order."""
MOST_GROWTH = 0.2
"""Once the training pairs have grown by more than this, a new ranker is worth a cold start."""
STREAM_BYTES = 384 * MIB
"""Blocks of lists, batches of users, and the ranker's examples together take this much."""


@dataclass(frozen=True)
class TowerLearning:
    """Says how the items' vectors are trained."""

    width: int
    epochs: int
    patience: int
    learning_rate: float
    negatives: int
    temperature: float
    seed: int


@dataclass(frozen=True)
class CandidateSettings:
    """Says how candidates are found and described."""

    temperature: float
    neighbors: int
    shortlist: int
    exclude_known: bool
    transitions: bool = False
    rhythm: bool = False
    sequence: bool = False
    """These say whether the ranker reads transitions, how a user's items recur, and a sequence model."""


@dataclass(frozen=True)
class LinkPlan:
    learning: TowerLearning
    ranking: CandidateSettings
    folds: tuple[int, ...]
    """The ranker learns from these, each predicted by a model that has not seen it."""
    folds_at_once: bool
    """Whether one model, which has not seen the first of them, serves them all."""
    tops: tuple[int, ...]
    eval_users: int
    search_recall: float

    @property
    def first_fold(self) -> int | None:
        return self.folds[0] if self.folds else None


def training_pairs(shape: PairShape) -> int:
    return sum(shape["pairs"][:FOLDS])


def outgrown(ranker_pairs: int, shape: PairShape) -> str | None:
    """Return why a ranker that was trained on `ranker_pairs` pairs should be trained anew, or None."""
    growth = training_pairs(shape) / ranker_pairs - 1
    if growth <= MOST_GROWTH:
        return None
    return f"the training pairs have grown by {growth:.0%} since its ranker was trained"


def refit_epochs(best: int) -> int:
    """Return the epochs on all training pairs that follow `best` epochs without a fold of them."""
    return max(1, round(best / 4))


def content_width(nodes: int) -> int:
    """Return the most columns that a side's features are reduced to."""
    return 256 if nodes <= 50_000 else 128 if nodes <= 250_000 else 32


def _folds(shape: PairShape, at_once: bool, wanted: int) -> tuple[int, ...]:
    folds, pairs = list[int](), 0
    for fold in range(FOLDS - 1, 0 if shape["timed"] else -1, -1):
        if pairs < wanted and 0 < shape["pairs"][fold] < training_pairs(shape):
            pairs += shape["pairs"][fold]
            if folds and at_once and pairs > AT_ONCE_SHARE * training_pairs(shape):
                break
            folds.append(fold)
    return tuple(sorted(folds) if at_once else folds)


def with_order(plan: LinkPlan, shape: PairShape, tells: bool) -> LinkPlan:
    """Let the ranker read rhythm if items recur, and transitions if the order `tells` what comes next."""
    transitions, rhythm = (
        tells or training_pairs(shape) <= ALWAYS_COUNTED,
        not plan.ranking.exclude_known,
    )
    return replace(plan, ranking=replace(plan.ranking, transitions=transitions, rhythm=rhythm))


def sequence_learning(learning: TowerLearning) -> TowerLearning:
    return replace(learning, width=SEQUENCE_WIDTH, negatives=min(256, learning.negatives))


def make_plan(config: LinkConfig, shape: PairShape) -> LinkPlan:
    """Fill in the defaults from the training pairs alone, so that held-out pairs change no weight."""
    pairs, (users, items) = training_pairs(shape), shape["trained"]
    learning = TowerLearning(
        given_or(config.width, 128 if items <= 250_000 else 64),
        given_or(config.epochs, max(2, min(30, PAIR_PASSES // pairs))),
        config.patience,
        config.learning_rate,
        -(-given_or(config.negatives, 512 if pairs <= 10**7 else 256) // 4) * 4,
        config.temperature,
        config.seed,
    )
    ranking = CandidateSettings(
        config.temperature,
        given_or(config.neighbors, max(16, min(128, 2**24 // items))),
        given_or(config.shortlist, 100 if users <= 10**6 else 30),
        given_or(
            config.exclude_known,
            shape["repeats"] < (BASKET_REPEATS if shape.get("ordered") else REPEATS),
        ),
    )
    tops = tuple(sorted({10, 20, config.top}))
    # Where items recur, what sells in one fold says little of the next, so the ranker needs several.
    recurs = (
        shape["timed"] and not ranking.exclude_known and 10 * RANKED_PAIRS < pairs <= ALWAYS_COUNTED
    )
    at_once = recurs or shape.get("ordered", False)
    folds = _folds(shape, at_once, pairs if recurs else RANKED_PAIRS)
    return LinkPlan(
        learning, ranking, folds, at_once, tops, config.eval_users, config.search_recall
    )


def use_bytes(
    shape: PairShape, width: int, content: int, plan: CandidateSettings
) -> tuple[int, int]:
    """Return what is held for all items while users are scored, and the least that the batches need."""
    copies = 3 if shape["shared"] else 1
    per_item = 4 * (copies * (width + content) + 2 * plan.neighbors) + 3 * width + 96
    per_item += (
        8 * min(TRANSITIONS, plan.neighbors) * plan.transitions + 7 * SEQUENCE_WIDTH * plan.sequence
    )
    stream = STREAM_BYTES // (1 if sum(shape["pairs"]) > 10**6 else 3)
    return per_item * shape["targets"] + 12 * shape["sources"], stream


def check_budget(plan: LinkPlan, shape: PairShape, content: int, budget: Budget) -> int | None:
    """Refuse a budget that is too small. Return how many entries the walks may use, unless all fit."""
    width, items = plan.learning.width, shape["targets"]
    held, stream = use_bytes(shape, width, content, plan.ranking)
    held += 4 * width * items if shape["shared"] else 0
    all_entries = (2 if shape["shared"] else 1) * sum(shape["pairs"])
    least = 8 * min(all_entries, 2 * shape["sources"])
    budget.require(
        held + least + stream,
        f"{shape['sources']:,} sources and {items:,} targets at width {width}",
        ", or lower --width or --neighbors",
    )
    entries = max(least, budget.working - held - stream) // 8
    return None if entries >= all_entries else entries
