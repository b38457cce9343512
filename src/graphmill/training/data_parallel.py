"""Runs a trainer's epochs on workers, which take disjoint batches and keep equal weights.

Each worker runs the trainer's own loop. The job's process has a trainer too, which never takes a step:
it gets the state after each epoch, for the checkpoints, and gives it to workers that start.
"""

from collections import Counter
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from graphmill.runtime.arrays import Array
from graphmill.runtime.errors import InputError
from graphmill.training.loop import Epoch, RunEpochs
from graphmill.workers.group import start_workers
from graphmill.workers.placement import WorkerPlacement
from graphmill.workers.rank import Advance, WorkerRank


class Trainer(Protocol):
    @property
    def state(self) -> Mapping[str, Any]:
        """Return the tensors or arrays that training changes in place, by name."""

    def epochs(self, done: list[Epoch], advance: Advance) -> Generator[Epoch]:
        """Yield each epoch after those that are `done`, to which the caller appends it.

        Its losses and score are those of all workers. Its counts, with its `examples`, are this worker's.
        """


def _as_arrays(state: Mapping[str, Any]) -> dict[str, Array]:
    return {name: x if isinstance(x, np.ndarray) else x.cpu().numpy() for name, x in state.items()}


def _load(state: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
    for name, value in state.items():
        if isinstance(value, np.ndarray):
            value[...] = arrays[name]
        else:
            value.copy_(value.new_tensor(arrays[name]))


class _Replica:
    def __init__(
        self,
        worker: WorkerRank,
        make: Callable[[WorkerRank], Trainer],
        done: list[Epoch],
        arrays: dict[str, Array],
    ) -> None:
        self._rank, self._trainer, self._done = worker.rank, make(worker), done
        self._epochs: Generator[Epoch] | None = None
        _load(self._trainer.state, arrays)
        arrays.clear()

    def next_epoch(self, advance: Advance) -> tuple[Epoch, dict[str, Array]]:
        self._epochs = self._epochs or self._trainer.epochs(self._done, advance)
        self._done.append(next(self._epochs))
        return self._done[-1], {} if self._rank else _as_arrays(self._trainer.state)


@dataclass(frozen=True)
class Team:
    """The workers of a training stage. `make` gives each its trainer."""

    place: WorkerPlacement
    make: Callable[[WorkerRank], Trainer]

    @staticmethod
    def on(place: WorkerPlacement | None, make: Callable[[WorkerRank], Trainer]) -> "Team | None":
        """Return the team, or None if the job's own process is to train."""
        return Team(place, make) if place and place.is_spread else None

    def epochs(self, own: Trainer, done: list[Epoch], advance: Advance) -> Generator[Epoch]:
        """Do as `own.epochs`, on the workers."""
        with start_workers(self.place, _Replica, self.make, done, _as_arrays(own.state)) as workers:
            while True:
                epochs, states = zip(*workers.call("next_epoch", advance), strict=True)
                _load(own.state, states[0])
                del states
                for rank, epoch in enumerate(epochs):
                    seen = self.place.seen[rank]
                    seen["examples"] = epoch.counts["examples"]
                    if read := epoch.counts.get("bytes_read"):
                        seen["bytes_read"] = seen.get("bytes_read", 0) + read
                counts = sum((Counter(each.counts) for each in epochs), Counter[str]())
                yield replace(epochs[0], counts=dict(counts))


def run_by(team: Team | None, own: Trainer) -> RunEpochs:
    """Return what yields a trainer's epochs, which run on any `team`, or else in this process."""
    epochs = partial(team.epochs, own) if team else own.epochs
    return lambda done, bar: epochs(done, bar.advance)


def require_examples(workers: int, examples: int, batch_size: int) -> None:
    """Refuse workers that would be left without an example."""
    for count, what in ((examples, "training examples"), (batch_size, "examples in a batch")):
        if workers > count:
            raise InputError(
                f"--workers is {workers}, but there are only {count} {what}. Lower it."
            )
