"""Trains the items' vectors epoch by epoch, with checkpoints, and stops early by a held-out fold."""

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphmill.engines.links.facts import MAIN_TOP
from graphmill.engines.links.held_out import HeldOut, among, hits_of, keys_of
from graphmill.engines.links.item_statistics import CHUNK, NO_LENGTHS, entry_weights, weighted_sums
from graphmill.engines.links.kernels.activity import ActivityFormat
from graphmill.engines.links.plan import POPULARITY_POWER, TowerLearning
from graphmill.engines.links.problem import LinkProblem
from graphmill.engines.links.sequence import SequenceEpochs, next_queries
from graphmill.engines.links.towers import CHANGED, SEQUENCE, TowerEpochs, Towers
from graphmill.graph.pair_facts import TRAINING, seen_before
from graphmill.graph.pair_lists import PairLists
from graphmill.objectives.metrics import mean_of
from graphmill.objectives.ranking import list_metrics
from graphmill.runtime.arrays import Array, Rows
from graphmill.runtime.memory import Budget
from graphmill.runtime.progress import Bar
from graphmill.search.building import unit_rows
from graphmill.search.index import Index
from graphmill.store.artifacts import Draft
from graphmill.store.version_facts import TrainingFacts
from graphmill.training.data_parallel import Team, run_by
from graphmill.training.generations import Generations
from graphmill.training.loop import Epoch, fit, history
from graphmill.workers.placement import WorkerPlacement
from graphmill.workers.rank import Advance, WorkerRank

VALIDATED_USERS, VALIDATED_ENTRIES = 5000, 1024
WORKER_COPIES = 4
"""A worker holds the vectors, those of its last round, and two copies while it sends them."""


class FoldValidator:
    """Scores the vectors alone, by the NDCG with which some users' new items in a fold are found."""

    def __init__(self, problem: LinkProblem, fold: int, temperature: float) -> None:
        pairs, self._temperature = PairLists(problem.pairs, problem.shape), temperature
        held = HeldOut.of(pairs, fold, VALIDATED_USERS)
        self._nodes = held.users if problem.shape["shared"] else None
        visible = seen_before(problem.shape, fold)
        self._lists = pairs.take(held.users, visible, None, VALIDATED_ENTRIES)
        self._weights = entry_weights(self._lists, ActivityFormat.of(problem.shape))
        known = np.sort(keys_of(self._lists.owners, self._lists.targets))
        self._known = self._lists.offsets, known.astype(np.int32)
        wanted = np.unique(keys_of(held.lists.owners, held.lists.targets))
        self._wanted = wanted[~among(wanted, known)]

    def _queries(self, towers: Towers) -> Rows:
        if towers.network is not None:
            return next_queries(self._lists, towers.vectors, NO_LENGTHS, towers.network[0])
        sums = weighted_sums(self._lists, self._weights, towers.vectors)[0]
        return unit_rows(sums if self._nodes is None else sums + towers.vectors[self._nodes])

    def __call__(self, towers: Towers, counts: Array) -> float | None:
        vectors, items = towers.vectors, np.flatnonzero(counts).astype(np.int32)

        def blocks() -> Iterator[Rows]:
            for at in range(0, len(items), CHUNK):
                yield unit_rows(vectors[items[at : at + CHUNK]])

        biases = (self._temperature * POPULARITY_POWER * np.log1p(counts[items])).astype(np.float32)
        index = Index.exact(blocks, vectors.shape[1], items, biases)
        found, _ = index.search(self._queries(towers), MAIN_TOP, self._known)
        hits = hits_of(found, self._wanted)
        wanted = np.bincount(self._wanted >> 32, minlength=len(found))
        return mean_of(list_metrics(hits[wanted > 0], wanted[wanted > 0], MAIN_TOP)["ndcg"])


@dataclass
class _TowerTrainer:
    """Trains on the parts in `mask`. Given the users that have `changed`, it keeps mostly to those."""

    problem: LinkProblem
    plan: TowerLearning
    mask: int
    changed: Array | None
    towers: Towers
    worker: WorkerRank

    def __post_init__(self) -> None:
        self.seen = np.zeros(len(self.towers.vectors), np.int64)
        """Each item has this many of the pairs that are trained on."""

    @property
    def state(self) -> dict[str, Array]:
        arrays = vars(self.towers) | {"seen": self.seen}
        return {name: each for name, each in arrays.items() if isinstance(each, np.ndarray)}

    def epochs(self, done: list[Epoch], advance: Advance) -> Generator[Epoch]:
        kind = TowerEpochs if self.towers.network is None else SequenceEpochs
        epochs = kind(self.problem, self.mask, self.plan, self.towers, self.worker)
        self.seen = epochs.counts
        while True:
            if self.changed is not None:
                epochs.keep_to(self.changed, len(done))
            yield Epoch(epochs.run(len(done), advance), None, None, 0, {"examples": epochs.entries})


def train_towers(
    problem: LinkProblem,
    plan: TowerLearning,
    fold: int | None,
    start: Callable[[], Towers] | Path,
    work: Path,
    draft: Draft,
    place: WorkerPlacement,
    budget: Budget,
    is_sequence: bool = False,
    rival: float | None = None,
) -> TrainingFacts:
    """Train on the pairs before `fold`, or on all. Checkpoints go to `work`, and the best one to `draft`.

    `start` makes fresh vectors, or is the folder of earlier ones, which may name the users that changed.
    Training is given up if its scores look set to stay below the `rival` one.
    """
    generations, prefix = Generations(work), SEQUENCE if is_sequence else ""
    mask = TRAINING if fold is None else seen_before(problem.shape, fold)
    changed = None
    if isinstance(start, Path) and (start / CHANGED).exists():
        changed = np.load(start / CHANGED)

    def run_epochs(done: list[Epoch], bar: Bar) -> Generator[Epoch]:
        last = generations.folder(len(done)) if done else start
        towers = Towers.read(last, prefix) if isinstance(last, Path) else last()
        shape, size = towers.vectors.shape, towers.vectors.nbytes
        network = None if towers.network is None else towers.network.shape

        def replica(worker: WorkerRank) -> _TowerTrainer:
            budget.require(WORKER_COPIES * size, "each worker's vectors", ", or lower --workers")
            return _TowerTrainer(problem, plan, mask, changed, Towers.empty(shape, network), worker)

        own = _TowerTrainer(problem, plan, mask, changed, towers, WorkerRank(gpu=place.gpu_of(0)))
        validate = None if fold is None else FoldValidator(problem, fold, plan.temperature)
        with closing(run_by(Team.on(place, replica), own)(done, bar)) as epochs:
            for epoch in epochs:
                began = time.perf_counter()
                epoch.valid_score = validate(towers, own.seen) if validate else None
                epoch.valid_seconds = time.perf_counter() - began
                towers.write(generations.begin(len(done) + 1))
                yield epoch

    def gives_up(done: list[Epoch]) -> bool:
        scores = [each.valid_score or 0 for each in done]
        return len(done) > 2 and scores[-1] + 2 * max(0, scores[-1] - scores[-3]) < (rival or 0)

    epochs = fit(run_epochs, generations, plan.epochs, plan.patience, gives_up=gives_up)
    best = generations.best(epochs)
    assert best
    for name in best.files:
        draft.adopt(best, name)
    return history(epochs, place)
