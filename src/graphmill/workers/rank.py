"""Describes one worker, joins it to its process group, and sums arrays across that group."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

from graphmill.runtime.devices import Gpu, interpreted

T = TypeVar("T")
Advance = Callable[[float], None]

TRIES = 4
"""Work is given up once it has lost a worker so many times in a row."""
SILENCE = timedelta(minutes=10)
"""A worker counts as lost once the others have waited this long for it."""
LEAST_STEPS = 64


class WorkerError(OSError):
    """A worker failed."""


class WorkerLostError(WorkerError):
    """A worker was killed or cut off, so another may succeed in its place."""


def shared_steps(steps: int, workers: int) -> int:
    """Return the steps of an epoch that would have `steps` on one worker.

    Each worker takes whole batches, unless that leaves too few steps to learn as well. They then
    take parts of a batch.
    """
    return min(steps, max(LEAST_STEPS, -(-steps // workers)))


@dataclass(frozen=True)
class WorkerRank:
    """One worker: its rank among the `world_size` workers of its process group, and its GPU."""

    rank: int = 0
    world_size: int = 1
    gpu: Gpu | None = None
    scratch: Path | None = None
    """This folder is the worker's own, and goes when it ends."""

    def working(self) -> AbstractContextManager[None]:
        if self.gpu is None:
            return nullcontext()
        from graphmill.runtime.gpu import using

        return using(self.gpu)

    def own(self, items: T) -> T:
        """Return this worker's range of an array or a list. The ranges differ by one item at most."""
        whole: Any = items
        start, stop = (len(whole) * x // self.world_size for x in (self.rank, self.rank + 1))
        return whole[start:stop]  # type: ignore[no-any-return]

    @property
    def stream(self) -> tuple[int, ...]:
        """Return what sets this worker's random numbers apart from the others'."""
        return (self.rank,) if self.rank else ()

    def join(self, meeting: Any) -> None:
        """Join the process group, whose workers find each other through a store of torch's."""
        import torch.distributed

        # NCCL refuses two workers on one GPU. Gloo takes them, through host memory.
        direct = self.gpu and not self.gpu.crowded and not interpreted()
        torch.distributed.init_process_group(
            "cpu:gloo,cuda:nccl" if direct else "gloo",
            store=meeting,
            rank=self.rank,
            world_size=self.world_size,
            timeout=SILENCE,
        )

    def sum(self, values: Any) -> None:
        """Replace a contiguous array or tensor by its sum over all workers."""
        if self.world_size > 1:
            import torch
            import torch.distributed

            try:
                torch.distributed.all_reduce(torch.as_tensor(values))
            except RuntimeError as error:  # Gloo has no error of its own for a broken link.
                raise ConnectionError(str(error)) from None

    def total(self, number: float) -> float:
        """Return the sum of each worker's number."""
        import numpy as np

        self.sum(values := np.array([number], np.float64))
        return float(values[0])


ALONE = WorkerRank()
