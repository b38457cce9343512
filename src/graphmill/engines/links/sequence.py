"""Trains and runs the sequence model, which reads a user's last steps in order. It trains on the CPU."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from graphmill.engines.links.kernels import sequences as kernels
from graphmill.engines.links.kernels.sequences import BLOCKS, WIDTH, Entries
from graphmill.engines.links.kernels.softmax import CONTEXT
from graphmill.engines.links.plan import TowerLearning
from graphmill.engines.links.problem import LinkProblem
from graphmill.engines.links.towers import CpuSteps, TowerEpochs, Towers
from graphmill.graph.pair_lists import PairEntries
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.devices import Gpu
from graphmill.runtime.threads import over_ranges

NETWORK_RATE, FIRST_STATE = 0.02, 1.0


def entries_of(lists: PairEntries) -> Entries:
    changes = np.diff(lists.times, prepend=lists.times[:1]) != 0
    return Entries(lists.targets, np.cumsum(changes, dtype=np.int32))


def fresh_sequence(problem: LinkProblem, plan: TowerLearning) -> Towers:
    """Start as a sum of the last step and a mean of the entries, in which newer ones weigh more."""
    network, random = (
        np.zeros((2, BLOCKS, WIDTH, WIDTH), np.float32),
        np.random.default_rng(plan.seed),
    )
    weights, network[1] = network[0], FIRST_STATE
    weights[kernels.FROM_LAST], weights[kernels.FROM_ATTENDED] = 0.3 * np.eye(WIDTH), np.eye(WIDTH)
    weights[[kernels.LAST_IN, kernels.ATTENDED_IN]] = random.normal(0, 0.1, (2, WIDTH, WIDTH))
    weights[kernels.BIASES, kernels.AGES] = -0.5 * np.log1p(np.arange(WIDTH)) / kernels.AGE_GAIN
    return replace(Towers.fresh(problem, plan), network=network)


def next_queries(lists: PairEntries, vectors: Rows, lengths: Rows, weights: Rows) -> Rows:
    """Return a vector for each list, whose product with an item's says how well that would come next."""
    lists = lists.counting()
    out = np.empty((len(lists.offsets) - 1, WIDTH), np.float32)
    model = vectors, lengths, weights
    over_ranges(kernels.encode, len(out), 32 * WIDTH, *model, entries_of(lists), lists.offsets, out)
    return out


class _SequenceSteps(CpuSteps):
    own_rows = CONTEXT

    def __init__(self, towers: Towers, cumulative: Array, groups: int, plan: TowerLearning) -> None:
        super().__init__(towers, cumulative, groups, plan)
        assert towers.network is not None
        self._weights, self._state = towers.network
        self._turned = self._weights.transpose(0, 2, 1).copy()
        self._gradients = np.empty((groups, *self._weights.shape), np.float32)

    @property
    def tables(self) -> list[tuple[Rows, Rows]]:
        return [*super().tables, (self._weights.reshape(-1, WIDTH), self._state.reshape(-1, WIDTH))]

    def reload(self) -> None:
        self._turned[:] = self._weights.transpose(0, 2, 1)

    def _learn(self, items: Any, some: NodeIds, stream: np.uint64, group: int) -> None:
        vectors, networks = self._towers.vectors, (self._weights, self._turned)
        rest = self._cumulative, self._plan.temperature, stream, self._work, group
        kernels.learn_group(vectors, networks, items, some, *rest, self._gradients[group])

    def _updates(self, groups: int) -> list[Callable[[], None]]:
        network = self._gradients[:groups], NETWORK_RATE, self._weights, self._state, self._turned
        return [*super()._updates(groups), partial(kernels.update_network, *network)]


class SequenceEpochs(TowerEpochs):
    targets = 2

    def _steps_on(self, gpu: Gpu | None, towers: Towers, cumulative: Array) -> CpuSteps:
        return _SequenceSteps(towers, cumulative, self._groups, self._plan)

    def _lists(self, block: tuple[int, int]) -> PairEntries:
        return super()._lists(block).counting()

    def _cut(self, lists: PairEntries, users: NodeIds, key: np.uint64) -> tuple[Entries, NodeIds]:
        entries = entries_of(lists)
        return entries, kernels.cut_examples(lists.offsets, entries, key)
