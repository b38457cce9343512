"""Trains the items' vectors by sampled softmax and Adagrad, and stores them. A user's is their items' sum."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from graphmill.engines.links.kernels import softmax
from graphmill.engines.links.kernels import towers as kernels
from graphmill.engines.links.kernels.softmax import GROUP, TARGETS
from graphmill.engines.links.plan import (
    POPULARITY_POWER,
    SEQUENCE_WIDTH,
    TowerLearning,
    training_pairs,
)
from graphmill.engines.links.problem import LinkProblem
from graphmill.graph.features import empty_rows
from graphmill.graph.pair_facts import TRAINING, WEAK
from graphmill.graph.pair_lists import BLOCK_ENTRIES, PairEntries, PairLists, find_hashes
from graphmill.graph.row_file import RowFile
from graphmill.graph.row_writer import write_rows
from graphmill.runtime.arrays import Array, NodeIds, Rows, cut_by_cost, offsets_of
from graphmill.runtime.devices import Gpu
from graphmill.runtime.kernels.jit import random_key
from graphmill.runtime.progress import note
from graphmill.runtime.threads import ahead, for_each, over_ranges, thread_count
from graphmill.store.artifacts import Artifact, Draft
from graphmill.training.loop import REPLAYED_FROM, REPLAYED_SHARE
from graphmill.workers.rank import ALONE, WorkerRank

if TYPE_CHECKING:
    from graphmill.engines.links.gpu_steps import GpuSteps

FIRST_STATE = 1.0
SEQUENCE = "sequence-"
"""The names of the sequence model's files start with this."""
NETWORK, CHANGED = f"{SEQUENCE}network.npy", "changed-users.npy"
STEPS, MOST_GROUPS = 64, 16
"""An epoch has at least this many steps, unless each is down to one group."""
ROUND_ENTRIES, LEAST_ROUNDS, MOST_ROUNDS = 4, 8, 64
"""Workers combine their vectors once each has learned this many entries for every item."""


@dataclass
class Towers:
    """The items' vectors with their optimizer's state, which training changes in place."""

    vectors: Rows
    state: Rows
    """This is Adagrad's sum of each row's squared gradients."""
    counts: NodeIds
    """Each vector has learned from this many pairs."""
    network: Rows | None = None
    """A sequence model's vectors come with its network's weights, and then their state of Adagrad."""
    sequence: "Towers | None" = None
    """`read_both` and `inherit` put any sequence model here."""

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
    def empty(shape: tuple[int, ...], network: tuple[int, ...] | None) -> "Towers":
        """Make room for vectors of some shape, and for any network."""
        state, counts = np.empty(shape[0], np.float32), np.empty(shape[0], np.int32)
        weights = np.empty(network, np.float32) if network else None
        return Towers(empty_rows(shape[0], shape[1]), state, counts, weights)

    @staticmethod
    def read(folder: Path, prefix: str = "") -> "Towers":
        file = RowFile(folder / f"{prefix}vectors.npy")
        vectors = empty_rows(*file.shape)
        for first, rows in file.scan():
            vectors[first : first + len(rows)] = rows
        state, counts = (np.load(folder / f"{prefix}{name}.npy") for name in ("state", "counts"))
        return Towers(vectors, state, counts, np.load(folder / NETWORK) if prefix else None)

    @staticmethod
    def read_both(folder: Path) -> "Towers":
        sequence = Towers.read(folder, SEQUENCE) if (folder / NETWORK).exists() else None
        return replace(Towers.read(folder), sequence=sequence)

    @property
    def prefix(self) -> str:
        return "" if self.network is None else SEQUENCE

    def write(self, draft: Draft) -> None:
        shape, prefix = self.vectors.shape, self.prefix
        write_rows(draft, f"{prefix}vectors.npy", np.float32, shape, [self.vectors])
        np.save(draft / f"{prefix}state.npy", self.state)
        np.save(draft / f"{prefix}counts.npy", self.counts)
        if self.network is not None:
            np.save(draft / NETWORK, self.network)
        if self.sequence:
            self.sequence.write(draft)

    @staticmethod
    def inherit(problem: LinkProblem, plan: TowerLearning, folder: Path) -> "Towers":
        """Give each item the rows that the version in `folder` has trained for it, and others fresh ones."""
        towers, hashes = (
            Towers.fresh(problem, plan),
            PairLists(problem.pairs, problem.shape).hashes("targets"),
        )
        if (folder / NETWORK).exists():
            fresh = Towers.fresh(problem, replace(plan, width=SEQUENCE_WIDTH))
            towers.sequence = replace(fresh, network=np.load(folder / NETWORK))
        numbers = find_hashes(np.load(folder / "targets-hashes.npy"), hashes)
        for own in filter(None, (towers, towers.sequence)):
            counts = np.load(folder / f"{own.prefix}counts.npy")
            known = np.flatnonzero((numbers >= 0) & (counts[numbers] > 0))
            RowFile(folder / f"{own.prefix}vectors.npy").take(numbers[known], own.vectors, known)
            own.state[known] = np.load(folder / f"{own.prefix}state.npy")[numbers[known]]
            own.counts[known] = counts[numbers[known]]
        return towers


def write_changed_users(problem: LinkProblem, version: Artifact[Any], draft: Draft) -> None:
    """With many pairs, write a mask of the users whose number of training pairs is not as in a version."""
    if training_pairs(problem.shape) >= REPLAYED_FROM:
        old = PairLists(version.path, version.facts["shape"])
        new = PairLists(problem.pairs, problem.shape)
        numbers = find_hashes(old.hashes("sources"), new.hashes("sources"))
        learned = np.where(numbers < 0, 0, old.lengths(TRAINING)[numbers])
        np.save(draft / CHANGED, new.lengths(TRAINING) != learned)


class CpuSteps:
    own_rows = 1
    """Each example has this many rows of gradients for its context."""

    def __init__(self, towers: Towers, cumulative: Array, groups: int, plan: TowerLearning) -> None:
        self._towers, self._cumulative, self._plan = towers, cumulative, plan
        self._work = softmax.make_buffers(groups, plan.negatives, plan.width, self.own_rows)
        self._totals = np.zeros(2)

    @property
    def tables(self) -> list[tuple[Rows, Rows]]:
        """Return the rows that the steps change, each with their state of Adagrad."""
        return [(self._towers.vectors, self._towers.state)]

    def reload(self) -> None:
        """Take note that the `tables` were changed from outside."""

    def _learn(self, items: Any, some: NodeIds, stream: np.uint64, group: int) -> None:
        rest = self._cumulative, self._plan.temperature, stream, self._work, group
        kernels.learn_group(self._towers.vectors, items, some, *rest)

    def _updates(self, groups: int) -> list[Callable[[], None]]:
        towers, owners = self._towers, min(thread_count(), groups)
        given = towers.vectors, towers.state, self._work, groups, self._plan.learning_rate
        return [partial(softmax.apply_updates, *given, owner, owners) for owner in range(owners)]

    def step(self, items: Any, examples: NodeIds, key: int) -> None:
        groups = -(-len(examples) // GROUP)
        for_each(
            lambda x: self._learn(items, *softmax.group_of(examples, key, x), x), range(groups)
        )
        for_each(lambda update: update(), self._updates(groups))
        self._totals += self._work.losses[:groups].sum(axis=0)

    def end_epoch(self) -> Array:
        """Return the sum and the count of the epoch's losses."""
        totals, self._totals = self._totals, np.zeros(2)
        return totals


class TowerEpochs:
    """Trains the towers in place on the pairs of the parts in `mask`, a block of users at a time."""

    targets = TARGETS
    """An example has about this many."""

    def __init__(
        self,
        problem: LinkProblem,
        mask: int,
        plan: TowerLearning,
        towers: Towers,
        worker: WorkerRank = ALONE,
    ) -> None:
        self._pairs, self._mask = PairLists(problem.pairs, problem.shape), mask
        self._plan, self._worker = plan, worker
        self._lengths = self._pairs.lengths(mask)
        self._choose(self._lengths > 0)
        counts = np.zeros(problem.shape["targets"], np.int64)
        for block in self._blocks:
            counts += np.bincount(self._lists(block).targets, minlength=len(counts))
        worker.sum(counts)
        self.counts = counts
        towers.counts[:] = np.maximum(towers.counts, counts)
        cumulative = np.append(0, np.cumsum(np.where(counts, (1 + counts) ** POPULARITY_POWER, 0)))
        groups = int(counts.sum()) // (self.targets * GROUP * STEPS)
        self._groups = max(1, min(MOST_GROUPS, groups))
        with self._worker.working():
            self._steps = self._steps_on(worker.gpu, towers, cumulative)
        self._combiner = None
        if worker.world_size > 1:
            from graphmill.engines.links.combining import Combiner

            self._combiner = Combiner(self._steps.tables, worker)

    def _choose(self, chosen: Array) -> None:
        """Take the worker's range of some users. The ranges have about equally many entries."""
        users, worker = np.flatnonzero(chosen).astype(np.int32), self._worker
        offsets = offsets_of(self._lengths[users])
        ends = offsets[-1] * np.array([worker.rank, worker.rank + 1]) // worker.world_size
        start, stop = np.searchsorted(offsets, ends).tolist()
        self._users, self.entries = users[start:stop], int(offsets[stop] - offsets[start])
        self._blocks = cut_by_cost(offsets[start : stop + 1] - offsets[start], BLOCK_ENTRIES)
        rounds = offsets[-1] // (worker.world_size * ROUND_ENTRIES * self._pairs.shape["targets"])
        self._rounds = (
            int(np.clip(rounds, LEAST_ROUNDS, MOST_ROUNDS)) if worker.world_size > 1 else 0
        )

    def keep_to(self, changed: Array, epoch: int) -> None:
        """Have the next epoch take only the `changed` users, and a random share of the others."""
        drawn = np.random.default_rng([self._plan.seed, epoch, int(self._lengths.sum())])
        self._choose(
            (changed | (drawn.random(len(changed)) < REPLAYED_SHARE)) & (self._lengths > 0)
        )

    def _steps_on(
        self, gpu: Gpu | None, towers: Towers, cumulative: Array
    ) -> "CpuSteps | GpuSteps":
        if gpu and towers.vectors.nbytes <= gpu.memory:
            from graphmill.engines.links.gpu_steps import GpuSteps

            return GpuSteps(towers.vectors, towers.state, cumulative, self._groups, self._plan, gpu)
        if gpu:
            note("The items' vectors do not fit in --gpu-memory, so the CPU trains them.")
        return CpuSteps(towers, cumulative, self._groups, self._plan)

    def _lists(self, block: tuple[int, int]) -> PairEntries:
        lists = self._pairs.take(self._users[slice(*block)], self._mask)
        return lists.where(lists.tags & WEAK == 0)

    def _cut(self, lists: PairEntries, users: NodeIds, key: np.uint64) -> tuple[Any, NodeIds]:
        """Return the entries that a step reads, and the examples."""
        shape = self._pairs.shape
        owners, shuffle = (
            users if shape["shared"] else np.full(len(users), -1, np.int32),
            not shape["timed"],
        )
        return lists.targets, kernels.cut_examples(
            lists.offsets, lists.targets, owners, shuffle, key
        )

    def _examples(self, epoch: int, number: int) -> tuple[int, Any, NodeIds]:
        block, key = (
            self._blocks[number],
            random_key(self._plan.seed, self._mask, epoch, number, *self._worker.stream),
        )
        entries, examples = self._cut(self._lists(block), self._users[slice(*block)], key)
        order = np.random.default_rng(int(key)).permutation(len(examples))
        return int(key), entries, examples.take(order, axis=0)

    def run(self, epoch: int, advance: Callable[[float], object] = float) -> float:
        """Train for one epoch, and return its mean loss. `advance` is called with each share that is done."""
        shuffled = np.random.default_rng([self._plan.seed, epoch]).permutation(len(self._blocks))
        step, combined = GROUP * self._groups, 0

        def combine_until(share: float) -> None:
            """Every worker combines equally often, each time at about the same share of its epoch."""
            nonlocal combined
            while self._combiner and combined + 1 <= share * self._rounds:
                self._combiner.combine()
                self._steps.reload()
                combined += 1

        with self._worker.working():
            blocks = ahead(self._examples(epoch, number) for number in shuffled.tolist())
            for done, (key, items, examples) in enumerate(blocks):
                for at in range(0, len(examples), step):
                    combine_until((done + at / len(examples)) / len(shuffled))
                    self._steps.step(items, examples[at : at + step], key // 2 + at)
                advance(1 / len(shuffled))
            combine_until(1)
            self._worker.sum(totals := self._steps.end_epoch())
        return float(totals[0] / max(1, totals[1]))
