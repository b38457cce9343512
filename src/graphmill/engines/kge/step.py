"""Takes training steps on the CPU: a batch's gradients, then the update of one worker's columns."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from graphmill.engines.kge.kernels import binary_loss, row_updates, softmax_loss
from graphmill.engines.kge.kernels.batch import GRADIENTS, SCORES, Gradients, LossSettings, Weights
from graphmill.engines.kge.kernels.early_updates import (
    EarlyUpdates,
    make_repeat_filter,
    mark_unrepeated,
)
from graphmill.engines.kge.kernels.groups import LossBatch
from graphmill.engines.kge.plan import KgeLearning, TableLayout
from graphmill.graph.features import empty_rows
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.kernels.simd import LANES, STRIP
from graphmill.runtime.threads import for_each, thread_count

AllReduce = Callable[[Array], None]


@dataclass(frozen=True)
class OptimizerStates:
    """Holds the optimizer's state for each row of the weights. Gates always follow Adagrad."""

    entities: Rows
    relations: Rows
    gates: Array


class Stepper:
    """Updates weights and states in place. With several workers, `all_reduce` sums an array over them."""

    def __init__(
        self,
        weights: Weights,
        states: OptimizerStates,
        layout: TableLayout,
        learning: KgeLearning,
        all_reduce: AllReduce | None,
    ) -> None:
        self._weights, self._states, self._all_reduce = weights, states, all_reduce
        self._layout, self._learning = layout, learning
        size, self._width = learning.group_size, weights.entities.shape[1]
        groups, negatives = -(-learning.batch_size // size), learning.negative_rows(layout)
        binary = learning.loss == "bce"
        loss, count = (binary_loss, learning.negatives) if binary else (softmax_loss, negatives)
        self._kernel = binary_loss.binary_groups if binary else softmax_loss.softmax_groups
        self._list_rows = loss.list_rows
        self._new_scratch = partial(loss.make_scratch, self._width, size, count)
        self._scratches = list[tuple[Array, ...]]()
        padded = self._width if binary else -(-self._width // STRIP) * STRIP
        numbers = loss.score_count(size, count)
        rows = 2 * size + -(-negatives // 4) * 4
        self.gradients = Gradients(
            np.empty((groups, rows), np.int32),
            empty_rows(groups * rows, padded),
            np.empty((groups, 2 * size), np.int32),
            empty_rows(groups * 2 * size, padded),
            np.zeros((groups, (layout.components - 1) * LANES), np.float32),
            np.zeros(groups),
            empty_rows(groups, numbers if all_reduce else 0),
        )
        # Workers must first sum a row's norm, and in a small table few rows are used only once.
        self.early = learning.optimizer == "adagrad" and not all_reduce
        self.early &= len(weights.entities) >= groups * rows
        self._marks = np.empty((groups if self.early else 0, rows), np.bool_)
        self._repeat_filter = make_repeat_filter(self._marks.size)

    def _settings(self) -> LossSettings:
        learning = self._learning
        negatives = learning.negatives or int(self._weights.slots[:, 1].sum())
        offset = math.log(self._layout.entities / negatives)
        regularization = float(learning.n3), float(learning.dropout)
        against_all, size = not learning.negatives, learning.group_size
        gates = learning.learn_gates
        return LossSettings(size, negatives, against_all, offset, *regularization, gates)

    def differentiate(self, triples: NodeIds, key: np.uint64, early: bool = False) -> int:
        """Fill `gradients`, and return the number of groups. If `early`, also update unrepeated rows."""
        groups, settings = -(-len(triples) // self._learning.group_size), self._settings()
        step, ids = -(-groups // (4 * thread_count())), self.gradients.entity_ids[:groups]
        self._list_rows(triples, key, self._weights.slots, settings, ids)
        marks = self._marks[: groups if early else 0]
        if early:
            mark_unrepeated(ids.reshape(-1), self._repeat_filter, marks.reshape(-1))
        updates = EarlyUpdates(marks, self._states.entities, float(self._learning.learning_rate))
        batch = LossBatch(triples, key, self._weights, settings, updates, self.gradients)

        def piece(phases: int, at: int) -> None:
            try:
                scratch = self._scratches.pop()
            except IndexError:
                scratch = self._new_scratch()
            self._kernel(at, min(at + step, groups), phases, batch, scratch)
            self._scratches.append(scratch)

        def run(phases: int) -> None:
            for_each(partial(piece, phases), range(0, groups, step))

        if self._all_reduce is None:
            run(SCORES | GRADIENTS)
        else:
            self.gradients.scores[:groups] = 0
            run(SCORES)
            self._all_reduce(self.gradients.scores[:groups])
            run(GRADIENTS)
        return groups

    def _update(self, groups: int, steps: int) -> None:
        """Apply the optimizer to both tables. Each thread owns some ids, and sums their gradients."""
        out, weights, states = self.gradients, self._weights, self._states
        ids = out.entity_ids[:groups].reshape(-1), out.relation_ids[:groups].reshape(-1)
        gradients = out.entities, out.relations
        targets = (weights.entities, states.entities), (weights.relations, states.relations)
        is_adam, rate = self._learning.optimizer == "adam", float(self._learning.learning_rate)
        # Adagrad needs the norm of the whole row, of which each worker has a part.
        all_reduce = None if is_adam else self._all_reduce
        all_squares = np.zeros(len(ids[0]) + len(ids[1]) if all_reduce else 0, np.float32)
        squares = all_squares[: len(ids[0])], all_squares[len(ids[0]) :]
        owners, places = thread_count(), dict[tuple[int, int], NodeIds]()

        def gather(piece: tuple[int, int]) -> None:
            table, owner = piece
            rows = gradients[table]
            places[piece] = row_updates.sum_repeats(owner, owners, ids[table], rows, weights)
            if all_reduce:
                row_updates.square_rows(places[piece], rows, self._width, squares[table])
            else:
                apply(piece)

        def apply(piece: tuple[int, int]) -> None:
            table = piece[0]
            rows = places[piece], ids[table], gradients[table], *targets[table]
            if is_adam:
                row_updates.adam(*rows, steps, rate)
            else:
                row_updates.adagrad(*rows, squares[table], self._layout.width, rate, weights)

        pieces = [(table, owner) for table in range(2) for owner in range(owners)]
        for_each(gather, pieces)
        if all_reduce:
            all_reduce(all_squares)
            for_each(apply, pieces)

    def _update_gates(self, groups: int) -> None:
        gradient = self.gradients.gates[:groups].reshape(groups, -1, LANES).sum(axis=(0, 2))
        if self._all_reduce:
            self._all_reduce(gradient)
        self._states.gates[:] += gradient**2
        spread = np.sqrt(self._states.gates) + row_updates.EPSILON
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
        """Do nothing. `GpuStepper` uploads these entities here or, for None, all other weights."""

    def saving(self, entities: slice | None) -> None:
        """Do nothing. `GpuStepper` downloads these entities here or, for None, all other weights."""
