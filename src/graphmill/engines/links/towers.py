"""Trains the items' vectors by sampled softmax and Adagrad, and stores them. A user's is their items' sum."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from graphmill.engines.links.kernels import towers as kernels
from graphmill.engines.links.kernels.towers import GROUP
from graphmill.engines.links.plan import POPULARITY_POWER, TowerLearning
from graphmill.engines.links.problem import LinkProblem
from graphmill.graph.features import empty_rows
from graphmill.graph.pair_facts import WEAK
from graphmill.graph.pair_lists import BLOCK_ENTRIES, PairEntries, PairLists, find_hashes
from graphmill.graph.row_file import RowFile
from graphmill.graph.row_writer import write_rows
from graphmill.runtime.arrays import Array, NodeIds, Rows, cut_by_cost, offsets_of
from graphmill.runtime.devices import Gpu
from graphmill.runtime.kernels.jit import random_key
from graphmill.runtime.progress import note
from graphmill.runtime.threads import ahead, for_each, over_ranges, thread_count
from graphmill.store.artifacts import Draft
from graphmill.training.workers.rank import WorkerRank

if TYPE_CHECKING:
    from graphmill.engines.links.gpu_steps import GpuSteps

FIRST_STATE = 1.0
STEPS, MOST_GROUPS = 64, 16
"""An epoch has at least this many steps, unless each is down to one group."""


@dataclass
class Towers:
    """The items' vectors with their optimizer's state, which training changes in place."""

    vectors: Rows
    state: Rows
    """This is Adagrad's sum of each row's squared gradients."""
    counts: NodeIds
    """Each vector has learned from this many pairs."""

    @staticmethod
    def fresh(problem: LinkProblem, plan: TowerLearning) -> "Towers":
        """Start at random. Items whose features are alike start near each other."""
        hashes = PairLists(problem.pairs, problem.shape).hashes("targets")
        vectors = empty_rows(len(hashes), plan.width)
        key = random_key(plan.seed)
        over_ranges(kernels.fill_randomly, len(hashes), plan.width, hashes, key, vectors)
        if path := problem.content.get("targets"):
            file, random = RowFile(path), np.random.default_rng(plan.seed)
            projection = random.standard_normal((file.shape[1], plan.width), np.float32)
            for first, rows in file.scan():
                chunk = vectors[first : first + len(rows)]
                chunk[:] = 0.5 * chunk + rows @ projection / np.float32(np.sqrt(plan.width))
        state = np.full(len(hashes), FIRST_STATE, np.float32)
        return Towers(vectors, state, np.zeros(len(hashes), np.int32))

    @staticmethod
    def read(folder: Path) -> "Towers":
        file = RowFile(folder / "vectors.npy")
        vectors = empty_rows(*file.shape)
        for first, rows in file.scan():
            vectors[first : first + len(rows)] = rows
        return Towers(vectors, np.load(folder / "state.npy"), np.load(folder / "counts.npy"))

    def write(self, draft: Draft) -> None:
        write_rows(draft, "vectors.npy", np.float32, self.vectors.shape, [self.vectors])
        np.save(draft / "state.npy", self.state)
        np.save(draft / "counts.npy", self.counts)

    def inherit(self, folder: Path, hashes: Array) -> None:
        """Overwrite the rows of those items, given by `hashes`, that the version in `folder` has trained."""
        numbers = find_hashes(np.load(folder / "targets-hashes.npy"), hashes)
        counts = np.load(folder / "counts.npy")
        known = np.flatnonzero((numbers >= 0) & (counts[numbers] > 0))
        RowFile(folder / "vectors.npy").take(numbers[known], self.vectors, known)
        self.state[known] = np.load(folder / "state.npy")[numbers[known]]
        self.counts[known] = counts[numbers[known]]


class CpuSteps:
    def __init__(self, towers: Towers, cumulative: Array, groups: int, plan: TowerLearning) -> None:
        self._towers, self._cumulative, self._plan = towers, cumulative, plan
        self._work = kernels.make_buffers(groups, plan.negatives, plan.width)
        self._totals = np.zeros(2)

    def step(self, items: NodeIds, examples: NodeIds, key: int) -> None:
        towers, work, plan = self._towers, self._work, self._plan
        groups = -(-len(examples) // GROUP)
        owners = min(thread_count(), groups)

        def learn(group: int) -> None:
            some, stream = kernels.group_of(examples, key, group)
            kernels.learn_group(
                towers.vectors, items, some, self._cumulative, plan.temperature, stream, work, group
            )

        for_each(learn, range(groups))
        update = partial(kernels.apply_updates, towers.vectors, towers.state, work, groups)
        for_each(lambda owner: update(plan.learning_rate, owner, owners), range(owners))
        self._totals += work.losses[:groups].sum(axis=0)

    def end_epoch(self) -> Array:
        """Return the sum and the count of the epoch's losses."""
        totals, self._totals = self._totals, np.zeros(2)
        return totals


def _steps_on(
    gpu: Gpu | None, towers: Towers, cumulative: Array, groups: int, plan: TowerLearning
) -> "CpuSteps | GpuSteps":
    if gpu and towers.vectors.nbytes <= gpu.memory:
        from graphmill.engines.links.gpu_steps import GpuSteps

        return GpuSteps(towers.vectors, towers.state, cumulative, groups, plan, gpu)
    if gpu:
        note("The items' vectors do not fit in --gpu-memory, so the CPU trains them.")
    return CpuSteps(towers, cumulative, groups, plan)


class TowerEpochs:
    """Trains the towers in place on the pairs of the parts in `mask`, a block of users at a time."""

    def __init__(
        self,
        problem: LinkProblem,
        mask: int,
        plan: TowerLearning,
        towers: Towers,
        gpu: Gpu | None = None,
    ) -> None:
        self._pairs, self._mask = PairLists(problem.pairs, problem.shape), mask
        self._plan, self._worker = plan, WorkerRank(gpu=gpu)
        lengths, counts = self._pairs.lengths(mask), np.zeros(problem.shape["targets"], np.int64)
        self._users = np.flatnonzero(lengths).astype(np.int32)
        self._blocks = cut_by_cost(offsets_of(lengths[self._users]), BLOCK_ENTRIES)
        for block in self._blocks:
            counts += np.bincount(self._lists(block).targets, minlength=len(counts))
        self.counts = counts
        towers.counts[:] = np.maximum(towers.counts, counts)
        cumulative = np.append(0, np.cumsum(np.where(counts, (1 + counts) ** POPULARITY_POWER, 0)))
        groups = int(counts.sum()) // (kernels.TARGETS * GROUP * STEPS)
        self._groups = max(1, min(MOST_GROUPS, groups))
        with self._worker.working():
            self._steps = _steps_on(gpu, towers, cumulative, self._groups, plan)

    def _lists(self, block: tuple[int, int]) -> PairEntries:
        lists = self._pairs.take(self._users[slice(*block)], self._mask)
        return lists.where(lists.tags & WEAK == 0)

    def _examples(self, epoch: int, number: int) -> tuple[int, NodeIds, NodeIds]:
        shape, block = self._pairs.shape, self._blocks[number]
        lists, users = self._lists(block), self._users[slice(*block)]
        owners = users if shape["shared"] else np.full(len(users), -1, np.int32)
        key = random_key(self._plan.seed, self._mask, epoch, number)
        shuffle = not shape["timed"]
        examples = kernels.cut_examples(lists.offsets, lists.targets, owners, shuffle, key)
        order = np.random.default_rng(int(key)).permutation(len(examples))
        return int(key), lists.targets, examples.take(order, axis=0)

    def run(self, epoch: int, advance: Callable[[float], object] = float) -> float:
        """Train for one epoch, and return its mean loss. `advance` is called with each share that is done."""
        shuffled = np.random.default_rng([self._plan.seed, epoch]).permutation(len(self._blocks))
        step = GROUP * self._groups
        with self._worker.working():
            for key, items, examples in ahead(self._examples(epoch, x) for x in shuffled.tolist()):
                for at in range(0, len(examples), step):
                    self._steps.step(items, examples[at : at + step], key // 2 + at)
                advance(1 / len(shuffled))
            total, count = self._steps.end_epoch()
        return float(total / max(1, count))
