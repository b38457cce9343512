"""Joins a worker to its process group, sums arrays in place across that, and says where workers run."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from graphmill.runtime.devices import Gpu, interpreted

Advance = Callable[[float], None]
LOOPBACK = dict.fromkeys(
    ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), "lo" if sys.platform == "linux" else "lo0"
)


class WorkerError(OSError):
    """A worker failed or was killed."""


@dataclass(frozen=True)
class WorkerRank:
    """One worker: its rank among the `world_size` workers of its process group, and its GPU."""

    rank: int = 0
    world_size: int = 1
    gpu: Gpu | None = None

    def working(self) -> AbstractContextManager[None]:
        if self.gpu is None:
            return nullcontext()
        from graphmill.runtime.gpu import using

        return using(self.gpu)

    def join(self, rendezvous: Path) -> None:
        """Join the process group, whose workers find each other through the file `rendezvous`."""
        if self.world_size > 1:
            import torch.distributed

            # NCCL refuses two workers on one GPU. Gloo takes them, through host memory.
            direct = self.gpu and not self.gpu.crowded and not interpreted()
            torch.distributed.init_process_group(
                "cpu:gloo,cuda:nccl" if direct else "gloo",
                f"file://{rendezvous}",
                rank=self.rank,
                world_size=self.world_size,
            )

    def sum(self, values: Any) -> None:
        """Replace a contiguous array or tensor by its sum over all workers."""
        if self.world_size > 1:
            import torch
            import torch.distributed

            torch.distributed.all_reduce(torch.as_tensor(values))


@dataclass(frozen=True)
class WorkerPlacement:
    """Where workers run, and a folder that all of them reach."""

    scratch: Path
    on_ray: bool = False
    gpus: Sequence[Gpu] = ()
    """One for each worker, or none."""

    def ranks(self, count: int) -> list[WorkerRank]:
        gpus: Sequence[Gpu | None] = self.gpus or [None] * count
        return [WorkerRank(rank, count, gpu) for rank, gpu in enumerate(gpus)]


class Workers(Protocol):
    def call(self, method: str, advance: Advance, *args: Any) -> list[Any]:
        """Call each worker's `method(advance, *args)`. Only the first one's progress is passed on."""
