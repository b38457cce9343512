"""The settings of `train kge`, and the checks of how they combine. `plan.py` fills in the defaults."""

from dataclasses import dataclass
from typing import Literal

from graphmill.runtime.errors import InputError
from graphmill.runtime.ranges import Around, Doublings, Within
from graphmill.runtime.settings import (
    FRACTION,
    POSITIVE,
    SEED,
    at_least,
    between,
    check_settings,
    one_of,
    setting,
)

MOST_PARTITIONS = 128
GENERATORS = {"keci": (0, 1), "complex": (0, 1), "distmult": (0, 0)}


@dataclass(frozen=True, kw_only=True)
class KgeConfig:
    """The settings of knowledge-graph embeddings. One left at None is chosen from the size of the data."""

    model: Literal["keci", "complex", "distmult"] = setting(
        "keci", "complex is Keci with p 0 and q 1; distmult has both 0.", one_of(*GENERATORS)
    )
    p: int | None = setting(
        None, "Generators of the Clifford algebra that square to 1. Default: 0.", between(0, 63)
    )
    q: int | None = setting(
        None, "Generators of the Clifford algebra that square to -1. Default: 1.", between(0, 63)
    )
    learn_gates: bool = setting(False, "Learn a factor for each generator, in place of 1.")
    width: int | None = setting(
        None,
        "Numbers for each entity, a multiple of p + q + 1. Default: 256, or 64 on a large graph.",
        at_least(1),
        tuned=Doublings(0, 2),
    )
    shared_negatives: int | None = setting(
        None,
        "Train by softmax against this many entities, drawn for each group of triples; 0 takes all. "
        "Default: all, 500 or 100 for a small, medium or large graph.",
        at_least(0),
    )
    negatives: int | None = setting(
        None,
        "Train by binary cross-entropy instead, with this many negatives for each triple.",
        between(1, 10_000),
    )
    group_size: int = setting(128, "The number of triples that share their negatives.", at_least(1))
    batch_size: int | None = setting(
        None,
        "Triples for each update. Default: 256 or 1,024 for a small or medium graph; "
        "for a large one, about a sixtieth of the entities, from 8,192 to 32,768.",
        at_least(1),
    )
    n3: float | None = setting(
        None,
        "Weight of the N3 penalty. Default: 0.005, 0.06 or 0.001 for a small, medium or large graph.",
        at_least(0),
        tuned=Around(8),
    )
    dropout: float | None = setting(
        None,
        "Share of each query's numbers dropped in training. Default: 0.3 on a small graph, or else 0.",
        FRACTION,
        tuned=Within(0.3, 0.6),
    )
    optimizer: Literal["adagrad", "adam"] | None = setting(
        None,
        "Both update only the rows in a batch. Adam takes three times the memory. Default: adam; adagrad "
        "on a large graph, under 10,000 triples, with --negatives, or with a step size of 0.05 or more.",
        one_of("adagrad", "adam"),
    )
    learning_rate: float | None = setting(
        None, "The step size. Default: 0.2 for Adagrad, 0.012 for Adam.", POSITIVE, tuned=Around(4)
    )
    decay: bool | None = setting(
        None, "Lower the step size evenly after each epoch, toward zero. Default: with Adam."
    )
    initial_scale: float = setting(0.001, "Standard deviation of the first weights.", POSITIVE)
    epochs: int | None = setting(
        None,
        "The most epochs. Default: 100, 50 or 10 for a small, medium or large graph; "
        "with --decay on the first two, 14 to 40 by the number of triples.",
        at_least(1),
    )
    patience: int | None = setting(
        None,
        "Stop after this many epochs without a better validation MRR; 0 never stops early. "
        "Default: 10, 5 or 2 for a small, medium or large graph; 20 under 10,000 triples; 0 with --decay.",
        at_least(0),
    )
    seed: int = setting(0, "Seed of the weights, the order of triples and the negatives.", SEED)
    partitions: int | None = setting(
        None,
        "Parts of the entity table, kept on disk. Default: the fewest that fit --memory.",
        between(1, MOST_PARTITIONS),
    )
    resident_partitions: int | None = setting(
        None,
        "Parts in memory at once. Default: half of them, from 2 to 8, or as many as fit.",
        at_least(2),
    )
    valid_triples: int | None = setting(
        None,
        "Validation triples ranked after each epoch. Default: a sixth of an epoch's work, at least 200.",
        at_least(1),
    )
    eval_triples: int | None = setting(
        None,
        "Triples of each split ranked at the end. Default: 10^10 / entities, at least 500.",
        at_least(1),
    )

    def __post_init__(self) -> None:
        check_settings(self)
        if self.model != "keci" and generators(self) != GENERATORS[self.model]:
            raise InputError(f"--model {self.model} has its own --p and --q. Use --model keci.")
        if self.negatives and self.shared_negatives is not None:
            raise InputError(
                "--negatives trains by binary cross-entropy, and --shared-negatives by softmax. "
                "Give one of them."
            )
        components = sum(generators(self)) + 1
        if self.width and self.width % components:
            raise InputError(
                f"--width is {self.width}, but must be a multiple of p + q + 1, which is {components}. "
                f"Try {self.width + -self.width % components}."
            )


def generators(config: KgeConfig) -> tuple[int, int]:
    """Return the algebra's p and q: those that were given, or else the model's."""
    p, q = GENERATORS[config.model]
    return p if config.p is None else config.p, q if config.q is None else config.q
