"""Training the items' vectors. A user has no vector of their own, but the sum of their items'."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from graphmill.engines.links.kernels import towers as kernels
from graphmill.engines.links.kernels.towers import GROUP
from graphmill.engines.links.plan import POPULARITY_POWER, Learning
from graphmill.engines.links.problem import Problem
from graphmill.graph.features import empty_rows
from graphmill.graph.pair_facts import WEAK
from graphmill.graph.pair_lists import BLOCK_ENTRIES, Lists, PairLists, find_hashes
from graphmill.graph.row_file import RowFile
from graphmill.graph.row_writer import write_rows
from graphmill.runtime.arrays import Array, NodeIds, Rows, cut_by_cost, offsets_of
from graphmill.runtime.kernels.jit import mix, random_key
from graphmill.runtime.threads import ahead, for_each, over_ranges, thread_count
from graphmill.store.artifacts import Draft

FIRST_STATE = 1.0
STEPS, MOST_GROUPS = 64, 16
"""An epoch has at least this many steps, unless each is down to one group."""


@dataclass
class Towers:
    vectors: Rows
    state: Rows
    """This is Adagrad's sum of each row's squared gradients."""
    counts: NodeIds
    """Each vector has learned from this many pairs."""

    @staticmethod
    def fresh(problem: Problem, plan: Learning) -> "Towers":
        """Start at random. Items whose features are alike start near each other."""
        hashes = PairLists(problem.pairs, problem.shape).hashes("targets")
        vectors = empty_rows(len(hashes), plan.width)
        over_ranges(
            kernels.fill_randomly, len(hashes), plan.width, hashes, random_key(plan.seed), vectors
        )
        if path := problem.content.get("targets"):
            file = RowFile(path)
            turn = np.random.default_rng(plan.seed).standard_normal(
                (file.shape[1], plan.width), np.float32
            )
            for first, rows in file.scan():
                own = vectors[first : first + len(rows)]
                own[:] = 0.5 * own + rows @ turn / np.float32(np.sqrt(plan.width))
        return Towers(
            vectors, np.full(len(hashes), FIRST_STATE, np.float32), np.zeros(len(hashes), np.int32)
        )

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
        """Take over the vectors that the version in `folder` has for any of the items with these hashes."""
        numbers = find_hashes(np.load(folder / "targets-hashes.npy"), hashes)
        counts = np.load(folder / "counts.npy")
        own = np.flatnonzero((numbers >= 0) & (counts[numbers] > 0))
        RowFile(folder / "vectors.npy").take(numbers[own], self.vectors, own)
        self.state[own], self.counts[own] = (
            np.load(folder / "state.npy")[numbers[own]],
            counts[numbers[own]],
        )


class Epochs:
    """Goes over the pairs of some parts, a block of users at a time."""

    def __init__(self, problem: Problem, mask: int, plan: Learning, towers: Towers) -> None:
        self._pairs, self._mask = PairLists(problem.pairs, problem.shape), mask
        self._plan, self._towers = plan, towers
        lengths, counts = self._pairs.lengths(mask), np.zeros(problem.shape["targets"], np.int64)
        self._users = np.flatnonzero(lengths).astype(np.int32)
        self._blocks = cut_by_cost(offsets_of(lengths[self._users]), BLOCK_ENTRIES)
        for block in self._blocks:
            counts += np.bincount(self._lists(block).targets, minlength=len(counts))
        self.counts = counts
        towers.counts[:] = np.maximum(towers.counts, counts)
        self._cumulative = np.append(
            0, np.cumsum(np.where(counts, (1 + counts) ** POPULARITY_POWER, 0))
        )
        groups = int(counts.sum()) // (kernels.TARGETS * GROUP * STEPS)
        self._work = kernels.work_for(max(1, min(MOST_GROUPS, groups)), plan.negatives, plan.width)

    def _lists(self, block: tuple[int, int]) -> Lists:
        lists = self._pairs.take(self._users[slice(*block)], self._mask)
        return lists.where(lists.tags & WEAK == 0) if self._pairs.shape["weighted"] else lists

    def _examples(self, epoch: int, number: int) -> tuple[int, NodeIds, NodeIds]:
        shape, block = self._pairs.shape, self._blocks[number]
        lists, users = self._lists(block), self._users[slice(*block)]
        owners = users if shape["shared"] else np.full(len(users), -1, np.int32)
        key = random_key(self._plan.seed, self._mask, epoch, number)
        examples = kernels.cut_examples(
            lists.offsets, lists.targets, owners, not shape["timed"], key
        )
        order = np.random.default_rng(int(key)).permutation(len(examples))
        return int(key), lists.targets, examples.take(order, axis=0)

    def _learn(self, items: NodeIds, examples: NodeIds, key: int, group: int) -> None:
        some, own = (
            examples[GROUP * group : GROUP * (group + 1)],
            np.uint64(mix(np.uint64(key + group))),
        )
        vectors, temperature = self._towers.vectors, self._plan.temperature
        kernels.learn_group(
            vectors, items, some, self._cumulative, temperature, own, self._work, group
        )

    def run(self, epoch: int, advance: Callable[[float], object] = float) -> float:
        """Train for one epoch, and return its mean loss. `advance` is told each share of it that is done."""
        towers, work, totals, owners = self._towers, self._work, np.zeros(2), thread_count()
        order = (
            np.random.default_rng([self._plan.seed, epoch]).permutation(len(self._blocks)).tolist()
        )
        for key, items, examples in ahead(self._examples(epoch, number) for number in order):
            for at in range(0, len(examples), step := GROUP * len(work.counts)):
                groups = -(-len(some := examples[at : at + step]) // GROUP)
                for_each(partial(self._learn, items, some, key // 2 + at), range(groups))
                update = partial(kernels.apply_updates, towers.vectors, towers.state, work, groups)
                rate, share = self._plan.learning_rate, min(owners, groups)
                for_each(lambda owner: update(rate, owner, share), range(share))  # noqa: B023
                totals += work.losses[:groups].sum(axis=0)
            advance(1 / len(order))
        return float(totals[0] / max(1, totals[1]))
