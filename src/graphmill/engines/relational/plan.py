"""Chooses the objective and defaults of `train relational`, and shares out its budget. It loads no kernel."""

import math
from dataclasses import dataclass, replace

from graphmill.engines.relational.config import RelationalConfig
from graphmill.graph.snapshot import OFFSETS, RecordLayout, Snapshot
from graphmill.objectives.facts import LabelFacts, Labelled
from graphmill.objectives.objective import Objective, choose_objective
from graphmill.runtime.memory import MIB, Budget
from graphmill.runtime.settings import given_or
from graphmill.sampling.temporal.facts import ViewFacts, Visit, blocks_of, width_of
from graphmill.store.artifacts import Artifact

FANOUTS = 16, 8
EPOCH_EXAMPLES, VALID_EXAMPLES = 1 << 15, 1 << 14
"""An epoch trains on this many examples at most, and validates on this many."""
FEW_EXAMPLES, MANY_EXAMPLES = 2000, 100_000
STEPS = 1500
BATCH_BYTES = 16 * MIB
TREE_CELL_BYTES, TREE_EXAMPLE_BYTES, LEAST_TREE_EXAMPLES = 9, 120, 1000
"""While trees grow, each cell is held twice, and each example has its scores and gradients."""
LEAST_MAPPED = 32 * MIB


@dataclass(frozen=True)
class RelationalProblem:
    """What the stages share: the data, the examples with their labels, and what each example sees."""

    snapshot: Snapshot
    labelled: Labelled
    view: ViewFacts
    objective: Objective
    is_timed: bool
    """Whether the examples have times of their own."""

    @property
    def examples(self) -> Artifact:
        return self.labelled.parts["examples"]

    @property
    def inputs(self) -> list[Artifact]:
        """List the artifacts that training reads, which do not include the test split."""
        parts = [self.snapshot.parts[role] for role in sorted(self.snapshot.parts)]
        return [*parts, self.examples, self.labelled.split, self.labelled.labels]


@dataclass(frozen=True)
class RelationalLearning:
    hidden: int
    dropout: float
    input_dropout: float
    epochs: int
    patience: int
    learning_rate: float
    weight_decay: float
    batch_size: int
    seed: int


@dataclass(frozen=True)
class Memory:
    """Says how a budget is spent, which changes no result. `of` refuses one that is too small."""

    mapped: int
    """The snapshot's files may have this much resident."""
    chunk: int
    """This many examples are sampled at once. If the files do not fit, they share each pass over one."""
    kept: int
    """Training may keep this much of its batches in memory."""

    @staticmethod
    def of(
        budget: Budget, snapshot: Snapshot, view: ViewFacts, examples: int, batch: int
    ) -> "Memory":
        files = (file for part in snapshot.parts.values() for file in part.files.items())
        sizes = [(name, facts["bytes"]) for name, facts in files]
        least = LEAST_MAPPED + sum(size for name, size in sizes if name == OFFSETS)
        words = max(RecordLayout.of(table).words for table in snapshot.tables.values())
        per_example = 2 * example_bytes(view) + 4 * (words + 4) * _most_rows(view["root"])
        held = 40 * examples + 2 * batch * per_example
        budget.require(held + least, f"{examples:,} examples of {per_example:,} bytes each")
        spare, whole = budget.working - held, sum(size for _, size in sizes) + MIB
        if whole <= spare:
            return Memory(whole, batch, spare - whole)
        chunk = int(0.6 * (spare - least)) // per_example
        return Memory(spare - chunk * per_example, batch + chunk, 0)


def _most_rows(visit: Visit) -> int:
    """Return the most records that an example has in hand at once, from a visit on."""
    return max(visit["rows"], default=1) * max(map(_most_rows, visit["next"]), default=1)


def example_bytes(view: ViewFacts) -> int:
    """Return the most that one example's blocks take, with their rows' numbers and cutoffs."""
    rows, total = list[int](), 0
    for block in blocks_of(view):
        rows.append(rows[block.owner] * block.visit["rows"][0] if rows else 1)
        total += 4 * rows[-1] * (width_of(block.spans) + 8)
    return total


def fitting_batch(view: ViewFacts, most: int) -> int:
    return max(8, min(most, BATCH_BYTES // example_bytes(view)))


def objective_of(labels: LabelFacts, metric: str | None, is_outcome: bool) -> Objective:
    """Choose the objective. Two classes are ranked, and amounts are judged by mae or by rmse.

    mae has a model learn the median. That would make the total of an outcome such as spend fall short,
    and says nothing where most amounts are equal.
    """
    objective = choose_objective(labels, metric)
    if metric is None and objective.task == "classification" and objective.outputs == 2:
        return replace(objective, metric="roc_auc")
    is_plain_amount = objective.task == "regression" and not is_outcome
    if metric is None and is_plain_amount and labels["largest_share"] < 0.5:
        return replace(objective, metric="mae")
    return objective


def most_tree_examples(budget: Budget, width: int) -> int:
    """Return how many examples of this many features the trees have room for."""
    each = TREE_CELL_BYTES * width + TREE_EXAMPLE_BYTES
    budget.require(LEAST_TREE_EXAMPLES * each, f"trees on {width:,} features")
    return budget.working // each


def plan_learning(config: RelationalConfig, view: ViewFacts, train: int) -> RelationalLearning:
    few = train < FEW_EXAMPLES
    batch = given_or(config.batch_size, fitting_batch(view, min(256, max(32, train // 64))))
    steps = math.ceil(min(train, EPOCH_EXAMPLES) / batch)
    epochs = given_or(config.epochs, min(100, max(20, STEPS // steps, 4 * train // EPOCH_EXAMPLES)))
    dropout = given_or(config.dropout, 0.5 if few else 0.1 if train < MANY_EXAMPLES else 0.0)
    return RelationalLearning(
        hidden=config.hidden,
        dropout=dropout,
        input_dropout=dropout if train < EPOCH_EXAMPLES else 0.0,
        epochs=epochs,
        patience=given_or(config.patience, max(3, epochs // 5)),
        learning_rate=config.learning_rate,
        weight_decay=given_or(config.weight_decay, min(0.003, 3 / train)),
        batch_size=batch,
        seed=config.seed,
    )
