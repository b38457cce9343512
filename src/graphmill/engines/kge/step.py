"""One update of a worker's columns."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from graphmill.engines.kge.kernels import binary_loss, softmax_loss
from graphmill.engines.kge.kernels.batch import GRADIENTS, SCORES, Gradients, Recipe, Weights
from graphmill.engines.kge.kernels.row_updates import (
    EPSILON,
    adagrad,
    adam,
    square_rows,
    sum_repeats,
)
from graphmill.engines.kge.kernels.sole_rows import SoleRows, make_sieve, mark_sole
from graphmill.engines.kge.plan import Layout, Learning
from graphmill.graph.features import empty_rows
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.kernels.simd import LANES, STRIP
from graphmill.runtime.threads import for_each, thread_count

SumOverWorkers = Callable[[Array], None]


@dataclass(frozen=True)
class States:
    """The optimizer's, row for row. Gates always follow Adagrad."""

    entities: Rows
    relations: Rows
    gates: Array


class Stepper:
    def __init__(
        self,
        weights: Weights,
        states: States,
        layout: Layout,
        learning: Learning,
        summed: SumOverWorkers | None,
    ) -> None:
        self._weights, self._states, self._summed = weights, states, summed
        self._layout, self._learning = layout, learning
        size, self._width = learning.group_size, weights.entities.shape[1]
        groups, negatives = -(-learning.batch_size // size), learning.negative_rows(layout)
        binary = learning.loss == "bce"
        loss, count = (binary_loss, learning.negatives) if binary else (softmax_loss, negatives)
        self._kernel = binary_loss.binary_groups if binary else softmax_loss.softmax_groups
        self._list_rows = loss.list_rows
        self._new_room = partial(loss.make_room, self._width, size, count)
        self._rooms = list[tuple[Array, ...]]()
        padded = self._width if binary else -(-self._width // STRIP) * STRIP
        numbers = loss.score_numbers(size, count)
        rows = 2 * size + -(-negatives // 4) * 4
        self.gradients = Gradients(
            np.empty((groups, rows), np.int32),
            empty_rows(groups * rows, padded),
            np.empty((groups, 2 * size), np.int32),
            empty_rows(groups * 2 * size, padded),
            np.zeros((groups, (layout.components - 1) * LANES), np.float32),
            np.zeros(groups),
            empty_rows(groups, numbers if summed else 0),
        )
        # Workers must first sum a row's norm, and in a small table few rows are used only once.
        self.early = learning.optimizer == "adagrad" and not summed
        self.early &= len(weights.entities) >= groups * rows
        self._marks = np.empty((groups * self.early, rows), np.bool_)
        self._sieve = make_sieve(self._marks.size)

    def _recipe(self) -> Recipe:
        learning = self._learning
        negatives = learning.negatives or int(self._weights.slots[:, 1].sum())
        offset = math.log(self._layout.entities / negatives)
        n3, dropout = float(learning.n3), float(learning.dropout)
        return Recipe(
            learning.group_size,
            negatives,
            not learning.negatives,
            offset,
            n3,
            dropout,
            learning.learn_gates,
        )

    def differentiate(self, triples: NodeIds, key: np.uint64, early: bool = False) -> int:
        """Fill `gradients`, and return how many groups there are. If `early`, update the sole rows."""
        groups, recipe = -(-len(triples) // self._learning.group_size), self._recipe()
        step, ids = -(-groups // (4 * thread_count())), self.gradients.entity_ids[:groups]
        self._list_rows(triples, key, self._weights.slots, recipe, ids)
        marks = self._marks[: groups * early]
        if early:
            mark_sole(ids.reshape(-1), self._sieve, marks.reshape(-1))
        sole = SoleRows(marks, self._states.entities, float(self._learning.learning_rate))
        batch = triples, key, self._weights, recipe, sole, self.gradients

        def piece(halves: int, at: int) -> None:
            try:
                room = self._rooms.pop()
            except IndexError:
                room = self._new_room()
            self._kernel(at, min(at + step, groups), halves, *batch, room)
            self._rooms.append(room)

        def run(halves: int) -> None:
            for_each(partial(piece, halves), range(0, groups, step))

        if self._summed is None:
            run(SCORES | GRADIENTS)
        else:
            self.gradients.scores[:groups] = 0
            run(SCORES)
            self._summed(self.gradients.scores[:groups])
            run(GRADIENTS)
        return groups

    def _update(self, groups: int, steps: int) -> None:
        out, learning, owners = self.gradients, self._learning, thread_count()
        tables = [
            (
                out.entity_ids[:groups].reshape(-1),
                out.entities,
                self._weights.entities,
                self._states.entities,
            ),
            (
                out.relation_ids[:groups].reshape(-1),
                out.relations,
                self._weights.relations,
                self._states.relations,
            ),
        ]
        # Adagrad needs the norm of the whole row, of which each worker has a part.
        summed = self._summed if learning.optimizer == "adagrad" else None
        flat = np.zeros(sum(len(each[0]) for each in tables) if summed else 0, np.float32)
        squares = flat[: len(tables[0][0])], flat[len(tables[0][0]) :]
        places: dict[tuple[int, int], NodeIds] = {}
        rate = float(learning.learning_rate)

        def gather(piece: tuple[int, int]) -> None:
            ids, gradients, *_ = tables[piece[0]]
            places[piece] = sum_repeats(piece[1], owners, ids, gradients, self._weights)
            if summed:
                square_rows(places[piece], gradients, self._width, squares[piece[0]])
            else:
                apply(piece)

        def apply(piece: tuple[int, int]) -> None:
            if learning.optimizer == "adam":
                adam(places[piece], *tables[piece[0]], steps, rate)
            else:
                adagrad(
                    places[piece],
                    *tables[piece[0]],
                    squares[piece[0]],
                    self._layout.width,
                    rate,
                    self._weights,
                )

        pieces = [(table, owner) for table in range(2) for owner in range(owners)]
        for_each(gather, pieces)
        if summed:
            summed(flat)
            for_each(apply, pieces)

    def _update_gates(self, groups: int) -> None:
        gradient = self.gradients.gates[:groups].reshape(groups, -1, LANES).sum(axis=(0, 2))
        if self._summed:
            self._summed(gradient)
        self._states.gates[:] += gradient**2
        spread = np.sqrt(self._states.gates) + EPSILON
        self._weights.algebra[0] -= self._learning.learning_rate * gradient / spread

    def step(self, triples: NodeIds, key: np.uint64, steps: int) -> float:
        """Make update number `steps`, counted from 1. Returns the summed loss, without the penalty."""
        groups = self.differentiate(triples, key, self.early)
        self._update(groups, steps)
        if self._learning.learn_gates and self._layout.components > 1:
            self._update_gates(groups)
        return float(self.gradients.losses[:groups].sum())

    def run(
        self, triples: NodeIds, keys: Array, steps: int, advance: Callable[[float], None]
    ) -> float:
        """Take a step for each key, after `steps` earlier ones. Stop once the loss is not finite."""
        loss, size = 0.0, self._learning.batch_size
        for number, key in enumerate(keys):
            batch = triples[number * size :][:size]
            loss += self.step(batch, key, steps + number + 1)
            if not math.isfinite(loss):
                break
            advance(len(batch))
        return loss

    def set_rate(self, rate: float) -> None:
        self._learning = replace(self._learning, learning_rate=rate)

    def loaded(self, entities: slice | None) -> None:
        """Note that some entities' rows, or else all other weights, were just written in host memory."""

    def saving(self, entities: slice | None) -> None:
        """Note that some entities' rows, or else all other weights, will now be read in host memory."""
